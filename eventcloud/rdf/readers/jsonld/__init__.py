"""Reads JSON-LD 1.1, and drops nothing in silence.

The standard discards whatever does not expand to valid RDF. Here that is refused instead, except
for a key that a context maps to null. No library both says what it discards and streams, so this
follows the standard's algorithms itself: `contexts` and `definitions` say what names mean,
`expansion` applies that to JSON values, and `nodes` turns the result into quads.
"""
