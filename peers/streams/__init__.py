"""Streams: each source's log of publications, and the pipeline that stores and matches them.

A publication passes through this package in this order:

    entry.py            the entry peer routes its `Append` to the zone that holds the source's name
    service.py          that zone's leader checks the batch, and proposes it to the zone's log
    tables/append.py    each replica adds it to the history
    pipeline.py         the leader puts all that is waiting into one commit, and drives that
    commit.py           it takes effect in the zones (`peers.commits`), and is acknowledged
    replacing.py        a replace's removals are worked out
    peers.matching      the subscriptions that it hit are evaluated
    outbox.py           their notifications go to their mailboxes (`peers.subscriptions`)
"""
