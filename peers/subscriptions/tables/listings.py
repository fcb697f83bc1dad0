"""Lists a zone's sources and mailboxes for a client, without those that audits use as probes."""

from contextlib import closing

from msgspec.structs import replace

from eventcloud.peers.access import ownership
from eventcloud.peers.access.internal import is_internal
from eventcloud.peers.storage.operations import read
from eventcloud.peers.storage.sql import load
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.streams.tables import streams
from eventcloud.wire.messages.publishing import ListSources, SourceState
from eventcloud.wire.messages.subscribing import (
    BRIEF_QUERY_LENGTH,
    ListMailboxes,
    MailboxState,
    first_page,
    subscription_name,
)


@read(ListSources)
def sources(tables: Tables, request: ListSources) -> list[SourceState]:
    owned = (s for s in streams.all_states(tables) if ownership.owns_source(request.grant, s))
    return [s for s in owned if not is_internal(s.name)]


@read(ListMailboxes)
def mailbox_page(tables: Tables, request: ListMailboxes) -> list[MailboxState]:
    sql = "SELECT state FROM mailboxes WHERE id > ? ORDER BY id"
    with closing(tables.db.execute(sql, [request.after])) as rows:
        states = (load(record, MailboxState) for (record,) in rows)
        users = (s for s in states if not is_internal(subscription_name(s.subscription.id)))
        owned = (state for state in users if ownership.owns_mailbox(request.grant, state))
        return first_page(map(_shortened, owned) if request.brief else owned)[0]


def _shortened(state: MailboxState) -> MailboxState:
    held = state.subscription
    return replace(state, subscription=replace(held, query=held.query[:BRIEF_QUERY_LENGTH]))
