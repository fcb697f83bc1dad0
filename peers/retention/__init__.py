"""Deletes what is too old to keep: history, notifications, and events under an expiry rule."""
