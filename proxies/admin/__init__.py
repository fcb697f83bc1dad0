"""What an operator does to a cloud: status, settings, membership, keys, backup and restore."""
