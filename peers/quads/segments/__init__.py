"""Segments: the immutable, compressed columns in which a replica keeps its quads.

A segment holds *records*: a quad, a version of its graph, and whether that version added or removed
it. A removal is thus a tombstone. Of all a quad's records, in whichever segments, the one with the
highest version says whether it is there. So records may arrive twice and in any order, and how they
are spread over segments changes no answer.

`content` builds a segment, `parts` stores it, and `terms` and `segment` read it through `cache`.
`visibility` finds the records that others outrank. `snapshot` serves the engine with columns, and
`histories` serves everyone else with text.
"""
