"""The commands that serve until they are stopped: up, tracker, peer and gateway."""
