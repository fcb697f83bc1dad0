"""Timed subscriptions, which look across events: windows, `within`, silences and episodes.

`plan` plans them. Where an event is matched, `projections` takes what the query can use of it. At
the mailbox, an operator from `joining` or `keyed` is given those in order of time, and says when
to notify. Like the rest of the engine, this does no I/O.
"""
