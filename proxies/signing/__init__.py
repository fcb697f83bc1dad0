"""Signed sources and encrypted literals: what clients can be sure of without trusting peers."""
