"""Lets other threads read a replica's file between two of its turns.

Commands and reads take turns with the file, one at a time. Work that lasts, such as a query or a
merge of segments, must not keep them waiting. So it takes note of what to read in one turn, and
later locks the file just for each row that it fetches.
"""

import sys
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Protocol
from weakref import WeakSet

from eventcloud.errors import StorageError, UnavailableError
from eventcloud.peers.storage.sql import Database, storage_errors
from eventcloud.sparql.blocking import WouldBlock, may_block

SEGMENT_ROWS = 3 << 18


class Reader(Protocol):
    """Such lasting work, for as long as the object lives."""

    def let_go(self, numbers: Collection[int] | None = None) -> None:
        """Told that those segments are about to be deleted, or with None, the file closed."""


class SharedFile:
    """An open file's connection, with the lock that all its users take."""

    def __init__(
        self,
        db: Database,
        name: str = "zone",
        segment_rows: int = SEGMENT_ROWS,
        free_bytes: Callable[[], int] = lambda: sys.maxsize,
    ) -> None:
        self.lock = threading.RLock()
        self.readers = WeakSet[Reader]()
        self.segment_rows = segment_rows
        """The most in a segment. The simulator lowers it, so that its few quads fill many."""
        self.free_bytes = free_bytes
        """Of its disk."""
        self.failure: StorageError | None = None
        """What a reader has met, for its caller to pass on to the replica."""
        self._db = db
        self._name = name
        self._is_closed = False

    @contextmanager
    def reading(self, *, needs_database: bool = True) -> Iterator[Database]:
        """Holds the lock. It raises `WouldBlock` rather than wait on the event loop."""
        if not self.lock.acquire(blocking=may_block()):
            raise WouldBlock
        try:
            if needs_database:
                self.check_open()
            with storage_errors(self._name):
                yield self._db
        except StorageError as error:
            self.failure = error
            raise
        finally:
            self.lock.release()

    def check_open(self) -> None:
        if self._is_closed:
            raise UnavailableError("the replica that was being read has moved to another peer")

    def close(self) -> None:
        with self.lock:
            for reader in list(self.readers):
                with suppress(StorageError):
                    reader.let_go()
            self._is_closed = True
            self._db.close()
