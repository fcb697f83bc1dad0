"""The oracle: checks what the clients saw, and what the disks hold, against the guarantees.

The clients record their `observations`. From those, `history` works out which writes were stored
and in what order, and the other modules check everything else against that. It uses plain sets and
loops, and none of the product's engine.
"""
