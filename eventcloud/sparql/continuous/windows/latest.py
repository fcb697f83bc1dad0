"""Takes from one event each key's newest result, for a subscription with `latest`.

Such a subscription is planned as a keyed one, but has no operator and waits for nothing: its
mailbox keeps whichever result is newer.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from eventcloud.rdf.batch import Change
from eventcloud.rdf.terms import Pattern, Term, Triple, is_iri
from eventcloud.sparql.continuous.vocabulary.plan import InferencePlan
from eventcloud.sparql.continuous.vocabulary.projections import inferred_time_of
from eventcloud.sparql.continuous.windows.plan import KeyedPlan, time_properties
from eventcloud.sparql.continuous.windows.projections import milliseconds_of, solutions_of
from eventcloud.sparql.engine.algebra import Bgp, is_path
from eventcloud.sparql.inputs import QueryInputs
from eventcloud.sparql.schema_org import both_spellings
from eventcloud.sparql.steps import Evaluation, Row
from eventcloud.timing import MIN_TIME_MS


def event_time(plan: KeyedPlan, change: Change, published_ms: int) -> Evaluation[int | None]:
    """By the `time_property`; without one, by a usual one, or else when it was published."""
    time_ms = yield from stated_time(plan, change)
    if time_ms is not None or plan.timing.time_property:
        return time_ms
    usual = time_properties(plan.timing)
    return None if any(p in usual for _, p, _ in change.added) else published_ms


def stated_time(plan: KeyedPlan, change: Change) -> Evaluation[int | None]:
    """By the `time_property`, or else the first usual one that it has."""
    if plan.timing.time_property:
        return (yield from inferred_time_of(plan, change, plan.timing.time_property))
    predicates = {p for _, p, _ in change.added}
    for each in filter(predicates.__contains__, time_properties(plan.timing)):
        return (yield from inferred_time_of(plan, change, each))
    for each in time_properties(plan.timing) if change.version > 1 else ():
        if (time_ms := (yield from inferred_time_of(plan, change, each))) is not None:
            return time_ms
    return None


def newest_results(
    plan: KeyedPlan, change: Change, time_ms: int | None, inputs: QueryInputs
) -> Evaluation[dict[Term, tuple[int | None, list[Row]]]]:
    """By key, a time and the solutions that have it. One that binds its own time goes by that."""
    found: dict[Term, tuple[int | None, list[Row]]] = {}
    for row in (yield from solutions_of(plan.activity, change, inputs)):
        own = None if plan.time_column is None else row[plan.time_column]
        if key := row[-1]:
            own_ms = milliseconds_of([own]) if own else time_ms
            newest_ms, rows = found.setdefault(key, (own_ms, []))
            if own_ms == newest_ms:
                rows.append(row[:-1])
            elif own_ms is not None and own_ms > (MIN_TIME_MS if newest_ms is None else newest_ms):
                found[key] = own_ms, [row[:-1]]
    return found


def patterns_with(plan: KeyedPlan, key: Term) -> list[Pattern]:
    """Every event that gives that key a result has a quad that fits one of these."""
    activity = plan.activity
    if not isinstance(activity, InferencePlan) and not activity.watched:
        for part in activity.selection.where.elements:
            for pattern in part.patterns if isinstance(part, Bgp) else ():
                if plan.timing.key in pattern and not is_path(pattern) and not is_iri(pattern[3]):
                    s, p, o, graph = (key if each == plan.timing.key else None for each in pattern)
                    return [(s, p, o, graph)]
    return [fragment.pattern for fragment in activity.fragments if fragment.anchor]


def time_patterns(plan: KeyedPlan, graphs: Sequence[Term]) -> list[Pattern]:
    """They match all that `stated_time` looks at in these graphs."""
    predicates: list[Term | None] = [None]
    if not isinstance(plan.activity, InferencePlan):
        predicates = [p for each in time_properties(plan.timing) for p in both_spellings(each)]
    return [(None, p, None, graph) for graph in graphs for p in predicates]


def readings_in(plan: KeyedPlan, whole: Change) -> Iterator[Change]:
    """A graph that was written several times, as one event for each of its times, newest first.

    A triple goes with the time of its subject, and with every time if that has none.
    """
    usual = {p for each in time_properties(plan.timing) for p in both_spellings(each)}
    times_ms = {s: milliseconds_of([o]) for s, p, o in whole.added if p in usual}
    by_time: dict[int | None, list[Triple]] = defaultdict(list)
    for triple in whole.added:
        by_time[times_ms.get(triple[0])].append(triple)
    shared = by_time.pop(None, [])
    for time_ms in sorted(by_time, key=lambda each: each or 0, reverse=True) or [None]:
        yield Change(whole.graph, 1, [*by_time[time_ms], *shared], [])
