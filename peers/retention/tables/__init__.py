"""The replicated state of `peers.retention`. It is applied from the log, and uses no trio."""
