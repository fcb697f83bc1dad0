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
from eventcloud.peers.access.graphs import reaches
from eventcloud.peers.matching.candidates import CandidateFinder
from eventcloud.peers.matching.lookups import Lookups, limited_to
from eventcloud.peers.matching.notifications import Matching, NotificationBuilder, Outcome
from eventcloud.peers.matching.plans import PlannedSubscription
from eventcloud.peers.matching.version_barrier import VersionBarrier
from eventcloud.peers.overlay.router import OnDelay
from eventcloud.peers.streams.slices import Portion, PublishedChange, StreamSlice
from eventcloud.peers.subscriptions.commands import OutgoingNotification
from eventcloud.peers.zones.leadership import Leadership
from eventcloud.rdf.batch import Change
from eventcloud.rdf.pacing import TURN_ITEMS, Pausable, runs_of
from eventcloud.rdf.terms import Term, Triple
from eventcloud.sparql.continuous.matching import IndexedEvent
from eventcloud.sparql.errors import DataError
from eventcloud.sparql.steps import Blocking, Page, Scan

log = logging.getLogger(__name__)

NotificationsByMailbox = dict[str, list[OutgoingNotification]]
"""By subscription id, in sequence order."""

_PORTION_MATCHES = 30_000
_IN_LOCKSTEP = 500
_MATCHES_PER_TURN = 200


class Matcher:
    """Matches for all streams of one zone, on its leader."""

    def __init__(self, leadership: Leadership) -> None:
        self._leadership = leadership
        self._finder = CandidateFinder()
        self._version_barrier = VersionBarrier(leadership.router)

    def portions(self, stream_slice: StreamSlice) -> Iterator[Portion]:
        """Cuts the slice between publications, so that each portion has boundedly many matches."""
        portion: list[PublishedChange] = []
        reach = 0
        for published in stream_slice.published if stream_slice.hits else ():
            if reach > _PORTION_MATCHES and published.sequence != portion[-1].sequence:
                yield Portion(stream_slice, portion)
                portion, reach = [], 0
            portion.append(published)
            hit = stream_slice.hits.get((published.change.graph, published.change.version))
            reach += self._finder.size(hit) if hit else 0
        if reach:
            yield Portion(stream_slice, portion)

    async def match(self, portion: Portion, on_delay: OnDelay) -> NotificationsByMailbox:
        """The notifications for one portion. Extensions first wait for their earlier versions."""
        extended = {graph for graph, version in portion.slice.hits if version > 1}
        versions: dict[Term, list[int]] = defaultdict(list)
        for published in portion.published if extended else ():
            if published.change.graph in extended:
                versions[published.change.graph].append(published.change.version)
        await self._version_barrier.wait(
            {g: own[-1] for g, own in versions.items()}, on_delay, versions
        )
        await self._finder.plan_long_queries()
        return await _Round(self._leadership, portion, on_delay).run(self._finder)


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

    def __init__(self, leadership: Leadership, portion: Portion, on_delay: OnDelay) -> None:
        limits = leadership.settings.limits
        memory_bytes = min(limits.query_memory_bytes, 2 * limits.publication_bytes)
        self._slice, self._published = portion
        extends = any(each.change.version > 1 for each in portion.published)
        query_id = leadership.environment.new_id(64) if extends else ""
        self._lookups = Lookups(leadership.router, on_delay, memory_bytes, query_id)
        self._waiting: list[_Match] = []
        self._outcomes: dict[str, dict[int, Outcome]] = defaultdict(dict)
        limits = replace(limits, query_memory_bytes=memory_bytes)
        self._builder = NotificationBuilder(portion, limits, leadership.environment)

    async def run(self, finder: CandidateFinder) -> NotificationsByMailbox:
        for turn, match in enumerate(self._matches(finder), 1):
            if match is None:
                await trio.lowlevel.checkpoint()
                continue
            prefixes = match.planned.graph_prefixes
            if not prefixes or reaches(prefixes, self._published[match.indexes[0]].change.graph):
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
                self._add_to_runs(runs[change.graph], index)
                continue
            hit = self._slice.hits.get((change.graph, 1))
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
                for postings in self._slice.hits.get((change.graph, change.version), ()):
                    hits[postings].append(index)
            for planned, indexes in finder.everyone(hits):
                if len(run) > 1 and planned.takes_runs:
                    yield _Match(planned, run, self._builder.of_run(planned, run))
                else:
                    for index in indexes:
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
                    if answer := self._lookups.cached(match.scan):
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

    async def _finish_waiting(self) -> None:
        """Answers the scans of all waiting matches together, until none waits."""
        while self._waiting:
            matches, self._waiting = self._waiting, []
            scans = [(match.scan, self._versions(match.indexes)) for match in matches]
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
