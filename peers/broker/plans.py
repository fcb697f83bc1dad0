"""The subscriptions that a stream's owner has met: their plans, and what they may still spend.

Work is counted in the engine's pauses, each a few milliseconds of it, and not by the clock: a peer
that is merely starved of CPU must not blame a subscription.
"""

from eventcloud.errors import InputError, QueryError
from eventcloud.limits import Limits
from eventcloud.peers.commands import Fragments
from eventcloud.sparql.subscription import SubscriptionPlan, plan_subscription
from eventcloud.wire.requests import Subscription

_FULL_CREDIT = 250
_QUADS_PER_CREDIT = 50
_MOST_FAILURES = 3
_FORGIVEN_AFTER_EVENTS = 1000

# What was accepted once must still plan after the operator has lowered a limit.
_NO_LIMITS = Limits(query_bytes=1 << 40, nesting_depth=1 << 20)


def fragments_of(subscription: Subscription, limits: Limits = _NO_LIMITS) -> Fragments:
    plan = plan_subscription(subscription.query, limits=limits)
    patterns = [(fragment.pattern, fragment.anchor) for fragment in plan.fragments]
    return Fragments(subscription, patterns, plan.monotonic, plan.guard)


class Subscriber:
    def __init__(self, subscription: Subscription) -> None:
        self.id = subscription.id
        self.mode = subscription.mode
        self.credit = _FULL_CREDIT
        self.last_error = ""
        self._failures = 0
        self._events_since_failure = 0
        self.plan: SubscriptionPlan | None = None
        """None once it is to be ended, for `last_error`."""
        try:
            self.plan = plan_subscription(subscription.query, limits=_NO_LIMITS)
        except InputError as error:
            self.last_error = str(error)

    @property
    def takes_runs(self) -> bool:
        return self.plan is not None and self.plan.is_plain_join and self.mode != "event"

    def earn(self, events: int, quads: int) -> None:
        """Each event adds credit, which bounds both its steady cost and its worst burst."""
        self.credit = min(self.credit, _FULL_CREDIT) + events + quads // _QUADS_PER_CREDIT
        self._events_since_failure += events

    def spend(self) -> None:
        self.credit -= 1
        if self.credit < 0:
            raise QueryError("matching ran past its budget of work")

    def fail(self, cause: str) -> None:
        if self._events_since_failure > _FORGIVEN_AFTER_EVENTS:
            self._failures = 0
        self._failures += 1
        self._events_since_failure, self.credit, self.last_error = 0, _FULL_CREDIT, cause
        if self._failures >= _MOST_FAILURES:
            self.plan, self.last_error = None, f"it failed on {_MOST_FAILURES} events: {cause}"
