"""Stand-ins for what lies outside a process: the scheduler, the network, the disk and the host."""
