"""The events that an operator keeps, by graph and time, so that a correction finds those it mends.

A correction is no event of its own: it changes the events that it finds, and is released with them.
It may come before them, and then waits for as long as an event of its time can still come.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from eventcloud.rdf.terms import Term
from eventcloud.sparql.continuous.windows.operators import TimedEvent
from eventcloud.sparql.steps import Row

_Key: TypeAlias = tuple[int, Term]


class Amendment(NamedTuple):
    """What a correction has taken out of one event, and what it has put in."""

    event: TimedEvent
    removed: list[Row]
    added: list[Row]


class Corrections:
    """Those of one reading.

    They come from any source, so not always in the order of the graph's versions. For each triple,
    the highest version that names it decides.
    """

    def __init__(self, events: Iterable[TimedEvent]) -> None:
        self.arrivals: list[int] = []
        """Theirs, and those of the events that they emptied beforehand."""
        self.unmatched: list[TimedEvent] = []
        """Those that have found no event yet."""
        self._added_in: dict[Row, int] = {}
        self._removed_in: dict[Row, int] = {}
        self._holders: dict[Row, dict[int, TimedEvent]] = defaultdict(dict)
        """The kept events that have each triple, by arrival."""
        for event in events:
            self._index(event, event.projection)

    def note(self, correction: TimedEvent) -> None:
        self.arrivals.append(correction.arrival)
        for triple in correction.removed:
            self._removed_in[triple] = max(correction.version, self._removed_in.get(triple, 0))
        for row in correction.projection:
            self._added_in[row] = max(correction.version, self._added_in.get(row, 0))

    def take_out(self, triples: Iterable[Row]) -> list[Amendment]:
        """From each event in which they no longer stand."""
        found: dict[int, Amendment] = {}
        for triple in triples:
            for event in list(self._holders[triple].values()):
                if not self._stands(triple, event.version):
                    del self._holders[triple][event.arrival]
                    found.setdefault(event.arrival, Amendment(event, [], [])).removed.append(triple)
        for event, _, _ in found.values():
            event.projection = [t for t in event.projection if event.arrival in self._holders[t]]
        return list(found.values())

    def put_in(self, event: TimedEvent, triples: Iterable[Row]) -> Amendment:
        """Those of them that a correction has added, and that still stand."""
        standing = (t for t in dict.fromkeys(triples) if t in self._added_in and self._stands(t, 0))
        added = [each for each in standing if event.arrival not in self._holders[each]]
        event.projection = [*event.projection, *added]
        self._index(event, added)
        return Amendment(event, [], added)

    def apply_to_new(self, event: TimedEvent) -> None:
        event.projection = [each for each in event.projection if self._stands(each, event.version)]
        self._index(event, event.projection)
        self.put_in(event, (triple for each in self.unmatched for triple in each.projection))
        self.unmatched = []

    def forget(self, event: TimedEvent) -> None:
        for triple in event.projection:
            self._holders[triple].pop(event.arrival, None)

    def _index(self, event: TimedEvent, triples: list[Row]) -> None:
        for triple in triples:
            self._holders[triple][event.arrival] = event

    def _stands(self, triple: Row, version: int) -> bool:
        return max(version, self._added_in.get(triple, 0)) >= self._removed_in.get(triple, 0)


class KeptReadings:
    """A *reading* is all that one graph states for one time. Usually that is a single event."""

    def __init__(self) -> None:
        self._events: dict[_Key, list[TimedEvent]] = {}
        self._corrections: dict[_Key, Corrections] = {}
        self._waiting: dict[int, list[Term]] = {}
        """By time, the graphs for which a correction came before any event."""

    def has(self, event: TimedEvent) -> bool:
        """Whether an event of that graph and time is kept."""
        return (event.own_ms, event.graph) in self._events

    def add(self, event: TimedEvent) -> bool:
        """Keeps an event, unless the corrections that came first leave nothing of it."""
        key = event.own_ms, event.graph
        if corrections := self._corrections.get(key):
            corrections.apply_to_new(event)
            if not event.projection:
                corrections.arrivals.append(event.arrival)
                return False
        self._events.setdefault(key, []).append(event)
        return True

    def correct(self, correction: TimedEvent) -> list[Amendment]:
        """Applies it to the events of its reading, or with none, has it wait."""
        key = correction.own_ms, correction.graph
        events = self._events.get(key, [])
        if not (corrections := self._corrections.get(key)):
            corrections = self._corrections[key] = Corrections(events)
            if not events:
                self._waiting.setdefault(correction.own_ms, []).append(correction.graph)
        corrections.note(correction)
        if not events:
            corrections.unmatched.append(correction)
            return []
        amendments = corrections.take_out(correction.removed)
        return [*amendments, corrections.put_in(events[-1], correction.projection)]

    @property
    def due_ms(self) -> int | None:
        """When the first of the waiting corrections can no longer find an event."""
        return min(self._waiting) + 1 if self._waiting else None

    def pop_waiting(self) -> list[Corrections]:
        """Ends the wait that is due. Returns and forgets those of readings that have no event."""
        own_ms = min(self._waiting)
        keys = dict.fromkeys((own_ms, graph) for graph in self._waiting.pop(own_ms))
        unkept = (key for key in keys if key in self._corrections and key not in self._events)
        return sorted(map(self._corrections.pop, unkept), key=lambda each: each.arrivals[0])

    def promote(self, corrections: Corrections) -> TimedEvent | None:
        """Makes an event of what unmatched corrections add, if any of that stands."""
        if not (unmatched := corrections.unmatched):
            return None
        event, added = unmatched[0], [triple for each in unmatched for triple in each.projection]
        event.time_ms, event.projection, corrections.unmatched = event.own_ms, [], []
        if not corrections.put_in(event, added).added:
            return None
        corrections.arrivals.remove(event.arrival)
        key = event.own_ms, event.graph
        self._events[key], self._corrections[key] = [event], corrections
        return event

    def hand_on(self, event: TimedEvent) -> Amendment | None:
        """Gives what corrections put in an event to the last of its reading, if that is another."""
        key = event.own_ms, event.graph
        corrections = self._corrections.get(key)
        return corrections.put_in(self._events[key][-1], event.projection) if corrections else None

    def release(self, event: TimedEvent) -> list[int]:
        """Forgets its reading's first event. Returns the arrivals that go with it."""
        key = event.own_ms, event.graph
        del self._events[key][0]
        if not self._events[key]:
            del self._events[key]
            return last.arrivals if (last := self._corrections.pop(key, None)) else []
        if corrections := self._corrections.get(key):
            corrections.forget(event)
        return []
