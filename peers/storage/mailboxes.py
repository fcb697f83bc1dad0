"""Mailboxes: each subscription's notifications, at offsets 1, 2, 3…

A mailbox keeps a mark for each source, the highest sequence that it has taken, and drops letters
at or below it. Streams deliver in sequence order, so that is all that "exactly once" needs.
"""

from msgspec.structs import replace

from eventcloud.errors import InputError
from eventcloud.limits import MIB
from eventcloud.peers.commands import (
    Activate,
    Deliver,
    Discard,
    ForgetMarks,
    GoLive,
    Letter,
    Reinstall,
)
from eventcloud.peers.storage.sql import (
    change_many,
    column,
    dump,
    load,
    scalar,
    seal,
    select_many,
    unseal,
)
from eventcloud.peers.storage.tables import Tables
from eventcloud.wire.codec import encode
from eventcloud.wire.requests import (
    UNNAMED,
    Acknowledge,
    FindMailbox,
    ListMailboxes,
    MailboxState,
    Note,
    Parcel,
    Subscribe,
    Subscription,
    Unsubscribe,
    subscription_name,
)

_PARCEL_NOTES = 1000
_SWEEP_NOTES = 20_000


def states_of(tables: Tables, ids: list[str]) -> dict[str, MailboxState]:
    rows = select_many(tables.db, "SELECT id, state FROM mailboxes WHERE id IN ({values})", 1, ids)
    records = dict(rows)
    return {each: load(records[each], MailboxState) for each in ids if each in records}


def all_states(tables: Tables, _: ListMailboxes | None = None) -> list[MailboxState]:
    records = column(tables.db, "SELECT state FROM mailboxes ORDER BY id")
    return [load(record, MailboxState) for record in records]


def find(tables: Tables, request: FindMailbox | Subscribe) -> MailboxState | None:
    return next((each for each in named(tables, [request.name]) if each.phase != "closing"), None)


def named(tables: Tables, names: list[str]) -> list[MailboxState]:
    sql = "SELECT state FROM mailboxes WHERE name IN ({values})"
    return [load(record, MailboxState) for (record,) in select_many(tables.db, sql, 1, names)]


def save(tables: Tables, state: MailboxState) -> MailboxState:
    row = subscription_name(state.subscription.id), state.subscription.id, dump(state)
    sql = "INSERT INTO mailboxes VALUES (?1, ?2, ?3) ON CONFLICT (id) DO UPDATE SET state = ?3"
    tables.db.execute(sql, row)
    return state


# A mailbox's life


def subscribe(tables: Tables, command: Subscribe) -> MailboxState:
    if existing := find(tables, command):
        held = existing.subscription
        same = (held.query.strip(), held.mode) == (command.query.strip(), command.mode)
        if same and not (command.replace and existing.phase == "ended"):
            return existing
        if not command.replace:
            raise InputError(
                f"subscription {command.name!r} exists with another query or mode; "
                "use --replace (replace=True) to drop it and what it has collected"
            )
        save(tables, replace(existing, phase="closing"))
    # Even a retry gets a new id if its first mailbox is gone, whose fragments may yet be removed.
    zone = tables.state
    mailbox = f"{zone.id}.{zone.epoch}.{zone.applied.index}:{command.name}"
    subscription = Subscription(mailbox, command.query, command.mode)
    state = MailboxState(subscription, "installing", command.since_ms, created_ms=tables.now_ms)
    return save(tables, state)


def activate(tables: Tables, command: Activate) -> None:
    for state in states_of(tables, command.subscriptions).values():
        if state.phase == "installing":
            save(tables, replace(state, phase="active"))


def reinstall(tables: Tables, _: Reinstall) -> None:
    for state in all_states(tables):
        if state.phase == "active":
            save(tables, replace(state, phase="installing"))


def unsubscribe(tables: Tables, command: Unsubscribe) -> None:
    for state in states_of(tables, [command.id]).values():
        save(tables, replace(state, phase="closing"))


def discard(tables: Tables, command: Discard) -> None:
    for mailbox in command.subscriptions:
        tables.db.execute("DELETE FROM mailboxes WHERE id = ?", [mailbox])
        for table in "mail", "marks", "parked":
            tables.db.execute(f"DELETE FROM {table} WHERE mailbox = ?", [mailbox])


# Mail coming in


def deliver(tables: Tables, command: Deliver) -> list[str]:
    states = states_of(tables, list(command.letters))
    for mailbox, state in states.items():
        letters = command.letters[mailbox]
        if state.replay_since_ms is None or command.replayed:
            states[mailbox] = save(tables, _take(tables, state, command.source, letters))
        elif _is_open(state):
            row = mailbox, command.source, dump(letters)
            tables.db.execute("INSERT INTO parked VALUES (NULL, ?, ?, ?)", row)
    return [each for each in command.letters if each not in states or not _is_open(states[each])]


def _is_open(state: MailboxState) -> bool:
    return state.phase in ("installing", "active")


def go_live(tables: Tables, command: GoLive) -> None:
    db, mailbox = tables.db, command.subscription
    for state in states_of(tables, [mailbox]).values():
        parked = "SELECT source, letters FROM parked WHERE mailbox = ? ORDER BY arrival"
        for source, letters in db.execute(parked, [mailbox]):
            state = _take(tables, state, source, load(letters, list[Letter]))
        db.execute("DELETE FROM parked WHERE mailbox = ?", [mailbox])
        save(tables, replace(state, replay_since_ms=None))


def mark_of(tables: Tables, mailbox: str, source: str) -> int:
    sql = "SELECT sequence FROM marks WHERE mailbox = ? AND source = ?"
    return scalar(tables.db, sql, mailbox, source) or 0


def _take(tables: Tables, state: MailboxState, source: str, letters: list[Letter]) -> MailboxState:
    mailbox, quota = state.subscription.id, tables.state.settings.mailbox_bytes
    mark, phase = mark_of(tables, mailbox, source), state.phase
    last, size_bytes = state.last, state.size_bytes
    rows: list[object] = []
    for letter in letters:
        if letter.sequence <= mark or phase in ("ended", "closing"):
            continue
        if size_bytes + len(letter.note) > quota:
            letter = _over_quota(source, letter.sequence, tables.now_ms, quota)
        last, size_bytes = last + 1, size_bytes + len(letter.note)
        rows += (mailbox, last, tables.now_ms, seal(letter.note))
        phase = "ended" if letter.final else phase
    change_many(tables.db, "INSERT INTO mail {values}", 4, rows)
    row = mailbox, source, max(mark, letters[-1].sequence), tables.now_ms
    tables.db.execute("REPLACE INTO marks VALUES (?, ?, ?, ?)", row)
    return replace(state, phase=phase, last=last, size_bytes=size_bytes)


def _over_quota(source: str, sequence: int, now_ms: int, quota: int) -> Letter:
    error = f"its unacknowledged notifications reached the mailbox_bytes limit of {quota}"
    note = Note(source, sequence, now_ms, "", error=error, final=True)
    return Letter(sequence, encode(note), final=True)


# Mail going out


def collect(tables: Tables, offsets: dict[str, int]) -> list[Parcel]:
    """What follows each offset, for as many of the mailboxes as fit one message."""
    parcels, room, states = [], MIB, states_of(tables, list(offsets))
    for mailbox in offsets:
        state = states.get(mailbox)
        if state is None or state.phase == "closing":
            parcels.append(Parcel(mailbox, offsets[mailbox], 0, [], gone=True))
            continue
        rows = tables.db.execute(
            "SELECT number, note FROM mail WHERE mailbox = ? AND number > ? ORDER BY 1 LIMIT ?",
            (mailbox, offsets[mailbox], _PARCEL_NOTES),
        )
        notes, last = [], state.last
        for last, note in rows:  # noqa: B007
            notes.append(unseal(note))
            room -= len(note)
            if room <= 0:
                break
        rows.close()
        parcels.append(Parcel(mailbox, offsets[mailbox], last - len(notes), notes))
        if room <= 0:
            break
    return parcels


def acknowledge(tables: Tables, command: Acknowledge) -> None:
    for mailbox, state in states_of(tables, list(command.offsets)).items():
        state = replace(state, acked=max(state.acked, min(state.last, command.offsets[mailbox])))
        save(tables, state if tables.is_held(tables.now_ms) else _trim(tables, state, state.acked))


def _trim(tables: Tables, state: MailboxState, through: int) -> MailboxState:
    span = state.subscription.id, through
    doomed = "FROM mail WHERE mailbox = ? AND number <= ?"
    freed = scalar(tables.db, f"SELECT total(length(note) - {len(seal(b''))}) {doomed}", *span)
    tables.db.execute(f"DELETE {doomed}", span)
    trimmed = max(state.trimmed, through)
    return replace(state, trimmed=trimmed, size_bytes=state.size_bytes - int(freed))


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
            most = state.trimmed + _SWEEP_NOTES
            first_kept = scalar(tables.db, young, state.subscription.id, cutoff_ms, most)
            through = max(state.acked, first_kept - 1 if first_kept else state.last)
            if through > state.trimmed:
                found.append((state, through))
    return found


def sweep(tables: Tables) -> bool:
    found = sweepable(tables, tables.now_ms)
    for state, through in found:
        save(tables, _trim(tables, state, through))
    return bool(found)


def stale_marks(tables: Tables, before_ms: int) -> list[str]:
    """Unnamed sources that some mailbox has not heard from for long."""
    sql = f"SELECT DISTINCT source FROM marks WHERE source GLOB '{UNNAMED}*' AND time_ms < ?"
    return column(tables.db, f"{sql} LIMIT 1000", before_ms)


def forget_marks(tables: Tables, command: ForgetMarks) -> None:
    change_many(tables.db, "DELETE FROM marks WHERE source IN ({values})", 1, command.sources)
