"""A run of one source's publications, and the two steps that store it: numbering and indexing."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct

from eventcloud.limits import MIB
from eventcloud.peers.commands import Hit, Index, Number
from eventcloud.peers.overlay.cargo import AtPoints, Quads
from eventcloud.peers.overlay.router import OnDelay
from eventcloud.peers.storage.arrivals import origins_in
from eventcloud.peers.storage.lineage import Lineage, lineages_in
from eventcloud.peers.storage.streams import LoggedBatch
from eventcloud.peers.zones.tenure import Tenure
from eventcloud.rdf.batch import Batch, Change, in_slices, pack
from eventcloud.rdf.terms import Term
from eventcloud.wire.cloud import ZoneInfo
from eventcloud.wire.origins import Origin

_MOST_GRAPHS = 4000
_MOST_TRIPLES = 16_000


class Published(Struct, gc=False):
    change: Change
    """Numbered with its graph's version, once the stretch has been numbered."""
    sequence: int
    time_ms: int
    lineage: Lineage = ()
    origin: Origin | None = None


class Stretch:
    def __init__(self, source: str, batches: list[LoggedBatch], after: int, last: int) -> None:
        self.source = source
        self.last = last
        self.hits: dict[tuple[Term, int], dict[bytes, None]] = defaultdict(dict)
        """By graph and version, the audiences of the fragments that it hit."""
        self._batches = batches
        self._after = after
        self._versions: list[int] = []
        self._published: list[Published] | None = None

    @property
    def published(self) -> list[Published]:
        if self._published is None:
            self._published = [each for each in self._unpack() if each.sequence > self._after]
            for each, version in zip(self._published, self._versions, strict=False):
                each.change.number = version
        return self._published

    def shrink(self) -> None:
        """Lets go of the unpacked quads, for a stretch that has a long wait ahead of it."""
        self._published = None

    async def number(self, tenure: Tenure, on_delay: OnDelay) -> None:
        def request_for(_: ZoneInfo, share: AtPoints[Published]) -> Number:
            items = share.items
            graphs, times_ms = [p.change.graph for p in items], [p.time_ms for p in items]
            return Number(self.source, graphs, [p.sequence for p in items], times_ms)

        def take(_: ZoneInfo, share: AtPoints[Published], versions: list[int]) -> None:
            for each, version in zip(share.items, versions, strict=True):
                each.change.number = version

        # One run after another, so that a graph's versions follow the source's order.
        for start in range(0, len(self.published), _MOST_GRAPHS):
            run = AtPoints.by_name(self.published[start : start + _MOST_GRAPHS], _graph_of)
            await tenure.router.scatter(run, request_for, take, on_delay)
        self._versions = [each.change.number for each in self.published]
        if max(self._versions, default=1) > 1:
            # A deposed owner can be given a fresh version for a publication that its successor
            # finished and that was since pruned. Indexing under it would undo later deletes.
            await tenure.confirm()

    async def index(self, tenure: Tenure, on_delay: OnDelay) -> None:
        def take(_: ZoneInfo, share: Quads, hits: list[Hit]) -> None:
            for hit in hits:
                for place in hit.changes:
                    change = share.changes[place]
                    self.hits[change.graph, change.number][hit.audience] = None

        changes = [each.change for each in self.published]
        size_bytes = sum(len(batch.packed) for batch in self._batches)
        triples_per_mib = sum(change.size for change in changes) * MIB // max(1, size_bytes)
        for run in in_slices(changes, max(1, min(_MOST_TRIPLES, triples_per_mib))):
            cargo = Quads.of(run)
            await tenure.router.scatter(cargo, lambda _, s: Index(pack(s.changes)), take, on_delay)

    def _unpack(self) -> Iterator[Published]:
        for batch in self._batches:
            lineages, origins = lineages_in(batch.bookmark), origins_in(batch.bookmark)
            for change in Batch(batch.packed).changes():
                lineage = lineages[change.number] if lineages else ()
                origin = origins[change.number] if origins else None
                yield Published(change, batch.first + change.number, batch.time_ms, lineage, origin)


def _graph_of(published: Published) -> Term:
    return published.change.graph
