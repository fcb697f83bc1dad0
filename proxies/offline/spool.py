"""A spool: one source's publications on the local disk, numbered, until the cloud has them."""

import sqlite3
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any

from msgspec import DecodeError, Struct, json
from msgspec.structs import replace

from eventcloud.errors import DamageError, InputError
from eventcloud.limits import MIB
from eventcloud.proxies.offline.folder import Access, FolderPath, LocalDatabase
from eventcloud.proxies.publishing.source import Publication
from eventcloud.rdf.batch import Batch, pack
from eventcloud.rdf.terms import Quad
from eventcloud.wire.messages.fields import check_name

DEFAULT_SPOOL_BYTES = 1024 * MIB

SCHEMA = """
    CREATE TABLE state (only INTEGER PRIMARY KEY, state BLOB NOT NULL);
    CREATE TABLE publications (
        number INTEGER PRIMARY KEY, size_bytes INTEGER, bookmark TEXT, packed BLOB
    )
"""


class InFlight(Struct, frozen=True):
    """A batch that may have been sent. It is recorded on the disk before any of it leaves."""

    bookmark: str
    """Random, and logged by the cloud with the batch."""
    through: int
    """The number of its last publication in the spool."""
    sequence: int
    """The number of that in the source's stream, if it arrived."""


class SpoolState(Struct, frozen=True):
    """All that a spool keeps beside its publications. It is stored as JSON."""

    source: str = ""
    cloud: str = ""
    delivered: int = 0
    """Publications up to this number have left the spool."""
    bookmark: str = ""
    """The publisher's own, of the last of those."""
    flight: InFlight | None = None
    trouble: str = ""
    """Why delivery stands still, other than for an unreachable cloud."""
    context: str | None = None
    """The cloud's common context as JSON, when it was last seen."""


class Spool:
    """The publications that wait, numbered up to `last`. It closes its folder if it cannot load."""

    def __init__(self, folder: LocalDatabase) -> None:
        self.folder = folder
        self.state = SpoolState()
        self.last = 0
        self.size_bytes = 0
        """Of what is waiting, as N-Quads."""
        try:
            self.load()
        except BaseException:
            folder.close()
            raise

    @classmethod
    def open(cls, path: FolderPath, access: Access = "create") -> "Spool":
        return cls(LocalDatabase(path, "spool", SCHEMA, access))

    @classmethod
    def of_source(cls, path: FolderPath, source: str | None) -> "Spool":
        """Opens or makes a spool, and refuses one that belongs to another source."""
        source = source if source is None else check_name(source, "source")
        spool = cls.open(path)
        if source and spool.state.source not in ("", source):
            spool.folder.close()
            raise InputError(
                f"{spool.folder.name} belongs to source {spool.state.source!r}, not {source!r}; "
                "give each source a folder of its own"
            )
        return spool

    @property
    def backlog(self) -> int:
        """How many publications are waiting."""
        return self.last - self.state.delivered

    def close(self) -> None:
        self.folder.close()

    def load(self) -> None:
        with self.folder.transaction() as db:
            row = db.execute("SELECT state FROM state").fetchone()
            totals = "SELECT max(number), total(size_bytes) FROM publications"
            last, size_bytes = db.execute(totals).fetchone()
        try:
            self.state = json.decode(row[0], type=SpoolState) if row else SpoolState()
        except DecodeError as error:
            raise DamageError(f"{self.folder.name} is damaged: {error}") from None
        self.last, self.size_bytes = last or self.state.delivered, int(size_bytes)

    @contextmanager
    def transaction(self, *, synced: bool = False) -> Iterator[sqlite3.Connection]:
        """For several changes at once. If it fails, the counts in memory are taken back too."""
        with self.folder.lock:
            before = self.state, self.last, self.size_bytes
            try:
                with self.folder.transaction(synced=synced) as db:
                    yield db
            except BaseException:
                self.state, self.last, self.size_bytes = before
                raise

    def bookmark(self) -> str:
        """The publisher's bookmark of its last publication, whether that still waits or not."""
        with self.folder.transaction() as db:
            sql = "SELECT bookmark FROM publications WHERE number = ?"
            row = db.execute(sql, [self.last]).fetchone()
            return str(row[0]) if row else self.state.bookmark

    def update(self, **changes: Any) -> None:
        """Changes fields of the state, and syncs unless it is part of a larger transaction."""
        with self.folder.lock:
            state = replace(self.state, **changes)
            with self.folder.transaction(synced=True) as db:
                db.execute("REPLACE INTO state VALUES (0, ?)", [json.encode(state)])
            self.state, self.last = state, max(self.last, state.delivered)

    def add(self, publication: Publication) -> int:
        """Appends a publication, without a sync, and returns its number."""
        row = publication.size_bytes, publication.bookmark, pack(publication.changes)
        with self.folder.lock:
            with self.folder.transaction() as db:
                db.execute("INSERT INTO publications VALUES (?, ?, ?, ?)", (self.last + 1, *row))
            self.last += 1
            self.size_bytes += publication.size_bytes
            return self.last

    def read(self, after: int, most_bytes: int) -> list[Publication]:
        """The publications after that number that fit; at least one, if there is any."""
        found: list[Publication] = []
        with self.folder.transaction() as db:
            sql = "SELECT number, size_bytes, packed FROM publications WHERE number > ? ORDER BY 1"
            rows = db.execute(sql, [after])
            for number, size_bytes, packed in rows:
                if (most_bytes := most_bytes - size_bytes) < 0 and found:
                    break
                try:
                    found.append(Publication(Batch(packed).changes(), size_bytes))
                except InputError:
                    if found:
                        break
                    raise DamageError(f"publication {number} is damaged") from None
            rows.close()
        return found

    def waiting(self) -> Generator[Publication, None, None]:
        """All the waiting publications, as of one moment."""
        with self.folder.transaction() as db:
            (first,) = db.execute("SELECT min(number) FROM publications").fetchone()
            after = (first or 1) - 1
            while batch := self.read(after, MIB):
                after += len(batch)
                yield from batch

    def drop(self, through: int) -> None:
        """Deletes the publications up to that number, which count as delivered from then on."""
        where = "FROM publications WHERE number <= ?"
        with self.transaction() as db:
            sql = f"SELECT max(number), bookmark, sum(size_bytes) {where}"
            _, bookmark, size_bytes = db.execute(sql, [through]).fetchone()
            db.execute(f"DELETE {where}", [through])
            self.update(delivered=through, bookmark=bookmark, flight=None, trouble="")
            self.size_bytes -= size_bytes


def quads_of(publication: Publication) -> list[Quad]:
    """The quads that a publication adds."""
    return [(*triple, each.graph) for each in publication.changes for triple in each.added]
