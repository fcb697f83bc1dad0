"""The operators that hold events and run the query over them together: windows, and `within`."""

from collections import deque
from collections.abc import Iterator
from functools import partial

from eventcloud.rdf.terms import DEFAULT_GRAPH, Quad, Term
from eventcloud.sparql.continuous.builtins import with_values
from eventcloud.sparql.continuous.vocabulary.inference import with_inferred_scans
from eventcloud.sparql.continuous.windows.contents import WindowContents
from eventcloud.sparql.continuous.windows.operators import Firing, TimedEvent, TimedOperator
from eventcloud.sparql.continuous.windows.plan import JoinPlan
from eventcloud.sparql.continuous.windows.projections import UNNAMED_EVENT
from eventcloud.sparql.continuous.windows.readings import Amendment, Corrections, KeptReadings
from eventcloud.sparql.inputs import QueryInputs
from eventcloud.sparql.memory import QuadSet
from eventcloud.sparql.steps import Evaluation, Row
from eventcloud.timing import MIN_TIME_MS

_MOST_EMPTY_WINDOWS = 1000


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
    """The base of those operators. It keeps the events as they stand.

    It applies the corrections, so a subclass's `_take` and `_reach` see only events and time.
    """

    def __init__(self, plan: JoinPlan) -> None:
        super().__init__(plan)
        self._events: deque[TimedEvent] = deque()
        self._contents = WindowContents(plan, slides=plan.timing.step < plan.timing.size)
        self._newest: dict[Term, TimedEvent] = {}
        """Each graph's latest event."""
        self._readings = KeptReadings()
        self._has_amended = False
        """Until then no event can be empty, and so the graphs are quick to count."""
        self._takes_corrections = plan.timing.takes_corrections

    @property
    def _due_ms(self) -> int | None:
        return None

    def _reach(self, time_ms: int) -> Iterator[Firing]:
        return iter(())

    def _take(self, event: TimedEvent) -> Iterator[Firing]:
        raise NotImplementedError

    @property
    def due_ms(self) -> int | None:
        times_ms = self._due_ms, self._readings.due_ms
        return min((each for each in times_ms if each is not None), default=None)

    def reach(self, time_ms: int) -> Iterator[Firing]:
        while (due_ms := self._readings.due_ms) is not None and due_ms <= time_ms:
            yield from self._reach(due_ms - 1)
            for corrections in self._readings.pop_waiting():
                yield from self._take_unmatched(corrections)
        yield from self._reach(time_ms)

    def take(self, event: TimedEvent) -> Iterator[Firing]:
        if event.removed:
            return self._correct(event)
        if self._takes_corrections and not self._readings.add(event):
            return iter(())
        return self._take(event)

    def _correct(self, correction: TimedEvent) -> Iterator[Firing]:
        if correction.own_ms < correction.time_ms and not self._readings.has(correction):
            self._report_late(correction)
            self._release_uncounted([correction.arrival])
        elif amendments := self._readings.correct(correction):
            self._has_amended = True
            new = [quad for each in amendments for quad in self._amend(each)]
            yield from self._after_correcting(correction, new)

    def _amend(self, amendment: Amendment) -> list[Quad]:
        """Makes the contents follow an event. Returns the quads that are new there."""
        return _apply_to(self._contents, amendment)

    def _after_correcting(self, correction: TimedEvent, new: list[Quad]) -> Iterator[Firing]:
        return iter(())

    def _take_unmatched(self, corrections: Corrections) -> Iterator[Firing]:
        """A reading that the query can use only as it was corrected is an event from then on."""
        if event := self._readings.promote(corrections):
            yield from self._take(event)
        else:
            self._release_uncounted(corrections.arrivals)

    def _report_late(self, correction: TimedEvent) -> None:
        if correction.reports_if_late and not self.is_restoring:
            self.late.append((correction.source, correction.sequence))

    def _release_uncounted(self, arrivals: list[int]) -> None:
        self.released += arrivals
        self.uncounted += len(arrivals)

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
        return self._contents.quads.graph_count() if self._has_amended else len(self._newest)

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
        if self._takes_corrections:
            self._release_uncounted(self._readings.release(event))

    def _release_before(self, time_ms: int) -> None:
        while self._events and self._events[0].time_ms < time_ms:
            self._release_oldest()


def _apply_to(contents: WindowContents, amendment: Amendment) -> list[Quad]:
    contents.remove(amendment.event.quads_of(amendment.removed))
    return contents.add(amendment.event.quads_of(amendment.added))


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

    @property
    def _due_ms(self) -> int | None:
        if self._wants_empty and self._reached_ms == MIN_TIME_MS:
            return self._first_end_ms
        is_due = self._events or self._wants_empty
        return self.timing.end_of_window_after(self._reached_ms) if is_due else None

    def next_stop_ms(self, time_ms: int) -> int:
        return time_ms if self._is_long_empty(time_ms) else super().next_stop_ms(time_ms)

    def _reach(self, time_ms: int) -> Iterator[Firing]:
        while (end_ms := self._due_ms) is not None and end_ms <= time_ms:
            start_ms = end_ms - self.timing.size
            if self._is_long_empty(time_ms):
                end_ms = self.timing.closed_by(time_ms)
            last = self._events[-1] if self._events else _no_event(end_ms)
            solutions = partial(self._contents.solutions, shorter=self._shorter_views(end_ms))
            if self._contents.quads or self._wants_empty:  # unless all its events have been deleted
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
        due_ms = None if self._events else self._due_ms
        return due_ms is not None and time_ms - due_ms >= _MOST_EMPTY_WINDOWS * self.timing.step

    def _take(self, event: TimedEvent) -> Iterator[Firing]:
        self._add(event)
        for _, _, events, contents in self._shorter:
            events.append(event)
            contents.add(event.quads)
        # With a step longer than the window, it may lie between two.
        end_ms = self.timing.end_of_window_after(event.time_ms)
        self._release_before(end_ms - self.timing.size)
        self._shorter_views(end_ms)
        return iter(())

    def _amend(self, amendment: Amendment) -> list[Quad]:
        for _, _, events, contents in self._shorter:
            if events and events[0].time_ms <= amendment.event.time_ms:
                _apply_to(contents, amendment)
        return super()._amend(amendment)

    def _after_correcting(self, correction: TimedEvent, new: list[Quad]) -> Iterator[Firing]:
        if correction.own_ms < correction.time_ms:  # for one of its event's windows
            self._report_late(correction)
        return iter(())


def _no_event(time_ms: int) -> TimedEvent:
    return TimedEvent(time_ms, 0, "", 0, time_ms, "", [], time_ms, time_ms)


class _CountWindows(_Joining):
    """Fires for each `size` consecutive events, every `step` events.

    An event that is deleted after it was taken keeps its place, as windows may have closed on it.
    """

    def __init__(self, plan: JoinPlan, released_events: int) -> None:
        super().__init__(plan)
        self._count = released_events

    def _take(self, event: TimedEvent) -> Iterator[Firing]:
        size, step = self.timing.size, self.timing.step
        self._add(event)
        self._count += 1
        if self._count >= size and (self._count - size) % step == 0:
            start_ms = self._events[0].time_ms
            if self._contents.quads:
                yield Firing(event, start_ms, event.time_ms + 1, self._contents.solutions)
        next_start = max(0, self.timing.end_of_window_after(self._count) - size)
        while self._events and self._count - len(self._events) < next_start:
            if amendment := self._readings.hand_on(self._events[0]):  # as a rebuild would have it
                self._amend(amendment)
            self._release_oldest()

    def _take_unmatched(self, corrections: Corrections) -> Iterator[Firing]:
        if any(each.time_ms < each.own_ms for each in corrections.unmatched):
            yield from super()._take_unmatched(corrections)
            return
        for each in corrections.unmatched:  # its event may have ended the last window
            self._report_late(each)
        self._release_uncounted(corrections.arrivals)


class _Within(_Joining):
    """Joins events that are close in time. A solution is found once, when its last event comes."""

    def _reach(self, time_ms: int) -> Iterator[Firing]:
        self._release_before(time_ms - self.timing.size)
        return iter(())

    def _take(self, event: TimedEvent) -> Iterator[Firing]:
        return self._fire(event, self._add(event))

    def _after_correcting(self, correction: TimedEvent, new: list[Quad]) -> Iterator[Firing]:
        return self._fire(correction, new)

    def _fire(self, event: TimedEvent, new: list[Quad]) -> Iterator[Firing]:
        if new:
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
    def _due_ms(self) -> int | None:
        return self._undecided[0].time_ms + self.timing.size + 1 if self._undecided else None

    def _reach(self, time_ms: int) -> Iterator[Firing]:
        while (due_ms := self._due_ms) is not None and due_ms <= time_ms:
            event = self._undecided.popleft()
            self._later.remove(quads := event.quads)
            self._release_before(event.time_ms - self.timing.size)
            self._add(event)
            if quads and event.time_ms > self._upgraded_ms:  # or format 2 has notified it already
                solutions = partial(self._contents.solutions_unless, quads, self._later)
                yield Firing(event, event.time_ms, due_ms - 1, solutions)
            if not self._looks_back:
                self._release_oldest()
        self._release_before(time_ms - 2 * self.timing.size)

    def _take(self, event: TimedEvent) -> Iterator[Firing]:
        self._undecided.append(event)
        self._later.add(event.quads)
        self._newest.setdefault(event.graph, event)
        return iter(())

    def _amend(self, amendment: Amendment) -> list[Quad]:
        is_undecided = self._undecided and self._undecided[0].time_ms <= amendment.event.time_ms
        return _apply_to(self._later if is_undecided else self._contents, amendment)
