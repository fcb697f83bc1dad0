"""Checks the timed subscriptions: windows, `within`, silence and episodes.

The cloud may drop an event as late or as from the future, and only counts those. So each check
works out from the notifications which events were in time, requires exactly what those events
should give, and requires the rest to be as many as were counted.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import pairwise, product
from typing import NamedTuple

from eventcloud.rdf.terms import Term
from eventcloud.simulations.faults.oracle.history import require
from eventcloud.timing import Timing

Event = tuple[Term, Term]
"""A write's stamp, and one of its graphs."""
Times = dict[Event, int]

FAILING_DIGITS = "3", "7"
"""An episode's condition fails for the writes whose stamps end in these."""


class EventOrigin(NamedTuple):
    """Where and when an event was published."""

    source: str
    sequence: int
    published_ms: int


@dataclass(frozen=True)
class TimedResult:
    """One notification of a timed subscription: a span of time, and the solutions in it."""

    start_ms: int
    end_ms: int
    rows: list[tuple[Term, ...]]
    state: str | None = None

    @property
    def events(self) -> list[Event]:
        return [(row[0], row[1]) for row in self.rows]


@dataclass(frozen=True)
class TimedReport:
    """All that a timed subscription notified, read once it had nothing left to do."""

    timing: Timing
    results: list[TimedResult]
    late: int
    end_ms: int | None = None
    """Where time stops, if the events are history: no silence follows the end of a recording."""
    origins: dict[Event, EventOrigin] = field(default_factory=dict)
    has_jumped: bool = False
    """Whether the cloud's clock did, so that times were changed and windows opened again."""


def check_timed(report: TimedReport, times: Times, *, may_be_late: bool) -> None:
    """Checks one subscription's notifications, given the time of every stored event."""
    unknown = {event for each in report.results for event in each.events} - times.keys()
    _require(report, not unknown, f"{sorted(unknown)} were notified, but are not stored")
    _require(report, may_be_late or not report.late, f"{report.late} late, by clocks that agree")
    if report.has_jumped:
        _check_none_is_lost(report, times)
        return
    # Keys keep their own times, so only events that come in order are notified in order.
    is_orderly = not (may_be_late and report.timing.key and report.origins)
    ends = [each.end_ms for each in report.results if each.state != "held"]
    _require(report, ends == sorted(ends) or not is_orderly, f"out of order, ending at {ends}")
    _CHECKS[report.timing.kind](replace(report, origins={}) if is_orderly else report, times)


def _check_none_is_lost(report: TimedReport, times: Times) -> None:
    seen = Counter(event for each in report.results for event in set(each.events))
    unseen = sorted(times.keys() - seen.keys())
    if report.timing.kind in ("window", "within"):
        _require(report, len(unseen) <= report.late, f"{unseen} were lost in silence")
    if report.timing.kind == "window" and report.timing.size == report.timing.step:
        _require(report, set(seen.values()) <= {1}, f"some were counted twice: {seen}")


def _require(report: TimedReport, holds: object, message: str) -> None:
    require(holds, "windows", f"{message}; it is {report.timing}")


def _in_time(report: TimedReport, times: Times, seen: set[Event]) -> Times:
    """The events that were not dropped. The others must be as many as were counted as late."""
    unseen = sorted(times.keys() - seen)
    message = f"{report.late} events were counted as late, and {unseen} are in no window"
    _require(report, len(unseen) == report.late, message)
    return {event: time_ms for event, time_ms in times.items() if event in seen}


def _check_time_windows(report: TimedReport, times: Times) -> None:
    size, step = report.timing.size, report.timing.step
    seen = {event for each in report.results for event in each.events}
    due: dict[int, list[Event]] = defaultdict(list)
    for event, time_ms in _in_time(report, times, seen).items():
        for start_ms in range(time_ms - time_ms % step, time_ms - size, -step):
            due[start_ms].append(event)
    expected = [(start_ms, start_ms + size, sorted(due[start_ms])) for start_ms in sorted(due)]
    got = [(each.start_ms, each.end_ms, sorted(each.events)) for each in report.results]
    _require(report, got == expected, f"the windows are {got}, not {expected}")


def _check_count_windows(report: TimedReport, times: Times) -> None:
    size, step = report.timing.size, report.timing.step
    windows = [set(each.events) for each in report.results]
    for each, events in zip(report.results, windows, strict=True):
        _require(report, len(each.rows) == len(events) == size, f"{each} is not of {size} events")
        span = min(map(times.__getitem__, events)), max(map(times.__getitem__, events)) + 1
        _require(report, (each.start_ms, each.end_ms) == span, f"{each} should span {span}")
    seen = set(windows[0]) if windows else set()
    for one, other in pairwise(windows):
        gone, new = one - other, other - one
        _require(report, len(new) == step and not new & seen, f"{other} follows {one}")
        pairs = *product(one, new), *product(gone, other)
        is_in_order = all(times[older] <= times[newer] for older, newer in pairs)
        _require(report, is_in_order, f"{other} follows {one}, against their times")
        seen |= new
    # Those that did not fill a last window are the newest.
    unseen, newest_ms = times.keys() - seen, max(map(times.__getitem__, seen), default=0)
    left, may_be_left = len(unseen) - report.late, sum(times[e] >= newest_ms for e in unseen)
    message = f"{report.late} events were counted as late, and {sorted(unseen)} are in no window"
    _require(report, 0 <= left <= min(may_be_left, (step if seen else size) - 1), message)


def _check_within(report: TimedReport, times: Times) -> None:
    got = Counter(row for each in report.results for row in each.rows)
    in_time = _in_time(report, times, {(a, g) for a, g, b, h in got if (a, g) == (b, h)})
    due = Counter[tuple[Term, ...]](
        (*one, *other)
        for one, other in product(in_time, repeat=2)
        if abs(in_time[one] - in_time[other]) <= report.timing.size
    )
    _require(report, got == due, f"it lacks {list(due - got)}, and has {list(got - due)} too")


def _check_silence(report: TimedReport, times: Times) -> None:
    """The key is the graph. Goes back in time, counting the events that must have been late."""
    size, lasts = report.timing.size, [event for each in report.results for event in each.events]
    spans = [(each.start_ms, each.end_ms) for each in report.results]
    _require(report, spans == [(times[e], times[e] + size) for e in lasts], f"{lasts} at {spans}")
    gaps = (
        lasts if report.origins else [(graph, str(times[stamp, graph])) for stamp, graph in lasts]
    )
    _require(report, len(set(gaps)) == len(gaps), f"a gap is notified twice in {gaps}")
    late: list[Event] = []
    # A key that is behind the others may reach the end of a recording with its time not up.
    unended = {graph for _, graph in times} if report.origins and report.end_ms else set()
    next_ms: dict[Term, int] = {}
    for event in sorted(times, key=lambda each: (times[each], each in lasts), reverse=True):
        graph, time_ms = event[1], times[event]
        breaks_a_gap = any(
            last[1] == graph and 0 < time_ms - times[last] <= size
            for last in lasts
            if _came_in_time(report, times, last, event)
        )
        is_followed = graph in next_ms and next_ms[graph] - time_ms <= size
        is_followed |= report.end_ms is not None and time_ms + size > report.end_ms
        if event in lasts:
            _require(report, not breaks_a_gap, f"{event} lies in a gap that was notified")
        elif not breaks_a_gap and not is_followed and graph in unended:
            unended.remove(graph)
        elif breaks_a_gap or not is_followed:
            late.append(event)
            continue
        next_ms[graph] = time_ms
    message = f"{report.late} events were counted as late, but the gaps leave out {late}"
    _require(report, len(late) <= report.late <= len(times) - len(lasts), message)


def _came_in_time(report: TimedReport, times: Times, last: Event, event: Event) -> bool:
    """Whether it surely came before anything could show a silence after `last`."""
    if not report.origins:
        return True
    size, one, other = report.timing.size, report.origins[last], report.origins[event]
    follows = one.source == other.source and one.sequence < other.sequence
    earlier = (e for e, o in report.origins.items() if o.source == one.source and o <= other)
    is_overtaken = any(times[each] > times[last] + size for each in earlier if each in times)
    return follows and other.published_ms - one.published_ms <= size and not is_overtaken


def _check_episodes(report: TimedReport, times: Times) -> None:
    """The key is the graph. Its notifications must be those of some choice of its events."""
    totals = {0}
    for graph in sorted({graph for _, graph in times}):
        results = [each for each in report.results if each.events[0][1] == graph]
        own = {event: time_ms for event, time_ms in times.items() if event[1] == graph}
        counts = _ways_to_drop(own, results, report.timing.size)
        _require(report, counts, f"no choice among {own} gives {results}")
        totals = {total + count for total in totals for count in counts}
    message = f"{report.late} events were counted as late, but the episodes need one of {totals}"
    _require(report, report.late in totals, message)


def _ways_to_drop(times: Times, results: list[TimedResult], size: int) -> set[int]:
    """How many of one key's events may have been dropped. Those of one time come in any order."""

    @cache
    def ways(left: frozenset[Event], first: Event | None, is_held: bool, done: int) -> set[int]:
        if not left:
            return {0} if done == len(results) else set()
        found, least_ms = set[int](), min(map(times.__getitem__, left))
        for event in (each for each in left if times[each] == least_ms):
            rest, due = left - {event}, None
            found |= {count + 1 for count in ways(rest, first, is_held, done)}
            if event[0][-2] in FAILING_DIGITS:
                if first and is_held:
                    due = TimedResult(times[first], least_ms, [event], "cleared")
                begun, holds = None, False
            elif first and not is_held and least_ms - times[first] >= size:
                due = TimedResult(times[first], times[first] + size, [first], "held")
                begun, holds = first, True
            else:
                begun, holds = first or event, is_held
            if due is None or results[done : done + 1] == [due]:
                found |= ways(rest, begun, holds, done + (due is not None))
        return found

    return ways(frozenset(times), None, False, 0)


_CHECKS: dict[str, Callable[[TimedReport, Times], None]] = {
    "window": _check_time_windows,
    "count": _check_count_windows,
    "within": _check_within,
    "silence": _check_silence,
    "episode": _check_episodes,
}
