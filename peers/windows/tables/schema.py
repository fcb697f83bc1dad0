"""The tables that hold the events of open windows, and how far each source has come."""

from functools import partial

from eventcloud.peers.storage.schema import Rows, TableSpec, WithMailbox, insert_rows
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.subscriptions.tables import mailboxes


def _load_held(tables: Tables, rows: Rows) -> None:
    """Those that the mailbox held at the moment when it was copied."""
    states = mailboxes.states_of(tables, list(dict.fromkeys(row[0] for row in rows)))
    kept = [
        (mailbox, arrival, time_ms, 0, encoded)
        for mailbox, arrival, time_ms, released, encoded in rows
        if mailbox in states and (timeline := states[mailbox].timeline)
        if arrival <= timeline.arrivals and not 0 < released <= timeline.steps
    ]
    insert_rows(tables, "held", kept)


HELD = TableSpec(
    "held",
    """
        -- `released` is the step that let go of the event while a backup ran, or else 0.
        CREATE TABLE held (
            mailbox TEXT, arrival INT, time_ms INT, released INT, encoded BLOB,
            UNIQUE (mailbox, arrival)
        );
        CREATE INDEX held_by_time ON held (mailbox, time_ms, arrival);
        CREATE INDEX held_released ON held (released) WHERE released > 0;
    """,
    key="mailbox, arrival",
    placement=WithMailbox(),
    checksummed="encoded",
    load=_load_held,
)
FRONTIERS = TableSpec(
    "fronts",
    """
        -- Each source's `Frontier`.
        CREATE TABLE fronts (
            mailbox TEXT, source TEXT, time_ms INT, published_ms INT,
            PRIMARY KEY (mailbox, source)
        ) WITHOUT ROWID;
        CREATE INDEX fronts_by_age ON fronts (mailbox, published_ms);
    """,
    key="mailbox, source",
    placement=WithMailbox(),
)
EXPECTED = TableSpec(
    "expected",
    """
        -- See `expected`.
        CREATE TABLE expected (
            mailbox TEXT, key TEXT, time_ms INT, is_settled INT, PRIMARY KEY (mailbox, key)
        ) WITHOUT ROWID;
    """,
    key="mailbox, key",
    placement=WithMailbox(),
    load=partial(mailboxes.load_rows, "expected"),
)
