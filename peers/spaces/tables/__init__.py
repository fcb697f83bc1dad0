"""The replicated state of `peers.spaces`. It is applied from the log, and uses no trio."""
