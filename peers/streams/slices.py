"""A run of one source's publications, and the two steps that store it: numbering and indexing."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct

from eventcloud.limits import MIB
from eventcloud.peers.derived.tables.lineage import Lineage, lineages_in
from eventcloud.peers.matching.commands import Hit
from eventcloud.peers.matching.proofs import ProofBuilder
from eventcloud.peers.overlay.payloads import AtPoints, Quads
from eventcloud.peers.overlay.router import OnDelay
from eventcloud.peers.quads.commands import AssignVersions, Index
from eventcloud.peers.streams.tables.arrivals import origins_in
from eventcloud.peers.streams.tables.streams import LoggedBatch
from eventcloud.peers.zones.leadership import Leadership
from eventcloud.rdf.batch import Batch, Change, in_slices, pack, within_length
from eventcloud.rdf.pacing import Slices, at_once
from eventcloud.rdf.terms import Term
from eventcloud.waiting import paced
from eventcloud.wire.messages.cloud import ZoneInfo
from eventcloud.wire.messages.origins import Origin

_MOST_GRAPHS = 4000
_MOST_TRIPLES = 16_000
_LARGE_BYTES = 2 * MIB
_MOST_TRIPLES_OF_LARGE = 2000
"""A zone does nothing else while it indexes a run, and a large event has hundreds of them."""


class Published(Struct, gc=False):
    change: Change
    """Numbered with its graph's version, once the stretch has been numbered."""
    sequence: int
    time_ms: int
    lineage: Lineage = ()
    origin: Origin | None = None


class StreamSlice:
    def __init__(self, source: str, batches: list[LoggedBatch], after: int, last: int) -> None:
        self.source = source
        self.last = last
        self.hits: dict[tuple[Term, int], dict[bytes, None]] = defaultdict(dict)
        """By graph and version, the audiences of the fragments that it hit."""
        self.proofs = ProofBuilder(batches)
        self._batches = batches
        self._after = after
        self._versions: list[int] = []
        self._published: list[Published] | None = None

    @property
    def published(self) -> list[Published]:
        return at_once(self.unpacking()) if self._published is None else self._published

    def unpacking(self) -> Slices[list[Published]]:
        if self._published is None:
            published = []
            for batch in self._batches:
                lineages, origins = lineages_in(batch.bookmark), origins_in(batch.bookmark)
                opened = yield from Batch.opening(batch.packed)
                for change in (yield from opened.unpacking(by_place=True)):
                    if (sequence := batch.first + change.place) > self._after:
                        lineage = lineages[change.place] if lineages else ()
                        origin = origins[change.place] if origins else None
                        published.append(
                            Published(change, sequence, batch.time_ms, lineage, origin)
                        )
            for each, version in zip(published, self._versions, strict=False):
                each.change.version = version
            self._published = published
        return self._published

    def shrink(self) -> None:
        """Lets go of the unpacked quads, for a stretch that has a long wait ahead of it."""
        self._published = None

    async def number(self, leadership: Leadership, on_delay: OnDelay) -> None:
        def request_for(_: ZoneInfo, share: AtPoints[Published]) -> AssignVersions:
            items = share.items
            graphs, times_ms = [p.change.graph for p in items], [p.time_ms for p in items]
            return AssignVersions(self.source, graphs, [p.sequence for p in items], times_ms)

        def take(_: ZoneInfo, share: AtPoints[Published], versions: list[int]) -> None:
            for each, version in zip(share.items, versions, strict=True):
                each.change.version = version

        await paced(self.unpacking())
        # One run after another, so that a graph's versions follow the source's order.
        for start in range(0, len(self.published), _MOST_GRAPHS):
            run = AtPoints.by_name(self.published[start : start + _MOST_GRAPHS], _graph_of)
            await leadership.router.scatter(run, request_for, take, on_delay)
        self._versions = [each.change.version for each in self.published]
        if max(self._versions, default=1) > 1:
            # A deposed owner can be given a fresh version for a publication that its successor
            # finished and that was since pruned. Indexing under it would undo later deletes.
            await leadership.read_barrier()

    async def index(self, leadership: Leadership, on_delay: OnDelay) -> None:
        def take(_: ZoneInfo, share: Quads, hits: list[Hit]) -> None:
            for hit in hits:
                for place in hit.changes:
                    change = share.changes[place]
                    self.hits[change.graph, change.version][hit.posting_list] = None

        for run in self._runs():
            payload = Quads.of(run)
            await leadership.router.scatter(
                payload, lambda _, s: Index(pack(s.changes)), take, on_delay
            )

    def _runs(self) -> Iterator[list[Change]]:
        changes = [each.change for each in self.published]
        size_bytes = sum(len(batch.packed) for batch in self._batches)
        if size_bytes > _LARGE_BYTES:
            runs = in_slices(changes, _MOST_TRIPLES_OF_LARGE)
            return (part for run in runs for part in within_length(run, MIB))
        triples_per_mib = sum(change.size for change in changes) * MIB // max(1, size_bytes)
        return in_slices(changes, max(1, min(_MOST_TRIPLES, triples_per_mib)))


def _graph_of(published: Published) -> Term:
    return published.change.graph
