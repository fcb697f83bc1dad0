"""The HTTP interface, with one module for each group of routes."""
