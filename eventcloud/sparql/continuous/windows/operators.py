"""The operators that decide when a timed subscription fires, and over which events.

An operator is given events in order of time, through `take`, and is told through `reach` how far
time has come. Both yield a `Firing` for each window or span that is complete.

An operator's whole state follows from the events that it has not yet released. So after a failover
it is rebuilt by being given those again, and what it finds on the way is ignored.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Literal, NamedTuple

from msgspec import Struct

from eventcloud.rdf.terms import DEFAULT_GRAPH, Quad, Term, Triple
from eventcloud.sparql.continuous.builtins import with_values
from eventcloud.sparql.continuous.vocabulary.inference import with_inferred_scans
from eventcloud.sparql.continuous.windows.contents import WindowContents
from eventcloud.sparql.continuous.windows.plan import JoinPlan, TimedPlan
from eventcloud.sparql.continuous.windows.projections import UNNAMED_EVENT, Projection
from eventcloud.sparql.expressions.functions import OF_THE_WINDOW
from eventcloud.sparql.inputs import QueryInputs
from eventcloud.sparql.memory import QuadSet
from eventcloud.sparql.steps import Evaluation, Row
from eventcloud.timing import MIN_TIME_MS

_MOST_EMPTY_WINDOWS = 1000


class TimedEvent(Struct, gc=False):
    """One event, as far as the subscription keeps it."""

    time_ms: int
    """The time by which it is ordered among the subscription's events."""
    arrival: int
    source: str
    sequence: int
    published_ms: int
    graph: Term
    projection: Projection
    own_ms: int
    """The time that it states. Only with a key can that differ from `time_ms`."""
    arrived_ms: int
    """When it was published, as far as the cloud's clock has since borne that out."""
    version: int = 1
    removed: Sequence[Triple] = ()
    """If it is a correction, what it takes out of its graph's earlier versions of that time."""

    @property
    def quads(self) -> list[Quad]:
        graph = self.graph or UNNAMED_EVENT
        return [(str(s), str(p), str(o), graph) for s, p, o in self.projection]


class Firing(NamedTuple):
    """A window or span that is complete: a notification, if it turns out to have solutions.

    `rows` may be a function that evaluates the operator's current contents, so call it before
    asking for the next firing.
    """

    last: TimedEvent
    start_ms: int
    end_ms: int
    rows: list[Row] | Callable[[QueryInputs], Evaluation[list[Row]]]
    state: Literal["silent", "held", "cleared"] | None = None

    @property
    def window(self) -> dict[str, int]:
        """By the names of the built-in variables."""
        return dict(zip(OF_THE_WINDOW, (self.start_ms, self.end_ms), strict=True))


class TimedOperator:
    """The base of the operators: a deterministic state machine over a subscription's events."""

    def __init__(self, plan: TimedPlan) -> None:
        self.timing = plan.timing
        self.released: list[int] = []
        """The arrivals of the events that it no longer needs. For the caller to empty."""
        self.late: list[tuple[str, int]] = []
        """The source and sequence of each event that it dropped. For the caller to empty."""
        self.waiting = 0
        """How many events it has been given, and has yet to look at."""
        self.is_restoring = False

    @property
    def due_ms(self) -> int | None:
        """When it will next fire, should no event come."""
        return None

    def next_stop_ms(self, time_ms: int) -> int:
        """How far to `reach` next, on the way to this time."""
        due_ms = self.due_ms
        return time_ms if due_ms is None else min(due_ms, time_ms)

    def reach(self, time_ms: int) -> Iterator[Firing]:
        """Advances to this time. The caller promises that no earlier event is still to come."""
        return iter(())

    def take(self, event: TimedEvent) -> Iterator[Firing]:
        """Takes the next event. The caller has called `reach` with the event's time."""
        raise NotImplementedError

    def solutions(
        self, firing: Firing, inputs: QueryInputs, background: object
    ) -> Evaluation[list[Row]]:
        """Those of the latest firing. `background` must change whenever a stored graph does."""
        raise NotImplementedError

    def quads(self) -> list[Quad]:
        """The quads behind the latest firing."""
        return []

    def graph_count(self) -> int:
        """How many graphs those are in."""
        return 0


def joining_operator(
    plan: JoinPlan, released: int, created_ms: int, upgraded_ms: int
) -> TimedOperator:
    """The operator for a window or for `within`. `released` counts the events already let go."""
    if plan.timing.kind == "count":
        return _CountWindows(plan, released)
    if plan.timing.kind == "window":
        return _TimeWindows(plan, created_ms)
    return _WithinUnless(plan, upgraded_ms) if plan.absent else _Within(plan)


class _Joining(TimedOperator):
    """The base of the operators that hold events and run the query over them together."""

    def __init__(self, plan: JoinPlan) -> None:
        super().__init__(plan)
        self._events: deque[TimedEvent] = deque()
        self._contents = WindowContents(plan, slides=plan.timing.step < plan.timing.size)
        self._newest: dict[Term, TimedEvent] = {}
        """Each graph's latest event."""

    def solutions(
        self, firing: Firing, inputs: QueryInputs, background: object
    ) -> Evaluation[list[Row]]:
        def event_in(graph: Term) -> tuple[str, int] | None:
            event = self._newest.get(DEFAULT_GRAPH if graph == UNNAMED_EVENT else graph)
            return (event.source, event.own_ms) if event else None

        assert not isinstance(firing.rows, list)
        self._contents.background = background
        return with_inferred_scans(firing.rows(with_values(inputs, event_in, firing.window)))

    def graph_count(self) -> int:
        return len(self._newest)

    def quads(self) -> list[Quad]:
        return [(*q[:3], "") if q[3] == UNNAMED_EVENT else q for q in self._contents.quads]

    def _add(self, event: TimedEvent) -> list[Quad]:
        self._events.append(event)
        self._newest[event.graph] = event
        return self._contents.add(event.quads)

    def _release_oldest(self) -> None:
        event = self._events.popleft()
        self._contents.remove(event.quads)
        if self._newest.get(event.graph) is event:
            del self._newest[event.graph]
        self.released.append(event.arrival)

    def _release_before(self, time_ms: int) -> None:
        while self._events and self._events[0].time_ms < time_ms:
            self._release_oldest()


class _TimeWindows(_Joining):
    """Fires at the end of each tumbling or sliding window of time."""

    def __init__(self, plan: JoinPlan, created_ms: int) -> None:
        super().__init__(plan)
        self._reached_ms = MIN_TIME_MS
        self._wants_empty = plan.wants_empty
        self._first_end_ms = self.timing.end_of_window_after(created_ms + self.timing.size - 1)
        """Of the first window that the subscription has watched from its start."""
        self._shorter = [
            (g, ms, deque[TimedEvent](), WindowContents(plan)) for g, ms in plan.shorter
        ]
        """For each graph that looks back less far: how far, and the events that it still sees."""
        self._simultaneous: dict[Term, list[TimedEvent]] = {}
        self._corrections: dict[Term, list[TimedEvent]] = {}
        """By graph, the events that have the last one's time; and those among them that correct."""

    @property
    def due_ms(self) -> int | None:
        if self._wants_empty and self._reached_ms == MIN_TIME_MS:
            return self._first_end_ms
        is_due = self._events or self._wants_empty
        return self.timing.end_of_window_after(self._reached_ms) if is_due else None

    def next_stop_ms(self, time_ms: int) -> int:
        return time_ms if self._is_long_empty(time_ms) else super().next_stop_ms(time_ms)

    def reach(self, time_ms: int) -> Iterator[Firing]:
        while (end_ms := self.due_ms) is not None and end_ms <= time_ms:
            start_ms = end_ms - self.timing.size
            if self._is_long_empty(time_ms):
                end_ms = self.timing.closed_by(time_ms)
            last = self._events[-1] if self._events else _no_event(end_ms)
            solutions = partial(self._contents.solutions, shorter=self._shorter_views(end_ms))
            if self._newest or self._wants_empty:  # unless all its events have been deleted
                yield Firing(last, start_ms, end_ms, solutions)
            self._reached_ms = end_ms
            self._release_before(start_ms + self.timing.step)
        self._reached_ms = time_ms

    def _shorter_views(self, end_ms: int) -> dict[str, QuadSet]:
        for _, length_ms, events, contents in self._shorter:
            while events and events[0].time_ms < end_ms - length_ms:
                contents.remove(events.popleft().quads)
        return {graph: contents.quads for graph, _, _, contents in self._shorter}

    def _is_long_empty(self, time_ms: int) -> bool:
        """Whether very many empty windows lie ahead.

        They fire as one: a wrong date could make decades.
        """
        due_ms = None if self._events else self.due_ms
        return due_ms is not None and time_ms - due_ms >= _MOST_EMPTY_WINDOWS * self.timing.step

    def take(self, event: TimedEvent) -> Iterator[Firing]:
        if not self._events or self._events[-1].time_ms != event.time_ms:
            self._simultaneous, self._corrections = {}, {}
        self._add(event)
        for _, _, events, contents in self._shorter:
            events.append(event)
            contents.add(event.quads)
        if event.removed or event.graph in self._corrections:
            self._correct(event)
        self._simultaneous.setdefault(event.graph, []).append(event)
        # With a step longer than the window, it may lie between two.
        end_ms = self.timing.end_of_window_after(event.time_ms)
        self._release_before(end_ms - self.timing.size)
        self._shorter_views(end_ms)
        return iter(())

    def _correct(self, event: TimedEvent) -> None:
        """Applies it to the versions before it, and to it the later ones that have overtaken it."""
        pairs = [(event, each) for each in self._corrections.get(event.graph, ())]
        if event.removed:
            self._corrections.setdefault(event.graph, []).append(event)
            pairs += [(each, event) for each in self._simultaneous.get(event.graph, ())]
        for old, new in pairs:
            if old.version < new.version:
                self._take_out(old, set(new.removed))
        if not self._contents.quads.has_graph(event.graph or UNNAMED_EVENT):
            del self._newest[event.graph]

    def _take_out(self, event: TimedEvent, removed: set[Triple]) -> None:
        quads = [quad for quad in event.quads if quad[:3] in removed]
        event.projection = [triple for triple in event.projection if triple not in removed]
        self._contents.remove(quads)
        for _, _, events, contents in self._shorter:
            if events and events[0].time_ms <= event.time_ms:
                contents.remove(quads)


def _no_event(time_ms: int) -> TimedEvent:
    return TimedEvent(time_ms, 0, "", 0, time_ms, "", [], time_ms, time_ms)


class _CountWindows(_Joining):
    """Fires for each `size` consecutive events, every `step` events."""

    def __init__(self, plan: JoinPlan, released_events: int) -> None:
        super().__init__(plan)
        self._count = released_events

    def take(self, event: TimedEvent) -> Iterator[Firing]:
        size, step = self.timing.size, self.timing.step
        self._add(event)
        self._count += 1
        if self._count >= size and (self._count - size) % step == 0:
            start_ms = self._events[0].time_ms
            yield Firing(event, start_ms, event.time_ms + 1, self._contents.solutions)
        next_start = max(0, self.timing.end_of_window_after(self._count) - size)
        while self._events and self._count - len(self._events) < next_start:
            self._release_oldest()


class _Within(_Joining):
    """Joins events that are close in time. A solution is found once, when its last event comes."""

    def reach(self, time_ms: int) -> Iterator[Firing]:
        self._release_before(time_ms - self.timing.size)
        return iter(())

    def take(self, event: TimedEvent) -> Iterator[Firing]:
        if new := self._add(event):
            solutions = partial(self._contents.solutions_owed_to, new)
            yield Firing(event, event.time_ms - self.timing.size, event.time_ms + 1, solutions)


class _WithinUnless(_Joining):
    """For "A, and then no B": `within`, with each event decided only once its span has passed."""

    def __init__(self, plan: JoinPlan, upgraded_ms: int) -> None:
        super().__init__(plan)
        self._upgraded_ms = upgraded_ms
        self._looks_back = plan.looks_back
        self._undecided: deque[TimedEvent] = deque()
        self._later = WindowContents(plan)

    @property
    def due_ms(self) -> int | None:
        return self._undecided[0].time_ms + self.timing.size + 1 if self._undecided else None

    def reach(self, time_ms: int) -> Iterator[Firing]:
        while (due_ms := self.due_ms) is not None and due_ms <= time_ms:
            event = self._undecided.popleft()
            self._later.remove(quads := event.quads)
            self._release_before(event.time_ms - self.timing.size)
            self._add(event)
            if event.time_ms > self._upgraded_ms:  # or format 2 has notified it already
                solutions = partial(self._contents.solutions_unless, quads, self._later)
                yield Firing(event, event.time_ms, due_ms - 1, solutions)
            if not self._looks_back:
                self._release_oldest()
        self._release_before(time_ms - 2 * self.timing.size)

    def take(self, event: TimedEvent) -> Iterator[Firing]:
        self._undecided.append(event)
        self._later.add(event.quads)
        self._newest.setdefault(event.graph, event)
        return iter(())
