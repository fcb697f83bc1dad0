"""The role `balancing`: which peer moves to a hot spot."""
