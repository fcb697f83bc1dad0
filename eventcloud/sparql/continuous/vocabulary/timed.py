"""The vocabulary in timed subscriptions.

An event's gist holds its loose triples beside its own, so it counts in every window as the
vocabulary stood when it was matched.
"""

from typing import Any

from msgspec.structs import asdict, replace

from eventcloud.rdf.batch import Change
from eventcloud.rdf.terms import Pattern, Term
from eventcloud.sparql.continuous.fragments import coverage
from eventcloud.sparql.continuous.subscription import SubscriptionPlan, plan_selection
from eventcloud.sparql.continuous.vocabulary.inference import (
    behind_loose,
    following,
    is_loose,
    loose,
    loose_triples,
)
from eventcloud.sparql.continuous.vocabulary.links import read_links
from eventcloud.sparql.continuous.vocabulary.plan import (
    LoosePlan,
    event_test,
    loose_plan,
    loosened,
    widened,
)
from eventcloud.sparql.continuous.windows.plan import JoinPlan, KeyedPlan, TimedPlan
from eventcloud.sparql.continuous.windows.projections import Projection, projections_of, time_of
from eventcloud.sparql.inputs import Context
from eventcloud.sparql.steps import Evaluation


class LooseJoinPlan(JoinPlan, frozen=True, kw_only=True):
    """Its selection and its roles have loose predicates. Its `patterns` are for the zones."""

    gist_patterns: list[Pattern]
    loose_patterns: list[Pattern]


def follow_vocabulary(plan: SubscriptionPlan | TimedPlan) -> SubscriptionPlan | TimedPlan:
    if isinstance(plan, SubscriptionPlan):
        return loose_plan(plan)
    if isinstance(plan, KeyedPlan):
        sighting, condition = (
            loose_plan(plan.sighting),
            plan.condition and loose_plan(plan.condition),
        )
        patterns = [fragment.pattern for fragment in sighting.fragments]
        return replace(plan, patterns=patterns, sighting=sighting, condition=condition)
    selection, loose_patterns = loosened(plan.selection, plan.watched)
    covering = list(coverage(selection, event_test(plan.watched)))
    roles = [loosened(role.selection, role.watched)[0] for role in plan.roles]
    fields: dict[str, Any] = asdict(plan)
    fields |= {
        "patterns": list(dict.fromkeys(map(widened, covering))),
        "selection": selection,
        "roles": [plan_selection(role, "subscription") for role in roles],
    }
    return LooseJoinPlan(**fields, gist_patterns=covering, loose_patterns=loose_patterns)


def loose_projections_of(
    plan: TimedPlan, change: Change, context: Context
) -> Evaluation[list[Projection]]:
    """As `projections_of`, and by the vocabulary if the plan follows that."""
    if not isinstance(plan, LooseJoinPlan):
        return (yield from projections_of(plan, change, context))
    links, patterns = (yield from read_links()), plan.loose_patterns
    if not (derived := loose_triples(change.added, patterns, links)) and all(
        is_loose(pattern[1]) for pattern in plan.gist_patterns
    ):
        return []
    seen = replace(change, added=[*change.added, *derived])
    taking = projections_of(replace(plan, patterns=plan.gist_patterns), seen, context)
    projections = yield from following(taking, links)
    behind = behind_loose(change.added, patterns, links)
    return [list(dict.fromkeys([*projection, *behind])) for projection in projections]


def loose_time_of(plan: TimedPlan, change: Change, time_property: Term) -> Evaluation[int | None]:
    """As `time_of`, and by the vocabulary if the plan follows that."""
    matched = plan.sighting if isinstance(plan, KeyedPlan) else plan
    if not isinstance(matched, LoosePlan | LooseJoinPlan):
        return (yield from time_of(change, time_property))
    links, predicate = (yield from read_links()), loose(time_property)
    times = loose_triples(change.added, [(None, predicate, None, None)], links)
    return (yield from following(time_of(replace(change, added=times), predicate), links))
