"""Tracks the lineages of the derived events that a timed subscription keeps.

A lineage names the subscriptions that a derived event came through, so that a cycle is noticed.
What a window gives descends from every event in it, whether or not a solution uses that event.
"""

from collections import Counter

from eventcloud.peers.derived.lineage import merged
from eventcloud.wire.messages.origins import Lineage


class LineageTracker:
    """Counts the lineages of the events that the operator has taken and not released."""

    def __init__(self) -> None:
        self._by_arrival: dict[int, Lineage] = {}
        self._counts: Counter[Lineage] = Counter()
        self._forgotten = 0
        """How many of the operator's released events are already accounted for."""

    def add(self, arrival: int, lineage: Lineage) -> None:
        if lineage:
            self._by_arrival[arrival] = lineage
            self._counts[lineage] += 1

    def of_event(self, arrival: int) -> Lineage:
        return self._by_arrival.get(arrival, ())

    def of_all_but(self, released: list[int]) -> Lineage:
        """The merged lineage of the events that remain, given those released in this step."""
        self._forget(released)
        return merged(self._counts)

    def end_step(self, released: list[int]) -> None:
        """Forgets the released events. The operator starts a new list of them after this."""
        self._forget(released)
        self._forgotten = 0

    def _forget(self, released: list[int]) -> None:
        for arrival in released[self._forgotten :]:
            if lineage := self._by_arrival.pop(arrival, None):
                self._counts[lineage] -= 1
                if not self._counts[lineage]:
                    del self._counts[lineage]
        self._forgotten = len(released)
