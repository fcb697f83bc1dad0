"""The state machine of a Byzantine zone: what a block of requests does to the tables.

It is the ordinary peer's tables and engine, without its leader services. All of it has to give the
same bytes on each replica, so it reads no clock, counts work in place of time, and sees quads only
in sorted order. Start at `blocks`.

A request may send messages to other zones (`exchange`), and start tasks that read them (`tasks`).
In a cloud of one zone both are done at once, so a publication is logged, stored, matched and
delivered in one step.
"""
