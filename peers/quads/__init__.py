"""The stored quads, and the graph headers that give each write to a graph its version."""
