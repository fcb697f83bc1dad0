"""The operators for silences and episodes, which follow each key, such as a sensor, by itself.

A *silence* is a key that sends nothing for a while. An *episode* is a time for which a key's
readings all pass the query's filters. Each key has its own time.

An event is late only for its own key, and a difference between two keys' clocks proves no silence.
The subscription's time serves to wait: in a recording it is the recording's, and else the cloud's.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from heapq import heappop, heappush
from typing import Literal

from eventcloud.rdf.terms import Term
from eventcloud.sparql.continuous.builtins import time_term
from eventcloud.sparql.continuous.windows.joining import joining_operator
from eventcloud.sparql.continuous.windows.operators import (
    Firing,
    TimedEvent,
    TimedOperator,
)
from eventcloud.sparql.continuous.windows.plan import JoinPlan, KeyedPlan, TimedPlan
from eventcloud.sparql.expressions.functions import OF_THE_WINDOW
from eventcloud.sparql.inputs import QueryInputs
from eventcloud.sparql.steps import Evaluation, Row
from eventcloud.timing import HISTORY_AGE_MS, LIVE_LAG_MS, MIN_TIME_MS

_Key = Term | None


@dataclass(slots=True)
class _KeyState:
    """What is known of one key."""

    key: _Key
    newest_ms: int = MIN_TIME_MS
    unsorted: list[tuple[int, int, TimedEvent]] = field(default_factory=list)
    """A heap of the events that an older one may yet come before."""
    last: TimedEvent | None = None
    """The latest of the others."""
    first: TimedEvent | None = None
    """The one that began its episode."""
    has_timer: bool = False


class _Keyed(TimedOperator):
    """Puts each key's events in order of their own times, and finds the keys that are quiet."""

    def __init__(self, plan: KeyedPlan, quiet_ms: int) -> None:
        super().__init__(plan)
        self._quiet_ms, self._plan = quiet_ms, plan
        self._keys: dict[_Key, _KeyState] = {}
        self._sorting: list[tuple[int, int, TimedEvent, _KeyState]] = []
        """A heap of when each unsorted event has waited out the lateness, at the earliest."""
        self._timers: list[tuple[int, int, _KeyState]] = []
        """A heap of when each key is quiet, at the earliest."""

    def _next(
        self, state: _KeyState, before: TimedEvent | None, event: TimedEvent
    ) -> Iterator[Firing]:
        """Takes a key's next event, and releases those that are no longer needed."""
        raise NotImplementedError

    def _fall_quiet(self, state: _KeyState) -> Iterator[Firing]:
        """Called when a key has sent nothing for `quiet_ms`."""
        raise NotImplementedError

    def solutions(
        self, firing: Firing, inputs: QueryInputs, background: object
    ) -> Evaluation[list[Row]]:
        yield from ()
        assert isinstance(firing.rows, list)
        return [with_window(self._plan, row, firing.window) for row in firing.rows]

    @property
    def due_ms(self) -> int | None:
        return min((heap[0][0] for heap in (self._sorting, self._timers) if heap), default=None)

    def next_stop_ms(self, time_ms: int) -> int:
        return time_ms  # only the whole way shows whether this is still a recording

    def take(self, event: TimedEvent) -> Iterator[Firing]:
        key = event.projection[0][-1]
        state = self._keys.get(key) or self._keys.setdefault(key, _KeyState(key))
        if state.last and event.own_ms < state.last.own_ms:
            self.late.append((event.source, event.sequence))
            self.released.append(event.arrival)
            return
        heappush(state.unsorted, (event.own_ms, event.arrival, event))
        self.waiting += 1
        state.newest_ms = max(state.newest_ms, event.own_ms)
        yield from self._sort(state, state.newest_ms - self.timing.lateness_ms)
        if state.unsorted:
            heappush(self._sorting, (self._seen_ms(event), event.arrival, event, state))

    def reach(self, time_ms: int) -> Iterator[Firing]:
        while self._sorting and self._sorting[0][0] <= time_ms:
            _, arrival, event, state = heappop(self._sorting)
            if _is_recorded(event, time_ms) or event.arrived_ms <= time_ms:
                yield from self._sort(state, event.own_ms)
            else:
                heappush(self._sorting, (event.arrived_ms, arrival, event, state))
        # What is restored had not fallen quiet, whatever less of the past may now suggest.
        while self._timers and self._timers[0][0] <= time_ms and not self.is_restoring:
            earliest_ms, _, state = heappop(self._timers)
            state.has_timer = False
            if state.last and not state.unsorted:
                if (due_ms := self._quiet_at_ms(state.last, time_ms)) <= earliest_ms:
                    yield from self._fall_quiet(state)
                else:
                    self._set_timer(state, state.last, due_ms)

    def _sort(self, state: _KeyState, through_ms: int) -> Iterator[Firing]:
        """Passes the key's waiting events up to this time to `_next`, in order."""
        while state.unsorted and state.unsorted[0][0] <= through_ms:
            event = heappop(state.unsorted)[2]
            before, state.last = state.last, event
            self.waiting -= 1
            if not state.has_timer:
                self._set_timer(state, event, self._seen_ms(event) + self._quiet_ms + 1)
            yield from self._next(state, before, event)

    def _set_timer(self, state: _KeyState, event: TimedEvent, due_ms: int) -> None:
        heappush(self._timers, (due_ms, event.arrival, state))
        state.has_timer = True

    def _seen_ms(self, event: TimedEvent) -> int:
        """How far the event's source had come when the event arrived."""
        return event.time_ms + (self.timing.lateness_ms if event.time_ms > event.own_ms else 0)

    def _quiet_at_ms(self, last: TimedEvent, time_ms: int) -> int:
        """When a key counts as quiet, if this remains its last event."""
        since_ms = self._seen_ms(last)
        if not _is_recorded(last, time_ms):
            # The next events of a key that lags may be on their way, as with any lagging source.
            lags = last.arrived_ms - last.own_ms >= LIVE_LAG_MS
            since_ms = max(last.time_ms, last.arrived_ms + (self.timing.idle_ms if lags else 0))
        return since_ms + self._quiet_ms + 1

    def _forget(self, state: _KeyState) -> None:
        assert state.last is not None
        self.released.append(state.last.arrival)
        del self._keys[state.key]
        state.last = None

    def _since(self, event: TimedEvent, state: Literal["silent", "held"]) -> Firing:
        end_ms = event.own_ms + self.timing.size
        return Firing(event, event.own_ms, end_ms, [event.projection[0][:-1]], state)


def with_window(plan: KeyedPlan, row: Row, window: Mapping[str, int]) -> Row:
    """The solution, with ?_windowStart and ?_windowEnd if it shows those."""
    names = (f"?{name}" for name in plan.variables)
    return tuple(
        term or (time_term(window[name]) if name in window else None)
        for name, term in zip(names, row, strict=True)
    )


def row_of_missed(plan: KeyedPlan, key: Term, span: tuple[int, int]) -> Row:
    """The solution for an expected key that never reported. Nothing else is known of it."""
    row = tuple(key if f"?{name}" == plan.timing.key else None for name in plan.variables)
    return with_window(plan, row, dict(zip(OF_THE_WINDOW, span, strict=True)))


def _is_recorded(event: TimedEvent, time_ms: int) -> bool:
    """Whether the subscription's time is that of a recording, rather than the cloud's."""
    return event.arrived_ms - time_ms > HISTORY_AGE_MS


@dataclass(slots=True)
class _Progress:
    """How much time a source's events have shown to pass, each by the clock of its own key."""

    elapsed_ms: int = 0
    marks: OrderedDict[_Key, int] = field(default_factory=OrderedDict)
    """How much that was at each key's last event, the earliest first."""


class Silence(_Keyed):
    """Fires for each key that sends nothing for the given time.

    That can show by the subscription's time, by the key's own next event, or by the other keys of
    its source. The last matters where a backlog comes faster than the clock runs.
    """

    def __init__(self, plan: KeyedPlan) -> None:
        super().__init__(plan, plan.timing.size)
        self._sources: dict[str, _Progress] = defaultdict(_Progress)

    def _next(
        self, state: _KeyState, before: TimedEvent | None, event: TimedEvent
    ) -> Iterator[Firing]:
        size, mark_ms = self.timing.size, 0
        if before:
            mark_ms, step_ms = self._unmark(state.key, before), event.own_ms - before.own_ms
            if step_ms > size:
                yield self._since(before, "silent")
            mark_ms = mark_ms + step_ms if step_ms <= size and before.source == event.source else 0
            self.released.append(before.arrival)
        progress = self._sources[event.source]
        progress.marks[state.key] = progress.elapsed_ms = max(progress.elapsed_ms, mark_ms)
        while not self.is_restoring:
            key, mark_ms = next(iter(progress.marks.items()))
            other = self._keys[key]
            assert other.last is not None
            apart_ms = min(event.time_ms - other.last.time_ms, event.own_ms - other.last.own_ms)
            if min(apart_ms, progress.elapsed_ms - mark_ms) <= size or other.unsorted:
                break
            yield from self._fall_quiet(other)

    def _fall_quiet(self, state: _KeyState) -> Iterator[Firing]:
        assert state.last is not None
        yield self._since(state.last, "silent")
        self._unmark(state.key, state.last)
        self._forget(state)

    def _unmark(self, key: _Key, last: TimedEvent) -> int:
        marks = self._sources[last.source].marks
        if len(marks) == 1:
            del self._sources[last.source]
        return marks.pop(key)


class Episodes(_Keyed):
    """Fires when a key's condition has held for the given time, and again when it clears.

    Only a later reading of the key shows that a condition has held, so no clock ends one.

    Between episodes a key's last event is kept for a while, so that a stale one begins none.
    """

    def __init__(self, plan: KeyedPlan, upgraded_ms: int) -> None:
        super().__init__(plan, max(plan.timing.size, HISTORY_AGE_MS))
        self._upgraded_ms = upgraded_ms

    def _next(
        self, state: _KeyState, before: TimedEvent | None, event: TimedEvent
    ) -> Iterator[Firing]:
        (row, *failed), first = event.projection, state.first
        was_held = bool(first and before and self._has_held(first, before))
        if before and before is not first:
            self.released.append(before.arrival)
        if first is None:
            state.first = None if failed else event
        elif failed:
            state.first = None
            self.released.append(first.arrival)
            if was_held:
                yield Firing(event, first.own_ms, event.own_ms, [row[:-1]], "cleared")
        elif not was_held and self._has_held(first, event):
            yield self._since(first, "held")

    def _has_held(self, first: TimedEvent, last: TimedEvent) -> bool:
        was_notified = first.time_ms + self.timing.size <= self._upgraded_ms  # by format 2
        return was_notified or last.own_ms - first.own_ms >= self.timing.size

    def _fall_quiet(self, state: _KeyState) -> Iterator[Firing]:
        if not state.first:
            self._forget(state)
        return iter(())


def operator_of(
    plan: TimedPlan, released: int = 0, created_ms: int = 0, upgraded_ms: int = MIN_TIME_MS
) -> TimedOperator:
    """The operator for any timed plan but that of `latest`."""
    if isinstance(plan, JoinPlan):
        return joining_operator(plan, released, created_ms, upgraded_ms)
    return Silence(plan) if plan.condition is None else Episodes(plan, upgraded_ms)
