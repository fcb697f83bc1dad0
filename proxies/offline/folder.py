"""A folder with one SQLite file in it, which one program at a time may change.

A commit has reached the operating system when it returns, and so survives the death of the
process. A synced one has reached the disk, and takes all earlier commits with it.
"""

import fcntl
import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Literal, TypeAlias

from eventcloud.errors import DamageError, Error, InputError, StorageError
from eventcloud.sqlite import check_sqlite

FolderPath: TypeAlias = str | os.PathLike[str]
Access: TypeAlias = Literal["create", "change", "inspect"]
"""Inspecting takes no lock, and so works beside the program that has the folder."""

FORMAT = 1
_DAMAGE = sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB
_LOG_BYTES = 8 * 1024 * 1024


class LocalDatabase:
    """The SQLite file of a spool or a mirror, in a folder that it locks."""

    def __init__(self, path: FolderPath, kind: str, schema: str, access: Access) -> None:
        check_sqlite()
        self.name = f"the {kind} in {os.fspath(path)}"
        self.closed = False
        self.lock = threading.RLock()
        """Any thread may use the folder, one at a time."""
        file = Path(path) / f"{kind}.sqlite"
        with ExitStack() as stack, self._explaining():
            if access == "create":
                os.makedirs(path, exist_ok=True)
            elif not file.is_file():
                raise InputError(f"there is no {kind} in {os.fspath(path)}")
            descriptor = os.open(path, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            if access != "inspect":
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._db = sqlite3.connect(file, isolation_level=None, check_same_thread=False)
            stack.callback(self._db.close)
            (found,) = self._db.execute("PRAGMA user_version").fetchone()
            if found > FORMAT:
                raise StorageError(
                    f"{self.name} has format {found}, and this eventcloud reads up to {FORMAT}"
                )
            if not found and access == "inspect":  # it is only now being made
                raise InputError(f"there is no {kind} in {os.fspath(path)}")
            if not found:
                self._db.executescript(
                    f"""PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL;
                    BEGIN; {schema}; PRAGMA user_version = {FORMAT}; COMMIT"""
                )
                os.fsync(descriptor)
            self._db.execute(f"PRAGMA journal_size_limit = {_LOG_BYTES}")
            self._db.execute("PRAGMA synchronous = NORMAL")
            self._resources = stack.pop_all()

    @contextmanager
    def transaction(self, *, synced: bool = False) -> Iterator[sqlite3.Connection]:
        """Gives the database within a transaction. One begun inside another is part of that one."""
        with self.lock, self._explaining():
            if self.closed:
                raise Error(f"{self.name} has been closed")
            if self._db.in_transaction:
                yield self._db
                return
            if synced:
                self._db.execute("PRAGMA synchronous = FULL")
            try:
                with self._db:
                    self._db.execute("BEGIN")
                    yield self._db
            finally:
                if synced:
                    self._db.execute("PRAGMA synchronous = NORMAL")

    def sync(self) -> None:
        """Returns once every earlier commit is on the disk."""
        with self.transaction(synced=True) as db:
            db.execute(f"PRAGMA user_version = {FORMAT}")  # an empty commit would sync nothing

    def close(self) -> None:
        with self.lock:
            self.closed = True
            self._resources.close()

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        """Raises errors of the file system and of SQLite as our own, with the folder's name."""
        try:
            yield
        except BlockingIOError:
            raise StorageError(f"{self.name} is in use by another program or proxy") from None
        except OSError as error:
            raise StorageError(f"cannot use {self.name}: {error.strerror}") from None
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGE:
                raise DamageError(f"{self.name} is damaged: {error}") from None
            raise StorageError(f"cannot use {self.name}: {error}") from None
