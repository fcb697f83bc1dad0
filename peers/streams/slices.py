"""A slice: some batches, of any of a zone's sources, that are stored and matched together.

A change goes by its `place` in the slice. A slice that has a long wait ahead can let go of its
quads, and read them from the history again.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from eventcloud.limits import MIB
from eventcloud.peers.quads.commands import Marks
from eventcloud.peers.streams.batches import LoggedBatch, Span
from eventcloud.peers.streams.rejected import with_dead_letters
from eventcloud.peers.streams.tables import streams
from eventcloud.peers.zones.leadership import Leadership
from eventcloud.rdf.batch import Batch, Change, in_runs, within_length
from eventcloud.rdf.pacing import Pausable, runs_of
from eventcloud.rdf.terms import Triple
from eventcloud.waiting import paced
from eventcloud.wire.messages.origins import Lineage, Origin

_MOST_GRAPHS = 4000
_MOST_TRIPLES = 16_000
_LARGE_BYTES = 2 * MIB
_MOST_TRIPLES_OF_LARGE = 4000
"""A zone does nothing else while it takes a run, and a large event has hundreds of them."""


class PublishedChange(Struct, gc=False):
    """One change to one graph, with what the stream knows of the publication that made it."""

    change: Change
    batch: LoggedBatch
    sequence: int
    lineage: Lineage = ()
    origin: Origin | None = None
    replaces: bool = False
    """If so, the change's `removed` is filled in once its version is known: see `replacing`."""
    before: list[Triple] | None = None
    """All that the graph held before a replace, if that is at hand."""


class Narrowed(NamedTuple):
    """Which of the subscriptions that an extension has hit can have a new solution."""

    content: list[Triple]
    """At least all that the graph holds after it."""
    anchor_hits: dict[bytes, None]
    """What that content hits as a new event."""
    exempt: dict[bytes, None]
    """The posting lists of those that must look at it anyway, as they react to removals."""


class Portion(NamedTuple):
    """The part of a slice that is matched at once. A change goes by its index in `published`."""

    slice: "StreamSlice"
    published: list[PublishedChange]


class StreamSlice:
    """The publications in some spans. Those of one source must be in order."""

    def __init__(self, spans: list[Span]) -> None:
        self.spans = spans
        self.published: list[PublishedChange] = []
        """Empty unless it is loaded."""
        self.is_loaded = self.has_replaces = False
        self.versions: dict[int, int] = {}
        """By place, as far as they are known. Any other is 1."""
        self.anchor_hits: dict[int, dict[bytes, None]] = defaultdict(dict)
        """By place, the packed posting lists that the change hits if taken for a new event."""
        self.change_hits: dict[int, dict[bytes, None]] = defaultdict(dict)
        """Those whose subscriptions must look at the change to the graph, whatever their guards."""
        self.shared_hits: dict[int, dict[bytes, None]] = defaultdict(dict)
        """The packed lists of shared fragments that an extension has hit."""
        self.narrowed: dict[int, Narrowed] = {}

    async def load(self, leadership: Leadership) -> None:
        if self.is_loaded:
            return
        batches = [[span.batch] for span in self.spans if span.batch]
        if len(batches) < len(self.spans):
            batches = await leadership.read_local(
                lambda tables: [streams.batches_in(tables, span) for span in self.spans]
            )
        await paced(self.taking(batches))

    def taking(self, batches: list[list[LoggedBatch]]) -> Pausable[None]:
        """Loads it from each span's batches."""
        published: list[PublishedChange] = []
        for span, some in zip(self.spans, batches, strict=True):
            for batch in some:
                lineages, origins = batch.lineages, batch.origins
                opened = yield from Batch.opening(batch.packed)
                changes = yield from opened.unpacking(by_place=True)
                for change in with_dead_letters(batch, changes) if batch.rejections else changes:
                    if (sequence := batch.first + change.place) < span.first:
                        continue
                    lineage = lineages[change.place] if lineages else ()
                    origin = origins[change.place] if origins else None
                    each = PublishedChange(change, batch, sequence, lineage, origin)
                    if change.removed and change.replaces:
                        each.replaces, change.removed = True, []
                    change.place = len(published)
                    published.append(each)
        self.published, self.is_loaded = published, True
        self.has_replaces = any(each.replaces for each in published)
        self.set_versions({})

    def shrink(self) -> None:
        """Lets go of the quads."""
        self.spans = [span._replace(batch=None) for span in self.spans]
        self.published, self.is_loaded, self.narrowed = [], False, {}

    def set_versions(self, versions: dict[int, int]) -> None:
        self.versions |= versions
        for place, each in enumerate(self.published):
            each.change.version = self.versions.get(place, 1)

    @property
    def changes(self) -> list[Change]:
        return [each.change for each in self.published]

    def marks(self, places: list[int]) -> Marks:
        some = [self.published[place] for place in places]
        return Marks(
            places,
            [each.change.graph for each in some],
            [each.batch.source for each in some],
            [each.sequence for each in some],
            [each.batch.time_ms for each in some],
        )

    def rival_sources(self) -> list[str]:
        """Those that write to a graph which one of them replaces. They need a commit each: after a
        split, two zones could otherwise redo one commit, and each need what the other stores.
        """
        if not self.has_replaces or len(self.spans) == 1:
            return []
        writers = {each.change.graph: dict[str, None]() for each in self.published if each.replaces}
        for each in (each for each in self.published if each.change.graph in writers):
            writers[each.change.graph][each.batch.source] = None
        return [source for some in writers.values() if len(some) > 1 for source in some]

    def graph_at(self, place: int) -> str:
        return self.published[place].change.graph

    def runs(self, changes: list[Change]) -> Iterator[list[Change]]:
        """Some of its changes, cut into runs that are small enough for one log entry."""
        size_bytes = sum(span.size_bytes for span in self.spans)
        if size_bytes > _LARGE_BYTES or any(change.removed for change in changes):
            most = _MOST_TRIPLES_OF_LARGE
            runs = (part for run in in_runs(changes, most) for part in within_length(run, MIB))
        else:
            triples_per_mib = sum(change.size for change in changes) * MIB // max(1, size_bytes)
            runs = (run for run in in_runs(changes, max(1, min(_MOST_TRIPLES, triples_per_mib))))
        return (list(some) for run in runs for some in runs_of(run, _MOST_GRAPHS))
