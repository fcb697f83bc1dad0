"""A stored subscription made ready for matching: its plan, its fragments and its budget of work.

The budget keeps one costly subscription from holding up a stream, and with it all the others. Work
is counted in the engine's pauses, each a few milliseconds of it, and not by the clock: a peer that
is merely starved of CPU must not blame a subscription.
"""

import re
from functools import cached_property, lru_cache

import trio
from msgspec.structs import replace

from eventcloud.errors import InputError, QueryError
from eventcloud.limits import ACCEPTED_BEFORE, LONG_QUERY, Limits
from eventcloud.options import StoredOptions
from eventcloud.peers.matching.commands import Fragments
from eventcloud.rdf.terms import ANY_QUAD, Term
from eventcloud.sparql.continuous.builtins import may_read_its_event
from eventcloud.sparql.continuous.construct import ConstructTemplate, may_construct, template_of
from eventcloud.sparql.continuous.contexts.mapping import ContextMapping
from eventcloud.sparql.continuous.contexts.subscriber_view import (
    mapping_of,
    stored_fragments,
    stored_guard,
)
from eventcloud.sparql.continuous.live import LivePlan, plan_live
from eventcloud.sparql.continuous.planning import background_of, plan_standing
from eventcloud.sparql.continuous.subscription import SubscriptionPlan
from eventcloud.sparql.continuous.windows.plan import KeyedPlan, TimedPlan, redating_patterns
from eventcloud.wire.messages.forwarding import EVERY_EVENT
from eventcloud.wire.messages.subscribing import StoredSubscription

Plan = SubscriptionPlan | TimedPlan | LivePlan

_VOLATILE = re.compile(r"\b(NOW|RAND|UUID|STRUUID|BNODE)\s*\(", re.IGNORECASE)
_MOST_FRAGMENTS = 2000
_MOST_MATCHING = 10_000
_STEP_S = 0.004
_LONG_STEP_S = 0.03
_FULL_BUDGET = 250
_QUADS_PER_STEP = 50
_MOST_FAILURES = 3
_FORGIVEN_AFTER_EVENTS = 1000


def plan_of(subscription: StoredSubscription, limits: Limits = ACCEPTED_BEFORE) -> Plan:
    """Plans a subscription, or raises `InputError`. Call `plan_ahead` first, in case it is long."""
    plan = _long_plan if len(subscription.query) > LONG_QUERY else _plan
    return plan(subscription.query, subscription.mode == "changes", subscription.options, limits)


def _plan(query: str, is_live: bool, options: StoredOptions, limits: Limits) -> Plan:
    if is_live:
        return plan_live(query, limits=limits)
    return plan_standing(query, options, limits=limits)


_long_plan = lru_cache(maxsize=8)(_plan)


def is_volatile(query: str) -> bool:
    """Whether it may call a function that gives something else each time."""
    return bool(_VOLATILE.search(query))


def template_for(subscription: StoredSubscription) -> ConstructTemplate | None:
    """The template of a CONSTRUCT. None for any other query."""
    plan = plan_of(subscription) if may_construct(subscription.query) else None
    if plan is None or isinstance(plan, LivePlan):
        return None
    return template_of(subscription.query, plan.variables)


async def plan_ahead(subscription: StoredSubscription, limits: Limits = ACCEPTED_BEFORE) -> None:
    """Plans a long query on a thread, so that `plan_of` finds it cached."""
    if len(subscription.query) > LONG_QUERY:
        await trio.to_thread.run_sync(plan_of, subscription, limits)
        await trio.to_thread.run_sync(template_for, subscription)


async def fragments_of(
    subscription: StoredSubscription, limits: Limits = ACCEPTED_BEFORE
) -> Fragments:
    """As `planned_fragments`, without holding up the event loop."""
    await plan_ahead(subscription, limits)
    return planned_fragments(subscription, limits)


def planned_fragments(
    subscription: StoredSubscription, limits: Limits = ACCEPTED_BEFORE
) -> Fragments:
    """What to install for a subscription. Too many patterns become one that matches all."""
    plan = plan_of(subscription, limits)
    if not isinstance(plan, SubscriptionPlan):
        patterns = [(each, True) for each in plan.patterns]
        if not isinstance(plan, LivePlan) and plan.timing.takes_corrections:
            patterns += [(each, False) for each in redating_patterns(plan)]
        fragments = Fragments(subscription, patterns, monotonic=not isinstance(plan, LivePlan))
    else:
        patterns = [(fragment.pattern, fragment.anchor) for fragment in plan.fragments]
        if subscription.mode == "forward":  # whatever changes a matching event is passed on
            whole = [(None, None, None, graph) for graph in plan.watched or [None]]
            patterns += [(each, False) for each in whole if each not in dict(patterns)]
        fragments = Fragments(subscription, patterns, plan.monotonic, plan.guard)
    if mapping := mapping_of(subscription.options.context):
        stored = stored_fragments(mapping, fragments.patterns)
        fragments = replace(
            fragments, patterns=stored, guard=stored_guard(mapping, fragments.guard)
        )
    is_too_many = len(fragments.patterns) > _MOST_FRAGMENTS
    return replace(fragments, patterns=[(ANY_QUAD, True)]) if is_too_many else fragments


class PlannedSubscription:
    """What a stream's leader keeps of a subscription between events. None of it is logged."""

    def __init__(self, subscription: StoredSubscription) -> None:
        self.id, timing = subscription.id, subscription.options.timing
        self.mode, self.is_timed = subscription.mode, timing is not None
        self.publishes_as = subscription.options.publish_as
        self.wants_evidence = subscription.options.wants_evidence
        self.query = subscription.query
        self.reads_its_event = may_read_its_event(self.query + (timing.key if timing else ""))
        """Whether it may use ?_source or ?_time."""
        self.takes_all = subscription.query == EVERY_EVENT
        """For a bridge, whether it needs no matching."""
        self.matching_at: dict[Term, int] = {}
        """For a bridge, some graphs and a version at which each is known to match."""
        self.depends_on_more: bool | None = None
        """For a bridge, once it is known: see `forwarding.depends_on_more`."""
        self.graph_prefixes = subscription.graph_prefixes
        self.budget = _FULL_BUDGET
        self.last_error = ""
        self._failures = 0
        self._events_since_failure = 0
        self.template: ConstructTemplate | None = None
        self.mapping: ContextMapping | None = None
        self.plan: Plan | None = None
        """None once it is to be ended, for `last_error`."""
        try:
            self.mapping = mapping_of(subscription.options.context)
            self.plan, self.template = plan_of(subscription), template_for(subscription)
        except InputError as error:
            self.last_error = str(error)

    @property
    def takes_runs(self) -> bool:
        """Whether consecutive additions to one graph can be matched in one evaluation."""
        plan = None if self.mapping else self.plan
        needs_quads = self.mode in ("event", "forward")
        return isinstance(plan, SubscriptionPlan) and plan.is_plain_join and not needs_quads

    @property
    def needs_whole_changes(self) -> bool:
        """Whether it could report something false of a graph that is changed in several steps."""
        plan = self.plan
        if isinstance(plan, SubscriptionPlan):
            return not plan.monotonic or self.mode == "event"
        return not isinstance(plan, LivePlan)

    @property
    def sees_latest_graphs(self) -> bool:
        """They repeat other events, so a subscription sees one only if it names that."""
        plan = self.plan.activity if isinstance(self.plan, KeyedPlan) else self.plan
        return (
            self.mode == "forward"
            or plan is None
            or isinstance(plan, LivePlan)
            or bool(plan.watched)
        )

    @cached_property
    def background(self) -> tuple[Term, ...]:
        return background_of(self.plan)

    @cached_property
    def compares_events(self) -> bool:
        """Whether a replace can be matched as two new events: the graph after it, and before."""
        plan = self.plan
        is_simple = isinstance(plan, SubscriptionPlan) and plan.monotonic and plan.fast_path
        return bool(is_simple) and not is_volatile(self.query)

    def remember_match(self, graph: Term, version: int) -> None:
        if len(self.matching_at) >= _MOST_MATCHING:
            self.matching_at.clear()
        self.matching_at[graph] = version

    def earn(self, events: int, quads: int) -> None:
        """Adds to the budget, whose cap bounds the worst burst as this bounds the steady cost."""
        self.budget = min(self.budget, _FULL_BUDGET) + events + quads // _QUADS_PER_STEP
        self._events_since_failure += events

    def spend(self, cpu_s: float) -> None:
        """Pays for one step. A long one, as of a slow regular expression, costs what it took."""
        self.budget -= round(cpu_s / _STEP_S) if cpu_s > _LONG_STEP_S else 1
        if self.budget < 0:
            raise QueryError("matching ran past its budget of work")

    def fail(self, cause: str) -> None:
        """Records that it failed on an event. A few failures close together end it."""
        if self._events_since_failure > _FORGIVEN_AFTER_EVENTS:
            self._failures = 0
        self._failures += 1
        self._events_since_failure, self.budget, self.last_error = 0, _FULL_BUDGET, cause
        if self._failures >= _MOST_FAILURES:
            self.plan, self.last_error = None, f"it failed on {_MOST_FAILURES} events: {cause}"
