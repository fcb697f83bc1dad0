"""Runs the evaluations of the subscriptions that a stretch has hit.

A new event is matched in memory. An extension has to read its graph from the zones, so those
matches run in lockstep and share their reads. Whatever goes wrong with one subscription becomes an
error in its own mailbox, and the stream moves on.
"""

import logging
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from time import thread_time

import trio
from msgspec.structs import replace

from eventcloud.errors import Error, QueryError
from eventcloud.peers.access.graphs import reaches
from eventcloud.peers.matching.candidates import CandidateFinder
from eventcloud.peers.matching.lookups import Lookups, limited_to
from eventcloud.peers.matching.notifications import Found, Notes, NoteWriter
from eventcloud.peers.matching.plans import Subscriber
from eventcloud.peers.matching.version_barrier import VersionBarrier
from eventcloud.peers.overlay.router import OnDelay
from eventcloud.peers.streams.slices import PublishedChange, StreamSlice
from eventcloud.peers.subscriptions.commands import OutgoingNotification
from eventcloud.peers.zones.leadership import Leadership
from eventcloud.rdf.batch import Change
from eventcloud.rdf.pacing import SLICE_ITEMS, Slices, runs_of
from eventcloud.rdf.terms import Term, Triple
from eventcloud.sparql.continuous.matching import IndexedEvent
from eventcloud.sparql.errors import DataError
from eventcloud.sparql.steps import Page, Scan

log = logging.getLogger(__name__)

NotificationsByMailbox = dict[str, list[OutgoingNotification]]
"""By subscription id, in sequence order."""

_PORTION_MATCHES = 30_000
_IN_LOCKSTEP = 500
_MATCHES_PER_TURN = 200


class Matcher:
    def __init__(self, leadership: Leadership) -> None:
        self._leadership = leadership
        self._audiences = CandidateFinder()
        self._version_barrier = VersionBarrier(leadership.router)

    def portions(self, stretch: StreamSlice) -> Iterator[list[PublishedChange]]:
        """The publications that may match, in runs whose notifications are of a bounded number."""
        portion: list[PublishedChange] = []
        reach = 0
        for published in stretch.published if stretch.hits else ():
            if reach > _PORTION_MATCHES and published.sequence != portion[-1].sequence:
                yield portion
                portion, reach = [], 0
            portion.append(published)
            hit = stretch.hits.get((published.change.graph, published.change.version))
            reach += self._audiences.size(hit) if hit else 0
        if reach:
            yield portion

    async def match(
        self, stretch: StreamSlice, portion: list[PublishedChange], on_delay: OnDelay
    ) -> NotificationsByMailbox:
        extended = {graph for graph, version in stretch.hits if version > 1}
        versions: dict[Term, list[int]] = defaultdict(list)
        for published in portion if extended else ():
            if published.change.graph in extended:
                versions[published.change.graph].append(published.change.version)
        await self._version_barrier.wait(versions, on_delay)
        await self._audiences.plan_long_queries()
        return await _Round(self._leadership, stretch, portion, on_delay).run(self._audiences)


class _Match:
    """One subscription against some changes to one graph: usually just one."""

    __slots__ = ("evaluation", "places", "scan", "subscriber")

    def __init__(self, subscriber: Subscriber, places: list[int], evaluation: Notes) -> None:
        self.subscriber = subscriber
        self.places = places
        self.evaluation = evaluation
        self.scan: Scan


class _Round:
    def __init__(
        self,
        leadership: Leadership,
        stretch: StreamSlice,
        portion: list[PublishedChange],
        on_delay: OnDelay,
    ) -> None:
        limits = leadership.settings.limits
        memory_bytes = min(limits.query_memory_bytes, 2 * limits.publication_bytes)
        self._stretch = stretch
        self._published = portion
        extends = any(each.change.version > 1 for each in portion)
        reading = leadership.environment.new_id(64) if extends else ""
        self._lookups = Lookups(leadership.router, on_delay, memory_bytes, reading)
        self._waiting: list[_Match] = []
        self._notes: dict[str, dict[int, Found]] = defaultdict(dict)
        limits = replace(limits, query_memory_bytes=memory_bytes)
        self._writer = NoteWriter(stretch, portion, limits, leadership.environment)

    async def run(self, audiences: CandidateFinder) -> NotificationsByMailbox:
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
            letters[mailbox] = self._writer.letters(notes)
            if (unpaused := unpaused + len(notes)) > 10 * _MATCHES_PER_TURN:
                unpaused = 0
                await trio.lowlevel.checkpoint()
        return letters

    def _matches(self, audiences: CandidateFinder) -> Iterator[_Match | None]:
        """None asks for a pause."""
        runs: dict[Term, list[list[int]]] = defaultdict(list)
        for place, published in enumerate(self._published):
            change = published.change
            if change.version > 1:
                self._add_to_runs(runs[change.graph], place)
                continue
            hit = self._stretch.hits.get((change.graph, 1))
            if hit and change.size > SLICE_ITEMS:
                subscribers, event = yield from _meeting_large(audiences, hit, change)
                yield from (self._single(each, place, event) for each in subscribers)
            elif hit and (subscribers := audiences.admitting(hit, change.added)):
                event = IndexedEvent(change.graph, change.added)
                for subscriber in subscribers:
                    yield self._single(subscriber, place, event)
        for run in chain.from_iterable(runs.values()):
            hits: dict[bytes, list[int]] = defaultdict(list)
            for place in run:
                change = self._published[place].change
                for audience in self._stretch.hits.get((change.graph, change.version), ()):
                    hits[audience].append(place)
            for subscriber, places in audiences.everyone(hits):
                if len(run) > 1 and subscriber.takes_runs:
                    yield _Match(subscriber, run, self._writer.of_run(subscriber, run))
                else:
                    for place in places:
                        yield self._single(subscriber, place, None)

    def _single(self, subscriber: Subscriber, place: int, new: IndexedEvent | None) -> _Match:
        return _Match(subscriber, [place], self._writer.of_change(subscriber, place, new))

    def _add_to_runs(self, runs: list[list[int]], place: int) -> None:
        """A run is versions of one graph that follow each other and only add."""
        change = self._published[place].change
        last = self._published[runs[-1][-1]].change if runs else None
        if last and last.version + 1 == change.version and not (last.removed or change.removed):
            runs[-1].append(place)
        else:
            runs.append([place])

    async def _advance(self, match: _Match, answer: Page | QueryError | None) -> None:
        """Runs a match until it is done, or needs to read the zones."""
        subscriber, prefixes = match.subscriber, match.subscriber.graph_prefixes
        try:
            if isinstance(answer, Page) and prefixes:
                answer = Page([quad for quad in answer.quads if reaches(prefixes, quad[3])])
            while subscriber.plan:
                started_s = thread_time()
                if isinstance(answer, QueryError):
                    step = match.evaluation.throw(answer)
                else:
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
        except DataError as error:  # the event's fault, which must not end the subscription
            subscriber.last_error = str(error)
        except Error as error:
            subscriber.fail(str(error))
        except Exception as error:
            log.exception("subscription %s failed", subscriber.id)
            subscriber.fail(f"internal error: {error!r}")
        for place in match.places:
            failure = replace(self._writer.note(place), error=subscriber.last_error)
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
        first = self._published[places[0]].change.version
        return range(first, first + len(places))


def _meeting_large(
    audiences: CandidateFinder, hit: dict[bytes, None], change: Change
) -> Slices[tuple[list[Subscriber], IndexedEvent]]:
    """Those whose guards a large new event passes, and the event made ready for them."""
    subscribers, event = dict[str, Subscriber](), IndexedEvent(change.graph, ())
    seen: set[Triple] = set()
    for run in runs_of(change.added):
        fresh = [triple for triple in dict.fromkeys(run) if triple not in seen]
        seen.update(fresh)
        event.extend(fresh)
        subscribers |= {each.id: each for each in audiences.admitting(hit, fresh)}
        yield
    return list(subscribers.values()), event
