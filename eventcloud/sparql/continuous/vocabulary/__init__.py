"""Subscriptions that follow the links of the shared vocabulary."""
