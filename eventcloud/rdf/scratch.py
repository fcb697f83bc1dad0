"""A temporary SQLite database, for working data that may not fit in memory."""

import sqlite3


def scratch_database() -> sqlite3.Connection:
    """A private database that spills from its cache to a temporary file, and vanishes on close."""
    # A generator that owns one may be advanced from a different worker thread each time.
    database = sqlite3.connect("", check_same_thread=False)
    database.executescript("PRAGMA journal_mode = OFF; PRAGMA cache_size = -16384")  # KiB
    return database
