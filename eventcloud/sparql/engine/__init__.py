"""The general evaluator: batches of rows flow through stages that ask a driver for quads.

`translate` makes the `algebra` from a syntax tree, and `compiler` makes a pipeline of stages from
that. `streams` says how stages are joined, and `columns` what passes between them. `bgp` joins
triple patterns, reading quads from a `source`, and `modifiers` group, sort and cut the solutions.
"""
