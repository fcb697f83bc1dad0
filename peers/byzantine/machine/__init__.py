"""The state machine of a Byzantine cloud: what a block of requests does to the tables.

It is the ordinary peer's tables and engine, without its leader services. A publication is logged,
stored, matched and delivered in one step, by every replica. All of it has to give the same bytes on
each, so it reads no clock, counts work in place of time, and sees quads only in sorted order.
Start at `blocks`.
"""
