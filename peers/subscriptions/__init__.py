"""Subscriptions and their mailboxes.

A mailbox is a subscription's replicated queue. It lies in the zone at the subscription's name, and
holds its query and its notifications, at offsets from 1. A notification that `peers.matching` has
made takes this path:

    streams/outbox.py       the stream's leader sends it to the mailbox's zone in a `Deliver`
    tables/deliveries.py    that command drops repeats, and appends the rest
    push.py                 the zone's leader pushes it to each reader that has given credit
    entry.py                the reader's entry peer relays it; `proxies.subscribing` goes on
    tables/mailboxes.py     an `Acknowledge`, or retention, deletes it

installer.py sees a subscription through its phases, and replay.py fills a new mailbox from history.
"""
