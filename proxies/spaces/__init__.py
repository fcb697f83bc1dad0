"""Triple spaces: programs coordinate by writing triples to a graph, and reading or taking them.

api.py           `Space` and `Transaction`, as a program sees them
core.py          the same operations on term strings, which the commands use too
transaction.py   claiming triples, and committing takes and writes together
waiting.py       blocking until a triple matches
"""
