"""The replicated state of `peers.commits`. It is applied from the log, and uses no trio."""
