"""A replica's quads: its segments, and the recent batches that are not in a segment yet.

Applying a write only appends its batch to the table `recent`. A read turns what is there into small
segments in memory, so a replica that nobody reads never does. In the background, `upkeep` seals
recent batches into stored segments, and merges those. Replicas do that at different moments, so
these three tables differ between them, though the records in them are the same.
"""

from collections.abc import Collection
from contextlib import closing
from math import inf
from typing import cast

from eventcloud.errors import DamageError
from eventcloud.peers.quads.segments.content import Content, build
from eventcloud.peers.quads.segments.parts import (
    PartMaker,
    Table,
    decode_part,
    encode_part,
    part_names,
    summary_of,
)
from eventcloud.peers.quads.segments.segment import Segment
from eventcloud.peers.quads.segments.summary import Summary
from eventcloud.peers.quads.segments.terms import before_reading
from eventcloud.peers.storage.sharing import SharedFile
from eventcloud.peers.storage.sql import (
    Database,
    compressed,
    decompressed,
    dump,
    load,
    with_checksum,
    without_checksum,
)
from eventcloud.peers.storage.tables import Tables
from eventcloud.rdf.batch import Batch, counts_of

_KEPT_FOR_READERS_ROWS = 50_000_000
"""About 300 MB, compressed."""


class Sealed:
    """A segment that is ready to be stored."""

    def __init__(self, content: Content) -> None:
        self.summary, part = summary_of(content), PartMaker(content)
        self.parts = {n: with_checksum(encode_part(n, part(n))) for n in part_names(self.summary)}


class _StoredParts:
    """The `Loader` of a stored segment. It works on any thread."""

    def __init__(self, file: SharedFile, number: int, rows: int) -> None:
        self.number = number
        self._file = file
        self._rows = rows
        self._kept: dict[str, bytes] = {}

    def __call__(self, name: str) -> Table:
        before_reading(name, self._rows)
        return decode_part(name, self.read(name))

    def read(self, name: str) -> bytes:
        with self._file.reading(needs_database=False) as db:
            if not self._kept:
                self._file.check_open()
            sql = "SELECT data FROM segment_parts WHERE segment = ? AND name = ?"
            stored = self._kept.get(name) or db.scalar(sql, self.number, name)
            if stored is None:
                raise DamageError(f"part {name} of segment {self.number} is missing")
            return without_checksum(stored)

    def keep_in_memory(self) -> None:
        """For a segment that is still being read, and is about to leave the file."""
        with self._file.reading() as db:
            sql = "SELECT name, data FROM segment_parts WHERE segment = ?"
            self._kept = self._kept or dict(db.execute(sql, [self.number]).fetchall())


class Reading:
    """The segments of one moment. While this object lives, they can be read without the file's
    turn, even after they were merged away or the file was closed.
    """

    def __init__(self, file: SharedFile, segments: list[Segment]) -> None:
        self.segments = segments
        file.readers.add(self)

    def let_go(self, numbers: Collection[int] | None = None) -> None:
        """Copies those stored segments into memory, or all unless they are too many."""
        if numbers is None and sum(each.rows for each in self.segments) > _KEPT_FOR_READERS_ROWS:
            return
        for parts in (each.load for each in self.segments):
            if isinstance(parts, _StoredParts) and (numbers is None or parts.number in numbers):
                parts.keep_in_memory()


class Tally:
    """The exact number of quads between two writes, once somebody has counted them."""

    quads: int | None = None


class QuadStore:
    """What is kept in memory about a replica's quads. Use it only in the file's turn."""

    def __init__(self, tables: Tables) -> None:
        self._db, self._file = tables.db, tables.file
        self.stored: dict[int, Segment] = {}
        for number, summary in self._db.execute("SELECT id, summary FROM segments ORDER BY id"):
            self._open(number, load(summary, Summary))
        self.may_have_garbage = self.recent_may_have_garbage = True
        """In the stored segments, and in the recent batches."""
        self.cleaned_at_ms = 0
        self._reset_recent()

    def _open(self, number: int, summary: Summary) -> None:
        self.stored[number] = Segment(summary, _StoredParts(self._file, number, summary.rows))

    def _reset_recent(self) -> None:
        sql = "SELECT total(additions), total(removals), total(size) FROM recent"
        [(additions, removals, size_bytes)] = self._db.execute(sql).fetchall()
        self.recent_rows, self.recent_bytes = int(additions + removals), int(size_bytes)
        self._recent_quads = int(additions - removals)
        self.unread_rows = self.recent_rows
        """Those that the next read has to make a segment of."""
        self._in_memory: list[Content] = []
        self._fresh: list[Segment] = []
        self._read_through = 0
        self.tally = Tally()

    @property
    def estimated_quads(self) -> int:
        """It is off by the repeats, until they meet in one segment."""
        summaries = (segment.summary for segment in self.stored.values())
        return max(0, self._recent_quads + sum(s.rows - 2 * s.removals for s in summaries))

    def add(self, packed: bytes) -> None:
        additions, removals = counts_of(packed)
        if additions or removals:
            row = additions, removals, len(packed), compressed(packed)
            self._db.execute("INSERT INTO recent VALUES (NULL, ?, ?, ?, ?)", row)
            self.recent_rows += additions + removals
            self.unread_rows += additions + removals
            self.recent_bytes += len(packed)
            self._recent_quads += additions - removals
            self.tally = Tally()

    def segments(self) -> list[Segment]:
        """Segments that hold all the records, to be read within this turn."""
        if self.unread_rows:
            batches = self.recent(self._read_through)
            pieces, rows = [Content.of(Batch(each)) for each in batches.values()], self.unread_rows
            # Each is at least four times the next, so there are few, and rows are seldom sorted.
            while self._fresh and self._fresh[-1].rows < 4 * rows:
                rows += self._fresh.pop().rows
                pieces.append(self._in_memory.pop())
            self._in_memory.append(build(pieces))
            self._fresh.append(Segment.in_memory(self._in_memory[-1]))
            self._read_through, self.unread_rows = max(batches), 0
        return [*self.stored.values(), *self._fresh]

    def reading(self) -> Reading:
        return Reading(self._file, self.segments())

    def recent(
        self, after: int = 0, most_rows: float = inf, most_bytes: float = inf
    ) -> dict[int, bytes]:
        """The next recent batches by number, up to the one that passes either bound."""
        found = {}
        sql = "SELECT id, additions + removals, batch FROM recent WHERE id > ? ORDER BY id"
        with closing(self._db.execute(sql, [after])) as cursor:
            for number, rows, stored in cursor:
                found[number] = decompressed(stored)
                most_rows, most_bytes = most_rows - rows, most_bytes - len(found[number])
                if most_rows <= 0 or most_bytes <= 0:
                    break
        return found

    def replace(self, numbers: Collection[int], through: int, sealed: Sealed | None) -> None:
        """Puts a segment in the place of some stored ones, and of the recent batches up to one."""
        for reader in list(self._file.readers):
            reader.let_go(numbers)
        for number in numbers:
            self._db.execute("DELETE FROM segments WHERE id = ?", [number])
            self._db.execute("DELETE FROM segment_parts WHERE segment = ?", [number])
            del self.stored[number]
        if sealed:
            self._open(insert_segment(self._db, sealed), sealed.summary)
        if through:
            self._db.execute("DELETE FROM recent WHERE id <= ?", [through])
            self._reset_recent()


def stored_parts(segment: Segment) -> dict[str, bytes]:
    """Each part's bytes, also for a segment that is only in memory."""
    load, names = segment.load, part_names(segment.summary)
    if isinstance(load, _StoredParts):
        return {name: load.read(name) for name in names}
    return {name: encode_part(name, load(name)) for name in names}


def insert_segment(db: Database, sealed: Sealed) -> int:
    """Returns its number."""
    number = db.execute("INSERT INTO segments VALUES (NULL, ?)", [dump(sealed.summary)]).lastrowid
    rows = ((number, name, data) for name, data in sealed.parts.items())
    db.executemany("INSERT INTO segment_parts VALUES (?, ?, ?)", rows)
    return cast(int, number)


def store_of(tables: Tables) -> QuadStore:
    if QuadStore not in tables.caches:
        tables.caches[QuadStore] = QuadStore(tables)
    return cast(QuadStore, tables.caches[QuadStore])
