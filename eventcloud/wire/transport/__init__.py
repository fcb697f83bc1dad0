"""How messages get from one process to another: addresses, frames, handshakes and connections."""
