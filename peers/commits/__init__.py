"""The one order of all publications, and snapshots of it. docs/internals/order.md has the reasons.

A *commit* is some publications that take effect together, at one *key* in that order. The leader of
their streams' zone drives it (see `peers.streams.commit`), and this package is the other side: what
each zone that it writes to does, and how a reader gets a state that is whole.

    keys.py             a commit's place in the order
    tables/pending.py   a commit's rows and marks, from when they are prepared until it is revealed
    service.py          the zone's leader gives ticks, hears of keys, and holds reads back
    settling.py         how it finds out what has become of a pending commit
    snapshots.py        how a reader chooses the key to read through
"""
