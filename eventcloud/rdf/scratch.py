"""A temporary SQLite database, for working data that may not fit in memory."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from eventcloud.errors import StorageError


def scratch_database() -> sqlite3.Connection:
    """A private database that spills from its cache to a temporary file, and vanishes on close."""
    # A generator that owns one may be advanced from a different worker thread each time.
    database = sqlite3.connect("", check_same_thread=False)
    database.executescript("PRAGMA journal_mode = OFF; PRAGMA cache_size = -16384")  # KiB
    return database


@contextmanager
def scratch_space(name: str) -> Iterator[None]:
    """Names the cause if the temporary file cannot be written."""
    try:
        yield
    except sqlite3.OperationalError as error:
        raise StorageError(f"{name}: no temporary space to sort it: {error}") from None
