"""Transactions: updates, deletes, conditional writes, and writes too large for one publication.

    service.py      the leader of its stream's zone reserves, evaluates and logs it
    actions.py      what each kind may read and write, and how it is evaluated
    staging.py      its batches, which wait in the zone until it commits
    tables/         logs its publications and its key in one entry

From there on it is a commit like any other: see `peers.streams.pipeline`.
"""
