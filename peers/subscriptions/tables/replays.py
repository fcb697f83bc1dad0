"""What a replay reads and writes in a zone's tables: history by time, marks, and its results."""

from eventcloud.limits import MIB
from eventcloud.peers.storage.disk_space import already_acknowledged
from eventcloud.peers.storage.operations import command, read
from eventcloud.peers.storage.sql import CHECKSUM_BYTES, SIZE_BYTES
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.subscriptions.commands import (
    Deliver,
    DeliverReplayed,
    HistoryEntry,
    ListHistory,
)
from eventcloud.peers.subscriptions.tables import deliveries


@read(ListHistory)
def list_history(tables: Tables, request: ListHistory) -> list[HistoryEntry]:
    rows = tables.db.execute(
        f"""SELECT time_ms, source, last, part, substr(data, {CHECKSUM_BYTES + 1}, {SIZE_BYTES})
        FROM history INDEXED BY history_by_time
        WHERE time_ms BETWEEN ? AND ? AND (time_ms, source, last) > (?, ?, ?) AND first IS NOT NULL
        ORDER BY time_ms, source, last LIMIT ?""",
        (request.after[0], request.through_ms, *request.after, request.limit),
    )
    return [
        (ms, source, last, parts * MIB + int.from_bytes(size))
        for ms, source, last, parts, size in rows
    ]


def marks_of(tables: Tables, mailbox: str) -> dict[str, int]:
    """By source, the highest sequence that the mailbox has accepted."""
    sql = "SELECT source, sequence FROM marks WHERE mailbox = ?"
    return dict(tables.db.execute(sql, [mailbox]).fetchall())


@command(DeliverReplayed, disk=already_acknowledged)
def deliver(tables: Tables, command: DeliverReplayed) -> bool:
    delivery = Deliver({command.subscription: command.runs}, command.time, replayed=True)
    return not deliveries.deliver(tables, delivery)
