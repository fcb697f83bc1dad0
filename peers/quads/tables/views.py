"""A replica's quads as of one turn with its file, for a reader that must not hold up writes.

Reading segments that are not in the cache can take seconds in a large zone. They never change, so
only the floors need care: before one is raised, each view notes what it was.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from eventcloud.errors import SnapshotGoneError
from eventcloud.peers.commits.keys import CommitKey
from eventcloud.peers.quads.segments.excerpts import excerpts
from eventcloud.peers.quads.segments.histories import History, histories
from eventcloud.peers.quads.segments.segment import Segment
from eventcloud.peers.quads.tables import floors
from eventcloud.peers.quads.tables.store import Reading, store_of
from eventcloud.peers.storage.tables import Tables
from eventcloud.rdf.terms import Pattern, Term
from eventcloud.wire.messages.cloud import RedirectError


class QuadView(Reading):
    """It is made in a turn, and can then be read on any thread."""

    def __init__(
        self, tables: Tables, through: CommitKey | None = None, after_time: int | None = None
    ) -> None:
        """It shows only the records of the commits within those bounds."""
        super().__init__(tables.file, *store_of(tables).contents())
        self._bounds = through, after_time
        self._tables = tables
        self._floors: dict[Term, int] = {}
        self._was_split = False

    def segments(self) -> list[Segment]:
        return excerpts(super().segments(), *self._bounds)

    def floor_of(self, graph: Term) -> int:
        """Raises `RedirectError` if the zone has been split, and so may have dropped it."""
        if graph not in self._floors:
            with self._tables.file.reading():
                self.note_floors([graph])
            if graph not in self._floors:
                raise RedirectError
        return self._floors[graph]

    def histories(self, patterns: list[Pattern], **options: Any) -> Iterator[History]:
        """See `histories.histories`."""
        return histories(self.segments(), patterns, self.floor_of, **options)

    def note_floors(self, graphs: Sequence[Term]) -> None:
        if not self._was_split:
            new = [graph for graph in graphs if graph not in self._floors]
            self._floors |= dict.fromkeys(new, 0) | floors.of(self._tables, new)

    def note_split(self) -> None:
        self._was_split = True


def check_kept(tables: Tables, time: int) -> None:
    """Refuses to read a snapshot that compaction may have spoilt."""
    if time < tables.state.compacted_time:
        raise SnapshotGoneError(
            "the read paused for longer than the history_s setting, and its snapshot is no longer "
            "kept"
        )


def open_views(tables: Tables) -> list[QuadView]:
    return [reader for reader in tables.file.readers if isinstance(reader, QuadView)]
