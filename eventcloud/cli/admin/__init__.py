"""The commands that inspect and operate a cloud."""
