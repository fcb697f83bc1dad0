"""The two records of how far a subscription's results have been published.

The source's stream logs the mailbox offset that it has reached together with the events, and
refuses a batch that starts before it. That alone makes publishing exactly once. The mailbox has its
own record, `MailboxState.published`, which may lag. It says where to go on and what may go.

Nothing is published during a backup or a restore. A backup copies mailboxes and streams at
different moments, and a restored mailbox may give its later offsets to other results.
"""

from msgspec.structs import replace

from eventcloud.errors import AccessError
from eventcloud.limits import MIB
from eventcloud.peers.storage.operations import command
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.subscriptions.commands import OutgoingNotification
from eventcloud.peers.subscriptions.effects import NotificationsAdded
from eventcloud.peers.subscriptions.tables import deliveries, mailboxes
from eventcloud.wire.codec import Request
from eventcloud.wire.messages.append import Derived
from eventcloud.wire.messages.publishing import SourceState
from eventcloud.wire.messages.subscribing import error_notification
from eventcloud.wire.security.tokens import Grant

_REMEMBERED_MAILBOXES = 1000
_KEPT_FOR_READERS_BYTES = 32 * MIB


class RecordDerived(Request[None], frozen=True):
    """The results up to this offset are published. With an error, no more will be."""

    tag = "RecordDerived"
    mailbox: str
    offset: int
    error: str = ""


def advanced(state: SourceState, batch: Derived) -> SourceState:
    """The source's state once it has the batch. It remembers only the mailboxes last heard from."""
    others = [each for each in state.derived.items() if each[0] != batch.mailbox]
    offsets = [*others[-_REMEMBERED_MAILBOXES:], (batch.mailbox, batch.through)]
    return replace(state, derived=dict(offsets))


def check_token(tables: Tables, grant: Grant | None) -> None:
    """A subscription publishes with the token that made it, and stops when that does."""
    if grant:
        is_revoked = grant.id in tables.state.settings.revoked.split()
        if is_revoked or grant.has_expired(tables.now_ms):
            raise AccessError(grant.rejection_text(is_revoked))


@command(RecordDerived)
def record(tables: Tables, command: RecordDerived) -> None:
    """Also trims published results from a large mailbox, which may well have no other reader."""
    tables.report(NotificationsAdded([command.mailbox]))
    for state in mailboxes.states_of(tables, [command.mailbox]).values():
        state = replace(state, published=max(state.published, command.offset))
        room = min(_KEPT_FOR_READERS_BYTES, tables.state.settings.mailbox_bytes // 4)
        if state.size_bytes > room and not tables.is_being_copied(tables.now_ms):
            (state,) = mailboxes.trim(tables, [(state, state.published)])
        if command.error and (not state.failure or state.published < state.last):
            source = state.subscription.options.publish_as
            error = error_notification(source, 0, tables.now_ms, command.error, final=True)
            ending = [OutgoingNotification(0, error, True)]
            (state,) = deliveries.append(tables, [(state, [(source, ending)])])
            state = replace(state, published=state.last, failure=command.error)
        mailboxes.save(tables, state)
