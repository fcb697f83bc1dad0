"""The general evaluator: batches of rows flow through stages that ask a driver for quads.

`translate` makes the `algebra` from a syntax tree, and `compiler` makes a pipeline of stages from
that. `streams` says how stages are joined, `rows` how rows are laid out, and `bgp` joins triple
patterns, reading quads through `lookup` and `dataset`.
"""
