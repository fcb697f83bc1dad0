"""Finds the subscriptions that a publication may match, and evaluates them.

A subscription is cut into *fragments*, one for each quad pattern, which are installed in the zones
that they cross. Some are its *anchors*: every solution in a new event has to use one of them.
From a prepared batch to its notifications:

    tables/fragments.py   a zone that prepares quads returns the posting lists of the fragments hit
    candidates.py         the stream's leader narrows those to the subscriptions worth evaluating
    plans.py              has each one's plan, and its budget of work
    matcher.py            runs their evaluations, and answers their reads through lookups.py
    notifications.py      turns the solutions into notifications

The stream then delivers those to their mailboxes, where `peers.subscriptions` goes on.

Beside that path, hits.py and narrowing.py ask the zones again about extensions and replaces,
background.py caches stored graphs, forwarding.py serves bridges, and proofs.py serves
subscribers that verify.
"""
