"""The one SPARQL engine behind queries, updates and subscriptions. It does no I/O.

`parser` turns text into a syntax tree (`syntax/`), `engine/` translates that to an algebra and
evaluates it, and `expressions/` has the functions and operators. `query` and `update` are the entry
points, and `continuous/` adds subscriptions. An evaluation is a generator that asks its caller for
quads, so read `steps` first.
"""
