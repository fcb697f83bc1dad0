"""A peer-to-peer store and broker for RDF events."""
