"""Terms, events, and the reading and writing of RDF formats."""
