"""Which subscriptions a derived publication came through.

A batch's lineages are the bookmark of its row in the history, so they move, are backed up, are
replayed and expire with it. No client may give a bookmark of this form.
"""

import json
from collections.abc import Iterable
from itertools import chain, groupby
from typing import TypeAlias

Lineage: TypeAlias = tuple[tuple[str, str], ...]
"""Each subscription's id, with that of the one that matched its result; "" for the last ones."""

MARK = "\x1elineage "


def continued(lineage: Lineage, subscription: str) -> Lineage:
    return (*((each, then or subscription) for each, then in lineage), (subscription, ""))


def merged(lineages: Iterable[Lineage]) -> Lineage:
    """The first word on a subscription stands, so every path still leads to an end."""
    links: dict[str, str] = {}
    for subscription, then in chain.from_iterable(lineages):
        links.setdefault(subscription, then)
    return tuple(links.items())


def path_from(subscription: str, lineage: Lineage) -> list[str]:
    """Empty unless the publication came through that subscription."""
    links, path = dict(lineage), []
    while subscription in links:
        path.append(subscription)
        subscription = links.pop(subscription)
    return path


def bookmark_of(lineages: list[Lineage]) -> str:
    return MARK + json.dumps([(lineage, len(list(run))) for lineage, run in groupby(lineages)])


def lineages_in(bookmark: str) -> list[Lineage]:
    """One for each publication of a derived batch, and none for any other."""
    runs = json.loads(bookmark[len(MARK) :]) if bookmark.startswith(MARK) else ()
    return [each for links, count in runs for each in [tuple(map(tuple, links))] * count]
