"""The replicated state of `peers.groups`. It is applied from the log, and uses no trio."""
