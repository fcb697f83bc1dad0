"""Derived events: a subscription's results, published as a source of their own."""
