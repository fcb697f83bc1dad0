"""The events that an operator keeps, by graph and time, so that a correction finds those it mends.

A correction is no event of its own: it changes the events that it finds, and is released with them.
It may come before them, and then waits for as long as an event of its time can still come.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from eventcloud.rdf.terms import Term
from eventcloud.sparql.continuous.windows.operators import TimedEvent
from eventcloud.sparql.steps import Row


class Amendment(NamedTuple):
    """What a correction has taken out of one event, and what it has put in."""

    event: TimedEvent
    removed: list[Row]
    added: list[Row]


@dataclass(slots=True)
class _Corrections:
    """What has been mended in one reading.

    Corrections come from any source, so not always in the order of the graph's versions. For each
    triple, the highest version that names it decides.
    """

    arrivals: list[int] = field(default_factory=list)
    added_in: dict[Row, int] = field(default_factory=dict)
    removed_in: dict[Row, int] = field(default_factory=dict)

    def note(self, correction: TimedEvent) -> None:
        version = correction.version
        for triple in correction.removed:
            self.removed_in[triple] = max(version, self.removed_in.get(triple, 0))
        for row in correction.projection:
            self.added_in[row] = max(version, self.added_in.get(row, 0))

    def amend(self, event: TimedEvent, additions: list[Row]) -> Amendment:
        def stands(triple: Row) -> bool:
            added_in = max(event.version, self.added_in.get(triple, 0))
            return added_in >= self.removed_in.get(triple, 0)

        before = dict.fromkeys(event.projection)
        added = [each for each in additions if each not in before and stands(each)]
        event.projection = [*filter(stands, before), *added]
        return Amendment(event, [each for each in before if not stands(each)], added)


class Readings:
    """A *reading* is all that one graph states for one time. Usually that is a single event."""

    def __init__(self) -> None:
        self._events: dict[tuple[int, Term], list[TimedEvent]] = {}
        self._corrections: dict[tuple[int, Term], _Corrections] = {}
        self._waiting: dict[int, dict[Term, list[TimedEvent]]] = {}
        """The corrections that have found no event yet, by time and graph."""

    @property
    def due_ms(self) -> int | None:
        """When the first of the waiting corrections can no longer find an event."""
        return min(self._waiting) + 1 if self._waiting else None

    def add(self, event: TimedEvent) -> None:
        """Keeps an event, and applies to it the corrections that came first."""
        key = event.own_ms, event.graph
        self._events.setdefault(key, []).append(event)
        if corrections := self._corrections.get(key):
            corrections.amend(event, [])
        if waiting := self._waiting.get(event.own_ms):
            for correction in waiting.pop(event.graph, ()):
                self.correct(correction)
            if not waiting:
                del self._waiting[event.own_ms]

    def correct(self, correction: TimedEvent) -> list[Amendment]:
        """Applies it to each event of its reading. With none, it does nothing."""
        key = correction.own_ms, correction.graph
        if not (events := self._events.get(key)):
            return []
        corrections = self._corrections.setdefault(key, _Corrections())
        corrections.arrivals.append(correction.arrival)
        corrections.note(correction)
        earlier = [corrections.amend(each, []) for each in events[:-1]]
        return [*earlier, corrections.amend(events[-1], correction.projection)]

    def wait(self, correction: TimedEvent) -> None:
        by_graph = self._waiting.setdefault(correction.own_ms, {})
        by_graph.setdefault(correction.graph, []).append(correction)

    def pop_waiting(self) -> list[list[TimedEvent]]:
        """Ends the wait that is due. Returns each graph's corrections."""
        return list(self._waiting.pop(min(self._waiting)).values())

    def release(self, event: TimedEvent) -> list[int]:
        """Forgets an event. Returns the arrivals of the corrections that go with it."""
        key = event.own_ms, event.graph
        del self._events[key][0]
        if self._events[key]:
            return []
        del self._events[key]
        return corrections.arrivals if (corrections := self._corrections.pop(key, None)) else []
