"""What a worker's pull does to its group's mailbox, and how that mailbox is loaded from a copy."""

from msgspec.structs import replace

from eventcloud.errors import InputError
from eventcloud.peers.access import ownership
from eventcloud.peers.groups.effects import PartitionsChanged
from eventcloud.peers.groups.tables import partitions
from eventcloud.peers.storage.operations import command
from eventcloud.peers.storage.sql import without_checksum
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.subscriptions.tables import mailboxes
from eventcloud.wire.codec import decode
from eventcloud.wire.messages.groups import Pull, Work
from eventcloud.wire.messages.subscribing import MailboxState, StoredNotification


@command(Pull, rights=["subscribe"])
def pull(tables: Tables, command: Pull) -> Work:
    tables.report(PartitionsChanged([command.id]))
    if not (state := _state_of(tables, command)):
        return Work([], [], ending="it was removed or replaced")
    held = partitions.held_by(tables, command)
    lost = [partition for partition in command.kept or () if partition not in held]
    refused: list[int] = []
    if command.done:
        state, refused = partitions.acknowledge(tables, state, command)
        mailboxes.save(tables, state)
    partitions.release(tables, command.id, partitions.given_up(tables, command))
    # It must hear of a loss before it is given anything, or a lost answer could hide a gap.
    found = partitions.assign(tables, command) if command.room and not (lost or refused) else []
    ending = None
    if _is_over(tables, state):
        end = decode(partitions.notification_at(tables, command.id, state.last), StoredNotification)
        ending = f"at publication {end.sequence} of source {end.source!r}, {end.error}"
    return Work(list(partitions.held_by(tables, command)), found, lost, refused, ending)


def has_answer(tables: Tables, command: Pull) -> bool:
    """Whether a pull that acknowledges nothing would do or tell anything."""
    state, kept = _state_of(tables, command), command.kept or {}
    if not state or _is_over(tables, state):
        return True
    if partitions.held_by(tables, command).keys() != kept.keys():
        return True
    return bool(command.room) and bool(
        partitions.free(tables, command.id, 1)
        or any(
            partitions.following(tables, command.id, partition, n, 1)
            for partition, n in kept.items()
        )
    )


def _is_over(tables: Tables, state: MailboxState) -> bool:
    """Whether only its final notification is left. During a restore that may not be there yet."""
    is_drained = state.phase == "ended" and not state.waiting
    return is_drained and _has_notification(tables, state.subscription.id, state.last)


def _has_notification(tables: Tables, mailbox: str, number: int) -> bool:
    sql = "SELECT 1 FROM mail WHERE mailbox = ? AND number = ?"
    return bool(tables.db.scalar(sql, mailbox, number))


def _state_of(tables: Tables, command: Pull) -> MailboxState | None:
    state = mailboxes.state_of(tables, command.id)
    ownership.check_mailbox(state, command.grant)
    if state and not state.subscription.options.group:
        raise InputError(f"subscription {command.name!r} is not a group")
    return state if state and state.phase != "closing" else None


def load_notifications(tables: Tables, state: MailboxState, rows: list[tuple[int, bytes]]) -> None:
    """Indexes a group's copied notifications, before they are inserted.

    Its totals are counted anew, since some may have been acknowledged after its state was copied.
    """
    mailbox = state.subscription.id
    new = [(n, without_checksum(v)) for n, v in rows if not _has_notification(tables, mailbox, n)]
    state = replace(state, size_bytes=state.size_bytes + sum(len(encoded) for _, encoded in new))
    mailboxes.save(tables, partitions.add(tables, state, new))
