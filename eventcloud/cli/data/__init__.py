"""The commands that store, read and query data."""
