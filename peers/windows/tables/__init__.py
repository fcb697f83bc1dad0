"""The replicated state of `peers.windows`. It is applied from the log, and uses no trio."""
