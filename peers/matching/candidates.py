"""From the fragments that a change hit to the subscriptions worth evaluating.

Thousands of subscriptions may share a fragment and differ only in a threshold. Their guards are
kept sorted, so an event costs a search, and a subscription is not even planned until it can match.
"""

import zlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from math import inf

from eventcloud.errors import InputError
from eventcloud.limits import LONG_QUERY
from eventcloud.peers.matching.commands import Posting
from eventcloud.peers.matching.plans import Subscriber, plan_ahead
from eventcloud.rdf.terms import Term, Triple
from eventcloud.sparql.continuous.contexts.mapping import UNIT_PREDICATES
from eventcloud.sparql.continuous.contexts.subscriber_view import mapping_of
from eventcloud.sparql.magnitude import magnitude
from eventcloud.sparql.schema_org import term_spellings
from eventcloud.wire.codec import decode
from eventcloud.wire.messages.subscribing import StoredSubscription

_CACHED_WATCHERS = 200_000
_CACHED_PLANS = 20_000


class _Thresholds:
    """Ranges on one predicate, in order of their low ends. Negated, if they have only high ends."""

    def __init__(self, sign: int, ranges: list[tuple[float, float, StoredSubscription]]) -> None:
        self._sign = sign
        self._ranges = sorted(ranges, key=lambda each: each[0])
        self._lows = [low for low, _, _ in self._ranges]

    def admitting(self, size: float) -> list[StoredSubscription]:
        size *= self._sign
        reached = self._ranges[: bisect_right(self._lows, size)]
        return [subscription for _, high, subscription in reached if size <= high]


class _Audience:
    def __init__(self, packed: bytes) -> None:
        watchers = decode(zlib.decompress(packed), list[Posting])
        self.everyone = [watcher.subscription for watcher in watchers]
        self.unguarded = [watcher.subscription for watcher in watchers if not watcher.guard]
        ranges: dict[tuple[Term, int], list[tuple[float, float, StoredSubscription]]] = defaultdict(
            list
        )
        self.guarded_by_context: dict[bytes, list[StoredSubscription]] = defaultdict(list)
        for watcher in watchers:
            if watcher.guard:
                if context := watcher.subscription.options.context:
                    self.guarded_by_context[context].append(watcher.subscription)
                predicate, low, high = watcher.guard
                sign, ends = (-1, (-high, inf)) if low == -inf else (1, (low, high))
                for spelling in term_spellings(predicate):
                    ranges[spelling, sign].append((*ends, watcher.subscription))
        self.guarded = [(p, _Thresholds(sign, some)) for (p, sign), some in ranges.items()]

    def admitting_any_size(self, event: list[Triple]) -> Iterator[StoredSubscription]:
        """Those for whom the event states a unit that their guards do not allow for."""
        statements = list({(p, o): None for _, p, o in event if p in UNIT_PREDICATES})
        for context, subscriptions in self.guarded_by_context.items() if statements else ():
            if (mapping := mapping_of(context)) and mapping.escapes_guards(statements):
                yield from subscriptions


class CandidateFinder:
    """Caches what it has unpacked and planned, and starts afresh when that has grown large."""

    def __init__(self) -> None:
        self._audiences: dict[bytes, _Audience] = {}
        self._watchers = 0
        self._long: list[StoredSubscription] = []
        self._subscribers: dict[str, Subscriber] = {}

    async def plan_long_queries(self) -> None:
        while self._long:
            subscription = self._long[-1]
            with suppress(InputError):  # `Subscriber` reports that
                await plan_ahead(subscription)
            self._subscriber(subscription)
            self._long = [each for each in self._long if each is not subscription]

    def size(self, hit: Iterable[bytes]) -> int:
        return sum([len(self._audience(packed).everyone) for packed in hit])

    def admitting(self, hit: Iterable[bytes], event: list[Triple]) -> list[Subscriber]:
        """Those whose guards a new event passes."""
        found: list[StoredSubscription] = []
        for audience in map(self._audience, hit):
            found += audience.unguarded
            for predicate, thresholds in audience.guarded:
                for _, p, o in event:
                    if p == predicate and (size := magnitude(o)) is not None:
                        found += thresholds.admitting(size)
            if audience.guarded_by_context:
                found += audience.admitting_any_size(event)
        return [self._subscriber(each) for each in dict.fromkeys(found)]

    def everyone(self, hits: dict[bytes, list[int]]) -> Iterator[tuple[Subscriber, list[int]]]:
        """Given which changes hit each audience, which hit each subscription."""
        runs: dict[StoredSubscription, list[list[int]]] = defaultdict(list)
        for packed, places in hits.items():
            for subscription in self._audience(packed).everyone:
                runs[subscription].append(places)
        for subscription, some in runs.items():
            yield self._subscriber(subscription), sorted(set[int]().union(*some))

    def _audience(self, packed: bytes) -> _Audience:
        audience = self._audiences.get(packed)
        if audience is None:
            if self._watchers > _CACHED_WATCHERS:
                self._audiences, self._watchers = {}, 0
            audience = self._audiences[packed] = _Audience(packed)
            self._watchers += len(audience.everyone)
            unplanned = (each for each in audience.everyone if each.id not in self._subscribers)
            self._long += [each for each in unplanned if len(each.query) > LONG_QUERY]
        return audience

    def _subscriber(self, subscription: StoredSubscription) -> Subscriber:
        subscriber = self._subscribers.get(subscription.id)
        if subscriber is None:
            if len(self._subscribers) >= _CACHED_PLANS:
                del self._subscribers[next(iter(self._subscribers))]
            subscriber = self._subscribers[subscription.id] = Subscriber(subscription)
        return subscriber
