"""The tables that share a consumer group's notifications out among its workers."""

from eventcloud.peers.storage.schema import TableSpec, WithMailbox

WORK = TableSpec(
    "work",
    """
        -- The partition of each unacknowledged notification.
        CREATE TABLE work (
            mailbox TEXT, number INT, source TEXT, PRIMARY KEY (mailbox, number)
        ) WITHOUT ROWID;
        CREATE INDEX work_by_source ON work (mailbox, source, number);
    """,
    key="mailbox, number",
    placement=WithMailbox(),
    not_exported="it is rebuilt as the notifications are loaded",
)
PARTITIONS = TableSpec(
    "partitions",
    """
        -- The partitions. A head is the first unacknowledged offset, if there is one.
        CREATE TABLE partitions (
            mailbox TEXT, source TEXT, head INT, worker TEXT, given INT, turn INT,
            PRIMARY KEY (mailbox, source)
        ) WITHOUT ROWID;
        CREATE INDEX partitions_by_worker ON partitions (mailbox, worker, head);
    """,
    key="mailbox, source",
    placement=WithMailbox(),
    not_exported="they are part of their mailbox's record",
)
