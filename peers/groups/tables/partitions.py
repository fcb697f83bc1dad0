"""A consumer group's mail, by source: who has been lent each lane, and what is unacknowledged.

An acknowledgement deletes its notifications at once, so a group's mailbox holds exactly what is
still to be done, wherever it is copied to. `work` only indexes that mail. A free lane has "" as
its worker, and the one that has waited longest is lent first.
"""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from eventcloud.limits import MIB
from eventcloud.peers.groups.changes import PartitionsChanged
from eventcloud.peers.groups.commands import RemoveWorker
from eventcloud.peers.storage.operations import command
from eventcloud.peers.storage.sql import (
    CHECKSUM_BYTES,
    change_many,
    column,
    scalar,
    with_checksum,
    without_checksum,
)
from eventcloud.peers.storage.tables import Tables
from eventcloud.wire.codec import decode
from eventcloud.wire.messages.groups import Pull
from eventcloud.wire.messages.subscribing import (
    MailboxState,
    StoredNotification,
    error_notification,
)

_PARTITIONS_PER_PULL = 64
_LANE = "mailbox = ? AND source = ?"


def enter(tables: Tables, state: MailboxState, mail: Iterable[tuple[int, bytes]]) -> MailboxState:
    """Indexes new mail. A final note is in no lane: it is for all, when the rest is done."""
    mailbox, rows, heads = state.subscription.id, list[object](), dict[str, int]()
    for number, encoded in mail:
        if not (note := decode(encoded, StoredNotification)).final:
            lane = "" if state.subscription.options.timing else note.source
            rows += (mailbox, number, lane)
            heads.setdefault(lane, number)
    added = change_many(tables.db, "INSERT OR IGNORE INTO work {values}", 3, rows)
    sql = """INSERT INTO lanes {values} ON CONFLICT (mailbox, source)
        DO UPDATE SET head = min(coalesce(head, excluded.head), excluded.head)"""
    lanes = [x for lane, head in heads.items() for x in (mailbox, lane, head, "", 0, 0)]
    change_many(tables.db, sql, 6, lanes)
    return replace(state, waiting=state.waiting + added)


def held_by(tables: Tables, pull: Pull) -> dict[str, tuple[int | None, int, int]]:
    """Each lane's first unacknowledged offset, the last one given, and the turn it was lent in."""
    sql = "SELECT source, head, given, turn FROM lanes INDEXED BY lanes_by_worker"
    rows = tables.db.execute(f"{sql} WHERE mailbox = ? AND worker = ?", (pull.id, pull.worker))
    return {lane: (head, given, turn) for lane, head, given, turn in sorted(rows)}


def free(tables: Tables, mailbox: str, most: int) -> list[str]:
    sql = "SELECT source FROM lanes WHERE mailbox = ? AND worker = '' ORDER BY head LIMIT ?"
    return column(tables.db, sql, mailbox, most)


def following(tables: Tables, mailbox: str, lane: str, after: int, most: int) -> list[int]:
    sql = f"SELECT number FROM work INDEXED BY work_by_source WHERE {_LANE} AND number > ?"
    return column(tables.db, f"{sql} ORDER BY number LIMIT ?", mailbox, lane, after, most)


def note_at(tables: Tables, mailbox: str, number: int) -> bytes:
    sql = "SELECT note FROM mail WHERE mailbox = ? AND number = ?"
    return without_checksum(scalar(tables.db, sql, mailbox, number))


def acknowledge(tables: Tables, state: MailboxState, pull: Pull) -> tuple[MailboxState, list[int]]:
    """Also returns the offsets that were not this worker's."""
    given, refused = {lane: held[1] for lane, held in held_by(tables, pull).items()}, []
    throughs: dict[str, int] = {}
    for number in pull.done:
        sql = "SELECT source FROM work WHERE mailbox = ? AND number = ?"
        if (lane := scalar(tables.db, sql, pull.id, number)) is None:
            continue
        if number <= given.get(lane, 0):
            throughs[lane] = max(number, throughs.get(lane, 0))
        else:
            refused.append(number)
    return _delete(tables, state, throughs), refused


def _delete(tables: Tables, state: MailboxState, throughs: dict[str, int]) -> MailboxState:
    db, mailbox, sizes = tables.db, state.subscription.id, list[int]()
    for lane, through in throughs.items():
        span = f"work INDEXED BY work_by_source WHERE {_LANE} AND number <= ?"
        mail = f"mail WHERE mailbox = ? AND number IN (SELECT number FROM {span})"
        sizes += column(db, f"SELECT length(note) FROM {mail}", mailbox, mailbox, lane, through)
        db.execute(f"DELETE FROM {mail}", (mailbox, mailbox, lane, through))
        db.execute(f"DELETE FROM {span}", (mailbox, lane, through))
        head = next(iter(following(tables, mailbox, lane, 0, 1)), None)
        db.execute(f"UPDATE lanes SET head = ? WHERE {_LANE}", (head, mailbox, lane))
    first = scalar(db, "SELECT min(number) FROM work WHERE mailbox = ?", mailbox)
    return replace(
        state,
        acked=first - 1 if first else state.last,
        waiting=state.waiting - len(sizes),
        size_bytes=state.size_bytes - sum(sizes) + len(sizes) * CHECKSUM_BYTES,
    )


def given_up(tables: Tables, pull: Pull) -> list[str]:
    held = held_by(tables, pull).items()
    if pull.kept is None:
        return [lane for lane, (head, given, _) in held if head is None or head > given]
    return [lane for lane, (_, _, turn) in held if lane not in pull.kept and turn < pull.turn]


def release(tables: Tables, mailbox: str, lanes: Iterable[str]) -> None:
    for lane in lanes:
        tables.db.execute(f"DELETE FROM lanes WHERE {_LANE} AND head IS NULL", (mailbox, lane))
        tables.db.execute(f"UPDATE lanes SET worker = '', given = 0 WHERE {_LANE}", (mailbox, lane))


@command(RemoveWorker)
def dismiss(tables: Tables, command: RemoveWorker) -> None:
    tables.report(PartitionsChanged(command.subscription))
    sql, mailbox = "SELECT source FROM lanes WHERE mailbox = ? AND worker = ?", command.subscription
    release(tables, mailbox, column(tables.db, sql, mailbox, command.worker))


def lend(tables: Tables, pull: Pull) -> list[tuple[int, str, bytes]]:
    """More of the worker's own lanes, and its part of the free ones."""
    kept, held = pull.kept or {}, held_by(tables, pull)
    afters = {lane: kept.get(lane, 0) for lane in held}
    afters = {lane: n for lane, n in afters.items() if following(tables, pull.id, lane, n, 1)}
    spare = free(tables, pull.id, _PARTITIONS_PER_PULL * pull.workers)
    afters |= dict.fromkeys(spare[: -(-len(spare) // pull.workers)], 0)
    most = -(-pull.room // max(1, len(afters)))
    due = [(n, s) for s in afters for n in following(tables, pull.id, s, afters[s], most)]
    notes, room_bytes = [], MIB
    for number, lane in sorted(due)[: pull.room]:
        if room_bytes > 0:
            notes.append((number, lane, note_at(tables, pull.id, number)))
            room_bytes -= len(notes[-1][2])
    sql = "UPDATE lanes SET worker = ?, given = max(given, ?), turn = max(?, turn * (worker = ?))"
    for lane, given in {lane: number for number, lane, _ in notes}.items():
        row = pull.worker, given, pull.turn, pull.worker, pull.id, lane
        tables.db.execute(f"{sql} WHERE {_LANE}", row)
    return notes


def expire(tables: Tables, state: MailboxState, through: int) -> MailboxState:
    """Of each lane's mail up to there, only the last stays, and says that the rest was missed."""
    mailbox, grown_bytes = state.subscription.id, 0
    sql = """SELECT source, max(number) FROM work WHERE mailbox = ? AND number > ? AND number <= ?
        GROUP BY +source"""
    lasts = dict(tables.db.execute(sql, (mailbox, state.trimmed, through)).fetchall())
    error = "it and the unacknowledged ones before it were past the mailbox's retention"
    for number in lasts.values():
        note = decode(old := note_at(tables, mailbox, number), StoredNotification)
        new = error_notification(note.source, note.sequence, note.time_ms, error, final=False)
        sql = "UPDATE mail SET note = ? WHERE mailbox = ? AND number = ?"
        tables.db.execute(sql, (with_checksum(new), mailbox, number))
        grown_bytes += len(new) - len(old)
    state = _delete(tables, state, {lane: number - 1 for lane, number in lasts.items()})
    return replace(state, trimmed=through, size_bytes=state.size_bytes + grown_bytes)


def lent(tables: Tables, mailbox: str) -> list[Any]:
    """The rows that a merge carries along. Their heads are found again from the mail."""
    sql = "SELECT mailbox, source, NULL, worker, given, turn FROM lanes"
    return tables.db.execute(f"{sql} WHERE mailbox = ? AND worker > ''", [mailbox]).fetchall()


def workers(tables: Tables) -> list[tuple[str, str]]:
    sql = "SELECT DISTINCT mailbox, worker FROM lanes WHERE worker > '' ORDER BY 1, 2"
    return tables.db.execute(sql).fetchall()
