"""The replicated state of `peers.matching`. It is applied from the log, and uses no trio."""
