"""Mailboxes: each subscription's state, and its notifications at offsets 1, 2, 3…

This module creates and removes them, and reads and deletes their notifications. `deliveries`
appends those.

Invariants:

1. Offsets are given out in order, with no gap, and never twice. `last` is the newest.
2. `acked <= last`, and `trimmed <= last`. The exception is `publish_as`, which trims up to
   `published`. That comes from another zone, so after a forced recovery it may be ahead.
3. A mailbox holds the notifications after `trimmed`, up to `last`, and `size_bytes` is their size.
   A group's holds only the unacknowledged ones, which `waiting` counts. While a restore runs, the
   notifications arrive after the state.
4. `Subscribe` never leaves a name with two mailboxes that are not closing.
5. A mailbox that has ended never takes another notification, and its last one says why.
6. It has a timeline exactly if its subscription is timed, and parks only during a replay.

`save_all` asserts those that the state alone can show, and a record that breaks one is refused.
"""

from collections.abc import Iterable
from contextlib import closing

from msgspec.structs import replace

from eventcloud.errors import InputError, UnavailableError
from eventcloud.limits import MIB, take_bytes
from eventcloud.peers.access import ownership
from eventcloud.peers.access.graphs import prefixes_of
from eventcloud.peers.access.rights import is_operator
from eventcloud.peers.groups.tables import partitions
from eventcloud.peers.storage.effects import Reloaded
from eventcloud.peers.storage.operations import command, read
from eventcloud.peers.storage.schema import Rows, WithMailbox, insert_rows, tables_placed
from eventcloud.peers.storage.sql import (
    CHECKSUM_BYTES,
    dump,
    load,
    without_checksum,
)
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.subscriptions.commands import Activate, Discard, Reinstall
from eventcloud.peers.subscriptions.effects import Discarded, Subscribed, Unsubscribed
from eventcloud.wire.messages import subscribing
from eventcloud.wire.messages.diagnosis import GetHoldup
from eventcloud.wire.messages.fields import UNNAMED
from eventcloud.wire.messages.subscribing import MailboxState, NotificationBatch, subscription_name
from eventcloud.wire.messages.timeline import Timeline
from eventcloud.wire.messages.webhooks import (
    ReportWebhook,
    StopWebhook,
    refuse_other_readers,
    webhook_of,
)
from eventcloud.wire.security.tokens import Grant

_BATCH_SIZE = 1000
_SWEEP_SIZE = 20_000
_SPANS = """
    FROM ({values}) CROSS JOIN mail ON mailbox = column1 AND number > column2 AND number <= column3
"""


def states_of(tables: Tables, ids: list[str]) -> dict[str, MailboxState]:
    """Those of the mailboxes that exist, in the order given."""
    rows = tables.db.select_many("SELECT id, state FROM mailboxes WHERE id IN ({values})", 1, ids)
    records = dict(rows)
    return {each: load(records[each], MailboxState) for each in ids if each in records}


def state_of(tables: Tables, mailbox: str) -> MailboxState | None:
    return states_of(tables, [mailbox]).get(mailbox)


def all_states(tables: Tables) -> list[MailboxState]:
    return tables.db.load_all(MailboxState, "SELECT state FROM mailboxes ORDER BY id")


def unnamed_ids(tables: Tables) -> list[str]:
    return tables.db.column(f"SELECT id FROM mailboxes WHERE name GLOB '{UNNAMED}*' ORDER BY id")


@read(subscribing.FindMailbox, inline=True, rights=["subscribe"])
def find(
    tables: Tables, request: subscribing.FindMailbox | subscribing.Subscribe | GetHoldup
) -> MailboxState | None:
    state = next((each for each in named(tables, [request.name]) if each.phase != "closing"), None)
    ownership.check_mailbox(state, request.grant)
    return state


def named(tables: Tables, names: list[str]) -> list[MailboxState]:
    """All mailboxes with these names, closing ones too."""
    sql = "SELECT state FROM mailboxes WHERE name IN ({values})"
    return [load(record, MailboxState) for (record,) in tables.db.select_many(sql, 1, names)]


def is_open(state: MailboxState) -> bool:
    """Whether it still takes notifications."""
    return state.phase in ("installing", "active")


def is_live(state: MailboxState) -> bool:
    """Whether it is open, and has no replay left to do."""
    return is_open(state) and state.replay_since_ms is None


def is_possible(state: MailboxState) -> bool:
    """Whether it keeps those of the invariants that the state alone can show."""
    options = state.subscription.options
    return (
        state.acked <= state.last
        and state.trimmed <= max(state.last, state.published)
        and (state.waiting == 0 or (state.waiting > 0 and options.group))
        and (state.timeline is None) == (options.timing is None)
        and (not state.parked_bytes or state.replay_since_ms is not None)
    )


def save(tables: Tables, state: MailboxState) -> MailboxState:
    save_all(tables, [state])
    return state


def save_all(tables: Tables, states: Iterable[MailboxState]) -> None:
    rows: list[object] = []
    for state in states:
        assert is_possible(state)
        rows += subscription_name(state.subscription.id), state.subscription.id, dump(state)
    sql = "INSERT INTO mailboxes {values} ON CONFLICT (id) DO UPDATE SET state = excluded.state"
    tables.db.change_many(sql, 3, rows)


def load_rows(table: str, tables: Tables, rows: Rows) -> None:
    """Loads a table's rows, but not those of a mailbox that is newer than the copy of them all."""
    states = states_of(tables, list(dict.fromkeys(row[0] for row in rows)))
    insert_rows(tables, table, [row for row in rows if row[0] in states])


# Creating and removing


@command(subscribing.Subscribe, inline=True)
def subscribe(tables: Tables, command: subscribing.Subscribe) -> MailboxState:
    state = _create_or_resume(tables, command)
    tables.report(Subscribed(state))
    return state


def _create_or_resume(tables: Tables, command: subscribing.Subscribe) -> MailboxState:
    grant, attachment = command.grant, command.attachment or b""
    owner, prefixes = ownership.holder_of(grant), prefixes_of(grant)
    inherited = None
    if existing := find(tables, command):
        if command.to_read:
            refuse_other_readers(existing)
        held, owner = existing.subscription, existing.owner
        same = held.is_of(command.query, command.mode, command.options)
        is_narrower = held.graph_prefixes != prefixes and not is_operator(grant)
        if same and not (command.replace and (existing.phase == "ended" or is_narrower)):
            return _resume(tables, existing, command)
        if not command.replace:
            difference = held.difference_from(command.query, command.mode, command.options)
            raise InputError(
                f"subscription {command.name!r} exists with {difference}; "
                "use --replace (replace=True) to drop it and what it has collected"
            )
        if not (is_narrower or tables.is_format_2_entry) and _only_retimes(existing, command):
            retimed = replace(existing, subscription=replace(held, options=command.options))
            return save(tables, replace(retimed, attachment=attachment, grant=grant))
        inherited = existing if command.keeps_mail and not is_narrower else None
        if inherited and tables.is_being_copied(tables.now_ms):
            raise UnavailableError(f"a backup is running, so {command.name!r} cannot be changed")
        save(tables, replace(existing, phase="closing"))
    # Even a retry gets a new id if its first mailbox is gone, whose fragments may yet be removed.
    zone = tables.state
    mailbox = f"{zone.id}.{zone.epoch}.{zone.applied.index}:{command.name}"
    subscription = subscribing.StoredSubscription(
        mailbox, command.query, command.mode, prefixes, command.options
    )
    state = MailboxState(subscription, "installing", command.since_ms, created_ms=tables.now_ms)
    timeline = Timeline() if command.options.timing else None
    state = replace(state, attachment=attachment, owner=owner, grant=grant, timeline=timeline)
    return save(tables, _inherit(tables, state, inherited) if inherited else state)


def _only_retimes(state: MailboxState, command: subscribing.Subscribe) -> bool:
    is_retimed = state.subscription.is_retimed_by(command.query, command.mode, command.options)
    return is_retimed and is_open(state) and (command.since_ms is None or command.keeps_mail)


def _inherit(tables: Tables, state: MailboxState, old: MailboxState) -> MailboxState:
    """Moves the notifications over. With the marks, the replay repeats none of them."""
    options = old.subscription.options, state.subscription.options
    if not is_open(old) or any(each.group or each.publish_as for each in options):
        return state
    for table in "mail", "marks":
        ids = state.subscription.id, old.subscription.id
        tables.db.execute(f"UPDATE {table} SET mailbox = ? WHERE mailbox = ?", ids)
    sinces = [ms for ms in (state.replay_since_ms, old.replay_since_ms) if ms is not None]
    kept = {name: getattr(old, name) for name in ("last", "acked", "trimmed", "size_bytes")}
    return replace(state, replay_since_ms=min(sinces, default=None), **kept)


def _resume(tables: Tables, state: MailboxState, command: subscribing.Subscribe) -> MailboxState:
    if command.attachment is not None:
        changed = replace(state, attachment=command.attachment, grant=command.grant)
        old, new = webhook_of(state), webhook_of(changed)
        if old != new:
            is_served = old and new and old.url == new.url and state.webhook_error is not None
            changed = replace(changed, webhook_error="" if is_served else None)
        return save(tables, changed)
    # An operator who only looks in must not revive the webhook of a revoked token.
    if command.grant != state.grant and ownership.belongs_to_holder(command.grant, state):
        return save(tables, replace(state, grant=command.grant))
    return state


@command(Activate, inline=True)
def activate(tables: Tables, command: Activate) -> None:
    states = states_of(tables, command.subscriptions).values()
    save_all(tables, [replace(s, phase="active") for s in states if s.phase == "installing"])


@command(Reinstall)
def reinstall(tables: Tables, _: Reinstall) -> None:
    tables.report(Reloaded("mailboxes"))
    states = all_states(tables)
    save_all(tables, [replace(s, phase="installing") for s in states if s.phase == "active"])


@command(subscribing.Unsubscribe, rights=["subscribe"])
def unsubscribe(tables: Tables, command: subscribing.Unsubscribe) -> None:
    tables.report(Unsubscribed([command.id]))
    if state := state_of(tables, command.id):
        ownership.check_mailbox(state, command.grant)
        save(tables, replace(state, phase="closing"))


@command(StopWebhook, rights=["admin"])
def stop_webhook(tables: Tables, command: StopWebhook) -> None:
    if (state := state_of(tables, command.id)) and webhook_of(state) == command.webhook:
        attachment = replace(command.webhook, stopped=True).to_attachment()
        save(tables, replace(state, attachment=attachment))


@command(ReportWebhook, rights=["admin"])
def report_webhook(tables: Tables, command: ReportWebhook) -> None:
    if (state := state_of(tables, command.id)) and webhook_of(state) == command.webhook:
        save(tables, replace(state, webhook_error=command.error))


@command(Discard)
def discard(tables: Tables, command: Discard) -> None:
    tables.report(Discarded(command.subscriptions))
    for mailbox in command.subscriptions:
        tables.db.execute("DELETE FROM mailboxes WHERE id = ?", [mailbox])
        for table in tables_placed(WithMailbox):
            tables.db.execute(f"DELETE FROM {table.name} WHERE mailbox = ?", [mailbox])


# Reading and acknowledging


def collect(
    tables: Tables, offsets: dict[str, int], grant: Grant | None = None
) -> list[NotificationBatch]:
    """What follows each offset, for as many of the mailboxes as fit one message.

    Ids can be guessed before they exist, so only here can a reader be told from a stranger.
    """
    states, spans, room = states_of(tables, list(offsets)), list[object](), MIB
    batches: dict[str, NotificationBatch] = {}
    for mailbox, asked in offsets.items():
        state = states.get(mailbox)
        if state is None or state.phase == "closing" or not ownership.owns_mailbox(grant, state):
            batches[mailbox] = NotificationBatch(mailbox, asked, 0, [], gone=True)
        elif asked >= state.last or state.subscription.options.group:  # its workers pull
            batches[mailbox] = NotificationBatch(mailbox, asked, min(asked, state.last), [])
        elif state.size_bytes <= room:  # all that it holds would fit, so it needs no measuring
            after, room = max(asked, state.trimmed), room - state.size_bytes
            batches[mailbox] = NotificationBatch(mailbox, asked, after, [])
            spans += (mailbox, after, after + _BATCH_SIZE)
        else:
            batches[mailbox] = _measured_batch(tables, state, asked, room)
            break
    in_order = f"SELECT mailbox, encoded {_SPANS} ORDER BY number"
    for mailbox, stored in tables.db.select_many(in_order, 3, spans):
        batches[mailbox].notifications.append(without_checksum(stored))
    for mailbox, batch in batches.items():
        if not batch.gone and webhook_of(states[mailbox]):
            batches[mailbox] = replace(batch, has_webhook=True)
    return list(batches.values())


def _measured_batch(
    tables: Tables, state: MailboxState, asked: int, room: int
) -> NotificationBatch:
    """Reads notifications one by one, until they fill the room that is left in the message."""
    mailbox = state.subscription.id
    sql = "SELECT number, encoded FROM mail WHERE mailbox = ? AND number > ? ORDER BY 1 LIMIT ?"
    with closing(tables.db.execute(sql, (mailbox, asked, _BATCH_SIZE))) as cursor:
        rows = take_bytes(cursor, room, lambda row: len(row[1]))
    after = rows[-1][0] - len(rows) if rows else state.last
    return NotificationBatch(mailbox, asked, after, [without_checksum(each) for _, each in rows])


@command(subscribing.Acknowledge)
def acknowledge(tables: Tables, command: subscribing.Acknowledge) -> None:
    states = [
        replace(state, acked=max(state.acked, min(state.last, command.offsets[mailbox])))
        for mailbox, state in states_of(tables, list(command.offsets)).items()
    ]
    for state in states:
        ownership.check_mailbox(state, command.grant)
        if state.subscription.options.group:
            name = subscription_name(state.subscription.id)
            raise InputError(f"{name!r} is a group: only its workers acknowledge, by batch")
    if command.by_reader:
        states = [state for state in states if not webhook_of(state)]
    if not tables.is_pinned(tables.now_ms):
        states = trim(tables, [(state, _deletable(state, state.acked)) for state in states])
    save_all(tables, states)


def _deletable(state: MailboxState, offset: int) -> int:
    """How far towards the offset it may delete: `publish_as` results stay until published."""
    return min(offset, state.published) if state.subscription.options.publish_as else offset


def acknowledged_bytes(tables: Tables, state: MailboxState) -> int:
    """The size of what is acknowledged, and stays only because a backup or a replay pins it."""
    through = _deletable(state, state.acked)
    if through <= state.trimmed or state.subscription.options.group:
        return 0
    sql = f"SELECT total(length(encoded) - {CHECKSUM_BYTES}) FROM mail WHERE mailbox = ? AND number"
    if through - state.trimmed <= state.last - through:  # measures whichever part is shorter
        return int(tables.db.scalar(f"{sql} <= ?", state.subscription.id, through))
    return state.size_bytes - int(tables.db.scalar(f"{sql} > ?", state.subscription.id, through))


def trim(tables: Tables, throughs: list[tuple[MailboxState, int]]) -> list[MailboxState]:
    """Deletes each mailbox's notifications up to an offset. The caller saves the new states."""
    spans = [x for state, through in throughs for x in (state.subscription.id, 0, through)]
    sizes = f"SELECT mailbox, sum(length(encoded) - {CHECKSUM_BYTES}) {_SPANS} GROUP BY 1"
    freed = dict(tables.db.select_many(sizes, 3, spans))
    doomed = f"DELETE FROM mail WHERE rowid IN (SELECT mail.rowid {_SPANS})"
    tables.db.change_many(doomed, 3, spans)
    return [
        replace(
            state,
            trimmed=max(state.trimmed, through),
            size_bytes=state.size_bytes - freed.get(state.subscription.id, 0),
        )
        for state, through in throughs
    ]


# Retention


def sweepable(tables: Tables, now_ms: int) -> list[tuple[MailboxState, int]]:
    """Mailboxes with notifications that are acknowledged or too old, and the last such offset."""
    cutoff_ms = now_ms - int(tables.state.settings.mailbox_s * 1000)
    young = """
        SELECT number FROM mail WHERE mailbox = ? AND (time_ms >= ? OR number > ?)
        ORDER BY number LIMIT 1
    """
    found = []
    for state in all_states(tables):
        if state.trimmed < state.last:
            most = state.trimmed + _SWEEP_SIZE
            first_kept = tables.db.scalar(young, state.subscription.id, cutoff_ms, most)
            last_old = first_kept - 1 if first_kept else state.last
            if (through := _deletable(state, max(state.acked, last_old))) > state.trimmed:
                found.append((state, through))
    return found


def sweep(tables: Tables) -> bool:
    """Deletes some of what is `sweepable`. Returns whether there was any."""
    found = sweepable(tables, tables.now_ms)
    groups = [each for each in found if each[0].subscription.options.group]
    save_all(tables, trim(tables, [f for f in found if not f[0].subscription.options.group]))
    save_all(tables, [partitions.expire(tables, *each) for each in groups])
    return bool(found)
