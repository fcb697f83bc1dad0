"""Deletes what is too old to keep: history, mail, and events under an expiry rule."""
