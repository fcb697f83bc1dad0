"""A slice of a stream: consecutive publications that go through the `Pipeline` together.

The two stages that store a slice are here. `assign_versions` asks the zones that hold the graphs'
headers, and `index` sends the quads to the zones that they lie in. Both are safe to repeat: a
publication gets the same version again, and a zone reports the same hits for quads that it has.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from eventcloud.limits import MIB
from eventcloud.peers.matching.commands import Hit
from eventcloud.peers.matching.proofs import ProofBuilder
from eventcloud.peers.overlay.payloads import Quads
from eventcloud.peers.overlay.router import OnDelay
from eventcloud.peers.quads.commands import AssignVersions, Index
from eventcloud.peers.streams.tables.streams import LoggedBatch
from eventcloud.peers.zones.leadership import Leadership
from eventcloud.rdf.batch import Batch, Change, in_runs, pack, within_length
from eventcloud.rdf.pacing import Pausable, at_once
from eventcloud.rdf.terms import Term
from eventcloud.waiting import paced
from eventcloud.wire.messages.cloud import ZoneInfo
from eventcloud.wire.messages.origins import Lineage, Origin

_MOST_GRAPHS = 4000
_MOST_TRIPLES = 16_000
_LARGE_BYTES = 2 * MIB
_MOST_TRIPLES_OF_LARGE = 2000
"""A zone does nothing else while it indexes a run, and a large event has hundreds of them."""


class PublishedChange(Struct, gc=False):
    """One change to one graph, with what the stream knows of the publication that made it."""

    change: Change
    sequence: int
    time_ms: int
    lineage: Lineage = ()
    origin: Origin | None = None


class Portion(NamedTuple):
    """The part of a slice that is matched at once. A change goes by its index in `published`."""

    slice: "StreamSlice"
    published: list[PublishedChange]


class StreamSlice:
    """The publications of `source` with sequences in (`after`, `last`].

    `batches` hold them, and the first of those may start with some that are done already. With
    no batches, there was nothing to read up to `through`, and the slice ends there.
    """

    def __init__(self, source: str, batches: list[LoggedBatch], after: int, through: int) -> None:
        self.source = source
        self.after = after
        self.last = batches[-1].last if batches else through
        self.hits: dict[tuple[Term, int], dict[bytes, None]] = defaultdict(dict)
        """By graph and version, the packed posting lists of the fragments that it hit."""
        self.proofs = ProofBuilder(batches)
        self._batches = batches
        self._versions: list[int] = []
        """One for each change. They outlive `shrink`."""
        self._published: list[PublishedChange] | None = None

    @property
    def published(self) -> list[PublishedChange]:
        return at_once(self.unpacking()) if self._published is None else self._published

    def unpacking(self) -> Pausable[list[PublishedChange]]:
        """Gives `published`, with pauses."""
        if self._published is None:
            published = []
            for batch in self._batches:
                lineages, origins = batch.lineages, batch.origins
                opened = yield from Batch.opening(batch.packed)
                for change in (yield from opened.unpacking(by_place=True)):
                    if (sequence := batch.first + change.place) > self.after:
                        lineage = lineages[change.place] if lineages else ()
                        origin = origins[change.place] if origins else None
                        published.append(
                            PublishedChange(change, sequence, batch.time_ms, lineage, origin)
                        )
            for each, version in zip(published, self._versions, strict=False):
                each.change.version = version
            self._published = published
        return self._published

    def shrink(self) -> None:
        """Lets go of the unpacked quads, for a slice that has a long wait ahead of it."""
        self._published = None

    async def assign_versions(self, leadership: Leadership, on_delay: OnDelay) -> None:
        """Sets the `version` of each change."""

        def request_for(items: list[PublishedChange]) -> AssignVersions:
            graphs, times_ms = [p.change.graph for p in items], [p.time_ms for p in items]
            return AssignVersions(self.source, graphs, [p.sequence for p in items], times_ms)

        await paced(self.unpacking())
        # One run after another, so that a graph's versions follow the source's order.
        for start in range(0, len(self.published), _MOST_GRAPHS):
            run = self.published[start : start + _MOST_GRAPHS]
            for reply in await leadership.router.ask_by_name(run, request_for, on_delay, _graph_of):
                for each, version in zip(*reply, strict=True):
                    each.change.version = version
        self._versions = [each.change.version for each in self.published]
        if max(self._versions, default=1) > 1:
            # A deposed leader can be given a fresh version for a publication that its successor
            # finished and that was since pruned. Indexing under it would undo later deletes.
            await leadership.read_barrier()

    async def index(self, leadership: Leadership, on_delay: OnDelay) -> None:
        """Stores the quads, and fills in `hits`."""
        assert len(self._versions) == len(self.published), "versions are assigned first"

        def take(_: ZoneInfo, share: Quads, hits: list[Hit]) -> None:
            for hit in hits:
                for index in hit.changes:
                    change = share.changes[index]
                    self.hits[change.graph, change.version][hit.posting_list] = None

        for run in self._runs():
            await leadership.router.scatter(
                Quads.of(run), lambda _, s: Index(pack(s.changes)), take, on_delay
            )

    def _runs(self) -> Iterator[list[Change]]:
        """The changes, cut into runs that are small enough for one log entry."""
        changes = [each.change for each in self.published]
        size_bytes = sum(len(batch.packed) for batch in self._batches)
        if size_bytes > _LARGE_BYTES:
            runs = in_runs(changes, _MOST_TRIPLES_OF_LARGE)
            return (part for run in runs for part in within_length(run, MIB))
        triples_per_mib = sum(change.size for change in changes) * MIB // max(1, size_bytes)
        return in_runs(changes, max(1, min(_MOST_TRIPLES, triples_per_mib)))


def _graph_of(published: PublishedChange) -> Term:
    return published.change.graph
