"""A peer's disk: a folder of SQLite files, behind an interface that the simulator can replace.

`DataFolder` is the real one, and runs its work on a worker thread. The simulator supplies a disk in
memory that runs the work inline, and that forgets what was not synced when its peer crashes.
"""

import fcntl
import os
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Protocol, Self, TypeVar

import trio

from eventcloud.background import giving_way
from eventcloud.errors import DiskFullError, StorageError
from eventcloud.limits import MIB
from eventcloud.peers.storage.disk_space import DiskSpace
from eventcloud.peers.storage.sharing import SEGMENT_ROWS
from eventcloud.peers.storage.sql import SUFFIX, Database, storage_errors
from eventcloud.sqlite import check_sqlite

Result = TypeVar("Result")

FORMAT_VERSION = 3
_FIRST_RELEASED_FORMAT = 2
SHRINKABLE = "PRAGMA auto_vacuum = INCREMENTAL"
"""Counts only for a file that is still empty, and for copies."""
_FORMAT_FILE = "FORMAT"
_FORMAT_PREFIX = "eventcloud storage format "
_RESERVE_FILE = "reserve"
_FIRST_PIECE_BYTES = 64 * 1024
_KEPT_SQLITE_WAL_BYTES = MIB // 2
_SMALL_WRITE_BYTES = 32 * 1024
_FAST_SYNC_S = 0.005


class Disk(Protocol):
    """SQLite files by name, without their suffix.

    The methods that are not async block, so they are called from within work that is given to
    `run`.
    """

    segment_rows: int
    """The most rows in a segment of quads."""

    async def run(self, work: Callable[[], Result], *, inline: bool = False) -> Result:
        """Does `work` to its end, even if cancelled. If `inline`, it uses no thread."""

    async def run_in_background(self, work: Callable[[], Result]) -> Result:
        """As `run`, for long work that no client waits for: see `eventcloud.background`."""

    async def run_synced(self, work: Callable[[], None], size_bytes: int) -> None:
        """As `run`, for work that writes so much and then waits for a sync."""

    def names(self) -> list[str]: ...

    def free_bytes(self) -> int: ...

    def journal_bytes(self, name: str) -> int:
        """The space that a database's unsynced commits have used, which `trim` gives back."""

    def space(self, reusable_bytes: int = 0) -> DiskSpace: ...

    def resize_reserve(self, size_bytes: int) -> None:
        """Holds so much space against other programs, or as much of it as there is."""

    def open(self, name: str, *, sync_commits: bool = False) -> Database:
        """Opens or creates a database. A crash may undo unsynced commits, but never part of one."""

    def commit(self, connection: sqlite3.Connection) -> None: ...

    def sync(self, connection: sqlite3.Connection) -> None: ...

    def trim(self, connection: sqlite3.Connection, name: str) -> None:
        """Syncs, and gives back most of the space that unsynced commits have used."""

    def copy(self, connection: sqlite3.Connection, name: str) -> None: ...

    def read(self, name: str, offset: int, size: int) -> bytes: ...

    def write(self, name: str, offset: int, data: bytes) -> None: ...

    def rename(self, name: str, new_name: str) -> None:
        """Durably puts a closed file, all of it, in the place of another."""

    def remove(self, name: str) -> None: ...


def with_reserve(disk: Disk, name: str, work: Callable[[], Result]) -> Result:
    """Repeats work that finds the disk full, giving up more of the reserve each time.

    In small pieces, since whatever filled the disk may take what the work leaves.
    """
    piece_bytes = _FIRST_PIECE_BYTES
    while True:
        try:
            with storage_errors(name):
                return work()
        except DiskFullError:
            with storage_errors(name):
                if not (held_bytes := disk.space().reserve_bytes):
                    raise
                disk.resize_reserve(max(0, held_bytes - piece_bytes))
            piece_bytes *= 2


@contextmanager
def transaction(disk: Disk, db: sqlite3.Connection) -> Iterator[None]:
    """Commits when its block ends, and rolls back on an error."""
    db.execute("BEGIN")
    try:
        yield
        disk.commit(db)
    finally:
        db.rollback()  # does nothing after a commit


def shrink(disk: Disk, db: sqlite3.Connection, name: str) -> int:
    """Gives some of a file's free pages back. Returns the bytes of those that it never can.

    Files from storage format 2 cannot, until they have been copied.
    """
    sql = "SELECT * FROM pragma_freelist_count, pragma_page_size, pragma_auto_vacuum"
    [(free_pages, page_bytes, can_shrink)] = db.execute(sql).fetchall()
    with suppress(DiskFullError), storage_errors(name):  # it is tried again soon
        disk.trim(db, name)
        if free_pages and can_shrink:
            # Pages are moved first, through SQLite's own `-wal` file, which has to fit too.
            pages = min(max(disk.free_bytes() // 8 // page_bytes, 32), 4096)
            with transaction(disk, db):
                for _ in range(min(pages, free_pages)):  # Python runs one step of each pragma
                    db.execute("PRAGMA incremental_vacuum(1)").fetchall()
            disk.trim(db, name)
    return 0 if can_shrink else int(free_pages * page_bytes)


class DataFolder:
    """The real `Disk`: a peer's data folder, locked for as long as its `with` block lasts."""

    segment_rows = SEGMENT_ROWS

    def __init__(self, path: Path) -> None:
        self.path = path
        self._recent_sync_s = 2 * _FAST_SYNC_S
        self._opened: set[str] = set()
        """Listing the folder instead would fail when the process is out of open files."""

    def __enter__(self) -> Self:
        check_sqlite()
        with ExitStack() as undo:
            try:
                self.path.mkdir(0o700, parents=True, exist_ok=True)  # it will hold a private key
                self._descriptor = os.open(self.path, os.O_RDONLY)
                undo.push(self)
                # The lock is on the folder itself, so that refusing one writes nothing to it.
                fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._mark_format()
            except BlockingIOError:
                raise StorageError(f"{self.path} is in use by another peer") from None
            except OSError as error:
                raise StorageError(f"cannot use {self.path} for data: {error.strerror}") from None
            undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)

    def _mark_format(self) -> None:
        marker, version = self.path / _FORMAT_FILE, 0
        if marker.exists():
            version = self._checked_format(marker.read_text(errors="replace").strip())
        elif self.names():
            raise StorageError(f"{self.path} holds SQLite files but no {_FORMAT_FILE} file")
        if version < FORMAT_VERSION:  # before any file is, so that older releases keep off
            draft = marker.with_suffix(".new")
            draft.write_text(f"{_FORMAT_PREFIX}{FORMAT_VERSION}\n")
            self._replace(draft, marker)

    def _checked_format(self, line: str) -> int:
        version = line.removeprefix(_FORMAT_PREFIX)
        if not version.isdecimal():
            raise StorageError(
                f"{self.path / _FORMAT_FILE} is damaged: it should read like "
                f"'{_FORMAT_PREFIX}{FORMAT_VERSION}'"
            )
        if int(version) > FORMAT_VERSION:
            raise StorageError(
                f"{self.path} is in storage format {version}, newer than this release's "
                f"{FORMAT_VERSION}; it was left untouched, so upgrade eventcloud"
            )
        if int(version) < _FIRST_RELEASED_FORMAT:
            raise StorageError(f"{self.path} is in storage format {version}, which no release used")
        return int(version)

    async def run(self, work: Callable[[], Result], *, inline: bool = False) -> Result:
        return work() if inline else await trio.to_thread.run_sync(work)

    async def run_in_background(self, work: Callable[[], Result]) -> Result:
        return await trio.to_thread.run_sync(giving_way, work)

    async def run_synced(self, work: Callable[[], None], size_bytes: int) -> None:
        # On a fast disk the hop to a thread costs more than the sync. One slow sync ends that.
        def timed() -> None:
            started = time.perf_counter()
            work()
            self._recent_sync_s = max(time.perf_counter() - started, 0.8 * self._recent_sync_s)

        small = size_bytes < _SMALL_WRITE_BYTES
        await self.run(
            timed if small else work, inline=small and self._recent_sync_s < _FAST_SYNC_S
        )

    def names(self) -> list[str]:
        return sorted(file.stem for file in self.path.glob(f"*{SUFFIX}"))

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.path).free

    def journal_bytes(self, name: str) -> int:
        return _size_of(self.path / f"{name}{SUFFIX}-wal")

    def space(self, reusable_bytes: int = 0) -> DiskSpace:
        total_bytes, _, free_bytes = shutil.disk_usage(self.path)
        files = (f"{name}{SUFFIX}{ending}" for name in [*self._opened] for ending in ("", "-wal"))
        used_bytes = sum(_size_of(self.path / file) for file in files)
        reserve_bytes = _size_of(self.path / _RESERVE_FILE)
        return DiskSpace(total_bytes, free_bytes, reserve_bytes, used_bytes, reusable_bytes)

    def resize_reserve(self, size_bytes: int) -> None:
        reserve = self.path / _RESERVE_FILE
        if not size_bytes:
            reserve.unlink(missing_ok=True)
        elif size_bytes < _size_of(reserve):
            os.truncate(reserve, size_bytes)
        else:
            with suppress(OSError), reserve.open("ab") as file:
                os.posix_fallocate(file.fileno(), 0, size_bytes)

    def open(self, name: str, *, sync_commits: bool = False) -> Database:
        self._opened.add(name)
        if is_new := not _size_of(self._file(name)):
            self._file(name).touch(0o600)
        connection = sqlite3.connect(
            self._file(name),
            isolation_level=None,
            check_same_thread=False,
            cached_statements=512,
            factory=Database,
        )
        # Without automatic checkpoints, an unsynced commit never waits for the disk.
        durability = "FULL" if sync_commits else "NORMAL; PRAGMA wal_autocheckpoint = 0"
        try:
            connection.executescript(f"""
                PRAGMA locking_mode = EXCLUSIVE;
                {SHRINKABLE if is_new else ""};
                PRAGMA journal_mode = WAL;
                PRAGMA synchronous = {durability};
                PRAGMA fullfsync = ON;
                PRAGMA secure_delete = OFF;
                PRAGMA journal_size_limit = 33554432;
                PRAGMA cache_size = -{2 if sync_commits else 8}000;
            """)
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    def commit(self, connection: sqlite3.Connection) -> None:
        connection.execute("COMMIT")

    def sync(self, connection: sqlite3.Connection) -> None:
        connection.execute("PRAGMA wal_checkpoint(RESTART)").fetchall()

    def trim(self, connection: sqlite3.Connection, name: str) -> None:
        is_large = self.journal_bytes(name) > _KEPT_SQLITE_WAL_BYTES
        mode = "TRUNCATE" if is_large else "RESTART"
        connection.execute(f"PRAGMA wal_checkpoint({mode})").fetchall()

    def copy(self, connection: sqlite3.Connection, name: str) -> None:
        self.remove(name)
        connection.execute(SHRINKABLE)
        connection.execute("VACUUM INTO ?", [str(self._file(name).absolute())])

    def read(self, name: str, offset: int, size: int) -> bytes:
        with self._file(name).open("rb") as file:
            file.seek(offset)
            return file.read(size)

    def write(self, name: str, offset: int, data: bytes) -> None:
        with self._file(name).open("r+b" if offset else "wb") as file:
            file.seek(offset)
            file.write(data)

    def rename(self, name: str, new_name: str) -> None:
        self._opened.discard(name)
        self._remove_side_files(new_name)
        self._replace(self._file(name), self._file(new_name))

    def remove(self, name: str) -> None:
        self._opened.discard(name)
        self._file(name).unlink(missing_ok=True)
        self._remove_side_files(name)

    def _file(self, name: str) -> Path:
        return self.path / f"{name}{SUFFIX}"

    def _remove_side_files(self, name: str) -> None:
        for ending in "-wal", "-shm", "-journal":
            (self.path / f"{name}{SUFFIX}{ending}").unlink(missing_ok=True)

    def _replace(self, source: Path, target: Path) -> None:
        with source.open("rb") as file:
            os.fsync(file.fileno())
        source.replace(target)
        os.fsync(self._descriptor)


def _size_of(file: Path) -> int:
    try:
        return file.stat().st_size
    except FileNotFoundError:
        return 0
