"""Takes from one event each key's newest result, for a subscription with `latest`.

Such a subscription is planned as a keyed one, but has no operator and waits for nothing: its
mailbox keeps whichever result is newer.
"""

from eventcloud.rdf.batch import Change
from eventcloud.rdf.terms import Term
from eventcloud.sparql.continuous.vocabulary.projections import inferred_time_of
from eventcloud.sparql.continuous.windows.plan import KeyedPlan, time_properties
from eventcloud.sparql.continuous.windows.projections import milliseconds_of, solutions_of
from eventcloud.sparql.inputs import QueryInputs
from eventcloud.sparql.steps import Evaluation, Row
from eventcloud.timing import MIN_TIME_MS


def event_time(plan: KeyedPlan, change: Change, published_ms: int) -> Evaluation[int | None]:
    """By the `time_property`; without one, by a usual one, or else when it was published."""
    if plan.timing.time_property:
        return (yield from inferred_time_of(plan, change, plan.timing.time_property))
    predicates = {p for _, p, _ in change.added}
    for each in filter(predicates.__contains__, time_properties(plan.timing)):
        return (yield from inferred_time_of(plan, change, each))
    for each in time_properties(plan.timing) if change.version > 1 else ():  # a correction
        if (time_ms := (yield from inferred_time_of(plan, change, each))) is not None:
            return time_ms
    return published_ms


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
