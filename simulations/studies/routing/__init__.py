"""The study of routing: how hops, neighbours, delay and messages grow with the cloud.

`sweep` runs it. The overlay is built in two ways: `wired` has the production links and counts
messages, and `mesh` has links of a given delay and times lookups. `traffic` is what is sent.
"""
