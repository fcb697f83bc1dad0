"""The values of literals, and the operators, functions and aggregates over them."""
