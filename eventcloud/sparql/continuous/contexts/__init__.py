"""Converts events between contexts: units, time zones, currencies and terms.

A proxy compiles two contexts into a `mapping`, which is plain data, so peers need no Pint.
`subscriber_view` applies one to a subscription. `quantities` converts single values, and the other
modules work out what a unit's IRI means.
"""
