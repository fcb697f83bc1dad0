"""What an operator does to a cloud: status, settings, membership, backup and restore."""
