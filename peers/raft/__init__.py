"""Raft, and the narrow log interface behind which zones see it."""
