"""Inference for subscriptions: a pattern also matches subclasses, subproperties and equivalents.

The RDFS and OWL statements that say so are the `links` of one shared graph, the vocabulary. `plan`
rewrites a query to use inferred predicates, `inference` supplies their triples when it runs, and
`timed` does both for windows.
"""
