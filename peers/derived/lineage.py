"""A derived event's lineage: the subscriptions that it came through, kept to detect cycles.

A subscription with `publish_as` turns its results into events, which other such subscriptions may
match in turn. If one's own results came back to it, it would publish for ever. So each derived
event carries a pair for every subscription behind it: that one's id, and the id of the subscription
that matched its result, or "" if none has yet.
"""

from collections.abc import Iterable
from itertools import chain

from eventcloud.wire.messages.origins import Lineage


def continued(lineage: Lineage, subscription: str) -> Lineage:
    """The lineage of that subscription's result, for an event with this lineage."""
    return (*((each, then or subscription) for each, then in lineage), (subscription, ""))


def merged(lineages: Iterable[Lineage]) -> Lineage:
    """For a result with many causes. A subscription's first pair wins, so each path still ends."""
    links: dict[str, str] = {}
    for subscription, then in chain.from_iterable(lineages):
        links.setdefault(subscription, then)
    return tuple(links.items())


def path_from(subscription: str, lineage: Lineage) -> list[str]:
    """The subscriptions from that one on. Empty unless the event came through it."""
    links, path = dict(lineage), []
    while subscription in links:
        path.append(subscription)
        subscription = links.pop(subscription)
    return path
