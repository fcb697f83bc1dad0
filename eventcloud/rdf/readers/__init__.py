"""A reader for each RDF format, and what they share. `rdf.reading` chooses among them."""
