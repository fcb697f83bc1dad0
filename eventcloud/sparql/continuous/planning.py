"""The entry point for planning a subscription, from its text and its options.

A proxy plans it to refuse a bad one early, and each peer that matches it plans it again.
"""

from msgspec.structs import replace

from eventcloud.errors import InputError
from eventcloud.limits import DEFAULT_LIMITS, Limits
from eventcloud.options import StoredOptions
from eventcloud.rdf.terms import Term, is_iri
from eventcloud.sparql.budget import stack_guard
from eventcloud.sparql.continuous.contexts.subscriber_view import as_seen, mapping_of
from eventcloud.sparql.continuous.fragments import graphs_read
from eventcloud.sparql.continuous.plan_cache import columns_by_shape, plan_by_shape
from eventcloud.sparql.continuous.subscription import SubscriptionPlan, plan_query
from eventcloud.sparql.continuous.vocabulary.timed import follow_vocabulary
from eventcloud.sparql.continuous.windows.plan import TimedPlan, plan_timed
from eventcloud.sparql.engine.algebra import Selection
from eventcloud.sparql.engine.translate import translate
from eventcloud.sparql.parser import parse_query
from eventcloud.sparql.syntax.tree import Query, walk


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
        option = "latest" if options.latest else "publish-as"
        raise InputError(f"{name}: `{option}` needs a CONSTRUCT query")
    if options.expect and options.timing:
        expected_keys(options.expect, options.timing.key, limits)
    with stack_guard(name):
        if mapping := mapping_of(options.context):
            query, options = as_seen(mapping, (query, options))
        timing = options.timing
        plan = plan_timed(query, timing, name) if timing else plan_query(query, name)
        return follow_vocabulary(plan) if options.vocabulary else plan


def expected_keys(text: str, key: str, limits: Limits) -> Query:
    """The query of the option `expect`, made to give just the keys."""
    query = parse_query(text, name="expect", limits=limits)
    columns = query.select.variables if query.form == "select" else ()
    if key not in columns and len(columns) != 1:
        raise InputError(f"expect: it must be a SELECT of {key}, or of one variable")
    with stack_guard("expect"):
        translate(query.select)
    select = replace(query.select, variables=(key,) if key in columns else columns)
    return replace(query, select=select)


def background_of(plan: object) -> tuple[Term, ...]:
    """The stored graphs that a plan names, all of which it must see in one snapshot."""
    selections = (part for part in walk(plan) if isinstance(part, Selection))
    return tuple(sorted({g for each in selections for g in graphs_read(each) if is_iri(g)}))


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
