"""Catching peers that cheat: a zone's replicas examine each other, and most of them can bar one."""
