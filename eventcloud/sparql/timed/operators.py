"""What a timed subscription makes of its events, which it is given in order of time.

An operator's whole state follows from the events that it has not yet released. So after a failover
it is rebuilt by being given those again, and what it finds on the way is ignored.
"""

from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal, NamedTuple

from msgspec import Struct

from eventcloud.rdf.terms import Quad, Term
from eventcloud.sparql.context import Context
from eventcloud.sparql.steps import Evaluation, Row
from eventcloud.sparql.timed.gists import UNNAMED_EVENT, Gist
from eventcloud.sparql.timed.joining import Contents
from eventcloud.sparql.timed.plan import JoinPlan, KeyedPlan, TimedPlan
from eventcloud.timing import DAWN_MS


class Timed(Struct, gc=False):
    """One event, as far as the subscription keeps it."""

    time_ms: int
    arrival: int
    source: str
    sequence: int
    published_ms: int
    graph: Term
    gist: Gist

    @property
    def quads(self) -> list[Quad]:
        graph = self.graph or UNNAMED_EVENT
        return [(str(s), str(p), str(o), graph) for s, p, o in self.gist]


class Finding(NamedTuple):
    """A notification, if it turns out to have solutions. Use it before asking for the next."""

    last: Timed
    start_ms: int
    end_ms: int
    rows: list[Row] | Callable[[Context], Evaluation[list[Row]]]
    state: Literal["silent", "held", "cleared"] | None = None


class Operator:
    def __init__(self, plan: TimedPlan) -> None:
        self.timing = plan.timing
        self.released: list[int] = []
        """The arrivals of the events that it no longer needs. For the caller to empty."""

    @property
    def due_ms(self) -> int | None:
        """When it will next find something, should no event come."""
        return None

    def reach(self, time_ms: int) -> Iterator[Finding]:
        """No event from before this time is left."""
        return iter(())

    def take(self, event: Timed) -> Iterator[Finding]:
        """Follows `reach` for the event's time."""
        raise NotImplementedError

    def quads(self) -> list[Quad]:
        """Those behind the latest finding."""
        return []


def operator_of(plan: TimedPlan, released_events: int) -> Operator:
    if isinstance(plan, KeyedPlan):
        return _Silence(plan) if plan.condition is None else _Episodes(plan)
    if plan.timing.kind == "count":
        return _CountWindows(plan, released_events)
    return _TimeWindows(plan) if plan.timing.kind == "window" else _Within(plan)


class _Joining(Operator):
    def __init__(self, plan: JoinPlan) -> None:
        super().__init__(plan)
        self._events: deque[Timed] = deque()
        self._contents = Contents(plan)

    def quads(self) -> list[Quad]:
        return [(*q[:3], "") if q[3] == UNNAMED_EVENT else q for q in self._contents.quads]

    def _add(self, event: Timed) -> list[Quad]:
        self._events.append(event)
        return self._contents.add(event.quads)

    def _release_oldest(self) -> None:
        event = self._events.popleft()
        self._contents.remove(event.quads)
        self.released.append(event.arrival)

    def _release_before(self, time_ms: int) -> None:
        while self._events and self._events[0].time_ms < time_ms:
            self._release_oldest()


class _TimeWindows(_Joining):
    _reached_ms = DAWN_MS

    @property
    def due_ms(self) -> int | None:
        return self.timing.end_of_window_after(self._reached_ms) if self._events else None

    def reach(self, time_ms: int) -> Iterator[Finding]:
        while (end_ms := self.due_ms) is not None and end_ms <= time_ms:
            start_ms = end_ms - self.timing.size
            yield Finding(self._events[-1], start_ms, end_ms, self._contents.solutions)
            self._reached_ms = end_ms
            self._release_before(start_ms + self.timing.step)
        self._reached_ms = time_ms

    def take(self, event: Timed) -> Iterator[Finding]:
        self._add(event)
        # With a step longer than the window, it may lie between two.
        self._release_before(self.timing.end_of_window_after(event.time_ms) - self.timing.size)
        return iter(())


class _CountWindows(_Joining):
    def __init__(self, plan: JoinPlan, released_events: int) -> None:
        super().__init__(plan)
        self._count = released_events

    def take(self, event: Timed) -> Iterator[Finding]:
        size, step = self.timing.size, self.timing.step
        self._add(event)
        self._count += 1
        if self._count >= size and (self._count - size) % step == 0:
            start_ms = self._events[0].time_ms
            yield Finding(event, start_ms, event.time_ms + 1, self._contents.solutions)
        next_start = max(0, self.timing.end_of_window_after(self._count) - size)
        while self._events and self._count - len(self._events) < next_start:
            self._release_oldest()


class _Within(_Joining):
    """A solution is found when the last of its events comes, and so just once."""

    def reach(self, time_ms: int) -> Iterator[Finding]:
        self._release_before(time_ms - self.timing.size)
        return iter(())

    def take(self, event: Timed) -> Iterator[Finding]:
        if new := self._add(event):
            solutions = partial(self._contents.solutions_owed_to, new)
            yield Finding(event, event.time_ms - self.timing.size, event.time_ms + 1, solutions)


class _Keyed(Operator):
    def __init__(self, plan: KeyedPlan) -> None:
        super().__init__(plan)
        self._waiting: OrderedDict[Term | None, Timed] = OrderedDict()
        """The event since which each key's clock has run, the oldest first."""

    def _overdue(self, time_ms: int) -> Iterator[tuple[Term | None, Timed]]:
        while (due_ms := self.due_ms) is not None and due_ms <= time_ms:
            yield self._waiting.popitem(last=False)

    def _since(self, event: Timed, state: Literal["silent", "held"]) -> Finding:
        end_ms = event.time_ms + self.timing.size
        return Finding(event, event.time_ms, end_ms, [event.gist[0][:-1]], state)

    @property
    def due_ms(self) -> int | None:
        oldest = next(iter(self._waiting.values()), None)
        # A silence must last longer than its limit; an episode need only reach it.
        lasting_ms = self.timing.size + (self.timing.kind == "silence")
        return oldest.time_ms + lasting_ms if oldest else None


class _Silence(_Keyed):
    def reach(self, time_ms: int) -> Iterator[Finding]:
        for _, last in self._overdue(time_ms):
            yield self._since(last, "silent")
            self.released.append(last.arrival)

    def take(self, event: Timed) -> Iterator[Finding]:
        key = event.gist[0][-1]
        if earlier := self._waiting.pop(key, None):
            self.released.append(earlier.arrival)
        self._waiting[key] = event
        return iter(())


class _Episodes(_Keyed):
    def __init__(self, plan: KeyedPlan) -> None:
        super().__init__(plan)
        self._held: dict[Term | None, Timed] = {}

    def reach(self, time_ms: int) -> Iterator[Finding]:
        for key, first in self._overdue(time_ms):
            self._held[key] = first
            yield self._since(first, "held")

    def take(self, event: Timed) -> Iterator[Finding]:
        (row, *failed), key = event.gist, event.gist[0][-1]
        if not failed and key not in self._waiting and key not in self._held:
            self._waiting[key] = event
            return
        self.released.append(event.arrival)
        if failed and (first := self._held.get(key) or self._waiting.pop(key, None)):
            self.released.append(first.arrival)
            if self._held.pop(key, None):
                yield Finding(event, first.time_ms, event.time_ms, [row[:-1]], "cleared")
