"""The replicated state of `peers.subscriptions`. It is applied from the log, and uses no trio."""
