"""Appends notifications to mailboxes, each exactly once.

A mailbox keeps a *mark* for each source, the highest sequence that it has accepted, and drops
notifications at or below it. A stream delivers in sequence order, never splits a publication, and
after a failover starts again from its recorded progress. So that is all that "exactly once" needs.

While a mailbox replays history, live notifications are *parked*, and are accepted when it is done.
A timed subscription's events go to its timeline instead, and come back as the results of windows.
A mailbox that outgrows its quota ends, with an error as its last notification.
"""

from typing import TypeAlias

from msgspec.structs import replace

from eventcloud.peers.derived.tables import newest
from eventcloud.peers.groups.tables import partitions
from eventcloud.peers.storage.disk_space import already_acknowledged
from eventcloud.peers.storage.operations import command
from eventcloud.peers.storage.sql import (
    dump,
    load,
    with_checksum,
)
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.streams.tables.streams import is_fleeting
from eventcloud.peers.subscriptions.commands import (
    Deliver,
    ForgetMarks,
    GoLive,
    OutgoingNotification,
    Run,
)
from eventcloud.peers.subscriptions.effects import NotificationsAdded
from eventcloud.peers.subscriptions.tables import mailboxes
from eventcloud.peers.windows.tables import timelines
from eventcloud.wire.codec import decode
from eventcloud.wire.messages.subscribing import (
    MailboxState,
    StoredNotification,
    error_notification,
)

_Delivery: TypeAlias = tuple[MailboxState, list[Run]]

_EMPTY_NOTIFICATION_BYTES = 32
_MARKS = """
    SELECT mailbox, source, sequence FROM ({values})
    CROSS JOIN marks ON (mailbox, source) = (column1, column2)
"""


@command(Deliver, inline=True, disk=already_acknowledged)
def deliver(tables: Tables, command: Deliver) -> list[str]:
    tables.report(NotificationsAdded(list(command.runs)))
    tables.state.note_commit_time(command.time)
    states, taking = mailboxes.states_of(tables, list(command.runs)), []
    for mailbox, state in states.items():
        if state.replay_since_ms is None or command.replayed:
            taking.append((state, command.runs[mailbox]))
            continue
        for source, notifications in command.runs[mailbox]:
            if mailboxes.is_open(states[mailbox]):
                states[mailbox] = _park(tables, source, states[mailbox], notifications)
    states |= {state.subscription.id: state for state in _accept(tables, taking)}
    still_open = {mailbox for mailbox, state in states.items() if mailboxes.is_open(state)}
    return [mailbox for mailbox in command.runs if mailbox not in still_open]


def _park(
    tables: Tables, source: str, state: MailboxState, notifications: list[OutgoingNotification]
) -> MailboxState:
    """Sets live notifications aside until the replay is over. They count against the quota."""
    mailbox, record = state.subscription.id, dump(notifications)
    tables.db.execute("INSERT INTO parked VALUES (NULL, ?, ?, ?)", (mailbox, source, record))
    if tables.is_format_2_entry:
        return state
    size_bytes = sum(len(each.encoded) or _EMPTY_NOTIFICATION_BYTES for each in notifications)
    state = replace(state, parked_bytes=state.parked_bytes + size_bytes)
    if state.parked_bytes <= _room_bytes(tables, state, state.parked_bytes):
        return mailboxes.save(tables, state)
    tables.db.execute("DELETE FROM parked WHERE mailbox = ?", [mailbox])
    ending = _over_quota(tables, source, notifications[-1].sequence)
    return append(tables, [(replace(state, parked_bytes=0), [(source, [ending])])])[0]


@command(GoLive)
def go_live(tables: Tables, command: GoLive) -> None:
    tables.report(NotificationsAdded([command.subscription]))
    db, mailbox = tables.db, command.subscription
    if state := mailboxes.state_of(tables, mailbox):
        parked = "SELECT source, notifications FROM parked WHERE mailbox = ? ORDER BY arrival"
        for source, record in db.execute(parked, [mailbox]):
            run = source, load(record, list[OutgoingNotification])
            (state,) = _accept(tables, [(state, [run])])
        db.execute("DELETE FROM parked WHERE mailbox = ?", [mailbox])
        mailboxes.save(tables, replace(state, replay_since_ms=None, parked_bytes=0))


def _accept(tables: Tables, deliveries: list[_Delivery]) -> list[MailboxState]:
    """Appends what is above the sources' marks, with a few statements for all the mailboxes."""
    keys = [
        x for state, runs in deliveries for run in runs for x in (state.subscription.id, run[0])
    ]
    marks = {(mailbox, source): n for mailbox, source, n in tables.db.select_many(_MARKS, 2, keys)}
    fresh: list[_Delivery] = []
    for state, runs in deliveries:
        mailbox, accepted = state.subscription.id, list[Run]()
        is_open = mailboxes.is_open(state)
        for source, notifications in runs:
            mark = marks.get((mailbox, source), 0)
            marks[mailbox, source] = max(mark, notifications[-1].sequence)
            notifications = [each for each in notifications if each.sequence > mark]
            if state.subscription.options.latest and is_open:
                state, notifications = newest.keep(tables, state, source, notifications)
            elif state.timeline and is_open:
                events = [each for each in notifications if each.times_ms]
                timeline = timelines.hold(tables, state, source, events)
                state = replace(state, timeline=timeline)
                notifications = [each for each in notifications if not each.times_ms]
                if events and timeline.held_bytes > tables.state.settings.mailbox_bytes:
                    notifications.append(_over_quota(tables, source, events[-1].sequence))
                is_open = not any(each.final for each in notifications)
            accepted.append((source, notifications))
        fresh.append((state, accepted))
    rows = [x for key, mark in marks.items() for x in (*key, mark, tables.now_ms)]
    tables.db.change_many("REPLACE INTO marks {values}", 4, rows)
    return append(tables, fresh)


def append(tables: Tables, deliveries: list[_Delivery]) -> list[MailboxState]:
    """Gives notifications their offsets and stores them. Returns the states, which it has saved."""
    states, rows = [], list[object]()
    for state, runs in deliveries:
        phase, last, size_bytes, added = state.phase, state.last, state.size_bytes, []
        notifications = [(source, each) for source, some in runs for each in some]
        added_bytes = sum(len(each.encoded) for _, each in notifications)
        most_bytes = size_bytes + _room_bytes(tables, state, added_bytes)
        for source, each in notifications:
            if phase in ("ended", "closing"):
                break
            if size_bytes + len(each.encoded) > most_bytes:
                each = _over_quota(tables, source, each.sequence)
            last, size_bytes = last + 1, size_bytes + len(each.encoded)
            rows += (state.subscription.id, last, tables.now_ms, with_checksum(each.encoded))
            added.append((last, each.encoded))
            phase = "ended" if each.final else phase
            if each.final and not tables.is_format_2_entry:
                state = replace(state, failure=decode(each.encoded, StoredNotification).error or "")
        if state.subscription.options.group:
            state = partitions.add(tables, state, added)
        states.append(replace(state, phase=phase, last=last, size_bytes=size_bytes))
    tables.db.change_many("INSERT INTO mail {values}", 4, rows)
    mailboxes.save_all(tables, states)
    return states


def _room_bytes(tables: Tables, state: MailboxState, wanted_bytes: int) -> int:
    """What the quota still allows. It is measured in full only if less than wanted seems left."""
    room_bytes = tables.state.settings.mailbox_bytes - state.size_bytes
    if room_bytes >= wanted_bytes or tables.is_format_2_entry:
        return room_bytes
    return room_bytes + mailboxes.acknowledged_bytes(tables, state)


def _over_quota(tables: Tables, source: str, sequence: int) -> OutgoingNotification:
    quota = tables.state.settings.mailbox_bytes
    error = f"its unacknowledged notifications reached the mailbox_bytes limit of {quota}"
    encoded = error_notification(source, sequence, tables.now_ms, error, final=True)
    return OutgoingNotification(sequence, encoded, final=True)


def stale_marks(tables: Tables, before_ms: int) -> list[str]:
    """Unnamed sources that some mailbox has not heard from for long."""
    sql = f"SELECT DISTINCT source FROM marks WHERE {is_fleeting('source')} AND time_ms < ?"
    return tables.db.column(f"{sql} LIMIT 1000", before_ms)


@command(ForgetMarks)
def forget_marks(tables: Tables, command: ForgetMarks) -> None:
    tables.refuse_if_pinned()
    tables.db.change_many("DELETE FROM marks WHERE source IN ({values})", 1, command.sources)
