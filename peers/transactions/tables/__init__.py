"""The replicated state of `peers.transactions`. It is applied from the log, and uses no trio."""
