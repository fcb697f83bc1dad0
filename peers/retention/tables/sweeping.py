"""Deletes the history and the notifications that are past their retention."""

from eventcloud.peers.retention.commands import Sweep
from eventcloud.peers.storage.operations import command
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.streams.tables import streams
from eventcloud.peers.subscriptions.tables import mailboxes


def is_sweepable(tables: Tables, now_ms: int) -> bool:
    """Whether a `Sweep` would delete anything, and so is worth logging."""
    if tables.is_pinned(now_ms):
        return False
    return any(streams.sweepable(tables, now_ms)) or bool(mailboxes.sweepable(tables, now_ms))


@command(Sweep)
def sweep(tables: Tables, _: Sweep) -> bool:
    tables.refuse_if_pinned()
    return streams.sweep(tables) | mailboxes.sweep(tables)
