"""The HTTP gateway. It keeps nothing of its own, so any number may stand before one cloud."""
