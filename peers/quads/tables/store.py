"""A replica's quads: its segments, and the recent batches that are not in a segment yet.

Applying a write only appends its batch to the table `recent`. A read turns what is there into small
segments in memory (see `recent`), so a replica that nobody reads never does. In the background,
`upkeep` seals recent batches into stored segments, and merges those. Replicas do that at different
moments, so these three tables differ between them, though the records in them are the same.
"""

from collections.abc import Collection, Sequence
from typing import cast

from eventcloud.background import give_way
from eventcloud.errors import DamageError
from eventcloud.peers.quads.segments.content import Content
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
from eventcloud.peers.quads.tables.recent import RecentBatch, RecentSegment, StoredBatch
from eventcloud.peers.storage.sharing import SharedFile
from eventcloud.peers.storage.sql import (
    Database,
    dump,
    load,
    with_checksum,
    without_checksum,
)
from eventcloud.peers.storage.tables import Tables

_KEPT_FOR_READERS_ROWS = 50_000_000
"""About 300 MB, compressed."""


class Sealed:
    """A segment that is ready to be stored."""

    def __init__(self, content: Content) -> None:
        self.summary, part = summary_of(content), PartMaker(content)
        self.parts: dict[str, bytes] = {}
        for name in part_names(self.summary):
            give_way()
            self.parts[name] = with_checksum(encode_part(name, part(name)))


class _StoredParts:
    """The `Loader` of a stored segment. It works on any thread."""

    def __init__(self, file: SharedFile, number: int, rows: int) -> None:
        self.number = number
        self._file = file
        self._rows = rows
        self._kept: dict[str, bytes] = {}

    def __call__(self, name: str) -> Table:
        before_reading(name, self._rows)
        give_way()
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

    def __init__(
        self, file: SharedFile, stored: list[Segment], recent: Sequence[RecentSegment] = ()
    ) -> None:
        self._stored = stored
        self._recent = recent
        file.readers.add(self)

    def segments(self) -> list[Segment]:
        """The first call may take a while, or raise `WouldBlock`."""
        return [*self._stored, *(each.segment() for each in self._recent)]

    def let_go(self, numbers: Collection[int] | None = None) -> None:
        """Copies those stored segments into memory, or all unless they are too many."""
        if numbers is None and sum(each.rows for each in self._stored) > _KEPT_FOR_READERS_ROWS:
            return
        for parts in (each.load for each in self._stored):
            if isinstance(parts, _StoredParts) and (numbers is None or parts.number in numbers):
                parts.keep_in_memory()


class QuadCount:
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
        rows = self._db.execute("SELECT * FROM recent ORDER BY id").fetchall()
        self._set_recent([RecentBatch(*row) for row in rows])

    def _open(self, number: int, summary: Summary) -> None:
        self.stored[number] = Segment(summary, _StoredParts(self._file, number, summary.rows))

    def _set_recent(self, batches: list[RecentBatch]) -> None:
        self._recent: list[RecentBatch] = []
        self.recent_rows = self.recent_bytes = self._recent_quads = self._batches_read = 0
        self._in_memory: list[RecentSegment] = []
        self.tally = QuadCount()
        for batch in batches:
            self._note(batch)

    def _note(self, batch: RecentBatch) -> None:
        self._recent.append(batch)
        self.recent_rows += batch.rows
        self.recent_bytes += batch.size_bytes
        self._recent_quads += batch.additions - batch.removals

    @property
    def estimated_quads(self) -> int:
        """It is off by the repeats, until they meet in one segment."""
        summaries = (segment.summary for segment in self.stored.values())
        return max(0, self._recent_quads + sum(s.rows - 2 * s.removals for s in summaries))

    def add(self, payload: StoredBatch, dates: bytes) -> None:
        if payload.additions or payload.removals:
            row = *payload, with_checksum(dates)
            cursor = self._db.execute("INSERT INTO recent VALUES (NULL, ?, ?, ?, ?, ?)", row)
            self._note(RecentBatch(cast(int, cursor.lastrowid), *row))
            self.tally = QuadCount()

    def contents(self) -> tuple[list[Segment], list[RecentSegment]]:
        """Between them they hold all the records. They are the arguments for a `Reading`."""
        if unread := self._recent[self._batches_read :]:
            earlier, rows = list[RecentSegment](), sum(batch.rows for batch in unread)
            # Each is at least four times the next, so there are few, and rows are seldom sorted.
            while self._in_memory and self._in_memory[-1].rows < 4 * rows:
                earlier.append(self._in_memory.pop())
                rows += earlier[-1].rows
            self._in_memory.append(RecentSegment(earlier, unread))
            self._batches_read = len(self._recent)
        return list(self.stored.values()), self._in_memory[:]

    def reading(self) -> Reading:
        return Reading(self._file, *self.contents())

    def oldest_recent(self, most_rows: int, most_bytes: int) -> list[RecentBatch]:
        """The first recent batches, up to the one that passes either bound."""
        for count, batch in enumerate(self._recent, 1):
            most_rows, most_bytes = most_rows - batch.rows, most_bytes - batch.size_bytes
            if most_rows <= 0 or most_bytes <= 0:
                return self._recent[:count]
        return self._recent[:]

    def replace(self, numbers: Collection[int], through: int, sealed: Sealed | None) -> None:
        """Puts a segment in the place of some stored ones, and of the recent batches up to one."""
        for reader in list(self._file.readers):
            reader.let_go(numbers)
        for number in numbers:
            self._db.execute("DELETE FROM segments WHERE id = ?", [number])
            self._db.execute("DELETE FROM segment_parts WHERE segment = ?", [number])
            del self.stored[number]
        if through:
            self._db.execute("DELETE FROM recent WHERE id <= ?", [through])
            self._set_recent([batch for batch in self._recent if batch.number > through])
        if sealed:  # last, to reuse the freed pages: a nearly full disk has no room for both
            self._open(insert_segment(self._db, sealed), sealed.summary)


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
