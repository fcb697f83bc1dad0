"""From SPARQL text to a syntax tree, and from parts of a plan back to text.

The parser is recursive descent, in one chain of subclasses, each adding a layer of the grammar:
`tokens`, `terms`, `triples`, `expressions`, `patterns` and `requests`. It is our own because
rdflib's and Oxigraph's rewrite literals.
"""
