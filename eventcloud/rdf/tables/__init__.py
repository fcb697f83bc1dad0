"""CSV and TSV: their rows and cells, and the templates that lift them into events."""
