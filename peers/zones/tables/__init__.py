"""The replicated state of `peers.zones`. It is applied from the log, and uses no trio."""
