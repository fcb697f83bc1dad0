"""Brings a zone's file from storage format 2 to the current one, when it is first opened.

It is one transaction, which also sets the file's `user_version`, so an interrupted migration
leaves the file as it was. Each replica migrates by itself, at whatever point of the log it had
reached, and audits then compare the replicas byte for byte. So for every entry that the old release
logged, applying it and then migrating must give the same rows as migrating and then applying it.

The journal and backups need no step: they hold messages, whose new fields have defaults.
"""

from collections.abc import Callable
from sqlite3 import Connection
from typing import Any

from eventcloud.peers.matching.commands import Fragments
from eventcloud.peers.quads.tables.terms import add_missing_magnitudes
from eventcloud.peers.storage.disk import FORMAT_VERSION, Disk
from eventcloud.peers.storage.sql import dump, load, scalar
from eventcloud.peers.subscriptions.commands import OutgoingNotification
from eventcloud.wire.messages.publishing import SourceState
from eventcloud.wire.messages.subscribing import MailboxState

_MESSAGES: dict[tuple[str, str], Any] = {
    ("sources", "state"): SourceState,
    ("mailboxes", "state"): MailboxState,
    ("fragments", "record"): Fragments,
    ("parked", "letters"): list[OutgoingNotification],
}
"""The columns that commands encode themselves. The others hold bytes from log entries."""
_PAGE_ROWS = 256


def migrate(disk: Disk, db: Connection) -> None:
    if scalar(db, "PRAGMA user_version") == FORMAT_VERSION:
        return
    db.execute("BEGIN")
    for step in _STEPS:
        step(db)
    db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
    disk.commit(db)


def _encode_again(db: Connection) -> None:
    """Writes out the fields that messages have gained, as a command that saves them now does."""
    for (table, column), kind in _MESSAGES.items():
        key = "name" if table == "sources" else "rowid"
        page = f"SELECT {key}, {column} FROM {table} WHERE {key} > ? ORDER BY 1 LIMIT {_PAGE_ROWS}"
        after = "" if table == "sources" else 0
        while rows := db.execute(page, [after]).fetchall():
            encoded = [(dump(load(record, kind)), each) for each, record in rows]
            db.executemany(f"UPDATE {table} SET {column} = ? WHERE {key} = ?", encoded)
            after = rows[-1][0]


_STEPS: tuple[Callable[[Connection], None], ...] = (_encode_again, add_missing_magnitudes)
