"""Byzantine agreement on a chain of blocks, as a state machine without I/O. Start at `core`."""
