"""Subscriptions: queries that are planned once, and then matched against each event.

`planning` turns a subscription's text and options into a plan (`subscription`), whose `fragments`
tell the zones which quads to report. `matching` runs a plan on a new event, on the `fast_path`
where it can. For a later version of a graph it gives only the `new_solutions`. `live` is for
queries that follow the whole dataset. The options add `windows/` over time, inference by the
`vocabulary/`, and conversion between `contexts/`.
"""
