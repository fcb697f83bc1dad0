"""Peers joining and leaving, zones merging, and recovery from the loss of a majority."""
