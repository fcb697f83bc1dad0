"""The write-ahead log: the SQLite file `journal`, which holds the Raft logs of a peer's zones.

It is the only file whose every commit is synced. One commit carries whatever any zone has to save,
so the zones share each sync. The file also holds the peer's identity, because the votes and entries
in it are promises that this peer made, and no other.
"""

from collections.abc import Callable
from functools import partial
from sqlite3 import OperationalError

import trio
from msgspec import Struct

from eventcloud.errors import DamageError
from eventcloud.peers.raft.log import LogEntry, Position, RaftLog
from eventcloud.peers.raft.node import HardState, Ready
from eventcloud.peers.storage.disk import Disk, shrink, transaction, with_reserve
from eventcloud.peers.storage.sql import (
    Database,
    check_integrity,
    dump,
    load,
)
from eventcloud.wire.messages.cloud import News, PeerInfo, ZoneId
from eventcloud.wire.messages.verdicts import Verdict

WAL_FILE = "journal"
CHAIN_FILE = "chain"
"""What a Byzantine peer has in its place."""

_SCHEMA = """
    BEGIN;
    CREATE TABLE IF NOT EXISTS identity (record BLOB);
    CREATE TABLE IF NOT EXISTS logs (zone TEXT PRIMARY KEY, record BLOB) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS entries (zone TEXT, number INT, record BLOB, UNIQUE (zone, number));
"""


class Identity(Struct, frozen=True, array_like=True):
    """Who a peer is, and what it knew of its cloud, as saved for its next start."""

    cloud: str
    me: PeerInfo
    known: News
    """Enough of the cloud to find it again without a tracker."""
    founding: bool = False
    """Set from the moment the cloud has an id until its first zone is on disk."""
    secret: bytes = b""
    """The private half of `me.key`."""
    verdicts: tuple[Verdict, ...] = ()
    """The evictions that it knows of."""
    time_ms: int = 0
    """The cloud's time when this was saved, which decides between clocks that disagree."""


class WriteAheadLog:
    """The open log. It is read whole when it is opened, and after that only written."""

    def __init__(self, disk: Disk, db: Database) -> None:
        self._disk = disk
        self._db = db
        self._lock = trio.Lock()
        self.identity: Identity | None = None
        self.logs: dict[ZoneId, tuple[HardState, RaftLog]] = {}
        """As they were when the file was opened."""
        self._heads: dict[ZoneId, tuple[HardState, Position]] = {}
        """What the table `logs` is known to hold, so that it is written only when that changes."""
        self._ends: dict[ZoneId, int] = {}
        """The table `entries` is known to hold none of a zone's from this number on."""

    @classmethod
    async def open(cls, disk: Disk) -> "WriteAheadLog":
        def work() -> WriteAheadLog:
            wal = cls(disk, disk.open(WAL_FILE, sync_commits=True))
            try:
                wal._load()
            except BaseException:
                wal.close()
                raise
            return wal

        return await disk.run(partial(with_reserve, disk, WAL_FILE, work))

    def close(self) -> None:
        self._db.close()

    async def save_identity(self, identity: Identity) -> None:
        self.identity = identity
        sql = "REPLACE INTO identity (rowid, record) VALUES (1, ?)"
        await self._transact(lambda: self._db.execute(sql, [dump(identity)]), 0)

    async def write(self, writes: dict[ZoneId, Ready]) -> None:
        """Saves what each zone's Raft node has ready, and returns once all of it is durable."""

        def work() -> None:
            for zone, write in writes.items():
                self._write(zone, write)

        tails = [write.tail[1] for write in writes.values() if write.tail]
        await self._transact(work, sum(len(entry.data) for tail in tails for entry in tail))

    async def _transact(self, work: Callable[[], object], size_bytes: int) -> None:
        disk = self._disk

        def attempt() -> None:
            try:
                with transaction(disk, self._db):
                    work()
            except BaseException:
                self._heads.clear()
                self._ends.clear()
                raise

        async with self._lock:
            await disk.run_synced(partial(with_reserve, disk, WAL_FILE, attempt), size_bytes)

    async def shrink(self) -> None:
        """Gives unused space back to the disk."""
        async with self._lock:
            await self._disk.run(partial(shrink, self._disk, self._db, WAL_FILE))

    def _write(self, zone: ZoneId, write: Ready) -> None:
        db, head = self._db, (write.hard_state, write.base)
        if self._heads.get(zone) != head:
            self._heads[zone] = head
            db.execute("REPLACE INTO logs VALUES (?, ?)", (zone, dump(head)))
            db.execute("DELETE FROM entries WHERE zone = ? AND number <= ?", (zone, head[1].index))
        if write.tail:
            first, entries = write.tail
            if self._ends.get(zone) != first:
                db.execute("DELETE FROM entries WHERE zone = ? AND number >= ?", (zone, first))
            self._ends[zone] = first + len(entries)
            rows = [x for n, entry in enumerate(entries, first) for x in (zone, n, dump(entry))]
            db.change_many("INSERT INTO entries {values}", 3, rows)

    def _load(self) -> None:
        db = self._db
        check_integrity(db, WAL_FILE)
        db.executescript(_SCHEMA)
        self._disk.commit(db)
        try:
            record = db.scalar("SELECT record FROM identity")
            self.identity = None if record is None else load(record, Identity)
            for zone, head in db.execute("SELECT zone, record FROM logs").fetchall():
                hard_state, base = self._heads[zone] = load(head, tuple[HardState, Position])
                held = "SELECT record FROM entries WHERE zone = ? ORDER BY number"
                self.logs[zone] = hard_state, RaftLog(base, db.load_all(LogEntry, held, zone))
        except (DamageError, OperationalError) as error:
            if isinstance(error, OperationalError) and "no such" not in str(error):
                raise
            raise DamageError(f"{WAL_FILE}.sqlite is damaged: {error}") from None
