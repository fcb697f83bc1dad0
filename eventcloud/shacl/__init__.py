"""Validates an event against SHACL Core shapes. No I/O.

`shapes` reads a shapes graph once, and compiles each shape to closures, from `paths` and
`constraints`. A general validator reads that graph again for each event, and is far too slow to
stand in a stream. `results` says what is wrong, in words and as the standard's report.
"""
