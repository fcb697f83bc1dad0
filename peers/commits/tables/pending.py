"""The parts of commits that a zone has prepared, and neither revealed nor released.

A part is in no read until it is revealed. A repeated `Prepare` is held beside the first, so that
the lowest tick stays, and revealing the same rows twice changes nothing.
"""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from eventcloud.peers.commits.commands import Prepare, Prepared, Release, Reveal
from eventcloud.peers.commits.effects import PartPrepared, PartResolved
from eventcloud.peers.commits.keys import CommitKey
from eventcloud.peers.matching.tables import fragments
from eventcloud.peers.quads.commands import AssignVersions, Index, Marks
from eventcloud.peers.quads.tables import headers, quads
from eventcloud.peers.quads.tables.recent import StoredBatch, dates_of
from eventcloud.peers.storage.disk_space import Needs, already_acknowledged
from eventcloud.peers.storage.operations import command
from eventcloud.peers.storage.sql import decompressed, dump, load
from eventcloud.peers.storage.tables import Tables
from eventcloud.rdf.batch import Batch, numbers_of, pack
from eventcloud.rdf.terms import Term
from eventcloud.wire.codec import decode

_PART = "FROM pending WHERE commit_id = ? AND part = ?"


class Rows(NamedTuple):
    """A pending part's quads, ready to be moved into the store as they are."""

    places: list[int]
    payload: StoredBatch


def _disk_use(prepare: Prepare) -> Needs | None:
    return already_acknowledged(prepare) if prepare.rows or prepare.marks else None


@command(Prepare, inline=True, disk=_disk_use)
def prepare(tables: Tables, command: Prepare) -> Prepared | None:
    tables.state.raise_ceiling(command.tick)
    hold(tables, command, f"{tables.state.id}.{tables.state.epoch}.")
    if not tables.is_leader:
        return None
    tables.report(PartPrepared(command))
    index = fragments.index_of(tables)
    hits = index.hits(command.rows, by_place=True) if command.rows else []
    sees_removals = any(index.sees_removals_from(pattern[3]) for pattern in command.reserved)
    return Prepared(command.tick, hits, not index.is_empty, sees_removals)


def hold(tables: Tables, part: Prepare, holder: str) -> None:
    """`holder` tells apart the shares of one part that a merge brings into the same zone."""
    rows = Rows(numbers_of(part.rows), StoredBatch.of(part.rows)) if part.rows else None
    key, record = (part.commit, part.part, part.tick, holder), dump(replace(part, rows=b""))
    sql = "INSERT OR IGNORE INTO pending VALUES (?, ?, ?, ?, ?, ?)"
    tables.db.execute(sql, (*key, record, dump(rows)))


def parts(tables: Tables) -> list[Prepare]:
    """Every pending part. `rows` only says whether it has any."""
    found = tables.db.execute("SELECT record, length(rows) > ? FROM pending", [len(dump(None))])
    return [replace(load(record, Prepare), rows=bytes(has_rows)) for record, has_rows in found]


def has_any(tables: Tables) -> bool:
    return bool(tables.db.scalar("SELECT 1 FROM pending LIMIT 1"))


def marked_graphs(tables: Tables) -> set[Term]:
    """The graphs whose next versions a commit may already have been told."""
    marks = (decode(part.marks, Marks) for part in parts(tables) if part.marks)
    return {graph for each in marks for graph in each.graphs}


def _marks(records: list[bytes]) -> Marks | None:
    """A part's marks in the order of their places, each once however often it was prepared."""
    found = [decode(marks, Marks) for each in records if (marks := load(each, Prepare).marks)]
    if len(found) <= 1:
        return next(iter(found), None)
    return Marks.of(sorted({mark for each in found for mark in each.each()}))


def versions_to_be(tables: Tables, commit: int, part: int) -> dict[int, int] | None:
    """See `Announce`. Every commit with a lower key must have its versions already."""
    if not (records := tables.db.column(f"SELECT record {_PART}", commit, part)):
        return None
    return headers.versions_to_be(tables, marks) if (marks := _marks(records)) else {}


@command(Reveal, inline=True, disk=already_acknowledged)
def reveal(tables: Tables, command: Reveal) -> None:
    key, versions = command.key, command.versions
    tables.state.note_commit_time(key.time)
    tables.report(PartResolved(key.id, command.part))
    found = tables.db.execute(f"SELECT record, rows {_PART}", (key.id, command.part)).fetchall()
    if marks := _marks([record for record, _ in found]):
        headers.record(tables, marks, versions, key.time)
    for rows in filter(None, (load(rows, Rows | None) for _, rows in found)):  # type: ignore[arg-type]
        _store(tables, rows, versions, key)
    if command.rows:
        quads.index(tables, Index(command.rows, key))
    tables.db.execute(f"DELETE {_PART}", (key.id, command.part))


def _store(tables: Tables, rows: Rows, versions: dict[int, int], key: CommitKey) -> None:
    if key.time > tables.state.compacted_time:
        numbers = [versions.get(place, 1) for place in rows.places]
        quads.store(tables, rows.payload, dates_of(numbers, key))
        return
    changes = Batch(decompressed(rows.payload.stored)).changes(by_place=True)
    for change in changes:
        change.version = versions.get(change.place, 1)
    quads.index(tables, Index(pack(changes), key))  # it may be a late repeat of what was compacted


@command(AssignVersions, inline=True)
def assign_versions(tables: Tables, command: AssignVersions) -> list[int]:
    """The commit's prepared marks go first, so that they get the versions that were announced."""
    key = command.key
    tables.state.note_commit_time(key.time)
    for marks in [*_prepared_marks(tables, key.id), command.marks]:
        versions = headers.versions_to_be(tables, marks)
        headers.record(tables, marks, versions, key.time)
    return [versions.get(place, 1) for place in command.marks.places]


def _prepared_marks(tables: Tables, commit: int) -> Iterator[Marks]:
    sql = "SELECT DISTINCT part FROM pending WHERE commit_id = ? ORDER BY part"
    for part in tables.db.column(sql, commit):
        if marks := _marks(tables.db.column(f"SELECT record {_PART}", commit, part)):
            yield marks


@command(Release, inline=True)
def release(tables: Tables, command: Release) -> None:
    tables.db.change_many("DELETE FROM pending WHERE commit_id IN ({values})", 1, command.commits)
    for commit in command.commits:
        tables.report(PartResolved(commit, None))
