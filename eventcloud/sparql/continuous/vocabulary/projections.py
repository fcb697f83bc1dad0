"""What a timed subscription that follows the vocabulary takes from an event.

An event's projection holds its inferred triples beside its own, so it counts in every window as the
vocabulary stood when it was matched.
"""

from collections.abc import Collection

from msgspec.structs import replace

from eventcloud.rdf.batch import Change
from eventcloud.rdf.terms import Term, Triple
from eventcloud.sparql.continuous.vocabulary.inference import (
    inferred_predicate,
    inferred_triples,
    is_inferred,
    premises_of,
    with_inferred_scans,
)
from eventcloud.sparql.continuous.vocabulary.links import read_links
from eventcloud.sparql.continuous.vocabulary.plan import (
    InferencePlan,
)
from eventcloud.sparql.continuous.vocabulary.timed import InferenceJoinPlan
from eventcloud.sparql.continuous.windows.plan import KeyedPlan, TimedPlan
from eventcloud.sparql.continuous.windows.projections import Projection, projections_of, time_of
from eventcloud.sparql.inputs import QueryInputs
from eventcloud.sparql.schema_org import both_spellings
from eventcloud.sparql.steps import Evaluation


def inferred_projections(
    plan: TimedPlan, change: Change, inputs: QueryInputs
) -> Evaluation[list[Projection]]:
    """As `projections_of`, and by the vocabulary if the plan follows that."""
    if not isinstance(plan, InferenceJoinPlan):
        return (yield from projections_of(plan, change, inputs))
    links, patterns = (yield from read_links()), plan.inferred_patterns
    if not (derived := inferred_triples(change.added, patterns, links)) and all(
        is_inferred(pattern[1]) for pattern in plan.projected_patterns
    ):
        return []
    seen = replace(change, added=[*change.added, *derived])
    taking = projections_of(replace(plan, patterns=plan.projected_patterns), seen, inputs)
    projections = yield from with_inferred_scans(taking, links)
    behind = premises_of(change.added, patterns, links)
    return [list(dict.fromkeys([*projection, *behind])) for projection in projections]


def inferred_removals(plan: TimedPlan, removed: list[Triple]) -> Evaluation[list[Triple]]:
    """Those of the triples that a projection may hold, and what was inferred from them."""
    if isinstance(plan, InferenceJoinPlan):
        links = yield from read_links()
        return [*removed, *inferred_triples(removed, plan.inferred_patterns, links)]
    predicates = {pattern[1] for pattern in plan.patterns}
    return [each for each in removed if None in predicates or each[1] in predicates]


def inferred_time_of(
    plan: TimedPlan, change: Change, time_property: Term
) -> Evaluation[int | None]:
    """As `time_of`, and by the vocabulary if the plan follows that."""
    matched = plan.activity if isinstance(plan, KeyedPlan) else plan
    if not isinstance(matched, InferencePlan | InferenceJoinPlan):
        return (yield from time_of(change, time_property))
    links, predicate = (yield from read_links()), inferred_predicate(time_property)
    times = inferred_triples(change.added, [(None, predicate, None, None)], links)
    return (yield from with_inferred_scans(time_of(replace(change, added=times), predicate), links))


def time_predicates(plan: TimedPlan, time_property: Term) -> Evaluation[Collection[Term]]:
    """Those of the data that give an event of a window its time."""
    if not isinstance(plan, InferenceJoinPlan):
        return both_spellings(time_property)
    return (yield from read_links()).standing_for("property", time_property)
