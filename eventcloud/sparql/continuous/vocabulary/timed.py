"""Inference for timed subscriptions.

An event's projection holds its inferred triples beside its own, so it counts in every window as the
vocabulary stood when it was matched.
"""

from msgspec.structs import asdict, replace

from eventcloud.rdf.batch import Change
from eventcloud.rdf.terms import Pattern, Term
from eventcloud.sparql.continuous.fragments import coverage, event_test
from eventcloud.sparql.continuous.subscription import SubscriptionPlan, plan_selection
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
    fragment_pattern,
    inference_plan,
    with_inference,
)
from eventcloud.sparql.continuous.windows.plan import JoinPlan, KeyedPlan, TimedPlan
from eventcloud.sparql.continuous.windows.projections import Projection, projections_of, time_of
from eventcloud.sparql.inputs import QueryInputs
from eventcloud.sparql.steps import Evaluation


class InferenceJoinPlan(JoinPlan, frozen=True, kw_only=True):
    """A `JoinPlan` with inferred predicates. Its `patterns` are the wide ones for the zones."""

    projected_patterns: list[Pattern]
    inferred_patterns: list[Pattern]


def follow_vocabulary(plan: SubscriptionPlan | TimedPlan) -> SubscriptionPlan | TimedPlan:
    """Any kind of plan, rewritten to follow the vocabulary."""
    if isinstance(plan, SubscriptionPlan):
        return inference_plan(plan)
    if isinstance(plan, KeyedPlan):
        activity = inference_plan(plan.activity)
        condition = plan.condition and inference_plan(plan.condition)
        patterns = [fragment.pattern for fragment in activity.fragments]
        return replace(plan, patterns=patterns, activity=activity, condition=condition)
    selection, inferred = with_inference(plan.selection, plan.watched)
    covering = list(coverage(selection, event_test(plan.watched)))
    patterns = list(dict.fromkeys(map(fragment_pattern, covering)))
    of_events = [with_inference(each.selection, each.watched)[0] for each in plan.event_plans]
    plans = [plan_selection(each) for each in of_events]
    fields = asdict(replace(plan, patterns=patterns, selection=selection, event_plans=plans))
    return InferenceJoinPlan(**fields, projected_patterns=covering, inferred_patterns=inferred)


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
