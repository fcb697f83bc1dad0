"""Subscriptions and their mailboxes: installing them, replaying into them, and pushing their mail."""
