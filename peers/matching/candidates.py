"""Narrows the fragments that a change has hit to the subscriptions worth evaluating.

Thousands of subscriptions may share a fragment and differ only in a *guard*: a range that some
number in the event must lie in, as `FILTER(?v > 90)` gives. Guards are kept sorted, so an event
costs a search, and a subscription is not even planned until it can match.
"""

import zlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from math import inf

from eventcloud.errors import InputError
from eventcloud.limits import LONG_QUERY
from eventcloud.peers.matching.commands import Posting
from eventcloud.peers.matching.plans import PlannedSubscription, plan_ahead
from eventcloud.rdf.terms import Term, Triple
from eventcloud.sparql.continuous.contexts.mapping import UNIT_PREDICATES
from eventcloud.sparql.continuous.contexts.subscriber_view import mapping_of
from eventcloud.sparql.magnitude import magnitude
from eventcloud.sparql.schema_org import term_spellings
from eventcloud.wire.codec import decode
from eventcloud.wire.messages.subscribing import StoredSubscription

_CACHED_POSTINGS = 200_000
_CACHED_PLANS = 20_000

_Range = tuple[float, float, StoredSubscription]


class _Thresholds:
    """Ranges on one predicate, in order of their low ends. Negated, if they have only high ends."""

    def __init__(self, sign: int, ranges: list[_Range]) -> None:
        self._sign = sign
        self._ranges = sorted(ranges, key=lambda each: each[0])
        self._lows = [low for low, _, _ in self._ranges]

    def admitting(self, size: float) -> list[StoredSubscription]:
        size *= self._sign
        if size < self._lows[0]:
            return []
        reached = self._ranges[: bisect_right(self._lows, size)]
        return [subscription for _, high, subscription in reached if size <= high]


class _Postings:
    """An unpacked posting list, with its subscriptions arranged by their guards."""

    def __init__(self, packed: bytes) -> None:
        postings = decode(zlib.decompress(packed), list[Posting])
        self.everyone = [posting.subscription for posting in postings]
        self.unguarded = [posting.subscription for posting in postings if not posting.guard]
        ranges: dict[tuple[Term, int], list[_Range]] = defaultdict(list)
        self.guarded_by_context: dict[bytes, list[StoredSubscription]] = defaultdict(list)
        for posting in postings:
            if posting.guard:
                if context := posting.subscription.options.context:
                    self.guarded_by_context[context].append(posting.subscription)
                predicate, low, high = posting.guard
                sign, ends = (-1, (-high, inf)) if low == -inf else (1, (low, high))
                for spelling in term_spellings(predicate):
                    ranges[spelling, sign].append((*ends, posting.subscription))
        self.guarded = [(p, _Thresholds(sign, some)) for (p, sign), some in ranges.items()]

    @cached_property
    def ids(self) -> set[str]:
        return {subscription.id for subscription in self.everyone}

    def admitting_any_size(self, event: list[Triple]) -> Iterator[StoredSubscription]:
        """Those for whom the event states a unit that their guards do not allow for."""
        statements = list({(p, o): None for _, p, o in event if p in UNIT_PREDICATES})
        for context, subscriptions in self.guarded_by_context.items() if statements else ():
            if (mapping := mapping_of(context)) and mapping.escapes_guards(statements):
                yield from subscriptions


class CandidateFinder:
    """Goes from packed posting lists to planned subscriptions, with a bounded cache of each."""

    def __init__(self) -> None:
        self._unpacked: dict[bytes, _Postings] = {}
        self._posting_count = 0
        self._long: list[StoredSubscription] = []
        self._planned: dict[str, PlannedSubscription] = {}

    async def plan_long_queries(self) -> None:
        """Plans the long queries that it has met on a thread, where they cannot stall the peer."""
        while self._long:
            subscription = self._long[-1]
            with suppress(InputError):  # `PlannedSubscription` reports that
                await plan_ahead(subscription)
            self._plan(subscription)
            self._long = [each for each in self._long if each is not subscription]

    def size(self, hit: Iterable[bytes]) -> int:
        """How many subscriptions these posting lists hold together."""
        return sum([len(self._unpack(packed).everyone) for packed in hit])

    def is_among(self, planned: PlannedSubscription, hit: Iterable[bytes]) -> bool:
        return any(planned.id in self._unpack(packed).ids for packed in hit)

    def admitting(self, hit: Iterable[bytes], event: list[Triple]) -> list[PlannedSubscription]:
        """The subscriptions in these posting lists whose guards a new event passes."""
        found: list[StoredSubscription] = []
        for postings in map(self._unpack, hit):
            found += postings.unguarded
            for predicate, thresholds in postings.guarded:
                for _, p, o in event:
                    if p == predicate and (size := magnitude(o)) is not None:
                        found += thresholds.admitting(size)
            if postings.guarded_by_context:
                found += postings.admitting_any_size(event)
        return [self._plan(each) for each in dict.fromkeys(found)] if found else []

    def everyone(
        self, hits: dict[bytes, list[int]]
    ) -> Iterator[tuple[PlannedSubscription, list[int]]]:
        """Given which changes hit each posting list, each subscription with those that hit it."""
        runs: dict[StoredSubscription, list[list[int]]] = defaultdict(list)
        for packed, indexes in hits.items():
            for subscription in self._unpack(packed).everyone:
                runs[subscription].append(indexes)
        for subscription, some in runs.items():
            yield self._plan(subscription), sorted(set[int]().union(*some))

    def _unpack(self, packed: bytes) -> _Postings:
        postings = self._unpacked.get(packed)
        if postings is None:
            if self._posting_count > _CACHED_POSTINGS:
                self._unpacked, self._posting_count = {}, 0
            postings = self._unpacked[packed] = _Postings(packed)
            self._posting_count += len(postings.everyone)
            unplanned = (each for each in postings.everyone if each.id not in self._planned)
            self._long += [each for each in unplanned if len(each.query) > LONG_QUERY]
        return postings

    def _plan(self, subscription: StoredSubscription) -> PlannedSubscription:
        planned = self._planned.get(subscription.id)
        if planned is None:
            if len(self._planned) >= _CACHED_PLANS:
                del self._planned[next(iter(self._planned))]
            planned = self._planned[subscription.id] = PlannedSubscription(subscription)
        return planned
