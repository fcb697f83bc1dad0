"""The tables that hold mailboxes and their notifications."""

from msgspec.structs import replace

from eventcloud.peers.groups.tables import partitions, pulls
from eventcloud.peers.storage.commands import Export, ZoneRecords
from eventcloud.peers.storage.schema import (
    ByName,
    Rows,
    TableSpec,
    WithMailbox,
    insert_rows,
    page_of,
    rows_of,
)
from eventcloud.peers.storage.sql import load
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.subscriptions.effects import NotificationsAdded
from eventcloud.peers.subscriptions.tables import mailboxes
from eventcloud.wire.codec import encode
from eventcloud.wire.messages.subscribing import MailboxState


def _export_mailboxes(tables: Tables, request: Export) -> ZoneRecords:
    """A mailbox, its marks and its partitions are one record: they must be of the same moment."""
    rows, key = page_of(rows_of(tables, "mailboxes", "name, id", request.key or ()))
    for row in rows:
        marks = tables.db.execute("SELECT * FROM marks WHERE mailbox = ?", [row[1]]).fetchall()
        row += [marks, *partitions.assigned(tables, row[1])]
    return ZoneRecords(encode(rows), key)


def _load_mailboxes(tables: Tables, rows: Rows) -> None:
    for _, mailbox, record, marks, *assigned in rows:
        if not mailboxes.state_of(tables, mailbox):
            state = replace(load(record, MailboxState), parked_bytes=0)  # its replay starts over
            if state.subscription.options.group:  # see `pulls.load_notifications`
                state = replace(state, size_bytes=0, waiting=0)
            if not mailboxes.is_possible(state):
                raise ValueError(f"the state of mailbox {mailbox!r} contradicts itself")
            mailboxes.save(tables, state)
            insert_rows(tables, "partitions", assigned)
            insert_rows(tables, "marks", marks)


def _load_notifications(tables: Tables, rows: Rows) -> None:
    # Notifications that came after their mailbox was copied will be delivered again.
    states = mailboxes.states_of(tables, list(dict.fromkeys(row[0] for row in rows)))
    rows = [row for row in rows if row[0] in states and row[1] <= states[row[0]].last]
    for mailbox, state in states.items():
        if state.subscription.options.group:
            pulls.load_notifications(
                tables, state, [(row[1], row[3]) for row in rows if row[0] == mailbox]
            )
    insert_rows(tables, "mail", rows)
    tables.report(NotificationsAdded(list(states)))


MAILBOXES = TableSpec(
    "mailboxes",
    """
        CREATE TABLE mailboxes (name TEXT, id TEXT UNIQUE, state BLOB);
        CREATE INDEX mailboxes_by_name ON mailboxes (name);
    """,
    key="id",
    placement=ByName("name"),
    checksummed="state",
    export=_export_mailboxes,
    load=_load_mailboxes,
)
NOTIFICATIONS = TableSpec(
    "mail",
    """
        -- The notifications; `number` is the offset. Logs and backups refer to the table's name.
        CREATE TABLE mail (
            mailbox TEXT, number INT, time_ms INT, encoded BLOB, UNIQUE (mailbox, number)
        );
    """,
    key="mailbox, number",
    placement=WithMailbox(),
    checksummed="encoded",
    load=_load_notifications,
)
MARKS = TableSpec(
    "marks",
    """
        -- The highest sequence that a mailbox has taken from each source.
        CREATE TABLE marks (
            mailbox TEXT, source TEXT, sequence INT, time_ms INT, PRIMARY KEY (mailbox, source)
        ) WITHOUT ROWID;
    """,
    key="mailbox, source",
    placement=WithMailbox(),
    not_exported="they are part of their mailbox's record",
)
PARKED = TableSpec(
    "parked",
    """
        -- Live matches that wait for a replay to end, in order of arrival.
        CREATE TABLE parked (
            arrival INTEGER PRIMARY KEY, mailbox TEXT, source TEXT, notifications BLOB
        );
        CREATE INDEX parked_by_mailbox ON parked (mailbox);
    """,
    key="arrival",
    placement=WithMailbox(),
    checksummed="notifications",
    not_exported="the replay starts over, and finds these in the history",
)
