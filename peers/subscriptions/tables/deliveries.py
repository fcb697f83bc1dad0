"""Mail coming in to mailboxes.

A mailbox keeps a mark for each source, the highest sequence that it has taken, and drops letters
at or below it. Streams deliver in sequence order, so that is all that "exactly once" needs.
"""

from msgspec.structs import replace

from eventcloud.peers.groups.tables import partitions
from eventcloud.peers.storage.disk_space import finishing
from eventcloud.peers.storage.operations import command
from eventcloud.peers.storage.sql import (
    change_many,
    column,
    dump,
    load,
    select_many,
    with_checksum,
)
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.streams.tables.streams import is_fleeting
from eventcloud.peers.subscriptions.changes import NotificationsAdded
from eventcloud.peers.subscriptions.commands import (
    Deliver,
    ForgetMarks,
    GoLive,
    OutgoingNotification,
)
from eventcloud.peers.subscriptions.tables.mailboxes import (
    acknowledged_bytes,
    is_live,
    is_open,
    save,
    save_all,
    states_of,
)
from eventcloud.peers.windows.commands import AdvanceWatermark, EmitWindowResults
from eventcloud.peers.windows.tables import timelines
from eventcloud.wire.messages.subscribing import MailboxState, error_notification
from eventcloud.wire.messages.timeline import Timeline

_BARE_LETTER_BYTES = 32
_MARKS = """
    SELECT mailbox, sequence FROM ({values})
    CROSS JOIN marks ON (mailbox, source) = (column1, column2)
"""


@command(Deliver, inline=True, disk=finishing)
def deliver(tables: Tables, command: Deliver) -> list[str]:
    tables.report(NotificationsAdded(list(command.notifications)))
    states, taking = states_of(tables, list(command.notifications)), []
    for mailbox, state in states.items():
        letters = command.notifications[mailbox]
        if state.replay_since_ms is None or command.replayed:
            taking.append((state, letters))
        elif is_open(state):
            states[mailbox] = _park(tables, command.source, state, letters)
    states |= {state.subscription.id: state for state in _take(tables, command.source, taking)}
    return [
        each for each in command.notifications if each not in states or not is_open(states[each])
    ]


def _park(
    tables: Tables, source: str, state: MailboxState, letters: list[OutgoingNotification]
) -> MailboxState:
    mailbox = state.subscription.id
    tables.db.execute("INSERT INTO parked VALUES (NULL, ?, ?, ?)", (mailbox, source, dump(letters)))
    if tables.is_format_2_entry:
        return state
    size_bytes = sum(len(letter.encoded) or _BARE_LETTER_BYTES for letter in letters)
    state = replace(state, parked_bytes=state.parked_bytes + size_bytes)
    if state.parked_bytes <= _room_bytes(tables, state, state.parked_bytes):
        return save(tables, state)
    tables.db.execute("DELETE FROM parked WHERE mailbox = ?", [mailbox])
    ending = _over_quota(tables, source, letters[-1].sequence)
    return append(tables, source, [(replace(state, parked_bytes=0), [ending])])[0]


@command(GoLive)
def go_live(tables: Tables, command: GoLive) -> None:
    tables.report(NotificationsAdded([command.subscription]))
    db, mailbox = tables.db, command.subscription
    for state in states_of(tables, [mailbox]).values():
        parked = "SELECT source, letters FROM parked WHERE mailbox = ? ORDER BY arrival"
        for source, letters in db.execute(parked, [mailbox]):
            (state,) = _take(tables, source, [(state, load(letters, list[OutgoingNotification]))])
        db.execute("DELETE FROM parked WHERE mailbox = ?", [mailbox])
        save(tables, replace(state, replay_since_ms=None, parked_bytes=0))


def _take(
    tables: Tables, source: str, deliveries: list[tuple[MailboxState, list[OutgoingNotification]]]
) -> list[MailboxState]:
    """Puts one source's letters into their mailboxes, with a few statements for them all."""
    keys = [x for state, _ in deliveries for x in (state.subscription.id, source)]
    marks, new_marks = dict(select_many(tables.db, _MARKS, 2, keys)), list[object]()
    fresh: list[tuple[MailboxState, list[OutgoingNotification]]] = []
    for state, letters in deliveries:
        mailbox, timing = state.subscription.id, state.subscription.options.timing
        mark = marks.get(mailbox, 0)
        new_marks += (mailbox, source, max(mark, letters[-1].sequence), tables.now_ms)
        letters = [letter for letter in letters if letter.sequence > mark]
        if timing and state.timeline and is_open(state):
            events = [letter for letter in letters if letter.stamp]
            timeline = timelines.hold(tables, mailbox, timing, state.timeline, source, events)
            state, letters = replace(state, timeline=timeline), [e for e in letters if not e.stamp]
            if events and timeline.held_bytes > tables.state.settings.mailbox_bytes:
                letters.append(_over_quota(tables, source, events[-1].sequence))
        fresh.append((state, letters))
    change_many(tables.db, "REPLACE INTO marks {values}", 4, new_marks)
    return append(tables, source, fresh)


def append(
    tables: Tables, source: str, deliveries: list[tuple[MailboxState, list[OutgoingNotification]]]
) -> list[MailboxState]:
    states, mail = [], list[object]()
    for state, letters in deliveries:
        phase, last, size_bytes, notes = state.phase, state.last, state.size_bytes, []
        added_bytes = sum(len(letter.encoded) for letter in letters)
        most_bytes = size_bytes + _room_bytes(tables, state, added_bytes)
        for letter in letters:
            if phase in ("ended", "closing"):
                break
            if size_bytes + len(letter.encoded) > most_bytes:
                letter = _over_quota(tables, source, letter.sequence)
            last, size_bytes = last + 1, size_bytes + len(letter.encoded)
            mail += (state.subscription.id, last, tables.now_ms, with_checksum(letter.encoded))
            notes.append((last, letter.encoded))
            phase = "ended" if letter.final else phase
        if state.subscription.options.group:
            state = partitions.enter(tables, state, notes)
        states.append(replace(state, phase=phase, last=last, size_bytes=size_bytes))
    change_many(tables.db, "INSERT INTO mail {values}", 4, mail)
    save_all(tables, states)
    return states


def _room_bytes(tables: Tables, state: MailboxState, wanted_bytes: int) -> int:
    """What the quota still allows. It is measured in full only if less than wanted seems left."""
    room_bytes = tables.state.settings.mailbox_bytes - state.size_bytes
    if room_bytes >= wanted_bytes or tables.is_format_2_entry:
        return room_bytes
    return room_bytes + acknowledged_bytes(tables, state)


def _over_quota(tables: Tables, source: str, sequence: int) -> OutgoingNotification:
    quota = tables.state.settings.mailbox_bytes
    error = f"its unacknowledged notifications reached the mailbox_bytes limit of {quota}"
    note = error_notification(source, sequence, tables.now_ms, error, final=True)
    return OutgoingNotification(sequence, note, final=True)


@command(AdvanceWatermark, inline=True)
def advance(tables: Tables, command: AdvanceWatermark) -> Timeline | None:
    for state in states_of(tables, [command.subscription]).values():
        timing, timeline = state.subscription.options.timing, state.timeline
        if timing and timeline and is_live(state):
            watermark_ms = max(timeline.watermark_ms, command.watermark_ms)
            timeline = replace(timeline, watermark_ms=watermark_ms)
            timeline = timelines.following_clock(tables, command.subscription, timing, timeline)
            return save(tables, replace(state, timeline=timeline)).timeline
    return None


@command(EmitWindowResults, disk=finishing)
def conclude(tables: Tables, command: EmitWindowResults) -> bool:
    tables.report(NotificationsAdded([command.subscription]))
    for state in states_of(tables, [command.subscription]).values():
        if state.timeline and is_live(state) and state.timeline.steps == command.step:
            state = replace(state, timeline=timelines.concluded(tables, state.timeline, command))
            return is_live(append(tables, "", [(state, command.notifications)])[0])
    return False


def stale_marks(tables: Tables, before_ms: int) -> list[str]:
    """Unnamed sources that some mailbox has not heard from for long."""
    sql = f"SELECT DISTINCT source FROM marks WHERE {is_fleeting('source')} AND time_ms < ?"
    return column(tables.db, f"{sql} LIMIT 1000", before_ms)


@command(ForgetMarks)
def forget_marks(tables: Tables, command: ForgetMarks) -> None:
    tables.refuse_if_pinned()
    change_many(tables.db, "DELETE FROM marks WHERE source IN ({values})", 1, command.sources)
