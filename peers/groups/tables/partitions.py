"""A consumer group's partitions: which worker holds each, and what in it is unacknowledged.

A partition is one source's notifications; those of a timed subscription are all in one, named "".
An acknowledgement deletes its notifications at once, so a group's mailbox holds exactly what is
still to be done, wherever it is copied to. The table `work` only indexes that. A free partition has
"" as its worker, and the one that has waited longest is assigned first.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from msgspec.structs import replace

from eventcloud.limits import MIB, take_bytes
from eventcloud.peers.groups.commands import RemoveWorker
from eventcloud.peers.groups.effects import PartitionsChanged
from eventcloud.peers.storage.operations import command
from eventcloud.peers.storage.sql import (
    CHECKSUM_BYTES,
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
_PARTITION = "mailbox = ? AND source = ?"


def add(tables: Tables, state: MailboxState, added: Iterable[tuple[int, bytes]]) -> MailboxState:
    """Indexes new notifications. A final one is in no partition: it is for all, at the very end."""
    mailbox, rows, heads = state.subscription.id, list[object](), dict[str, int]()
    for number, encoded in added:
        if not (stored := decode(encoded, StoredNotification)).final:
            partition = "" if state.subscription.options.timing else stored.source
            rows += (mailbox, number, partition)
            heads.setdefault(partition, number)
    count = tables.db.change_many("INSERT OR IGNORE INTO work {values}", 3, rows)
    sql = """INSERT INTO partitions {values} ON CONFLICT (mailbox, source)
        DO UPDATE SET head = min(coalesce(head, excluded.head), excluded.head)"""
    free_rows = [x for name, head in heads.items() for x in (mailbox, name, head, "", 0, 0)]
    tables.db.change_many(sql, 6, free_rows)
    return replace(state, waiting=state.waiting + count)


class _Assignment(NamedTuple):
    """A partition that a worker holds."""

    head: int | None
    """Its first unacknowledged offset, if it has one."""
    given: int
    """The last offset that the worker was given."""
    turn: int
    """That of the pull which gave it."""


def held_by(tables: Tables, pull: Pull) -> dict[str, _Assignment]:
    sql = "SELECT source, head, given, turn FROM partitions INDEXED BY partitions_by_worker"
    rows = tables.db.execute(f"{sql} WHERE mailbox = ? AND worker = ?", (pull.id, pull.worker))
    return {name: _Assignment(*rest) for name, *rest in sorted(rows)}


def free(tables: Tables, mailbox: str, most: int) -> list[str]:
    """Partitions that no worker holds, those that have waited longest first."""
    sql = "SELECT source FROM partitions WHERE mailbox = ? AND worker = '' ORDER BY head LIMIT ?"
    return tables.db.column(sql, mailbox, most)


def following(tables: Tables, mailbox: str, partition: str, after: int, most: int) -> list[int]:
    """A partition's next unacknowledged offsets."""
    sql = f"SELECT number FROM work INDEXED BY work_by_source WHERE {_PARTITION} AND number > ?"
    return tables.db.column(f"{sql} ORDER BY number LIMIT ?", mailbox, partition, after, most)


def notification_at(tables: Tables, mailbox: str, number: int) -> bytes:
    sql = "SELECT encoded FROM mail WHERE mailbox = ? AND number = ?"
    return without_checksum(tables.db.scalar(sql, mailbox, number))


def acknowledge(tables: Tables, state: MailboxState, pull: Pull) -> tuple[MailboxState, list[int]]:
    """Deletes what the worker has done. Also returns the offsets that were not its own."""
    held, refused = held_by(tables, pull), []
    throughs: dict[str, int] = {}
    for number in pull.done:
        sql = "SELECT source FROM work WHERE mailbox = ? AND number = ?"
        if (partition := tables.db.scalar(sql, pull.id, number)) is None:
            continue
        if partition in held and number <= held[partition].given:
            throughs[partition] = max(number, throughs.get(partition, 0))
        else:
            refused.append(number)
    return _delete(tables, state, throughs), refused


def _delete(tables: Tables, state: MailboxState, throughs: dict[str, int]) -> MailboxState:
    db, mailbox, sizes = tables.db, state.subscription.id, list[int]()
    for partition, through in throughs.items():
        span = f"work INDEXED BY work_by_source WHERE {_PARTITION} AND number <= ?"
        done = f"mail WHERE mailbox = ? AND number IN (SELECT number FROM {span})"
        keys = mailbox, mailbox, partition, through
        sizes += db.column(f"SELECT length(encoded) FROM {done}", *keys)
        db.execute(f"DELETE FROM {done}", keys)
        db.execute(f"DELETE FROM {span}", keys[1:])
        head = next(iter(following(tables, mailbox, partition, 0, 1)), None)
        db.execute(f"UPDATE partitions SET head = ? WHERE {_PARTITION}", (head, mailbox, partition))
    first = db.scalar("SELECT min(number) FROM work WHERE mailbox = ?", mailbox)
    return replace(
        state,
        acked=first - 1 if first else state.last,
        waiting=state.waiting - len(sizes),
        size_bytes=state.size_bytes - sum(sizes) + len(sizes) * CHECKSUM_BYTES,
    )


def given_up(tables: Tables, pull: Pull) -> list[str]:
    """The worker's partitions that this pull gives back."""
    held = held_by(tables, pull).items()
    if pull.kept is None:
        return [name for name, each in held if each.head is None or each.head > each.given]
    return [name for name, each in held if name not in pull.kept and each.turn < pull.turn]


def release(tables: Tables, mailbox: str, partitions: Iterable[str]) -> None:
    """Frees the partitions, and forgets those that are empty."""
    keys = [(mailbox, partition) for partition in partitions]
    tables.db.executemany(f"DELETE FROM partitions WHERE {_PARTITION} AND head IS NULL", keys)
    tables.db.executemany(f"UPDATE partitions SET worker = '', given = 0 WHERE {_PARTITION}", keys)


@command(RemoveWorker)
def remove_worker(tables: Tables, command: RemoveWorker) -> None:
    tables.report(PartitionsChanged([mailbox := command.subscription]))
    sql = "SELECT source FROM partitions WHERE mailbox = ? AND worker = ?"
    release(tables, mailbox, tables.db.column(sql, mailbox, command.worker))


def assign(tables: Tables, pull: Pull) -> list[tuple[int, str, bytes]]:
    """Notifications from the worker's own partitions, and from its share of the free ones."""
    afters = {name: (pull.kept or {}).get(name, 0) for name in held_by(tables, pull)}
    afters = {name: n for name, n in afters.items() if following(tables, pull.id, name, n, 1)}
    spare = free(tables, pull.id, _PARTITIONS_PER_PULL * pull.workers)
    afters |= dict.fromkeys(spare[: -(-len(spare) // pull.workers)], 0)
    most = -(-pull.room // max(1, len(afters)))
    due = [(n, s) for s in afters for n in following(tables, pull.id, s, afters[s], most)]
    read = ((n, s, notification_at(tables, pull.id, n)) for n, s in sorted(due)[: pull.room])
    found = take_bytes(read, MIB, lambda each: len(each[2]))
    assignment = "worker = ?, given = max(given, ?), turn = max(?, turn * (worker = ?))"
    for partition, given in {partition: number for number, partition, _ in found}.items():
        row = pull.worker, given, pull.turn, pull.worker, pull.id, partition
        tables.db.execute(f"UPDATE partitions SET {assignment} WHERE {_PARTITION}", row)
    return found


def expire(tables: Tables, state: MailboxState, through: int) -> MailboxState:
    """Applies retention up to an offset. Each partition keeps one error in place of the rest."""
    mailbox, grown_bytes = state.subscription.id, 0
    sql = """SELECT source, max(number) FROM work WHERE mailbox = ? AND number > ? AND number <= ?
        GROUP BY +source"""
    lasts = dict(tables.db.execute(sql, (mailbox, state.trimmed, through)).fetchall())
    error = "it and the unacknowledged ones before it were past the mailbox's retention"
    for number in lasts.values():
        last = decode(old := notification_at(tables, mailbox, number), StoredNotification)
        new = error_notification(last.source, last.sequence, last.time_ms, error, final=False)
        sql = "UPDATE mail SET encoded = ? WHERE mailbox = ? AND number = ?"
        tables.db.execute(sql, (with_checksum(new), mailbox, number))
        grown_bytes += len(new) - len(old)
    state = _delete(tables, state, {partition: number - 1 for partition, number in lasts.items()})
    return replace(state, trimmed=through, size_bytes=state.size_bytes + grown_bytes)


def assigned(tables: Tables, mailbox: str) -> list[Any]:
    """The rows that a merge carries along. Their heads are found again on loading."""
    sql = "SELECT mailbox, source, NULL, worker, given, turn FROM partitions"
    return tables.db.execute(f"{sql} WHERE mailbox = ? AND worker > ''", [mailbox]).fetchall()


def workers(tables: Tables) -> list[tuple[str, str]]:
    """Each worker that holds a partition, after its mailbox's id."""
    sql = "SELECT DISTINCT mailbox, worker FROM partitions WHERE worker > '' ORDER BY 1, 2"
    return tables.db.execute(sql).fetchall()
