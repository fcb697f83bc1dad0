"""What travels between processes: messages, their encoding, frames and transports."""
