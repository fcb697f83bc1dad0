"""Subscriptions and their mailboxes: installing them, replaying history, and pushing mail."""
