"""Runs the evaluations of the subscriptions that a slice of a stream has hit.

A new event is matched in memory. An *extension*, which is a later version of a graph, has to read
that graph from the zones, so those matches run in lockstep and share their reads. Whatever goes
wrong with one subscription becomes an error in its own mailbox, and the stream moves on.
"""

import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from time import thread_time

import trio
from msgspec.structs import replace

from eventcloud.errors import Error, QueryError
from eventcloud.options import LATEST_SOURCE
from eventcloud.peers.access.graphs import reaches
from eventcloud.peers.commits.keys import CommitKey
from eventcloud.peers.matching.candidates import CandidateFinder
from eventcloud.peers.matching.lookups import Lookups, PendingScan, limited_to
from eventcloud.peers.matching.notifications import Matching, NotificationBuilder, Outcome
from eventcloud.peers.matching.plans import PlannedSubscription
from eventcloud.peers.overlay.router import OnDelay
from eventcloud.peers.streams.slices import Narrowed, Portion, PublishedChange, StreamSlice
from eventcloud.peers.subscriptions.commands import Run
from eventcloud.peers.zones.leadership import Leadership
from eventcloud.rdf.batch import Change
from eventcloud.rdf.pacing import TURN_ITEMS, Pausable, runs_of
from eventcloud.rdf.terms import Term, Triple
from eventcloud.sparql.continuous.matching import IndexedEvent
from eventcloud.sparql.errors import DataError
from eventcloud.sparql.memory import QuadSet
from eventcloud.sparql.steps import Blocking, Page, Scan
from eventcloud.wire.messages.fields import EXPIRY

log = logging.getLogger(__name__)

NotificationsByMailbox = dict[str, list[Run]]
"""By subscription id."""

_PORTION_MATCHES = 30_000
_IN_LOCKSTEP = 500
_MATCHES_PER_TURN = 200


class Matcher:
    """Matches for all streams of one zone, on its leader."""

    def __init__(self, leadership: Leadership) -> None:
        self._leadership = leadership
        self._finder = CandidateFinder()
        self.size_of = self._finder.size

    def portions(self, stream_slice: StreamSlice) -> Iterator[Portion]:
        """Cuts the slice between publications, so that each portion has boundedly many matches."""
        portion: list[PublishedChange] = []
        reach = 0
        anchors, others = stream_slice.anchor_hits, stream_slice.change_hits
        for published in stream_slice.published if anchors or others else ():
            if reach > _PORTION_MATCHES and not _are_of_one_publication(published, portion[-1]):
                yield Portion(stream_slice, portion)
                portion, reach = [], 0
            portion.append(published)
            place = published.change.place
            narrowed = stream_slice.narrowed.get(place)
            for hit in narrowed[1:] if narrowed else (anchors.get(place), others.get(place)):
                reach += self._finder.size(hit) if hit else 0
        if reach:
            yield Portion(stream_slice, portion)

    async def match(
        self, portion: Portion, through: CommitKey, on_delay: OnDelay
    ) -> NotificationsByMailbox:
        """The notifications for one portion, which the snapshot through that key must hold."""
        await self._finder.plan_long_queries()
        return await _Round(self._leadership, portion, through, on_delay).run(self._finder)


def _are_of_one_publication(one: PublishedChange, other: PublishedChange) -> bool:
    return one.batch is other.batch and one.sequence == other.sequence


@dataclass(slots=True)
class _Match:
    """One subscription against some changes to one graph: usually just one."""

    planned: PlannedSubscription
    indexes: list[int]
    evaluation: Matching
    scan: Scan = field(init=False)
    """The read that it waits for."""


class _Round:
    """The matching of one portion."""

    def __init__(
        self, leadership: Leadership, portion: Portion, through: CommitKey, on_delay: OnDelay
    ) -> None:
        limits = leadership.settings.limits
        memory_bytes = min(limits.query_memory_bytes, 2 * limits.publication_bytes)
        self._slice, self._published = portion
        self._lookups = Lookups(leadership.router, on_delay, memory_bytes, through)
        self._waiting: list[_Match] = []
        self._contents: dict[tuple[int, str], QuadSet] = {}
        """Of replaced graphs, by the change's index and the view."""
        self._outcomes: dict[str, dict[int, Outcome]] = defaultdict(dict)
        limits = replace(limits, query_memory_bytes=memory_bytes)
        self._builder = NotificationBuilder(portion, limits, leadership.environment)

    async def run(self, finder: CandidateFinder) -> NotificationsByMailbox:
        for turn, match in enumerate(self._matches(finder), 1):
            if match is None:
                await trio.lowlevel.checkpoint()
                continue
            prefixes, published = match.planned.graph_prefixes, self._published[match.indexes[0]]
            is_hidden = published.lineage and published.batch.source.startswith(LATEST_SOURCE)
            if is_hidden and not match.planned.sees_latest_graphs:
                continue
            if match.planned.is_timed and published.batch.source.startswith(EXPIRY):
                continue  # what has expired was true, so it corrects nothing
            if not prefixes or reaches(prefixes, published.change.graph):
                await self._advance(match, None)
            if len(self._waiting) >= _IN_LOCKSTEP:
                await self._finish_waiting()
            if turn % _MATCHES_PER_TURN == 0:
                await trio.lowlevel.checkpoint()
        await self._finish_waiting()
        notifications, unpaused = {}, 0
        for mailbox, outcomes in self._outcomes.items():
            notifications[mailbox] = self._builder.outgoing(outcomes)
            if (unpaused := unpaused + len(outcomes)) > 10 * _MATCHES_PER_TURN:
                unpaused = 0
                await trio.lowlevel.checkpoint()
        return notifications

    def _matches(self, finder: CandidateFinder) -> Iterator[_Match | None]:
        """New events with the candidates that they admit, then extensions. None asks to pause."""
        runs: dict[Term, list[list[int]]] = defaultdict(list)
        for index, published in enumerate(self._published):
            change = published.change
            if change.version > 1:
                if published.replaces:
                    yield from self._matches_of_replace(finder, index)
                elif narrowed := self._slice.narrowed.get(change.place):
                    yield from self._matches_of_narrowed(finder, index, narrowed)
                else:
                    self._add_to_runs(runs[change.graph], index)
                continue
            hit = self._slice.anchor_hits.get(change.place)
            if hit and change.size > TURN_ITEMS:
                candidates, event = yield from _candidates_for_large(finder, hit, change)
                yield from (self._single(each, index, event) for each in candidates)
            elif hit and (candidates := finder.admitting(hit, change.added)):
                event = IndexedEvent(change.graph, change.added)
                for planned in candidates:
                    yield self._single(planned, index, event)
        for run in chain.from_iterable(runs.values()):
            hits: dict[bytes, list[int]] = defaultdict(list)
            for index in run:
                change = self._published[index].change
                for postings in self._slice.change_hits.get(change.place, ()):
                    hits[postings].append(index)
            for planned, indexes in finder.everyone(hits):
                if len(run) > 1 and planned.takes_runs:
                    yield _Match(planned, run, self._builder.of_run(planned, run))
                else:
                    for index in indexes:
                        yield self._single(planned, index, None)

    def _matches_of_replace(self, finder: CandidateFinder, index: int) -> Iterator[_Match | None]:
        """All that the graph now holds is in the change, so anchors and guards apply as usual."""
        change = self._published[index].change
        candidates, hit = list[PlannedSubscription](), self._slice.anchor_hits.get(change.place)
        if hit and change.size > TURN_ITEMS:
            candidates, _ = yield from _candidates_for_large(finder, hit, change)
        elif hit:
            candidates = finder.admitting(hit, change.added)
        if others := self._slice.change_hits.get(change.place):
            candidates += (each for each, _ in finder.everyone({each: [index] for each in others}))
        for planned in dict.fromkeys(candidates):
            yield self._single(planned, index, None)

    def _matches_of_narrowed(
        self, finder: CandidateFinder, index: int, narrowed: Narrowed
    ) -> Iterator[_Match]:
        hit = self._slice.change_hits[self._published[index].change.place]
        admitted = finder.admitting(narrowed.anchor_hits, narrowed.content)
        candidates = [each for each in admitted if finder.is_among(each, hit)]
        candidates += (each for each, _ in finder.everyone({e: [index] for e in narrowed.exempt}))
        for planned in dict.fromkeys(candidates):
            yield self._single(planned, index, None)

    def _single(self, planned: PlannedSubscription, index: int, new: IndexedEvent | None) -> _Match:
        return _Match(planned, [index], self._builder.of_change(planned, index, new))

    def _add_to_runs(self, runs: list[list[int]], index: int) -> None:
        """A run is versions of one graph that follow each other and only add."""
        change = self._published[index].change
        last = self._published[runs[-1][-1]].change if runs else None
        if last and last.version + 1 == change.version and not (last.removed or change.removed):
            runs[-1].append(index)
        else:
            runs.append([index])

    async def _advance(self, match: _Match, answer: Page | QueryError | None) -> None:
        """Runs a match until it is done, or needs to read the zones."""
        planned, prefixes = match.planned, match.planned.graph_prefixes
        try:
            if isinstance(answer, Page) and prefixes:
                answer = Page([quad for quad in answer.quads if reaches(prefixes, quad[3])])
            while planned.plan:
                started_s = thread_time()
                if isinstance(answer, QueryError):
                    step = match.evaluation.throw(answer)
                else:
                    step = match.evaluation.send(answer)
                if isinstance(step, Scan):
                    match.scan = limited_to(prefixes, step)
                    if answer := self._at_hand(match):
                        continue
                    self._waiting.append(match)
                    return
                answer = step.work() if isinstance(step, Blocking) else None
                planned.spend(thread_time() - started_s)
                await trio.lowlevel.checkpoint()
        except StopIteration as stop:
            if stop.value:
                self._outcomes[planned.id].update(stop.value)
            return
        except DataError as error:  # the event's fault, which must not end the subscription
            planned.last_error = str(error)
        except Error as error:
            planned.fail(str(error))
        except Exception as error:
            log.exception("subscription %s failed", planned.id)
            planned.fail(f"internal error: {error!r}")
        for index in match.indexes:
            failure = replace(self._builder.notification(index), error=planned.last_error)
            self._outcomes[planned.id][index] = replace(failure, final=planned.plan is None)

    def _at_hand(self, match: _Match) -> Page | None:
        """The answer to its scan, if that takes no waiting."""
        scan, published = match.scan, self._published[match.indexes[0]]
        if scan.view in ("now", "past") or published.before is None or not scan.patterns:
            return self._lookups.cached(scan, match.planned.background)
        graph, key = published.change.graph, (match.indexes[0], scan.view)
        if key not in self._contents:
            triples = published.before if scan.view == "before" else published.change.added
            self._contents[key] = QuadSet((s, p, o, graph) for s, p, o in triples)
        return Page(self._contents[key].matching(scan.patterns))

    async def _finish_waiting(self) -> None:
        """Answers the scans of all waiting matches together, until none waits."""
        while self._waiting:
            matches, self._waiting = self._waiting, []
            scans = [
                PendingScan(m.scan, self._versions(m.indexes), m.planned.background)
                for m in matches
            ]
            answers = await self._lookups.answer(scans)
            for turn, (match, answer) in enumerate(zip(matches, answers, strict=True), 1):
                await self._advance(match, answer)
                if turn % _MATCHES_PER_TURN == 0:
                    await trio.lowlevel.checkpoint()

    def _versions(self, indexes: list[int]) -> range:
        first = self._published[indexes[0]].change.version
        return range(first, first + len(indexes))


def _candidates_for_large(
    finder: CandidateFinder, hit: dict[bytes, None], change: Change
) -> Pausable[tuple[list[PlannedSubscription], IndexedEvent]]:
    """Those whose guards a large new event passes, and the event made ready for them."""
    candidates, event = dict[str, PlannedSubscription](), IndexedEvent(change.graph, ())
    seen: set[Triple] = set()
    for run in runs_of(change.added):
        fresh = [triple for triple in dict.fromkeys(run) if triple not in seen]
        seen.update(fresh)
        event.extend(fresh)
        candidates |= {each.id: each for each in finder.admitting(hit, fresh)}
        yield
    return list(candidates.values()), event
