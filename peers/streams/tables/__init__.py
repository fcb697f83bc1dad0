"""The replicated state of `peers.streams`. It is applied from the log, and uses no trio."""
