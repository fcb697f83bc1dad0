"""Rewrites plans, timed ones included, to follow the vocabulary."""

from msgspec.structs import asdict, replace

from eventcloud.rdf.terms import Pattern
from eventcloud.sparql.continuous.fragments import coverage, event_test
from eventcloud.sparql.continuous.subscription import SubscriptionPlan, plan_selection
from eventcloud.sparql.continuous.vocabulary.plan import (
    fragment_pattern,
    inference_plan,
    with_inference,
)
from eventcloud.sparql.continuous.windows.plan import JoinPlan, KeyedPlan, TimedPlan


class InferenceJoinPlan(JoinPlan, frozen=True, kw_only=True):
    """A `JoinPlan` with inferred predicates. Its `patterns` are the wide ones for the zones."""

    projected_patterns: list[Pattern]
    inferred_patterns: list[Pattern]
    written: JoinPlan
    """The plan without them."""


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
    return InferenceJoinPlan(
        **fields, projected_patterns=covering, inferred_patterns=inferred, written=plan
    )
