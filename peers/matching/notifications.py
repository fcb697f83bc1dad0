"""What each kind of subscription makes of a change, and the letters that carry it. No I/O."""

from functools import cache
from itertools import groupby

from msgspec.structs import replace

from eventcloud.limits import Limits
from eventcloud.peers.matching import forwarding
from eventcloud.peers.matching.plans import Subscriber
from eventcloud.peers.query.coordinator import context_at
from eventcloud.peers.streams.slices import PublishedChange, StreamSlice
from eventcloud.peers.subscriptions.commands import OutgoingNotification
from eventcloud.rdf.batch import Change
from eventcloud.rdf.terms import Quad
from eventcloud.rdf.writing import nquads
from eventcloud.sparql.continuous.contexts.mapping import ContextMapping
from eventcloud.sparql.continuous.contexts.subscriber_view import seen_change, seen_through
from eventcloud.sparql.continuous.live import LivePlan
from eventcloud.sparql.continuous.matching import (
    IndexedEvent,
    match_appends,
    match_event,
    match_extension,
)
from eventcloud.sparql.continuous.subscription import SubscriptionPlan
from eventcloud.sparql.continuous.vocabulary.timed import inferred_projections, inferred_time_of
from eventcloud.sparql.continuous.windows.plan import TimedPlan
from eventcloud.sparql.inputs import QueryInputs
from eventcloud.sparql.memory import QuadSet
from eventcloud.sparql.steps import Evaluation, Row, Scan
from eventcloud.wire.codec import encode
from eventcloud.wire.messages.subscribing import StoredNotification
from eventcloud.wire.transport.network import Environment

Found = StoredNotification | list[OutgoingNotification] | forwarding.Selected
Notes = Evaluation[dict[int, Found]]
"""Gives notifications, or letters for a timed mailbox to hold, by their change's place."""

_MOST_LISTED_CHANGES = 5000


class NoteWriter:
    """For one portion of a stretch. A change goes by its place in the portion."""

    def __init__(
        self,
        stretch: StreamSlice,
        portion: list[PublishedChange],
        limits: Limits,
        environment: Environment,
    ) -> None:
        self._stretch = stretch
        self._published = portion
        self._limits = limits
        self._context_at = cache(lambda ms: context_at(ms, limits, environment, False))

    def of_change(self, subscriber: Subscriber, place: int, new: IndexedEvent | None) -> Notes:
        if subscriber.mapping:
            return self._in_context(subscriber, subscriber.mapping, place)
        return self._evaluation(subscriber, place, self._published[place].change, new)

    def _in_context(self, subscriber: Subscriber, mapping: ContextMapping, place: int) -> Notes:
        change = yield from seen_change(mapping, self._published[place].change, subscriber.plan)
        new = IndexedEvent(change.graph, change.added) if change.version == 1 else None
        return (yield from seen_through(mapping, self._evaluation(subscriber, place, change, new)))

    def _evaluation(
        self, subscriber: Subscriber, place: int, change: Change, new: IndexedEvent | None
    ) -> Notes:
        if isinstance(subscriber.plan, LivePlan):
            return self._changes(subscriber.plan, place)
        if isinstance(subscriber.plan, TimedPlan):
            return self._projections(subscriber, subscriber.plan, place, change)
        if subscriber.mode == "forward":
            return self._forwarded(subscriber, place, new)
        if new:
            return self._new(subscriber, place, change, new)
        return self._extension(subscriber, place, change)

    def _begin(
        self, subscriber: Subscriber, places: list[int]
    ) -> tuple[SubscriptionPlan, QueryInputs]:
        assert isinstance(subscriber.plan, SubscriptionPlan)
        subscriber.earn(len(places), sum(self._published[place].change.size for place in places))
        return subscriber.plan, self._context_at(self._published[places[0]].time_ms)

    def _new(
        self, subscriber: Subscriber, place: int, change: Change, event: IndexedEvent
    ) -> Notes:
        plan, context = self._begin(subscriber, [place])
        rows = yield from match_event(plan, event, context)
        return (yield from self._notify(subscriber, place, change, rows)) if rows else {}

    def _extension(self, subscriber: Subscriber, place: int, change: Change) -> Notes:
        plan, context = self._begin(subscriber, [place])
        rows = yield from match_extension(plan, change.graph, change.added, change.removed, context)
        return (yield from self._notify(subscriber, place, change, rows)) if rows else {}

    def _forwarded(self, subscriber: Subscriber, place: int, new: IndexedEvent | None) -> Notes:
        if forwarding.is_local(self._stretch.source):
            return {}
        _, context = self._begin(subscriber, [place])
        published, note = self._published[place], self.note(place)
        selected = yield from forwarding.select(subscriber, published, note, new, context)
        return {place: selected} if selected else {}

    def of_run(self, subscriber: Subscriber, places: list[int]) -> Notes:
        plan, context = self._begin(subscriber, places)
        changes, notes = [self._published[place].change for place in places], dict[int, Found]()
        found = yield from match_appends(
            plan, changes[0].graph, [c.added for c in changes], context
        )
        for place, change, rows in zip(places, changes, found, strict=True):
            notes |= (yield from self._notify(subscriber, place, change, rows)) if rows else {}
        return notes

    def _projections(
        self, subscriber: Subscriber, plan: TimedPlan, place: int, change: Change
    ) -> Notes:
        published = self._published[place]
        time_ms = published.time_ms
        subscriber.earn(1, change.size)
        projections = yield from inferred_projections(plan, change, self._context_at(time_ms))
        notes = [encode(self.note(place, projection)) for projection in projections]
        stamp: tuple[int, int | None] = time_ms, time_ms
        if plan.timing.time_property:
            stamp = time_ms, (yield from inferred_time_of(plan, change, plan.timing.time_property))
            if not notes and stamp[1] is not None:
                notes = [b""]
        return (
            {place: [OutgoingNotification(published.sequence, n, stamp=stamp) for n in notes]}
            if notes
            else {}
        )

    def _changes(self, plan: LivePlan, place: int) -> Notes:
        """The changed quads that a live query could use. No rows stand for too many to list."""
        yield from ()
        change = self._published[place].change
        if change.size > _MOST_LISTED_CHANGES:
            return {place: self.note(place)}
        quads = QuadSet((*triple, change.graph) for triple in (*change.added, *change.removed))
        usable: list[Row] = [quad for each in plan.patterns for quad in quads.matching([each])]
        return {place: self.note(place, list(dict.fromkeys(usable)))}

    def _notify(self, subscriber: Subscriber, place: int, change: Change, rows: list[Row]) -> Notes:
        if subscriber.template and not (rows := subscriber.template.productive(rows)):
            return {}
        note = self.note(place, None if subscriber.mode == "signal" else rows)
        if subscriber.mode == "event":
            quads: list[Quad] = [(*triple, change.graph) for triple in change.added]
            if change.version > 1:
                quads = (yield Scan([(None, None, None, change.graph)], view="after")).quads
            note = replace(note, event=nquads(quads))
        if subscriber.wants_evidence:
            evidence = yield from self._stretch.proofs.evidence(subscriber, note.sequence, change)
            note = replace(note, evidence=evidence)
        return {place: note}

    def note(self, place: int, rows: list[Row] | None = None) -> StoredNotification:
        published, source = self._published[place], self._stretch.source
        where = source, published.sequence, published.time_ms, published.change.graph
        return StoredNotification(*where, rows, lineage=published.lineage, origin=published.origin)

    def letters(self, found: dict[int, Found]) -> list[OutgoingNotification]:
        letters: list[OutgoingNotification] = []
        limit = self._limits.publication_bytes
        for sequence, group in groupby(sorted(found), lambda p: self._published[p].sequence):
            places = list(group)
            sealed = _sealed([found[place] for place in places])
            if sum(len(letter.encoded) for letter in sealed) > limit:
                error = f"its notifications are past the publication_bytes limit of {limit}"
                sealed = [
                    OutgoingNotification(
                        sequence, encode(replace(self.note(places[0]), error=error))
                    )
                ]
            if letters and _is_overtaken(letters[-1], sealed[0]):
                letters.pop()
            letters += sealed
        return letters


def _sealed(publication: list[Found]) -> list[OutgoingNotification]:
    letters: list[OutgoingNotification] = []
    if selected := [each for each in publication if isinstance(each, forwarding.Selected)]:
        publication = [*forwarding.notes_of(selected), *publication]
    for found in publication:
        if isinstance(found, StoredNotification):
            letters.append(OutgoingNotification(found.sequence, encode(found), found.final))
        elif isinstance(found, list):
            letters += found
    return letters


def _is_overtaken(earlier: OutgoingNotification, later: OutgoingNotification) -> bool:
    """Whether a letter that only tells the time has nothing to add to the next."""
    if earlier.encoded or not earlier.stamp or not later.stamp or later.stamp[1] is None:
        return False
    return (earlier.stamp[1] or 0) <= later.stamp[1]
