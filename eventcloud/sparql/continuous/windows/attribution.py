"""Finds the events that a correction mends, in a graph that has stated more than one time.

An event is one write to a graph, and its time is the latest that this write states. So a reading's
own time does not tell its event's: the version that added it does.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import partial

from msgspec.structs import replace

from eventcloud.errors import QueryError
from eventcloud.rdf.batch import Change
from eventcloud.rdf.terms import Pattern, Term, Triple
from eventcloud.sparql.continuous.windows.corrections import Correction
from eventcloud.sparql.continuous.windows.projections import milliseconds_of
from eventcloud.sparql.steps import Evaluation, Scan

_Past = dict[Triple, list[int]]
"""The versions that added each triple, and negated, those that removed it, in order."""


def by_event(
    correction: Correction, change: Change, time_predicates: Collection[Term]
) -> Evaluation[list[Correction]]:
    """The correction in parts, each with the time of one event. `change` is the write itself."""
    has_a_time = partial(_has_a_time, time_predicates=time_predicates)
    if has_a_time(change.added) and not has_a_time(change.removed):  # it says which it mends
        return [correction]
    try:
        return (yield from _parts(change, time_predicates)) or [correction]
    except QueryError:  # so long a past is of a graph that is overwritten, and so holds one event
        return [correction]


def _has_a_time(triples: list[Triple], time_predicates: Collection[Term]) -> bool:
    return any(p in time_predicates for _, p, _ in triples)


def _parts(change: Change, time_predicates: Collection[Term]) -> Evaluation[list[Correction]]:
    graph = change.graph
    times = yield from _past((None, each, None, graph) for each in time_predicates)
    if len({o for _, _, o in times}) < 2:
        return []
    subjects = dict.fromkeys(s for s, _, _ in change.removed)
    is_dated_back = len(change.added) == 1 and _has_a_time(change.added, time_predicates)
    if is_dated_back:
        about = yield from _past([(None, None, None, graph)])
    else:
        about = yield from _past((each, None, None, graph) for each in subjects)
        about |= yield from _past((None, None, each, graph) for each in subjects)
    events = _EventTimes(times, about)
    removed: dict[int | None, list[Triple]] = defaultdict(list)
    for triple in change.removed:
        removed[events.time_of(triple)].append(triple)
    if is_dated_back and (moved := _moved(change, removed, events, time_predicates)):
        return [moved]
    places = {s: time_ms for time_ms, triples in removed.items() for s, _, _ in triples}
    added: dict[int | None, list[Triple]] = defaultdict(list)
    latest_ms = max(removed, key=lambda each: each or 0)
    for triple in change.added:
        added[places.get(triple[0], latest_ms)].append(triple)
    return [
        Correction(ms, gone, ms, replace(change, added=added[ms], removed=gone))
        for ms, gone in removed.items()
    ]


def _moved(
    change: Change,
    removed: dict[int | None, list[Triple]],
    events: "_EventTimes",
    time_predicates: Collection[Term],
) -> Correction | None:
    """An event whose only time is replaced goes to the new one, whole."""
    old_ms, gone = next(iter(removed)), set(change.removed)
    rest = [t for t in events.standing if t not in gone and events.time_of(t) == old_ms]
    if len(removed) > 1 or _has_a_time(rest, time_predicates):
        return None
    whole = Change(change.graph, 1, [*rest, *change.added], [])
    return Correction(old_ms, [*rest, *gone], milliseconds_of([change.added[0][2]]), whole)


class _EventTimes:
    """The time of the event that holds each of some triples, from their past and the times'."""

    def __init__(self, times: _Past, about: _Past) -> None:
        self.standing = {triple: past[-1] for triple, past in about.items() if past[-1] > 0}
        self._times_ms = _event_times(times)
        self._graphs_ms = milliseconds_of(t[2] for t, past in times.items() if past[-1] > 0)
        self._first_with: dict[Term, int] = {}
        """By node, the first of the versions with a time in which a standing triple names it."""
        for (s, _, o), version in self.standing.items():
            for node in (s, o) if version in self._times_ms else ():
                self._first_with[node] = min(version, self._first_with.get(node, version))

    def time_of(self, triple: Triple) -> int | None:
        """One that came without a time, as by an earlier correction, goes with its subject."""
        version = self.standing.get(triple, 0)
        if version not in self._times_ms:
            version = self._first_with.get(triple[0], 0)
        return self._times_ms.get(version, self._graphs_ms)


def _event_times(times: _Past) -> dict[int, int | None]:
    """By version that stated times, the latest; or if they have all been replaced, by which."""
    stated: dict[int, list[Term]] = defaultdict(list)
    ends: dict[int, list[int]] = defaultdict(list)
    for (_, _, value), past in times.items():
        for version, following in zip(past, [*past[1:], 0], strict=True):
            if version > 0:
                stated[version].append(value)
                ends[version].append(-following)
    found: dict[int, int | None] = {}
    for version in sorted(stated, reverse=True):
        is_replaced = min(ends[version]) > 0 and (last := max(ends[version])) in found
        found[version] = found[last] if is_replaced else milliseconds_of(stated[version])
    return found


def _past(patterns: Iterable[Pattern]) -> Evaluation[_Past]:
    page = yield Scan(list(patterns), view="past")
    return {quad[:3]: list(map(int, quad[3].split())) for quad in page.quads}
