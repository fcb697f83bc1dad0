"""The one SPARQL engine behind queries, subscriptions and updates. It does no I/O."""
