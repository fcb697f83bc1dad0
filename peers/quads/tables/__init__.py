"""The replicated state of `peers.quads`. It is applied from the log, and uses no trio."""
