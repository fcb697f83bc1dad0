"""The entry point for planning a subscription, from its text and its options.

A proxy plans it to refuse a bad one early, and each peer that matches it plans it again.
"""

from eventcloud.errors import InputError
from eventcloud.limits import DEFAULT_LIMITS, Limits
from eventcloud.options import StoredOptions
from eventcloud.sparql.budget import stack_guard
from eventcloud.sparql.continuous.contexts.subscriber_view import as_seen, mapping_of
from eventcloud.sparql.continuous.plan_cache import columns_by_shape, plan_by_shape
from eventcloud.sparql.continuous.subscription import SubscriptionPlan, plan_query
from eventcloud.sparql.continuous.vocabulary.timed import follow_vocabulary
from eventcloud.sparql.continuous.windows.plan import TimedPlan, plan_timed
from eventcloud.sparql.parser import parse_query


def plan_standing(
    text: str,
    options: StoredOptions,
    *,
    name: str = "subscription",
    limits: Limits = DEFAULT_LIMITS,
) -> SubscriptionPlan | TimedPlan:
    """The plan for a subscription with these options: plain, timed, inferring, or in a context."""
    if _plan_as_written(options) and (shared := plan_by_shape(text, limits)):
        return shared
    query = parse_query(text, name=name, limits=limits)
    if options.publish_as and query.form != "construct":
        raise InputError(f"{name}: `publish-as` needs a CONSTRUCT query")
    with stack_guard(name):
        if mapping := mapping_of(options.context):
            query, options = as_seen(mapping, (query, options))
        timing = options.timing
        plan = plan_timed(query, timing, name) if timing else plan_query(query, name)
        return follow_vocabulary(plan) if options.vocabulary else plan


def check_allowed(plan: object, name: str = "subscription") -> None:
    """Refuses a new subscription whose plan has a `refusal`. A stored one is not checked."""
    if isinstance(plan, TimedPlan) and plan.refusal:
        raise InputError(f"{name}: {plan.refusal}")


def checked_columns(
    text: str, options: StoredOptions, name: str, limits: Limits
) -> tuple[str, ...]:
    """For a proxy, which needs no more of the plan, but must refuse what cannot be planned."""
    shared = columns_by_shape(text, limits) if _plan_as_written(options) else None
    if shared is None:
        return plan_standing(text, options, name=name, limits=limits).variables
    return shared


def _plan_as_written(options: StoredOptions) -> bool:
    return not (options.timing or options.vocabulary or options.context or options.publish_as)
