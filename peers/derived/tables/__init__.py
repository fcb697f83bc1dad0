"""The replicated state of `peers.derived`. It is applied from the log, and uses no trio."""
