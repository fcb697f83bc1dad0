"""Checks that SQLite is new enough for all our statements. Python uses whichever the system has."""

import sqlite3
from contextlib import closing

from eventcloud.errors import StorageError

OLDEST_SQLITE = 3, 32
"""It brought `iif`, and statements with more than 999 parameters."""


def check_sqlite() -> None:
    """Refuses at the start what would otherwise fail much later, at some rare statement."""
    needed = f"eventcloud needs SQLite {'.'.join(map(str, OLDEST_SQLITE))} or later"
    found = f"this Python uses {'.'.join(map(str, sqlite3.sqlite_version_info))}"
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        raise StorageError(f"{needed}, and {found}")
    with closing(sqlite3.connect(":memory:")) as db:
        try:
            db.execute("SELECT json_array()")
        except sqlite3.OperationalError:
            raise StorageError(f"{needed} with its JSON functions; {found} without") from None
