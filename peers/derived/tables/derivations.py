"""How far each subscription's results have been published, as its stream and its mailbox know it.

The stream logs the offset that it has reached together with the events, and refuses a batch that
starts before it. That alone makes it exactly once: the mailbox's own count only lets mail go.

Nothing is published during a backup or a restore. A backup copies mailboxes and streams at
different moments, and a restored mailbox may give its later offsets to other results.
"""

from msgspec.structs import replace

from eventcloud.errors import AccessError
from eventcloud.limits import MIB
from eventcloud.peers.access import ownership
from eventcloud.peers.derived.tables.lineage import Lineage, bookmark_of
from eventcloud.peers.storage.disk_space import IncomingBatch
from eventcloud.peers.storage.operations import command
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.streams.tables import streams
from eventcloud.peers.subscriptions.changes import NotificationsAdded
from eventcloud.peers.subscriptions.commands import OutgoingNotification
from eventcloud.peers.subscriptions.tables import deliveries, mailboxes
from eventcloud.wire.codec import Message, Request
from eventcloud.wire.messages.publishing import Append, OpenSource
from eventcloud.wire.messages.subscribing import error_notification
from eventcloud.wire.security.tokens import Grant

_PUBLISHER = "derive"
_REMEMBERED_MAILBOXES = 1000
_KEPT_FOR_READERS_BYTES = 32 * MIB


class Derived(Message, frozen=True):
    offset: int
    """The mailbox's results up to here are in the stream."""
    logged: Append | None = None
    """Without its data, if the command added to the stream."""


class Derive(Request[Derived], frozen=True):
    """Logs the results that follow offset `after`. A large batch has parts, as a post has."""

    tag = "Derive"
    source: str
    mailbox: str
    after: int
    through: int
    lineages: list[Lineage]
    """One for each publication."""
    upload: int
    part: int
    data: bytes
    grant: Grant | None

    def as_append(self) -> Append:
        """Before it has its numbers."""
        last = -self.upload
        return Append(self.source, 0, last - len(self.lineages) + 1, last, self.part, self.data)


class RecordDerived(Request[None], frozen=True):
    """The results up to this offset are published. With an error, no more will be."""

    tag = "RecordDerived"
    mailbox: str
    offset: int
    error: str = ""


@command(
    Derive, inline=lambda c: not c.part, disk=lambda c: IncomingBatch(c.source, c.part, c.data)
)
def derive(tables: Tables, command: Derive) -> Derived:
    source, grant, waiting = command.source, command.grant, command.as_append()
    state = streams.state_of(tables, source)
    reached = state.derived.get(command.mailbox, 0) if state else 0
    if reached > command.after or tables.is_being_copied(tables.now_ms):
        return Derived(max(reached, command.after))
    parts = streams.leading_parts(tables, waiting)
    if len(parts) != command.part:
        return Derived(command.after)
    if grant:
        _check_token(tables, grant)
        ownership.check_batch(b"".join([*parts, command.data]), grant)
    opening = OpenSource(source, _PUBLISHER, state.epoch if state else 0, grant)
    state = streams.open_source(tables, opening)

    others = [each for each in state.derived.items() if each[0] != command.mailbox]
    marks = dict([*others[-_REMEMBERED_MAILBOXES:], (command.mailbox, command.through)])
    state = streams.save(tables, replace(state, derived=marks))
    first, last = state.sequence + 1, state.sequence + len(command.lineages)
    streams.number_parts(tables, waiting, last)
    logged = Append(source, state.epoch, first, last, command.part, b"")
    streams.log(tables, state, replace(logged, data=command.data), bookmark_of(command.lineages))
    return Derived(command.through, logged)


def _check_token(tables: Tables, grant: Grant) -> None:
    is_revoked = grant.id in tables.state.settings.revoked.split()
    if is_revoked or grant.has_expired(tables.now_ms):
        raise AccessError(grant.rejection_text(is_revoked))


@command(RecordDerived)
def record(tables: Tables, command: RecordDerived) -> None:
    tables.report(NotificationsAdded([command.mailbox]))
    for state in mailboxes.states_of(tables, [command.mailbox]).values():
        state = replace(state, published=max(state.published, command.offset))
        room = min(_KEPT_FOR_READERS_BYTES, tables.state.settings.mailbox_bytes // 4)
        if state.size_bytes > room and not tables.is_being_copied(tables.now_ms):
            (state,) = mailboxes.trim(tables, [(state, state.published)])
        if command.error and not state.failure:
            source = state.subscription.options.publish_as
            note = error_notification(source, 0, tables.now_ms, command.error, final=True)
            (state,) = deliveries.append(
                tables, source, [(state, [OutgoingNotification(0, note, True)])]
            )
            state = replace(state, published=state.last, failure=command.error)
        mailboxes.save(tables, state)
