"""Matches batches of publications that have been stored, and sends their notifications."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, starmap
from random import Random
from typing import Any, NamedTuple

from msgspec.structs import replace

from eventcloud.errors import Error, InputError, QueryError
from eventcloud.peers.access.graphs import reaches
from eventcloud.peers.byzantine.machine import tasks
from eventcloud.peers.byzantine.machine.messages import MatchBatches, Matched, Notifications
from eventcloud.peers.byzantine.machine.scanning import MeteredRun, SnapshotReader
from eventcloud.peers.byzantine.machine.snapshots import batch_ending
from eventcloud.peers.byzantine.machine.state import ChainState, Circumstances
from eventcloud.peers.byzantine.machine.step import Step, handles
from eventcloud.peers.byzantine.machine.storing import expand, slice_of
from eventcloud.peers.byzantine.machine.work import Ask, Send, Work, together
from eventcloud.peers.matching.candidates import CandidateFinder
from eventcloud.peers.matching.notifications import NotificationBuilder, Outcome
from eventcloud.peers.matching.plans import PlannedSubscription, is_volatile
from eventcloud.peers.matching.tables import fragments
from eventcloud.peers.matching.tables.index import FragmentIndex
from eventcloud.peers.quads.commands import KnownVersions, Marks
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.streams.batches import LoggedBatch
from eventcloud.peers.streams.commands import RecordProgress
from eventcloud.peers.streams.slices import Portion, PublishedChange, StreamSlice
from eventcloud.peers.streams.tables import decisions
from eventcloud.peers.subscriptions.commands import OutgoingNotification, Run
from eventcloud.rdf.pacing import batched
from eventcloud.rdf.terms import Quad
from eventcloud.sparql.continuous.matching import IndexedEvent
from eventcloud.sparql.steps import Page, Scan
from eventcloud.wire.byzantine_zones import zone_of, zone_of_mailbox
from eventcloud.wire.codec import Request
from eventcloud.wire.messages.subscribing import error_notification
from eventcloud.wire.transport.network import Environment

_MATCHING_S = 1.0
_SENT_AT_ONCE = 30_000
_EVALUATIONS_AT_ONCE = 32
_MARKS_AT_ONCE = 20_000
_QUAD_BYTES = 500


@dataclass(frozen=True)
class _EventReader(SnapshotReader):
    """Answers each scan whole: of the event's graph, by its version."""

    published: PublishedChange | None = None
    most_quads: int = 0

    def page(self, scan: Scan) -> Work[Page]:
        def take(page: list[Quad]) -> None:
            quads.extend(page)
            if len(quads) > self.most_quads:
                raise QueryError("it reads more than query_memory_bytes")

        assert self.published
        own, quads = self.published.change.version, list[Quad]()
        version = {"now": None, "before": own - 1, "after": own}[scan.view]
        yield from self.each_page(scan.patterns, take, version=version)
        return Page(quads)


class _Found(NamedTuple):
    """What one change gives one subscription."""

    builder: NotificationBuilder
    sequence: int
    mailbox: str
    outcomes: dict[int, Outcome]


class Matcher:
    """Whatever goes wrong with a subscription is an error in its own mailbox."""

    def __init__(
        self,
        tables: Tables,
        zones: int,
        given: Circumstances,
        replayed: FragmentIndex | None = None,
    ) -> None:
        """With `replayed`, it matches for that index's subscription in place of the zone's."""
        self._index = fragments.index_of(tables) if replayed is None else replayed
        self._finder = tables.caches.setdefault(CandidateFinder, CandidateFinder())
        self._zones, self._given, self._is_replay = zones, given, replayed is not None

    def match_logged(self, batches: list[tuple[LoggedBatch, int]]) -> Work[None]:
        """It asks the graphs' zones which versions the batches made, and what they replaced."""
        slices = [(slice_of(batch), time) for batch, time in batches]
        changes = [(each, place) for each, _ in slices for place in range(len(each.published))]
        for start in range(0, len(changes), _MARKS_AT_ONCE):
            yield from self._recall_versions(changes[start : start + _MARKS_AT_ONCE])
        for each, _ in slices:
            each.set_versions({})
        published = (each.published[place] for each, place in changes)
        replaces = (each for each in published if each.replaces and each.change.version > 1)
        for some in batched(map(self._recall_replaced, replaces), _EVALUATIONS_AT_ONCE):
            yield from together(some)
        yield from self.match(slices)

    def _recall_replaced(self, published: PublishedChange) -> Work[None]:
        reader, before = SnapshotReader(self._zones, self._given.time), list[Quad]()
        whole, version = (None, None, None, published.change.graph), published.change.version - 1
        yield from reader.each_page([whole], before.extend, version=version)
        expand(published, before)

    def _recall_versions(self, changes: list[tuple[StreamSlice, int]]) -> Work[None]:
        marks: dict[int, list[tuple[int, str, str, int, int]]] = defaultdict(list)
        for number, (stream_slice, place) in enumerate(changes):
            each = stream_slice.published[place]
            mark = number, each.change.graph, each.batch.source, each.sequence, 0
            marks[zone_of(each.change.graph, self._zones)].append(mark)
        asked: dict[int, Request[Any]] = {z: KnownVersions(Marks.of(m)) for z, m in marks.items()}
        for zone, versions in (yield Ask(self._given.time, asked)).items():
            for mark, version in zip(marks[zone], versions, strict=True):
                if version > 1:
                    stream_slice, place = changes[mark[0]]
                    stream_slice.versions[place] = version

    def match(self, slices: list[tuple[StreamSlice, int]]) -> Work[None]:
        """Each slice comes with the time of the snapshot in which it sees background graphs.

        Its changes must have their versions, and its replaces what they removed.
        """
        evaluations = chain.from_iterable(starmap(self._evaluations, slices))
        unsent: list[_Found] = []
        for some in batched(evaluations, _EVALUATIONS_AT_ONCE):
            for found in filter(None, (yield from together(some))):
                if unsent and _starts_a_message(found, unsent):
                    yield from self._send(unsent)
                    unsent = []
                unsent.append(found)
        yield from self._send(unsent)

    def _evaluations(self, stream_slice: StreamSlice, time: int) -> Iterator[Work[_Found | None]]:
        published, given = stream_slice.published, self._given
        environment = Environment(random=Random())
        budget = replace(given.limits, query_time_s=_MATCHING_S)
        builder = NotificationBuilder(Portion(stream_slice, published), given.limits, environment)
        most_quads = given.limits.query_memory_bytes // _QUAD_BYTES

        def evaluate(
            planned: PlannedSubscription, place: int, event: IndexedEvent | None
        ) -> Work[_Found | None]:
            each, prefixes = published[place], planned.graph_prefixes
            if planned.plan is None or not reaches(prefixes, each.change.graph):
                return None
            if is_volatile(planned.query):
                where = each.batch.source, each.sequence, place
                environment.random.seed(f"{given.seed.hex()} {planned.id} {where}")
            reader = _EventReader(self._zones, time, prefixes, each, most_quads)
            run = MeteredRun(builder.of_change(planned, place, event), reader, budget)
            try:
                outcomes = yield from run.to_end()
            except (QueryError, InputError) as error:
                outcomes = {place: replace(builder.notification(place), error=str(error))}
            return _Found(builder, each.sequence, planned.id, outcomes) if outcomes else None

        return starmap(evaluate, self._candidates(stream_slice) if published else ())

    def _send(self, found: list[_Found]) -> Iterator[Send]:
        outcomes: dict[str, dict[int, Outcome]] = defaultdict(dict)
        for each in found:
            outcomes[each.mailbox] |= each.outcomes
        runs = {name: found[0].builder.outgoing(outcomes[name]) for name in sorted(outcomes)}
        return _to_mailboxes(runs, self._zones, self._is_replay)

    def _candidates(
        self, stream_slice: StreamSlice
    ) -> Iterator[tuple[PlannedSubscription, int, IndexedEvent | None]]:
        """In the order of the changes. A new event is given too, since it is matched in memory."""
        hits: dict[int, list[bytes]] = defaultdict(list)
        if stream_slice.versions or stream_slice.has_replaces:
            for place, each in enumerate(stream_slice.published):
                hits[place] = [hit.packed for hit in self._index.hit_by(each.change)]
        else:
            (span,) = stream_slice.spans
            assert span.batch is not None
            for hit in self._index.hits(span.batch.packed, by_place=True):
                for place in hit.changes:
                    hits[place].append(hit.posting_list)
        for place, hit_lists in sorted(hits.items()):
            change = stream_slice.published[place].change
            if change.version > 1:
                everyone = self._finder.everyone({each: [place] for each in hit_lists})
                yield from ((planned, place, None) for planned, _ in everyone)
            elif candidates := self._finder.admitting(hit_lists, change.added):
                event = IndexedEvent(change.graph, change.added)
                yield from ((planned, place, event) for planned in candidates)


def _starts_a_message(found: _Found, unsent: list[_Found]) -> bool:
    """A message is of one slice, and has all of each publication's notifications."""
    is_full = len(unsent) > _SENT_AT_ONCE and found.sequence != unsent[-1].sequence
    return is_full or found.builder is not unsent[-1].builder


def _to_mailboxes(runs: dict[str, list[Run]], zones: int, are_replayed: bool) -> Iterator[Send]:
    by_zone: dict[int, dict[str, list[Run]]] = defaultdict(dict)
    for mailbox, some in runs.items():
        by_zone[zone_of_mailbox(mailbox, zones)][mailbox] = some
    return (Send(zone, Notifications(some, are_replayed)) for zone, some in by_zone.items())


def _match(
    tables: Tables, state: ChainState, given: Circumstances, task: MatchBatches
) -> Work[None]:
    if not fragments.index_of(tables).is_empty:
        batches = [(batch_ending(tables, name, last), time) for name, last, time in task.batches]
        yield from Matcher(tables, state.zones, given).match_logged(batches)
    yield Send(state.zone, Matched(task.progress))


def _tell_everyone(step: Step, task: MatchBatches, error: Error) -> None:
    """Nobody can tell whose notifications are missing."""
    runs: list[Run] = []
    for source, last in task.progress.items():
        cause = f"publications up to {last} could not be matched: {error}"
        encoded = error_notification(source, last, step.roster.time_ms, cause, final=False)
        runs.append((source, [OutgoingNotification(last, encoded)]))
    ids = sorted(each.subscription.id for each in fragments.installed(step.tables))
    for each in _to_mailboxes(dict.fromkeys(ids, runs), step.state.zones, False):
        step.send(*each)
    record_progress(step, Matched(task.progress))


tasks.KINDS[MatchBatches] = tasks.TaskKind(_match, _tell_everyone)


@handles(Matched)
def record_progress(step: Step, matched: Matched) -> None:
    decisions.record_progress(step.tables, RecordProgress(matched.progress))
