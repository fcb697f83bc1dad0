"""Triple spaces. `core` works in term strings; `blocking` and `awaited` in rdflib's terms."""
