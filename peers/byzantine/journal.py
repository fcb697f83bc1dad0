"""The journal of a Byzantine peer: its identity, its votes, and the last blocks that were decided.

Like the write-ahead log of an ordinary peer, it is the one file whose every commit is synced.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import trio

from eventcloud.limits import MIB, take_bytes
from eventcloud.peers.byzantine.agreement.core import VotingState
from eventcloud.peers.byzantine.agreement.messages import Block, Certified, Vote
from eventcloud.peers.byzantine.agreement.roster import Roster
from eventcloud.peers.storage.disk import Disk, transaction, with_reserve
from eventcloud.peers.storage.sql import Database, check_integrity, dump, load
from eventcloud.peers.storage.wal import CHAIN_FILE
from eventcloud.wire.codec import Message
from eventcloud.wire.security.credentials import Vouched

_Result = TypeVar("_Result")

_PAGE_BYTES = 4 * MIB
_PAGE_BLOCKS = 200
_LEAST_BLOCKS = 16
_SCHEMA = """
    BEGIN;
    CREATE TABLE IF NOT EXISTS records (name TEXT PRIMARY KEY, record BLOB);
    -- A locked block is here too, so that it is written once. Its height has no row in `decisions`.
    CREATE TABLE IF NOT EXISTS blocks (height INTEGER PRIMARY KEY, digest BLOB, record BLOB);
    CREATE TABLE IF NOT EXISTS decisions (height INTEGER PRIMARY KEY, size INT, votes BLOB);
"""


class ReplicaIdentity(Message, frozen=True):
    id: str
    incarnation: str
    """Random, and as old as this file."""
    cards: list[Vouched]
    """Where it and the other peers last listened."""


class _Head(Message, frozen=True):
    roster: Roster
    round: int
    lock: list[Vote]


class Journal:
    """`identity`, `roster` and `state` are as they were when it was opened."""

    def __init__(self, disk: Disk, db: Database) -> None:
        self._disk, self._db = disk, db
        self._lock = trio.Lock()
        check_integrity(db, CHAIN_FILE)
        db.executescript(_SCHEMA)
        disk.commit(db)
        records = dict(db.execute("SELECT name, record FROM records"))
        self.identity = (
            load(records["identity"], ReplicaIdentity) if "identity" in records else None
        )
        self.roster: Roster | None = None
        self.state = VotingState()
        if "head" in records:
            head = load(records["head"], _Head)
            lock = Certified(self._block(head.roster.height + 1), head.lock) if head.lock else None
            self.roster, self.state = head.roster, VotingState(head.round, lock)
        self.first: int | None = db.scalar("SELECT min(height) FROM decisions")
        """The lowest height whose block it holds."""

    @classmethod
    async def open(cls, disk: Disk) -> "Journal":
        def work() -> "Journal":
            db = disk.open(CHAIN_FILE, sync_commits=True)
            try:
                return cls(disk, db)
            except BaseException:
                db.close()
                raise

        return await disk.run(partial(with_reserve, disk, CHAIN_FILE, work))

    def close(self) -> None:
        self._db.close()

    async def save_identity(self, identity: ReplicaIdentity) -> None:
        await self._write(lambda: self._save("identity", identity), 0)

    async def write(self, roster: Roster, state: VotingState, decided: list[Certified]) -> None:
        """`decided` leads up to the roster. If it does not follow the last, those are dropped."""
        db, lock = self._db, state.lock

        def work() -> None:
            first = roster.height + 1 - len(decided)
            if db.scalar("SELECT max(height) FROM decisions") not in (None, first - 1):
                self._drop_before(first)
            for each in *decided, *([lock] if lock else []):
                block = each.block
                if (
                    db.scalar("SELECT digest FROM blocks WHERE height = ?", block.height)
                    != block.digest
                ):
                    row = block.height, block.digest, dump(block)
                    db.execute("REPLACE INTO blocks VALUES (?, ?, ?)", row)
            rows = [(d.block.height, d.block.size_bytes + 1000, dump(d.votes)) for d in decided]
            db.executemany("REPLACE INTO decisions VALUES (?, ?, ?)", rows)
            self._save("head", _Head(roster, state.round, lock.votes if lock else []))
            self.first = db.scalar("SELECT min(height) FROM decisions")

        await self._write(work, lock.block.size_bytes if lock else 0)

    async def trim(self, needed_from: int, tail_bytes: int) -> None:
        """Drops the blocks before that height, but for a tail that others may catch up from."""
        sql = """SELECT max(height) FROM (
            SELECT height, sum(size) OVER later AS size, count(*) OVER later AS blocks
            FROM decisions WINDOW later AS (ORDER BY height DESC)
        ) WHERE size > ? AND blocks > ?"""
        last = await self._read(lambda: self._db.scalar(sql, tail_bytes, _LEAST_BLOCKS))
        if last and (first := min(last + 1, needed_from)) > (self.first or 0):
            await self._write(partial(self._drop_before, first), MIB)
            self.first = first

    async def decided_after(self, height: int) -> list[Certified]:
        """The next few blocks. There are none if the very next is not here."""

        def work() -> list[Certified]:
            sql = "SELECT * FROM decisions WHERE height > ? ORDER BY height LIMIT ?"
            rows = self._db.execute(sql, (height, _PAGE_BLOCKS)).fetchall()
            rows = take_bytes(rows, _PAGE_BYTES, lambda row: row[1])
            if not rows or rows[0][0] != height + 1:
                return []
            return [Certified(self._block(n), load(votes, list[Vote])) for n, _, votes in rows]

        return await self._read(work)

    def _block(self, height: int) -> Block:
        return load(self._db.scalar("SELECT record FROM blocks WHERE height = ?", height), Block)

    def _save(self, name: str, record: object) -> None:
        self._db.execute("REPLACE INTO records VALUES (?, ?)", (name, dump(record)))

    def _drop_before(self, height: int) -> None:
        for table in "blocks", "decisions":
            self._db.execute(f"DELETE FROM {table} WHERE height < ?", [height])

    async def _read(self, work: Callable[[], _Result]) -> _Result:
        async with self._lock:
            return await self._disk.run(partial(with_reserve, self._disk, CHAIN_FILE, work))

    async def _write(self, work: Callable[[], None], size_bytes: int) -> None:
        def attempt() -> None:
            with transaction(self._disk, self._db):
                work()

        async with self._lock:
            attempts = partial(with_reserve, self._disk, CHAIN_FILE, attempt)
            await self._disk.run_synced(attempts, size_bytes)
