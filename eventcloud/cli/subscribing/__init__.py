"""The commands that make, read, try out and remove subscriptions."""
