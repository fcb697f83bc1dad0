"""Triple spaces: `core` and `transaction` work in term strings, and `faces` in rdflib's terms."""
