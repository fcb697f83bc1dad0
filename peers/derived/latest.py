"""Turns each key's newest result into changes to a subscription's `latest` graph.

A leader's first change replaces the whole graph. It remembers what it wrote, so that the next ones
need only say what differs. Now and then it starts afresh, which mends what others did to the graph.
"""

from collections import Counter

import trio

from eventcloud.errors import LimitError
from eventcloud.limits import Limits
from eventcloud.peers.derived.lineage import continued, merged
from eventcloud.rdf.batch import EVERYTHING, Change
from eventcloud.rdf.terms import Triple
from eventcloud.sparql.continuous.construct import ConstructTemplate
from eventcloud.wire.codec import decode
from eventcloud.wire.messages.origins import Lineage
from eventcloud.wire.messages.subscribing import StoredNotification, StoredSubscription

_KEYS_PER_TURN = 200
_AFRESH_AFTER_S = 60.0
_AFRESH_PER_TRIPLE_S = 0.005


class LatestGraph:
    def __init__(self, subscription: StoredSubscription, template: ConstructTemplate) -> None:
        self.offset = 0
        """The graph holds the results up to here."""
        self._subscription, self._template = subscription, template
        self._by_key: dict[str, list[Triple]] = {}
        self._counts: Counter[Triple] = Counter()
        """Several keys may give one triple."""
        self._size_bytes = 0
        self._made_at = trio.current_time()

    @property
    def is_old(self) -> bool:
        age_s = trio.current_time() - self._made_at
        return age_s > max(_AFRESH_AFTER_S, _AFRESH_PER_TRIPLE_S * len(self._counts))

    async def change_for(self, results: dict[str, bytes], limits: Limits) -> tuple[Change, Lineage]:
        """It takes the change as made, so drop this object if that cannot be published."""
        mailbox, graph = self._subscription.id, self._subscription.options.latest
        was_there, lineages = dict[Triple, bool](), set[Lineage]()
        for turn, (key, encoded) in enumerate(results.items(), 1):
            result = decode(encoded, StoredNotification)
            # A key's blank nodes keep their labels, so only its values change.
            triples = list(self._template.triples(result.rows or [], f"{mailbox} {key}", 0))
            old, self._by_key[key] = self._by_key.get(key, []), triples
            for triple in (*old, *triples):
                was_there.setdefault(triple, triple in self._counts)
            self._counts.update(triples)
            self._counts.subtract(old)
            lineages.add(result.lineage)
            if turn % _KEYS_PER_TURN == 0:
                await trio.lowlevel.checkpoint()
        added = [t for t, was in was_there.items() if not was and self._counts[t]]
        removed = [t for t, was in was_there.items() if was and not self._counts[t]]
        for triple in removed:
            del self._counts[triple]
        self._size_bytes += _size_of(added, graph) - _size_of(removed, graph)
        if self._size_bytes > (limit := limits.publication_bytes):
            raise LimitError(f"its graph is past the publication_bytes limit of {limit}")
        change = Change(graph, 0, added, removed if self.offset else [EVERYTHING])
        return change, continued(merged(sorted(lineages)), mailbox)


def _size_of(triples: list[Triple], graph: str) -> int:
    return sum(len(f"{s} {p} {o} {graph} .\n".encode()) for s, p, o in triples)
