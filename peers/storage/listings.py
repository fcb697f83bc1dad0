"""A zone's share of a listing of mailboxes. It reads no further than its page goes."""

from contextlib import closing

from msgspec.structs import replace

from eventcloud.peers.access import owners
from eventcloud.peers.storage.mailboxes import all_states
from eventcloud.peers.storage.sql import load
from eventcloud.peers.storage.tables import Tables
from eventcloud.wire.listing import BRIEF_QUERY_LENGTH, first_page
from eventcloud.wire.requests import ListMailboxes, MailboxState


def mailbox_page(tables: Tables, request: ListMailboxes) -> list[MailboxState]:
    if request.after is None:
        return all_states(tables, request)
    sql = "SELECT state FROM mailboxes WHERE id > ? ORDER BY id"
    with closing(tables.db.execute(sql, [request.after])) as rows:
        states = (load(record, MailboxState) for (record,) in rows)
        owned = (state for state in states if owners.owns_mailbox(request.grant, state))
        return first_page(map(_brief, owned) if request.brief else owned)[0]


def _brief(state: MailboxState) -> MailboxState:
    held = state.subscription
    return replace(state, subscription=replace(held, query=held.query[:BRIEF_QUERY_LENGTH]))
