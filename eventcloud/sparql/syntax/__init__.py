"""From SPARQL text to a syntax tree, and from parts of a plan back to text."""
