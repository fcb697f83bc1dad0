"""Gives a key whose newest result was withdrawn the one that the leader has found in its place."""

from eventcloud.peers.derived.tables import newest
from eventcloud.peers.storage.disk_space import already_acknowledged
from eventcloud.peers.storage.operations import command
from eventcloud.peers.storage.sql import with_checksum
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.subscriptions.commands import OutgoingNotification
from eventcloud.peers.subscriptions.effects import NotificationsAdded
from eventcloud.peers.subscriptions.tables import deliveries, mailboxes
from eventcloud.wire.codec import Request


class FallBack(Request[None], frozen=True):
    """It is ignored if anything has arrived for the key since its row was as `seen`."""

    tag = "FallBack"
    mailbox: str
    key: str
    seen: tuple[int, int]
    """The row's number and doubts."""
    time_ms: int
    encoded: bytes
    """A `StoredNotification`, with no rows if the key has no reading left."""


@command(FallBack, disk=already_acknowledged)
def fall_back(tables: Tables, command: FallBack) -> None:
    mailbox, key = command.mailbox, command.key
    state, row = (
        mailboxes.state_of(tables, mailbox),
        newest.rows_of(tables, mailbox, [key]).get(key),
    )
    if state and row and (row.number, row.doubts) == command.seen:
        tables.report(NotificationsAdded([mailbox]))
        row = newest.Newest(command.time_ms, state.last + 1, 0, with_checksum(command.encoded))
        newest.save(tables, mailbox, {key: row})
        deliveries.append(tables, [(state, [("", [OutgoingNotification(0, command.encoded)])])])
