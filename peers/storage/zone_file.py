"""One replica's SQLite file: applying log entries to it, reading it, and copying it.

Commits here are not synced, because the log can redo them. The file records the last entry that it
holds, in the same transaction as that entry's effects, and the log is compacted only up to what
`sync` has made durable. So after a crash the file is as it was after some entry, and the log has
all that follows.
"""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import closing, contextmanager, suppress
from copy import copy
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple, Self

import trio
from msgspec import Struct
from msgspec.structs import replace

from eventcloud.errors import DiskFullError, Error, LimitError, StorageError, UnavailableError
from eventcloud.limits import MIB
from eventcloud.peers.dispatch import Effect
from eventcloud.peers.raft.log import LogEntry, Position
from eventcloud.peers.storage import opening
from eventcloud.peers.storage.disk import (
    FORMAT_VERSION,
    Disk,
    Result,
    shrink,
    transaction,
    with_reserve,
)
from eventcloud.peers.storage.migration import upgrade_command
from eventcloud.peers.storage.operations import Later
from eventcloud.peers.storage.schema import Job, Outcome
from eventcloud.peers.storage.sql import (
    check_integrity,
    dump,
    has_valid_checksum,
    storage_errors,
)
from eventcloud.peers.storage.state_machine import COMMANDS, TABLES, file_schema
from eventcloud.peers.storage.tables import Tables, ZoneState
from eventcloud.peers.zones.commands import RaiseEpoch, Thaw
from eventcloud.sparql.blocking import WouldBlock, without_blocking
from eventcloud.wire.codec import Message, Request, decode, encode, request_from
from eventcloud.wire.messages.cloud import RedirectError

_INLINE_BYTES = 16 * 1024
_SPARE_BYTES = 16 * MIB
_SCRUBBED_ROWS = 64
_REVISED_BY = attrgetter("preferred_leader", "membership", "epoch")


class _Encoded(Message, frozen=True):
    """A `LoggedCommand` as a log entry holds it."""

    epoch: int
    time_ms: int
    tag: str
    fields: Any
    storage_format: int = 2


class LoggedCommand(Struct, frozen=True):
    """A command as it is logged: for one epoch of the zone, at a time that all replicas share."""

    epoch: int
    time_ms: int
    command: Request[Any]
    storage_format: int = FORMAT_VERSION
    """Of the release that logged it, whose meaning it keeps."""

    @property
    def is_inline(self) -> bool:
        """Whether its work is in proportion to its size."""
        return COMMANDS[type(self.command)].is_inline(self.command)

    def is_valid_in(self, state: ZoneState) -> bool:
        """Whether the zone is still in that epoch and not frozen. Checked as it is applied."""
        thawed = state.frozen_for_epoch is None or isinstance(self.command, Thaw | RaiseEpoch)
        return self.epoch == state.epoch and thawed

    def encode(self) -> bytes:
        tag = self.command.tag
        return encode(_Encoded(self.epoch, self.time_ms, tag, self.command, self.storage_format))

    @classmethod
    def decode(cls, data: bytes) -> Self:
        found = decode(data, _Encoded)
        read = upgrade_command if found.storage_format == 2 else request_from
        command = read(found.tag, found.fields)
        return cls(found.epoch, found.time_ms, command, found.storage_format)


class EntryResult(NamedTuple):
    """What applying one log entry gave."""

    result: object
    """The command's reply, or the `Error` with which it refused."""
    effects: list[Effect]
    """What it reported with `Tables.report`. Nothing, if it refused."""


class ZoneFile:
    """An open replica file. One piece of work at a time uses it, on a thread or inline."""

    def __init__(self, disk: Disk, name: str, tables: Tables) -> None:
        self.name = name
        self.state = copy(tables.state)
        """A copy, as of the last commit: the tables' own may be changing on another thread."""
        self.was_verified = False
        """Whether all of it was read for damage as it was opened."""
        self.disk = disk
        self._tables = tables
        self._lock = trio.Lock()
        """Held while work runs. Whenever it is free, no transaction is open."""
        self._closed = False

    @classmethod
    async def open(cls, disk: Disk, name: str, *, verify: bool | None = True) -> "ZoneFile":
        """Opens and migrates a file. With `verify`, it reads all of it to look for damage; with
        None, only if that is quick.
        """
        work = partial(opening.open_tables, disk, name, verify)
        tables, was_verified = await disk.run(partial(with_reserve, disk, name, work))
        file = cls(disk, name, tables)
        file.was_verified = was_verified
        return file

    @property
    def failure(self) -> StorageError | None:
        """What a reader on another thread has met."""
        return self._tables.file.failure

    @staticmethod
    async def create(disk: Disk, name: str, state: ZoneState) -> None:
        """Writes a closed, durable file for a zone that has no rows yet."""

        def work() -> None:
            disk.remove(name)
            with closing(disk.open(name)) as db:
                db.executescript(f"BEGIN; {file_schema()} PRAGMA user_version = {FORMAT_VERSION};")
                db.execute("INSERT INTO zone VALUES (?)", [dump(state)])
                disk.commit(db)
                disk.sync(db)

        await disk.run(partial(with_reserve, disk, name, work))

    async def close(self) -> None:
        with trio.CancelScope(shield=True):
            async with self._lock:
                self._closed = True
                await self.disk.run(self._tables.file.close)

    async def read(self, work: Callable[[Tables], Result], *, inline: bool = False) -> Result:
        """Runs `work` between two writes. Raises `RedirectError` if the file has been closed."""

        def guarded() -> Result:
            assert not self._tables.db.in_transaction
            with self._tables.file.lock, storage_errors(self.name):
                return work(self._tables)

        try:
            self._lock.acquire_nowait()
        except trio.WouldBlock:
            await self._lock.acquire()
        try:
            if self._closed:
                raise RedirectError
            return await self.disk.run(guarded, inline=inline)
        finally:
            self._lock.release()

    async def finish(self, later: Later[Result], *, inline: bool = False) -> Result:
        """Works out a result while others have their turns. `inline` tries that here first."""
        try:
            with suppress(WouldBlock):
                if inline:
                    return without_blocking(later.work)
            run = self.disk.run_in_background if later.is_background else self.disk.run
            return await run(later.work)
        except UnavailableError:  # the file was closed meanwhile
            raise RedirectError from None

    async def sync(self) -> None:
        """Makes all that was applied durable."""
        await self._write(lambda tables: self.disk.sync(tables.db))

    async def shrink(self) -> int:
        """Gives free pages back to the disk. Returns the bytes of those that it cannot."""
        return await self.read(lambda tables: shrink(self.disk, tables.db, self.name))

    async def _write(self, work: Callable[[Tables], Result], *, inline: bool = False) -> Result:
        """Runs `work` as `read` does, and again with more of the reserve if the disk is full."""
        return await self.read(
            lambda _: with_reserve(self.disk, self.name, lambda: work(self._tables)), inline=inline
        )

    async def size_bytes(self) -> int:
        return await self.read(lambda tables: opening.size_bytes(tables.db), inline=True)

    async def has_much_free_space(self) -> bool:
        """Whether `shrink` would give back enough to be worth it."""

        def work(tables: Tables) -> bool:
            free_bytes = opening.free_bytes(tables.db) + self.disk.journal_bytes(self.name)
            return free_bytes > opening.WORTH_SHRINKING_BYTES

        return await self.read(work, inline=True)

    async def run_job(self, turn: trio.Lock, *, is_idle: bool) -> bool:
        """Does one of the tables' jobs: see `TableSpec.upkeep`. Returns whether there was any.

        It holds the lock while the job runs.
        """

        def next_job(tables: Tables) -> Job | None:
            upkeeps = (table.upkeep for _, table in sorted(TABLES.items()) if table.upkeep)
            return next(filter(None, (upkeep(tables, is_idle) for upkeep in upkeeps)), None)

        def finish(outcome: Outcome, tables: Tables) -> None:
            try:
                with storage_errors(self.name), self._transaction(tables):
                    outcome(tables)
            except DiskFullError:  # what it wrote so far would keep the disk full
                self.disk.trim(tables.db, self.name)
                raise

        if not (job := await self.read(next_job, inline=True)):
            return False
        async with turn:
            outcome = await self.disk.run_in_background(job)
        if outcome:
            await self.read(partial(finish, outcome))  # a job can wait, so it gets no reserve
            self.state = copy(self._tables.state)
        return True

    async def checked_pages(self) -> AsyncIterator[int]:
        """Verifies every checksum, in a turn for each few rows. Yields the bytes of each turn."""

        def check(table: str, column: str, after: Any, tables: Tables) -> tuple[Any, int]:
            key = "name" if table == "sources" else "rowid"
            rows = f"FROM {table} WHERE {key} > ? ORDER BY {key} LIMIT {_SCRUBBED_ROWS}"
            last, size_bytes = None, 0
            with closing(tables.db.execute(f"SELECT {key}, {column} {rows}", [after])) as cursor:
                for last, stored in cursor:  # noqa: B007
                    if not has_valid_checksum(stored):
                        raise opening.bad_checksum(self.name, table)
                    if (size_bytes := size_bytes + len(stored)) > MIB:
                        break
            return last, size_bytes

        for table in (each for each in TABLES.values() if each.checksummed):
            after: Any = -1
            while after is not None:
                after, size_bytes = await self.read(
                    partial(check, table.name, table.checksummed, after)
                )
                yield size_bytes

    async def verify(self) -> None:
        """Reads the whole file, and raises `DamageError` if any of it is wrong."""
        await self.read(lambda tables: check_integrity(tables.db, self.name))
        await self.read(lambda tables: opening.verify_checksums(tables.db, self.name))

    async def copy_to(self, name: str) -> None:
        await self.read(lambda tables: self.disk.copy(tables.db, name))

    async def apply(
        self, entries: list[tuple[LogEntry, LoggedCommand | None]], *, is_leader: bool
    ) -> list[EntryResult]:
        """Applies the next entries, all or none. `is_leader` is for `Tables.is_leader`."""

        def work(tables: Tables) -> list[EntryResult]:
            assert tables.state.applied == self.state.applied, "only one task applies entries"
            tables.is_leader = is_leader
            with self._transaction(tables):
                return [_apply(tables, entry, logged) for entry, logged in entries]

        are_inline = all(not each or each.is_inline for _, each in entries)
        inline = are_inline and sum(entry.size_bytes for entry, _ in entries) < _INLINE_BYTES
        results = await self._write(work, inline=inline)
        self.state = copy(self._tables.state)
        return results

    async def change(self, work: Callable[[Tables], Result]) -> Result:
        """Runs `work` in one transaction, for a state machine that is not driven by Raft."""

        def transacted(tables: Tables) -> Result:
            with self._transaction(tables):
                return work(tables)

        result = await self._write(transacted)
        self.state = copy(self._tables.state)
        return result

    @contextmanager
    def _transaction(self, tables: Tables) -> Iterator[None]:
        try:
            with transaction(self.disk, tables.db):
                yield
                tables.db.execute("UPDATE zone SET state = ?", [dump(tables.state)])
        except BaseException:
            self._tables = Tables(tables.db, copy(self.state), tables.file)  # undoes all in memory
            raise

    async def write_changed_copy(self, name: str, change: Callable[[Tables], None]) -> None:
        """Writes a closed, durable copy of the file, with `change` applied to the copy alone."""

        def work(original: Tables) -> None:
            self.disk.copy(original.db, name)
            with closing(self.disk.open(name)) as db:
                tables = opening.load_tables(self.disk, db, name, verify=False)
                with transaction(self.disk, db):
                    change(tables)
                    db.execute("UPDATE zone SET state = ?", [dump(tables.state)])
                self.disk.sync(db)

        await self._write(work)


async def check_room(disk: Disk, needed_bytes: int, purpose: str) -> None:
    """Refuses a copy that would fill the disk, and so stop every replica on it."""
    free_bytes = await disk.run(disk.free_bytes)
    if free_bytes < needed_bytes + _SPARE_BYTES:
        raise LimitError(f"{purpose} needs {needed_bytes} bytes, and a disk has {free_bytes} free")


def _apply(tables: Tables, entry: LogEntry, logged: LoggedCommand | None) -> EntryResult:
    """Applies one entry: a command, a change of membership, or a new leader's empty one."""
    tables.effects, before = [], copy(tables.state)
    tables.state.applied = Position(entry.term, before.applied.index + 1)
    tables.state.membership = entry.membership or before.membership
    result = _run_command(tables, logged) if logged else None
    state = tables.state
    if _REVISED_BY(state) != _REVISED_BY(before):
        state.revision = state.applied.index
    state.check_follows(before)
    if isinstance(result, Error):
        assert replace(state, applied=before.applied) == before, "a refusal changes nothing"
        return EntryResult(result, [])
    return EntryResult(result, tables.effects)


def _run_command(tables: Tables, logged: LoggedCommand) -> object:
    if not logged.is_valid_in(tables.state):
        return RedirectError()
    tables.now_ms, tables.is_format_2_entry = logged.time_ms, logged.storage_format == 2
    try:
        return COMMANDS[type(logged.command)].run(tables, logged.command)
    except StorageError:  # this replica's own trouble, which the others do not share
        raise
    except Error as refusal:
        return refusal
