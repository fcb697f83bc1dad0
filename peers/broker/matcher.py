"""Evaluates the subscriptions that a stretch has hit, and writes their notifications.

A new event is matched in memory. An extension has to read its graph from the zones, so those
matches run in lockstep and share their reads. Whatever goes wrong with one subscription becomes an
error in its own mailbox, and the stream moves on.
"""

import logging
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import chain, groupby
from time import thread_time

import trio
from msgspec.structs import replace

from eventcloud.errors import Error, QueryError
from eventcloud.limits import Limits
from eventcloud.peers.access.graphs import reaches
from eventcloud.peers.broker.audiences import Audiences
from eventcloud.peers.broker.lookups import Lookups, limited_to
from eventcloud.peers.broker.plans import Subscriber
from eventcloud.peers.broker.precedence import Precedence
from eventcloud.peers.broker.stretch import Published, Stretch
from eventcloud.peers.commands import Letter
from eventcloud.peers.overlay.router import OnDelay
from eventcloud.peers.query.coordinator import context_at
from eventcloud.peers.zones.tenure import Tenure
from eventcloud.rdf.batch import Change
from eventcloud.rdf.pacing import SLICE_ITEMS, Slices, runs_of
from eventcloud.rdf.terms import Quad, Term, Triple
from eventcloud.rdf.writing import nquads
from eventcloud.sparql.context import Context
from eventcloud.sparql.lenses.lens import Lens
from eventcloud.sparql.lenses.viewing import seen_change, seen_through
from eventcloud.sparql.live import LivePlan
from eventcloud.sparql.matching import Event, has_match, match_event, match_extension, match_run
from eventcloud.sparql.memory import QuadSet
from eventcloud.sparql.steps import Evaluation, Page, Row, Scan
from eventcloud.sparql.subscription import SubscriptionPlan
from eventcloud.sparql.timed.plan import TimedPlan
from eventcloud.sparql.vocabulary.timed import loose_gists_of, loose_time_of
from eventcloud.wire.codec import encode
from eventcloud.wire.requests import Note

log = logging.getLogger(__name__)

Letters = dict[str, list[Letter]]
"""By subscription id, in sequence order."""

_Found = Note | list[Letter]
_Notes = Evaluation[dict[int, _Found]]
"""Gives notifications, or letters for a timed mailbox to hold, by their change's place."""

_PORTION_MATCHES = 30_000
_IN_LOCKSTEP = 500
_MATCHES_PER_TURN = 200
_MOST_LISTED_CHANGES = 5000


class Matcher:
    def __init__(self, tenure: Tenure) -> None:
        self._tenure = tenure
        self._audiences = Audiences()
        self._precedence = Precedence(tenure.router)

    def portions(self, stretch: Stretch) -> Iterator[list[Published]]:
        """The publications that may match, in runs whose notifications are of a bounded number."""
        portion: list[Published] = []
        reach = 0
        for published in stretch.published if stretch.hits else ():
            if reach > _PORTION_MATCHES and published.sequence != portion[-1].sequence:
                yield portion
                portion, reach = [], 0
            portion.append(published)
            hit = stretch.hits.get((published.change.graph, published.change.number))
            reach += self._audiences.size(hit) if hit else 0
        if reach:
            yield portion

    async def match(self, stretch: Stretch, portion: list[Published], on_delay: OnDelay) -> Letters:
        extended = {graph for graph, version in stretch.hits if version > 1}
        versions: dict[Term, list[int]] = defaultdict(list)
        for published in portion if extended else ():
            if published.change.graph in extended:
                versions[published.change.graph].append(published.change.number)
        await self._precedence.wait(versions, on_delay)
        await self._audiences.plan_long_queries()
        return await _Round(self._tenure, stretch, portion, on_delay).run(self._audiences)


class _Match:
    """One subscription against some changes to one graph: usually just one."""

    __slots__ = ("evaluation", "places", "scan", "subscriber")

    def __init__(self, subscriber: Subscriber, places: list[int], evaluation: _Notes) -> None:
        self.subscriber = subscriber
        self.places = places
        self.evaluation = evaluation
        self.scan: Scan


class _Round:
    def __init__(
        self, tenure: Tenure, stretch: Stretch, portion: list[Published], on_delay: OnDelay
    ) -> None:
        limits = tenure.settings.limits
        memory_bytes = min(limits.query_memory_bytes, 2 * limits.publication_bytes)
        self._limits: Limits = replace(limits, query_memory_bytes=memory_bytes)
        self._context_at = cache(lambda ms: context_at(ms, self._limits, tenure.environment, False))
        self._stretch = stretch
        self._published = portion
        self._lookups = Lookups(tenure.router, on_delay, memory_bytes)
        self._waiting: list[_Match] = []
        self._notes: dict[str, dict[int, _Found]] = defaultdict(dict)
        self._forwarding: set[str] = set()

    async def run(self, audiences: Audiences) -> Letters:
        for turn, match in enumerate(self._matches(audiences), 1):
            if match is None:
                await trio.lowlevel.checkpoint()
                continue
            prefixes = match.subscriber.graph_prefixes
            if not prefixes or reaches(prefixes, self._published[match.places[0]].change.graph):
                await self._advance(match, None)
            if len(self._waiting) >= _IN_LOCKSTEP:
                await self._finish_waiting()
            if turn % _MATCHES_PER_TURN == 0:
                await trio.lowlevel.checkpoint()
        await self._finish_waiting()
        letters, unpaused = {}, 0
        for mailbox, notes in self._notes.items():
            is_bridge = mailbox in self._forwarding
            letters[mailbox] = self._letters(_joined(notes) if is_bridge else notes)
            if (unpaused := unpaused + len(notes)) > 10 * _MATCHES_PER_TURN:
                unpaused = 0
                await trio.lowlevel.checkpoint()
        return letters

    def _matches(self, audiences: Audiences) -> Iterator[_Match | None]:
        """None asks for a pause."""
        runs: dict[Term, list[list[int]]] = defaultdict(list)
        for place, published in enumerate(self._published):
            change = published.change
            if change.number > 1:
                self._add_to_runs(runs[change.graph], place)
                continue
            hit = self._stretch.hits.get((change.graph, 1))
            if hit and change.size > SLICE_ITEMS:
                subscribers, event = yield from _meeting_large(audiences, hit, change)
                yield from (self._single(each, place, event) for each in subscribers)
            elif hit and (subscribers := audiences.admitting(hit, change.added)):
                event = Event(change.graph, change.added)
                for subscriber in subscribers:
                    yield self._single(subscriber, place, event)
        for run in chain.from_iterable(runs.values()):
            hits: dict[bytes, list[int]] = defaultdict(list)
            for place in run:
                change = self._published[place].change
                for audience in self._stretch.hits.get((change.graph, change.number), ()):
                    hits[audience].append(place)
            for subscriber, places in audiences.everyone(hits):
                if len(run) > 1 and subscriber.takes_runs:
                    yield _Match(subscriber, run, self._run(subscriber, run))
                else:
                    for place in places:
                        yield self._single(subscriber, place, None)

    def _single(self, subscriber: Subscriber, place: int, new: Event | None) -> _Match:
        if subscriber.lens:
            return _Match(subscriber, [place], self._in_context(subscriber, subscriber.lens, place))
        change = self._published[place].change
        return _Match(subscriber, [place], self._evaluation(subscriber, place, change, new))

    def _in_context(self, subscriber: Subscriber, lens: Lens, place: int) -> _Notes:
        change = yield from seen_change(lens, self._published[place].change)
        new = Event(change.graph, change.added) if change.number == 1 else None
        return (yield from seen_through(lens, self._evaluation(subscriber, place, change, new)))

    def _evaluation(
        self, subscriber: Subscriber, place: int, change: Change, new: Event | None
    ) -> _Notes:
        if isinstance(subscriber.plan, LivePlan):
            return self._changes(subscriber.plan, place)
        if isinstance(subscriber.plan, TimedPlan):
            return self._gists(subscriber, subscriber.plan, place, change)
        if subscriber.mode == "forward":
            return self._forwarded(subscriber, place, change, new)
        if new:
            return self._new(subscriber, place, change, new)
        return self._extension(subscriber, place, change)

    def _add_to_runs(self, runs: list[list[int]], place: int) -> None:
        """A run is versions of one graph that follow each other and only add."""
        change = self._published[place].change
        last = self._published[runs[-1][-1]].change if runs else None
        if last and last.number + 1 == change.number and not (last.removed or change.removed):
            runs[-1].append(place)
        else:
            runs.append([place])

    def _begin(self, subscriber: Subscriber, places: list[int]) -> tuple[SubscriptionPlan, Context]:
        assert isinstance(subscriber.plan, SubscriptionPlan)
        subscriber.earn(len(places), sum(self._published[place].change.size for place in places))
        return subscriber.plan, self._context_at(self._published[places[0]].time_ms)

    def _new(self, subscriber: Subscriber, place: int, change: Change, event: Event) -> _Notes:
        plan, context = self._begin(subscriber, [place])
        rows = yield from match_event(plan, event, context)
        return (yield from self._notify(subscriber, place, change, rows)) if rows else {}

    def _extension(self, subscriber: Subscriber, place: int, change: Change) -> _Notes:
        plan, context = self._begin(subscriber, [place])
        rows = yield from match_extension(plan, change.graph, change.added, change.removed, context)
        return (yield from self._notify(subscriber, place, change, rows)) if rows else {}

    def _forwarded(
        self, subscriber: Subscriber, place: int, change: Change, new: Event | None
    ) -> _Notes:
        """All of a graph when it first matches, and from then on what is added to it.

        With more than an arrival brought, it begins here: the arrival's origin lacks the rest.
        """
        plan, context = self._begin(subscriber, [place])
        graph, origin = change.graph, self._published[place].origin
        quads: list[Quad] = [(*triple, graph) for triple in change.added]
        if not subscriber.takes_all:
            if new:
                matches = bool((yield from match_event(plan, new, context)))
                quads = quads if matches else []
            elif subscriber.matching_at.get(graph) == change.number - 1 or (
                yield from has_match(plan, graph, "before", context)
            ):
                matches = plan.monotonic and not change.removed
            elif matches := (yield from has_match(plan, graph, "after", context)):
                whole = (yield Scan([(None, None, None, graph)], view="after")).quads
                if origin and not set(quads).issuperset(whole):
                    origin = None
                quads = whole
            else:
                quads = []
            if matches:
                subscriber.note_matching(graph, change.number)
        self._forwarding.add(subscriber.id)
        return {place: replace(self._note(place, list(quads)), origin=origin)} if quads else {}

    def _run(self, subscriber: Subscriber, places: list[int]) -> _Notes:
        plan, context = self._begin(subscriber, places)
        changes, notes = [self._published[place].change for place in places], dict[int, _Found]()
        found = yield from match_run(plan, changes[0].graph, [c.added for c in changes], context)
        for place, change, rows in zip(places, changes, found, strict=True):
            notes |= (yield from self._notify(subscriber, place, change, rows)) if rows else {}
        return notes

    def _gists(self, subscriber: Subscriber, plan: TimedPlan, place: int, change: Change) -> _Notes:
        published = self._published[place]
        time_ms = published.time_ms
        subscriber.earn(1, change.size)
        gists = yield from loose_gists_of(plan, change, self._context_at(time_ms))
        notes = [encode(self._note(place, gist)) for gist in gists]
        stamp: tuple[int, int | None] = time_ms, time_ms
        if plan.timing.time_property:
            stamp = time_ms, (yield from loose_time_of(plan, change, plan.timing.time_property))
            if not notes and stamp[1] is not None:
                notes = [b""]
        return {place: [Letter(published.sequence, n, stamp=stamp) for n in notes]} if notes else {}

    def _changes(self, plan: LivePlan, place: int) -> _Notes:
        """The changed quads that a live query could use. No rows stand for too many to list."""
        yield from ()
        change = self._published[place].change
        if change.size > _MOST_LISTED_CHANGES:
            return {place: self._note(place)}
        quads = QuadSet((*triple, change.graph) for triple in (*change.added, *change.removed))
        usable: list[Row] = [quad for each in plan.patterns for quad in quads.matching([each])]
        return {place: self._note(place, list(dict.fromkeys(usable)))}

    def _notify(
        self, subscriber: Subscriber, place: int, change: Change, rows: list[Row]
    ) -> _Notes:
        if subscriber.template and not (rows := subscriber.template.productive(rows)):
            return {}
        note = self._note(place, None if subscriber.mode == "signal" else rows)
        if subscriber.mode == "event":
            quads: list[Quad] = [(*triple, change.graph) for triple in change.added]
            if change.number > 1:
                quads = (yield Scan([(None, None, None, change.graph)], view="after")).quads
            note = replace(note, event=nquads(quads))
        if subscriber.wants_evidence:
            evidence = yield from self._stretch.witness.evidence(note.sequence, change)
            note = replace(note, evidence=evidence)
        return {place: note}

    async def _advance(self, match: _Match, answer: Page | QueryError | None) -> None:
        """Runs a match until it is done, or needs to read the zones."""
        subscriber, prefixes = match.subscriber, match.subscriber.graph_prefixes
        try:
            if isinstance(answer, QueryError):
                raise answer
            if answer and prefixes:
                answer = Page([quad for quad in answer.quads if reaches(prefixes, quad[3])])
            while subscriber.plan:
                started_s = thread_time()
                step = match.evaluation.send(answer)
                if isinstance(step, Scan):
                    match.scan = limited_to(prefixes, step)
                    if answer := self._lookups.cached(match.scan):
                        continue
                    self._waiting.append(match)
                    return
                subscriber.spend(thread_time() - started_s)
                answer = None
                await trio.lowlevel.checkpoint()
        except StopIteration as stop:
            if stop.value:
                self._notes[subscriber.id].update(stop.value)
            return
        except Error as error:
            subscriber.fail(str(error))
        except Exception as error:
            log.exception("subscription %s failed", subscriber.id)
            subscriber.fail(f"internal error: {error!r}")
        for place in match.places:
            failure = replace(self._note(place), error=subscriber.last_error)
            self._notes[subscriber.id][place] = replace(failure, final=subscriber.plan is None)

    async def _finish_waiting(self) -> None:
        while self._waiting:
            matches, self._waiting = self._waiting, []
            scans = [(match.scan, self._versions(match.places)) for match in matches]
            answers = await self._lookups.answer(scans)
            for turn, (match, answer) in enumerate(zip(matches, answers, strict=True), 1):
                await self._advance(match, answer)
                if turn % _MATCHES_PER_TURN == 0:
                    await trio.lowlevel.checkpoint()

    def _versions(self, places: list[int]) -> range:
        first = self._published[places[0]].change.number
        return range(first, first + len(places))

    def _note(self, place: int, rows: list[Row] | None = None) -> Note:
        published, source = self._published[place], self._stretch.source
        where = source, published.sequence, published.time_ms, published.change.graph
        return Note(*where, rows, lineage=published.lineage, origin=published.origin)

    def _letters(self, found: dict[int, _Found]) -> list[Letter]:
        letters: list[Letter] = []
        limit = self._limits.publication_bytes
        for sequence, group in groupby(sorted(found), lambda p: self._published[p].sequence):
            places = list(group)
            sealed = [letter for place in places for letter in _sealed(found[place])]
            if sum(len(letter.note) for letter in sealed) > limit:
                error = f"its notifications are past the publication_bytes limit of {limit}"
                sealed = [Letter(sequence, encode(replace(self._note(places[0]), error=error)))]
            if letters and _is_overtaken(letters[-1], sealed[0]):
                letters.pop()
            letters += sealed
        return letters


def _joined(found: dict[int, _Found]) -> dict[int, _Found]:
    """One note for all of a publication's graphs of one origin, so that it is forwarded whole."""
    joined: dict[int, _Found] = {}
    rows_by_event: dict[tuple[int, bool], list[Row]] = {}
    for place, note in sorted(found.items()):
        if isinstance(note, Note) and note.rows:
            rows = rows_by_event.setdefault((note.sequence, note.origin is None), note.rows)
            if rows is not note.rows:
                rows += note.rows
                continue
        joined[place] = note
    return joined


def _meeting_large(
    audiences: Audiences, hit: dict[bytes, None], change: Change
) -> Slices[tuple[list[Subscriber], Event]]:
    """Those whose guards a large new event passes, and the event made ready for them."""
    subscribers, event = dict[str, Subscriber](), Event(change.graph, ())
    seen: set[Triple] = set()
    for run in runs_of(change.added):
        fresh = [triple for triple in dict.fromkeys(run) if triple not in seen]
        seen.update(fresh)
        event.extend(fresh)
        subscribers |= {each.id: each for each in audiences.admitting(hit, fresh)}
        yield
    return list(subscribers.values()), event


def _sealed(found: _Found) -> list[Letter]:
    return (
        [Letter(found.sequence, encode(found), found.final)] if isinstance(found, Note) else found
    )


def _is_overtaken(earlier: Letter, later: Letter) -> bool:
    """Whether a letter that only tells the time has nothing to add to the next."""
    if earlier.note or not earlier.stamp or not later.stamp or later.stamp[1] is None:
        return False
    return (earlier.stamp[1] or 0) <= later.stamp[1]
