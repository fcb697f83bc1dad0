"""Judges a run: compares what the clients saw, and what the disks hold, with the promises."""
