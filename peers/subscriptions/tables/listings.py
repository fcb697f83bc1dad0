"""Lists a zone's sources and mailboxes for a client, without those that audits use as probes."""

from contextlib import closing
from itertools import islice, takewhile

from msgspec.structs import replace

from eventcloud.peers.access import ownership
from eventcloud.peers.access.internal import is_internal
from eventcloud.peers.storage.operations import read
from eventcloud.peers.storage.sql import load
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.streams.commands import NextSources
from eventcloud.peers.streams.tables import streams
from eventcloud.wire.messages.dead_letters import SOURCE_PREFIX
from eventcloud.wire.messages.fields import UNNAMED, fits_source
from eventcloud.wire.messages.publishing import ListSources, SourceState
from eventcloud.wire.messages.subscribing import (
    BRIEF_QUERY_LENGTH,
    ListMailboxes,
    MailboxState,
    first_page,
    subscription_name,
)
from eventcloud.wire.messages.webhooks import trouble_of

_RATE_OVER_S = 60


@read(ListSources)
def sources(tables: Tables, request: ListSources) -> list[SourceState]:
    owned = (s for s in streams.all_states(tables) if ownership.owns_source(request.grant, s))
    return [s for s in owned if not is_internal(s.name)]


@read(NextSources)
def next_sources(tables: Tables, request: NextSources) -> list[tuple[SourceState, float]]:
    page, found = request.page, list[SourceState]()
    start = page.pattern.partition("*")[0]
    sql = "SELECT name, state FROM sources WHERE name > ? AND name >= ? AND name < ? ORDER BY name"
    for prefix in "", SOURCE_PREFIX:
        bounds = prefix + page.after, prefix + start, prefix + start + "\U0010ffff"
        with closing(tables.db.execute(sql, bounds)) as rows:
            states = (
                load(record, SourceState)
                for name, record in rows
                if not name.startswith((UNNAMED, SOURCE_PREFIX), len(prefix))
                and fits_source(page.pattern, name.removeprefix(prefix))
            )
            found += islice((s for s in states if ownership.owns_source(page.grant, s)), page.limit)
    return [(each, _rate(tables, each, request.now_ms)) for each in found]


def _rate(tables: Tables, state: SourceState, now_ms: int) -> float:
    """It is read from the history, so it goes back no further than that does."""
    span_s = min(_RATE_OVER_S, tables.state.settings.history_s) or _RATE_OVER_S
    if state.time_ms < (since_ms := now_ms - 1000 * span_s):
        return 0
    sql = (
        "SELECT first, time_ms FROM history WHERE source = ? AND first NOT NULL ORDER BY last DESC"
    )
    with closing(tables.db.execute(sql, [state.name])) as rows:
        firsts = [first for first, _ in takewhile(lambda row: row[1] >= since_ms, rows)]
    return (state.sequence + 1 - firsts[-1]) / span_s if firsts else 0


@read(ListMailboxes)
def mailbox_page(tables: Tables, request: ListMailboxes) -> list[MailboxState]:
    sql = "SELECT state FROM mailboxes WHERE id > ? ORDER BY id"
    with closing(tables.db.execute(sql, [request.after])) as rows:
        states = (load(record, MailboxState) for (record,) in rows)
        users = (s for s in states if not is_internal(subscription_name(s.subscription.id)))
        owned = (state for state in users if ownership.owns_mailbox(request.grant, state))
        owned = (state for state in owned if not request.troubled or trouble_of(state))
        return first_page(map(_shortened, owned) if request.brief else owned)[0]


def _shortened(state: MailboxState) -> MailboxState:
    held = state.subscription
    return replace(state, subscription=replace(held, query=held.query[:BRIEF_QUERY_LENGTH]))
