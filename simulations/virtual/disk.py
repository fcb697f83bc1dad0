"""A virtual disk: files in memory, which keep through a crash only what was synced.

A file is a list of what it may hold after a crash: its last synced content, and its content after
each commit since. A sync takes virtual time, and counts only once that has passed. Each run of a
process works on a `Mount` of its own, which a crash detaches, so whatever a dying process still
does changes nothing.
"""

import errno
import os
import sqlite3
from collections.abc import Callable
from random import Random
from typing import TypeAlias

import trio

from eventcloud.errors import StorageError
from eventcloud.peers.storage.disk import SHRINKABLE, Result
from eventcloud.peers.storage.disk_space import DiskSpace
from eventcloud.peers.storage.sharing import SEGMENT_ROWS
from eventcloud.peers.storage.sql import Database

Image: TypeAlias = dict[str, bytes]
"""The content of every file, by name."""

_PAGE_BYTES = 4096
_WORK_S = 0.0002


class _File:
    """The contents that a file may have after a crash, from the last synced to the current."""

    def __init__(self, content: bytes = b"") -> None:
        self.versions = [content]
        self.synced = 0
        """How many versions syncs have ruled out."""

    @property
    def content(self) -> bytes:
        return self.versions[-1]

    @property
    def latest(self) -> int:
        return self.synced + len(self.versions) - 1

    def settle(self, version: int) -> None:
        """Completes a sync: a crash can no longer bring back anything before that version."""
        if version > self.synced:
            del self.versions[: version - self.synced]
            self.synced = version


class _Connection(Database):
    file: _File
    sync_commits: bool


class VirtualDisk:
    """One machine's disk, and the faults that a scenario can give it."""

    def __init__(self, random: Random) -> None:
        if not hasattr(sqlite3.Connection, "serialize"):
            raise StorageError("the simulator needs a Python built with SQLite 3.36 or later")
        self.sync_s = 0.002
        """The mean time that a sync takes."""
        self.full = False
        """Makes every write fail, as if the reserve were taken as soon as it is given up."""
        self.free_bytes = 1 << 40
        """The most that it reports. This makes no write fail."""
        self.total_bytes = 1 << 40
        self.others_bytes = 0
        """What other programs have taken."""
        self.reserve_bytes = 0
        self.fails_next_sync = False
        self.was_damaged = False
        self.segment_rows = SEGMENT_ROWS
        """It counts from the next mount on."""
        self.random = random
        self._files: dict[str, _File] = {}

    def mount(self) -> "Mount":
        return Mount(self, self._files)

    def is_current(self, files: dict[str, _File]) -> bool:
        """Whether a mount's files are still this disk's, or else a crash has detached them."""
        return files is self._files

    def crash(self) -> None:
        """Each file keeps none of its unsynced commits, or else some of the earliest."""
        random = self.random
        self.restore({
            name: file.versions[0] if random.random() < 0.5 else random.choice(file.versions)
            for name, file in self._files.items()
        })  # fmt: skip

    def image(self) -> Image:
        """A copy of every file as it is now, for `restore`."""
        return {name: file.content for name, file in self._files.items()}

    def restore(self, image: Image) -> None:
        """Rolls the disk back to an image. No process may be using it."""
        self._files = {name: _File(content) for name, content in image.items()}

    def wipe(self) -> None:
        self.restore({})

    def damage(self, name: str) -> None:
        """Overwrites one page of a file that no process is using."""
        self.was_damaged = True
        content = bytearray(self._files[name].content)
        start = self.random.randrange(0, max(len(content), 1), _PAGE_BYTES)
        content[start : start + _PAGE_BYTES] = self.random.randbytes(_PAGE_BYTES)
        self._files[name] = _File(bytes(content))


class Mount:
    """The `Disk` that one run of a process sees. Its work runs inline, and then takes time."""

    def __init__(self, disk: VirtualDisk, files: dict[str, _File]) -> None:
        self._disk = disk
        self._files = files
        self.segment_rows = disk.segment_rows
        self._syncs: list[tuple[_File, int]] = []
        """Those that the work in hand has asked for."""

    async def run(self, work: Callable[[], Result], *, inline: bool = False) -> Result:
        if not inline:
            await trio.lowlevel.checkpoint_if_cancelled()
        self._syncs = []
        syncs = self._syncs
        try:
            return work()
        finally:
            if not inline:
                await self._take_time(self._disk.sync_s if syncs else _WORK_S)
            for file, version in syncs:
                file.settle(version)

    async def run_in_background(self, work: Callable[[], Result]) -> Result:
        return await self.run(work)

    async def run_synced(self, work: Callable[[], None], size_bytes: int) -> None:
        await self.run(work)

    async def _take_time(self, mean_s: float) -> None:
        took_s = mean_s * (0.5 + self._disk.random.expovariate(2))
        with trio.CancelScope(shield=True):
            await trio.sleep(took_s if self._disk.is_current(self._files) else 0)

    def names(self) -> list[str]:
        return sorted(self._files)

    def free_bytes(self) -> int:
        return min(self._disk.free_bytes, self._unused_bytes())

    def journal_bytes(self, name: str) -> int:
        return 0

    def space(self, reusable_bytes: int = 0) -> DiskSpace:
        disk, used_bytes = self._disk, self._used_bytes()
        return DiskSpace(
            disk.total_bytes, self.free_bytes(), disk.reserve_bytes, used_bytes, reusable_bytes
        )

    def resize_reserve(self, size_bytes: int) -> None:
        disk = self._disk
        disk.reserve_bytes = min(size_bytes, disk.reserve_bytes + self._unused_bytes())

    def _used_bytes(self) -> int:
        return sum(len(file.content) for file in self._files.values())

    def _unused_bytes(self) -> int:
        disk = self._disk
        taken_bytes = disk.others_bytes + disk.reserve_bytes + self._used_bytes()
        return max(0, disk.total_bytes - taken_bytes)

    def open(self, name: str, *, sync_commits: bool = False) -> Database:
        file = self._files.setdefault(name, _File())
        connection = open_image(file.content)
        connection.file, connection.sync_commits = file, sync_commits
        return connection

    def commit(self, connection: sqlite3.Connection) -> None:
        assert isinstance(connection, _Connection)
        self._check_room(_size_of(connection) - len(connection.file.content))
        connection.execute("COMMIT")
        connection.file.versions.append(_content_of(connection))
        if connection.sync_commits:
            self.sync(connection)

    def sync(self, connection: sqlite3.Connection) -> None:
        assert isinstance(connection, _Connection)
        if self._disk.fails_next_sync and self._disk.is_current(self._files):
            self._disk.fails_next_sync = False
            raise _os_error(errno.EIO)
        self._syncs.append((connection.file, connection.file.latest))

    def trim(self, connection: sqlite3.Connection, name: str) -> None:
        self.sync(connection)

    def copy(self, connection: sqlite3.Connection, name: str) -> None:
        self._check_room(_size_of(connection))
        self._files[name] = _File()
        self._files[name].versions.append(_content_of(connection))

    def read(self, name: str, offset: int, size: int) -> bytes:
        return self._existing(name).content[offset : offset + size]

    def write(self, name: str, offset: int, data: bytes) -> None:
        self._check_room(len(data))
        file = self._existing(name) if offset else self._files.setdefault(name, _File())
        old = file.content.ljust(offset, b"\0") if offset else b""
        file.versions.append(old[:offset] + data + old[offset + len(data) :])

    def rename(self, name: str, new_name: str) -> None:
        file = self._existing(name)
        file.settle(file.latest)
        self._files[new_name] = self._files.pop(name)

    def remove(self, name: str) -> None:
        self._files.pop(name, None)

    def _existing(self, name: str) -> _File:
        if name not in self._files:
            raise _os_error(errno.ENOENT)
        return self._files[name]

    def _check_room(self, growth_bytes: int) -> None:
        if self._disk.full or (growth_bytes > 0 and growth_bytes > self._unused_bytes()):
            raise _os_error(errno.ENOSPC)


def open_image(content: bytes) -> _Connection:
    """A connection to a private copy of a file's content."""
    connection = sqlite3.connect(
        ":memory:", isolation_level=None, cached_statements=512, factory=_Connection
    )
    if content:
        connection.deserialize(content)
    else:
        connection.execute(SHRINKABLE)
    return connection


def _size_of(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA page_count").fetchone()[0]) * _PAGE_BYTES


def _content_of(connection: sqlite3.Connection) -> bytes:
    return connection.serialize() if _size_of(connection) else b""


def _os_error(code: int) -> OSError:
    return OSError(code, os.strerror(code))
