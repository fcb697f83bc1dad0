"""Subscriptions that look across events. Like the rest of the engine, this does no I/O."""
