"""The batches that are not sealed yet, and the small segments in memory that readers make of them.

Making one can take a tenth of a second. So a reader's turn with the file only decides which batches
go together, and the first who needs the segment builds it.
"""

import struct
import threading
from typing import NamedTuple

from eventcloud.background import give_way
from eventcloud.peers.commits.keys import CommitKey
from eventcloud.peers.quads.segments.content import Content, build
from eventcloud.peers.quads.segments.segment import Segment
from eventcloud.peers.storage.sql import compressed, decompressed, without_checksum
from eventcloud.rdf.batch import Batch, counts_of
from eventcloud.sparql.blocking import before_blocking

_QUICK_ROWS = 8000


class StoredBatch(NamedTuple):
    """A packed batch as the tables keep it."""

    additions: int
    removals: int
    size_bytes: int
    stored: bytes

    @classmethod
    def of(cls, packed: bytes) -> "StoredBatch":
        return cls(*counts_of(packed), len(packed), compressed(packed))


def dates_of(versions: list[int], key: CommitKey) -> bytes:
    """For changes that one commit made: see `Content.of`."""
    return pack_dates([number for version in versions for number in (version, *key)])


def pack_dates(numbers: list[int]) -> bytes:
    return struct.pack(f"<{len(numbers)}q", *numbers)


class RecentBatch(NamedTuple):
    """A row of the table `recent`. The numbers that the batch was packed with mean nothing."""

    number: int
    additions: int
    removals: int
    size_bytes: int
    stored: bytes
    dates: bytes

    @property
    def rows(self) -> int:
        return self.additions + self.removals

    def content(self) -> Content:
        give_way()
        return Content.of(Batch(decompressed(self.stored)), without_checksum(self.dates))


class RecentSegment:
    """Some recent batches, and their segment once it has been asked for."""

    def __init__(self, earlier: list["RecentSegment"], batches: list[RecentBatch]) -> None:
        self._pieces: list[Content | RecentBatch] = [p for each in earlier for p in each._pieces]
        self._pieces += batches
        self.rows = sum(piece.rows for piece in self._pieces)
        self._segment: Segment | None = None
        self._lock = threading.Lock()

    def segment(self) -> Segment:
        """It may raise `WouldBlock`."""
        if self._segment is None and self.rows > _QUICK_ROWS:
            before_blocking()
        with self._lock:
            if self._segment is None:
                content = build(
                    [p if isinstance(p, Content) else p.content() for p in self._pieces]
                )
                self._pieces, self._segment = [content], Segment.in_memory(content)
            return self._segment
