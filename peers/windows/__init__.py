"""Timed subscriptions: windows, joins within a span, silences and episodes."""
