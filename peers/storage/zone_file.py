"""One replica's file: applying log entries to it, reading it, and copying it.

Commits here are not synced, because the log can redo them. The file records the last entry that it
holds, and the log is compacted only up to what `sync` has made durable.
"""

from collections.abc import Callable
from contextlib import closing
from copy import copy
from functools import partial
from sqlite3 import Connection, OperationalError
from typing import Any, NamedTuple, Self

import trio
from msgspec import Struct

from eventcloud.errors import DamageError, Error, LimitError, StorageError
from eventcloud.peers.raft.log import LogEntry, Position
from eventcloud.peers.storage.disk import (
    FORMAT_VERSION,
    Disk,
    Result,
    shrink,
    storage_errors,
    transaction,
    with_reserve,
)
from eventcloud.peers.storage.migration import migrate, upgrade_command
from eventcloud.peers.storage.sql import check_integrity, dump, has_valid_checksum, load, scalar
from eventcloud.peers.storage.state_machine import COMMANDS, TABLES, file_schema
from eventcloud.peers.storage.tables import SCRATCH, Tables, ZoneState
from eventcloud.peers.zones.commands import RaiseEpoch, Thaw
from eventcloud.wire.codec import Message, Request, decode, encode, request_from
from eventcloud.wire.messages.cloud import RedirectError

_INLINE_BYTES = 16 * 1024
_SPARE_BYTES = 16 * 1024 * 1024


class _Encoded(Message, frozen=True):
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
    changes: list[object]
    """What it reported with `Tables.report`. Nothing, if it refused."""


class ZoneFile:
    def __init__(self, disk: Disk, name: str, tables: Tables) -> None:
        self.name = name
        self.state = copy(tables.state)
        """As of the last finished write: the tables' own may be changing on another thread."""
        self.disk = disk
        self._tables = tables
        self._lock = trio.Lock()
        self._closed = False

    @classmethod
    async def open(cls, disk: Disk, name: str, *, verify: bool = True) -> Self:
        def work() -> Tables:
            db = disk.open(name)
            try:
                tables = _load(disk, db, name, verify)
                disk.sync(db)
            except BaseException:
                db.close()
                raise
            return tables

        return cls(disk, name, await disk.run(partial(with_reserve, disk, name, work)))

    @staticmethod
    async def create(disk: Disk, name: str, state: ZoneState) -> None:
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
                await self.disk.run(self._tables.db.close)

    async def read(self, work: Callable[[Tables], Result], *, inline: bool = False) -> Result:
        def guarded() -> Result:
            with storage_errors(self.name):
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

    async def sync(self) -> None:
        await self._write(lambda tables: self.disk.sync(tables.db))

    async def shrink(self) -> int:
        """Returns the bytes of the free pages that it cannot give back."""
        return await self.read(lambda tables: shrink(self.disk, tables.db, self.name))

    async def _write(self, work: Callable[[Tables], Result], *, inline: bool = False) -> Result:
        """For work that may be repeated after it has failed."""
        return await self.read(
            lambda _: with_reserve(self.disk, self.name, lambda: work(self._tables)), inline=inline
        )

    async def size_bytes(self) -> int:
        sql = """
            SELECT (page_count - freelist_count) * page_size
            FROM pragma_page_count, pragma_freelist_count, pragma_page_size
        """
        return int(await self.read(lambda tables: scalar(tables.db, sql), inline=True))

    async def verify(self) -> None:
        await self.read(lambda tables: _verify(tables.db, self.name))

    async def copy_to(self, name: str) -> None:
        await self.read(lambda tables: self.disk.copy(tables.db, name))

    async def apply(
        self, entries: list[tuple[LogEntry, LoggedCommand | None]], *, answering: bool
    ) -> list[EntryResult]:
        """Applies the next entries in one transaction."""

        def work(tables: Tables) -> list[EntryResult]:
            tables.answering = answering
            try:
                with transaction(self.disk, tables.db):
                    results = [_apply(tables, entry, logged) for entry, logged in entries]
                    tables.db.execute("UPDATE zone SET state = ?", [dump(tables.state)])
            except BaseException:
                self._tables = Tables(tables.db, copy(self.state))  # undoes what is in memory
                raise
            return results

        light = all(not each or each.is_inline for _, each in entries)
        inline = light and sum(entry.size_bytes for entry, _ in entries) < _INLINE_BYTES
        results = await self._write(work, inline=inline)
        self.state = copy(self._tables.state)
        return results

    async def write_changed_copy(self, name: str, change: Callable[[Tables], None]) -> None:
        """Writes a closed, durable copy of the file, with `change` applied to the copy alone."""

        def work(original: Tables) -> None:
            self.disk.copy(original.db, name)
            with closing(self.disk.open(name)) as db:
                tables = _load(self.disk, db, name, verify=False)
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


def _load(disk: Disk, db: Connection, name: str, verify: bool) -> Tables:
    try:
        if verify:
            check_integrity(db, name)
        if scalar(db, "PRAGMA user_version") < FORMAT_VERSION:
            with transaction(disk, db):
                migrate(db)
        record = scalar(db, "SELECT state FROM zone")
        if verify:
            _check_seals(db, name)
    except OperationalError as error:
        if "no such" not in str(error):
            raise
        raise DamageError(f"{name}.sqlite is damaged: {error}") from None
    db.executescript(SCRATCH)
    return Tables(db, load(record, ZoneState))


def _verify(db: Connection, name: str) -> None:
    check_integrity(db, name)
    _check_seals(db, name)


def _check_seals(db: Connection, name: str) -> None:
    db.create_function("has_valid_checksum", 1, has_valid_checksum)
    columns = {"zone": "state"} | {name: table.checksummed for name, table in TABLES.items()}
    for table, sealed in columns.items():
        if sealed and scalar(
            db, f"SELECT 1 FROM {table} WHERE NOT has_valid_checksum({sealed}) LIMIT 1"
        ):
            raise DamageError(f"{name}.sqlite is damaged: a bad checksum in its {table} table")


def _apply(tables: Tables, entry: LogEntry, logged: LoggedCommand | None) -> EntryResult:
    state = tables.state
    result: object = None
    tables.changes = []
    before = state.preferred_leader, state.membership, state.epoch
    state.applied = Position(entry.term, state.applied.index + 1)
    if entry.membership:
        state.membership = entry.membership
    elif logged and not logged.is_valid_in(state):
        result = RedirectError()
    elif logged:
        tables.now_ms = logged.time_ms
        tables.is_format_2_entry = logged.storage_format == 2
        try:
            result = COMMANDS[type(logged.command)].run(tables, logged.command)
        except StorageError:
            raise
        except Error as refusal:
            result = refusal
    if (state.preferred_leader, state.membership, state.epoch) != before:
        state.revision = state.applied.index
    return EntryResult(result, [] if isinstance(result, Error) else tables.changes)
