"""Finds the subscriptions that a publication may match, and evaluates them."""
