"""What a worker's pull does to its group's mailbox, and how that mailbox is loaded from a copy."""

from msgspec.structs import replace

from eventcloud.errors import InputError
from eventcloud.peers.access import ownership
from eventcloud.peers.groups.changes import PartitionsChanged
from eventcloud.peers.groups.tables import partitions
from eventcloud.peers.storage.operations import command
from eventcloud.peers.storage.sql import scalar, without_checksum
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.subscriptions.tables import mailboxes
from eventcloud.wire.codec import decode
from eventcloud.wire.messages.groups import Pull, Work
from eventcloud.wire.messages.subscribing import MailboxState, StoredNotification


@command(Pull, rights=["subscribe"])
def pull(tables: Tables, command: Pull) -> Work:
    tables.report(PartitionsChanged(command.id))
    if not (state := _state_of(tables, command)):
        return Work([], [], ending="it was removed or replaced")
    held = partitions.held_by(tables, command)
    lost = [lane for lane in command.kept or () if lane not in held]
    refused: list[int] = []
    if command.done:
        state, refused = partitions.acknowledge(tables, state, command)
        mailboxes.save(tables, state)
    partitions.release(tables, command.id, partitions.given_up(tables, command))
    # It must hear of a loss before it is lent anything, or a lost answer could hide a gap.
    notes = partitions.lend(tables, command) if command.room and not (lost or refused) else []
    ending = None
    if _is_over(tables, state):
        note = decode(partitions.note_at(tables, command.id, state.last), StoredNotification)
        ending = f"at publication {note.sequence} of source {note.source!r}, {note.error}"
    return Work(list(partitions.held_by(tables, command)), notes, lost, refused, ending)


def has_answer(tables: Tables, command: Pull) -> bool:
    """Whether a pull that acknowledges nothing would do or tell anything."""
    state, kept = _state_of(tables, command), command.kept or {}
    if not state or _is_over(tables, state):
        return True
    if partitions.held_by(tables, command).keys() != kept.keys():
        return True
    return bool(command.room) and bool(
        partitions.free(tables, command.id, 1)
        or any(partitions.following(tables, command.id, lane, n, 1) for lane, n in kept.items())
    )


def _is_over(tables: Tables, state: MailboxState) -> bool:
    """While it is being restored, its final note may not be there yet."""
    is_drained = state.phase == "ended" and not state.waiting
    return is_drained and _has_mail(tables, state.subscription.id, state.last)


def _has_mail(tables: Tables, mailbox: str, number: int) -> bool:
    sql = "SELECT 1 FROM mail WHERE mailbox = ? AND number = ?"
    return bool(scalar(tables.db, sql, mailbox, number))


def _state_of(tables: Tables, command: Pull) -> MailboxState | None:
    state = mailboxes.states_of(tables, [command.id]).get(command.id)
    ownership.check_mailbox(state, command.grant)
    if state and not state.subscription.options.group:
        raise InputError(f"subscription {command.name!r} is not a group")
    return state if state and state.phase != "closing" else None


def load_mail(tables: Tables, state: MailboxState, sealed: list[tuple[int, bytes]]) -> None:
    """Before these rows are inserted. A group's totals are counted anew as its mail comes in,
    since some may have been acknowledged after the mailbox was copied.
    """
    mailbox = state.subscription.id
    mail = [(n, without_checksum(note)) for n, note in sealed if not _has_mail(tables, mailbox, n)]
    state = replace(state, size_bytes=state.size_bytes + sum(len(note) for _, note in mail))
    mailboxes.save(tables, partitions.enter(tables, state, mail))
