"""Takes from one publication to one graph what a timed subscription can use, and finds its time."""

from collections.abc import Iterable
from typing import Any

from eventcloud.rdf import terms
from eventcloud.rdf.batch import Change
from eventcloud.rdf.terms import DEFAULT_GRAPH, XSD, Term
from eventcloud.sparql.continuous.matching import IndexedEvent, match_event, match_extension
from eventcloud.sparql.continuous.subscription import SubscriptionPlan
from eventcloud.sparql.continuous.windows.plan import JoinPlan, KeyedPlan, TimedPlan
from eventcloud.sparql.engine.algebra import Bgp, is_path
from eventcloud.sparql.expressions.values import NUMBER_PARSERS
from eventcloud.sparql.inputs import QueryInputs
from eventcloud.sparql.magnitude import magnitude
from eventcloud.sparql.schema_org import both_spellings, pattern_spellings
from eventcloud.sparql.steps import Evaluation, Row, Scan
from eventcloud.times import epoch_unit, event_seconds

UNNAMED_EVENT = "<urn:x-eventcloud:default-graph>"
"""Stands for the default graph, which no GRAPH variable would match."""

_TEXTUAL_TIMES = (
    terms.XSD_STRING,
    "https://uri.etsi.org/ngsi-ld/DateTime",
    "http://uri.etsi.org/ngsi-ld/DateTime",
)
"""Their text is read as that of an xsd:dateTime, or as a count since 1970."""
_FIRST_MS, _LAST_MS = -50_000_000_000_000, 200_000_000_000_000  # about the years 400 to 8300

Projection = list[Row]
"""Triples; or one solution with its key and, if an episode's condition fails, an empty row."""


def projections_of(
    plan: TimedPlan, change: Change, inputs: QueryInputs
) -> Evaluation[list[Projection]]:
    """What the mailbox needs of this change: nothing, its usable triples, or a row for each key."""
    if isinstance(plan, KeyedPlan):
        return (yield from _keyed_projections(plan, change, inputs))
    triples = yield from _usable_triples(plan, change, inputs)
    return [triples] if triples else []


def time_of(change: Change, time_property: Term) -> Evaluation[int | None]:
    """The event's time in ms: the property's latest value.

    An extension without one takes its graph's.
    """
    spellings = both_spellings(time_property)
    values = [o for _, p, o in change.added if p in spellings]
    if not values and change.version > 1:
        page = yield Scan([(None, p, None, change.graph) for p in spellings], view="after")
        values = [quad[2] for quad in page.quads]
    return milliseconds_of(values)


def milliseconds_of(values: Iterable[Term]) -> int | None:
    """The latest of the times that these terms mean, if any does."""
    times_ms = [1000 * each for each in map(seconds_of, values) if each is not None]
    # To the microsecond first: a double's last bit must not move an event across a boundary.
    return max(
        (int(round(t, 3) // 1) for t in times_ms if _FIRST_MS <= t <= _LAST_MS), default=None
    )


def seconds_of(value: Term) -> float | None:
    """The seconds since 1970 that a term means as an event's time, if it means any."""
    if not terms.is_literal(value):
        return None
    lexical, datatype, _ = terms.split_literal(value)
    if datatype not in _TEXTUAL_TIMES:
        found = magnitude(value)
        return event_seconds(found) if found and datatype in NUMBER_PARSERS else found
    if (number := magnitude(terms.literal(lexical, f"{XSD}decimal"))) is None:
        return magnitude(terms.literal(lexical, f"{XSD}dateTime"))
    return event_seconds(number) if epoch_unit(number) else None


def _keyed_projections(
    plan: KeyedPlan, change: Change, inputs: QueryInputs
) -> Evaluation[list[Projection]]:
    event = IndexedEvent(change.graph, change.added)
    seen = _by_key((yield from solutions_of(plan.activity, change, inputs, event)))
    if plan.condition is None or not seen:
        return [[row] for row in seen.values()]
    holding = _by_key((yield from solutions_of(plan.condition, change, inputs, event)))
    return [[holding[key]] if key in holding else [row, ()] for key, row in seen.items()]


def _by_key(rows: list[Row]) -> dict[Term, Row]:
    return {row[-1]: row for row in rows if row[-1]}


def solutions_of(
    plan: SubscriptionPlan, change: Change, inputs: QueryInputs, event: IndexedEvent | None = None
) -> Evaluation[list[Row]]:
    """The solutions of the publication alone, as a repeat is a sign of life; else those it
    completes.
    """
    rows = yield from match_event(plan, event or IndexedEvent(change.graph, change.added), inputs)
    if rows or change.version == 1:
        return rows
    return (yield from match_extension(plan, change.graph, change.added, [], inputs))


def _usable_triples(plan: JoinPlan, change: Change, inputs: QueryInputs) -> Evaluation[Projection]:
    if change.graph == DEFAULT_GRAPH and not plan.takes_default_graph:
        return []
    event = IndexedEvent(change.graph or UNNAMED_EVENT, change.added)
    usable: dict[Row, None] = {}
    is_used = not plan.event_plans
    for event_plan in plan.event_plans:
        if (yield from match_event(event_plan, event, inputs)):
            is_used = True
        elif change.version > 1 and change.graph:
            rows = yield from match_extension(event_plan, change.graph, change.added, [], inputs)
            usable.update(dict.fromkeys(_triples_behind(event_plan, rows)))
            is_used |= bool(rows)
    for s, p, o, graph in plan.patterns if is_used else ():
        for predicate in event.pairs if p is None else (p,):
            for subject, value in event.pairs.get(predicate, ()):
                if s in (None, subject) and o in (None, value) and graph in (None, event.graph):
                    usable[subject, predicate, value] = None
    return list(usable)


def _triples_behind(event_plan: SubscriptionPlan, rows: list[Row]) -> Iterable[Row]:
    """The triples that these solutions use, some of which came with earlier publications."""
    (bgp,) = event_plan.selection.where.elements
    assert isinstance(bgp, Bgp)
    for row in rows:
        bound: dict[Any, Term | None] = dict(zip(event_plan.selection.variables, row, strict=True))
        for pattern in bgp.patterns:
            if not is_path(pattern):
                written = pattern_spellings(pattern)[0]
                yield tuple(bound.get(each, each) for each in written[:3])
