"""What marks the audits' probe events, so that they can be kept out of users' sight."""

PROBE_NAME = "~audit "
"""Starts the names of their sources and subscriptions. No user's name starts with a tilde."""

PROBE_TERM = "<urn:eventcloud:audit:"
