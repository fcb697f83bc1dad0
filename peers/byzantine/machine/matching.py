"""Matches a batch of publications that has been stored, and delivers its notifications."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random

from msgspec.structs import replace

from eventcloud.errors import InputError, QueryError
from eventcloud.peers.access.graphs import reaches
from eventcloud.peers.byzantine.machine.scanning import MeteredRun, SnapshotReader
from eventcloud.peers.byzantine.machine.step import Step
from eventcloud.peers.matching.candidates import CandidateFinder
from eventcloud.peers.matching.commands import Uninstall
from eventcloud.peers.matching.notifications import NotificationBuilder, Outcome
from eventcloud.peers.matching.plans import PlannedSubscription, is_volatile
from eventcloud.peers.matching.tables import fragments
from eventcloud.peers.matching.tables.index import FragmentIndex
from eventcloud.peers.quads.tables.views import QuadView
from eventcloud.peers.streams.slices import Portion, StreamSlice
from eventcloud.peers.subscriptions.commands import Deliver
from eventcloud.peers.subscriptions.tables import deliveries
from eventcloud.rdf.terms import Quad
from eventcloud.sparql.continuous.matching import IndexedEvent
from eventcloud.sparql.steps import Page, Scan
from eventcloud.wire.transport.network import Environment

_MATCHING_S = 1.0
_DELIVERED_AT_ONCE = 30_000
_QUAD_BYTES = 500


@dataclass(frozen=True)
class _EventReader(SnapshotReader):
    """Answers each scan whole: of the event's graph, by its version."""

    version: int = 0
    most_quads: int = 0

    def page(self, scan: Scan) -> Page:
        version = {"now": None, "before": self.version - 1, "after": self.version}[scan.view]
        quads: list[Quad] = []
        for page in self.pages(scan.patterns, version=version):
            if len(quads := quads + page) > self.most_quads:
                raise QueryError("it reads more than query_memory_bytes")
        return Page(quads)


def match(
    step: Step, stream_slice: StreamSlice, index: FragmentIndex, *, is_replay: bool = False
) -> None:
    """Whatever goes wrong with a subscription is an error in its own mailbox."""
    tables, published = step.tables, stream_slice.published
    limits = tables.state.settings.limits
    environment, budget = Environment(random=Random()), replace(limits, query_time_s=_MATCHING_S)
    builder = NotificationBuilder(Portion(stream_slice, published), limits, environment)
    view, most_quads = QuadView(tables), limits.query_memory_bytes // _QUAD_BYTES
    outcomes: dict[str, dict[int, Outcome]] = defaultdict(dict)
    undelivered, sequence = 0, 0

    def deliver() -> None:
        runs = {mailbox: builder.outgoing(outcomes[mailbox]) for mailbox in sorted(outcomes)}
        ended = deliveries.deliver(tables, Deliver(runs, replayed=is_replay))
        fragments.uninstall(tables, Uninstall(ended))
        outcomes.clear()

    for planned, place, event in _candidates(step, stream_slice, index):
        each, prefixes = published[place], planned.graph_prefixes
        if undelivered > _DELIVERED_AT_ONCE and each.sequence != sequence:
            deliver()
            undelivered = 0
        if planned.plan is None or not reaches(prefixes, each.change.graph):
            continue
        if is_volatile(planned.query):
            environment.random.seed(f"{step.roster.digest.hex()} {step.key} {planned.id} {place}")
        reader = _EventReader(view, prefixes, each.change.version, most_quads)
        try:
            found = MeteredRun(builder.of_change(planned, place, event), reader, budget).to_end()
        except (QueryError, InputError) as error:
            found = {place: replace(builder.notification(place), error=str(error))}
        if found:
            outcomes[planned.id] |= found
            undelivered, sequence = undelivered + 1, each.sequence
    if outcomes:
        deliver()


def _candidates(
    step: Step, stream_slice: StreamSlice, index: FragmentIndex
) -> Iterator[tuple[PlannedSubscription, int, IndexedEvent | None]]:
    """In the order of the changes. A new event is given too, since it is matched in memory."""
    finder = step.tables.caches.setdefault(CandidateFinder, CandidateFinder())
    hits: dict[int, list[bytes]] = defaultdict(list)
    if stream_slice.versions or stream_slice.has_replaces:
        for place, each in enumerate(stream_slice.published):
            hits[place] = [hit.packed for hit in index.hit_by(each.change)]
    else:
        (span,) = stream_slice.spans
        assert span.batch is not None
        for hit in index.hits(span.batch.packed, by_place=True):
            for place in hit.changes:
                hits[place].append(hit.posting_list)
    for place, hit_lists in sorted(hits.items()):
        change = stream_slice.published[place].change
        if change.version > 1:
            everyone = finder.everyone({each: [place] for each in hit_lists})
            yield from ((planned, place, None) for planned, _ in everyone)
        elif candidates := finder.admitting(hit_lists, change.added):
            event = IndexedEvent(change.graph, change.added)
            yield from ((planned, place, event) for planned in candidates)
