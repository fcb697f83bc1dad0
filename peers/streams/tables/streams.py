"""A zone's streams: each source's state, and its history of publications.

The history keeps publications in the batches that they came in, compressed. The pipeline
reads them from here, and so do replays, until retention trims them. `append` adds to it.

For each source, `trimmed <= progress <= sequence`: nothing is trimmed before it is delivered.
"""

from contextlib import closing
from functools import cache
from itertools import groupby, repeat
from typing import Any, NamedTuple

from msgspec.structs import replace

from eventcloud.errors import AccessError, TakenOverError
from eventcloud.limits import MIB
from eventcloud.peers.access import ownership
from eventcloud.peers.storage.disk_space import Needs, Purpose
from eventcloud.peers.storage.operations import command, read
from eventcloud.peers.storage.sql import (
    CHECKSUM_BYTES,
    SIZE_BYTES,
    decompressed,
    dump,
    load,
    values_clause,
)
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.streams.batches import LoggedBatch, Span
from eventcloud.peers.streams.commands import RewindSources, SourceStates
from eventcloud.peers.streams.effects import SourceOpened
from eventcloud.wire.codec import decode, encode
from eventcloud.wire.messages.append import Forwarded
from eventcloud.wire.messages.dead_letters import Rejection
from eventcloud.wire.messages.fields import UNNAMED
from eventcloud.wire.messages.forwarding import BRIDGED
from eventcloud.wire.messages.origins import Lineage, Origin
from eventcloud.wire.messages.publishing import (
    HistoryPage,
    OpenSource,
    ReadHistory,
    SealedBatch,
    SourceState,
)
from eventcloud.wire.security.tokens import Grant

_SWEEP_BATCHES = 500
_UPLOADS_KEPT_MS = 3600 * 1000
_UNNAMED_KEPT_MS = 3600 * 1000


# Sources


def state_of(tables: Tables, source: str) -> SourceState | None:
    record = tables.db.scalar("SELECT state FROM sources WHERE name = ?", source)
    return None if record is None else load(record, SourceState)


def save(tables: Tables, state: SourceState) -> SourceState:
    row = state.name, state.time_ms, dump(state)
    tables.db.execute("REPLACE INTO sources VALUES (?, ?, ?)", row)
    return state


@read(SourceStates)
def states(tables: Tables, request: SourceStates) -> list[SourceState]:
    return [state for name in request.names if (state := state_of(tables, name))]


def all_states(tables: Tables) -> list[SourceState]:
    return tables.db.load_all(SourceState, "SELECT state FROM sources")


def owned_state(tables: Tables, source: str, grant: Grant | None) -> SourceState:
    """The source's state, or a new one that is not saved yet. Refuses someone else's source."""
    state = state_of(tables, source) or SourceState(source, owner=ownership.holder_of(grant))
    ownership.check_source(state, grant)
    return state


def state_in_epoch(tables: Tables, source: str, epoch: int, grant: Grant | None) -> SourceState:
    """The source's state. Refuses a publisher whose epoch is over."""
    state = state_of(tables, source)
    if state is None:
        raise TakenOverError(f"source {source!r} is no longer open; open a new publisher")
    ownership.check_source(state, grant)
    if state.epoch != epoch:
        raise TakenOverError(f"another publisher has taken over source {source!r}")
    return state


def take_over(tables: Tables, state: SourceState, publisher: str) -> SourceState:
    """The state in an epoch of that publisher, for the caller to save.

    A new epoch is what tells a successor's first event from a predecessor's retry. The leading
    parts of a batch that the predecessor left unfinished are deleted.
    """
    if state.publisher == publisher:
        return state
    unfinished = "DELETE FROM history WHERE source = ? AND last > ?"
    tables.db.execute(unfinished, (state.name, state.sequence))
    return replace(state, epoch=state.epoch + 1, publisher=publisher)


@command(
    OpenSource,
    inline=True,
    disk=lambda c: None if c.epoch else Needs(Purpose.DELETING),
    rights=["write"],
)
def open_source(tables: Tables, command: OpenSource) -> SourceState:
    state = owned_state(tables, command.source, command.grant)
    if state.epoch == command.epoch:
        state = take_over(tables, state, command.publisher)
    state = save(tables, replace(state, time_ms=max(state.time_ms, tables.now_ms)))
    is_new_epoch = state.epoch == command.epoch + 1 and state.publisher == command.publisher
    tables.report(SourceOpened(state, is_new_epoch))
    if command.recall:
        sql = "SELECT bookmark FROM history WHERE source = ? AND last = ? AND first IS NOT NULL"
        return replace(state, bookmark=tables.db.scalar(sql, state.name, command.recall) or "")
    return state


@command(RewindSources)
def rewind(tables: Tables, _: RewindSources) -> None:
    ahead = "SELECT state FROM sources WHERE time_ms > ?"
    for state in tables.db.load_all(SourceState, ahead, tables.now_ms):
        save(tables, replace(state, time_ms=tables.now_ms))


def record_progress(tables: Tables, progress: dict[str, int]) -> None:
    rows: list[object] = []
    sql = "SELECT state FROM sources WHERE name IN ({values})"
    for (record,) in tables.db.select_many(sql, 1, list(progress)):
        state = load(record, SourceState)
        if progress[state.name] > state.progress:
            rows += state.name, state.time_ms, dump(replace(state, progress=progress[state.name]))
    tables.db.change_many("REPLACE INTO sources {values}", 3, rows)


# The history


class HistoryRow(NamedTuple):
    """A row of the `history` table: a batch, or a leading part of a large one."""

    source: str
    last: int
    part: int
    first: int | None
    """None in a leading part, in which only the columns up to `data` mean anything."""
    time_ms: int
    bookmark: str
    data: bytes
    """As `compressed` gives it. In a record, it is not compressed, and has a checksum."""
    seal: bytes = b""
    key: bytes | None = None
    event: bytes | None = None
    digest: bytes | None = None
    """These three are from `Keyed`."""
    origins: bytes | None = None
    origin_low: int | None = None
    origin_high: int | None = None
    """These three are from `origin_columns`."""
    lineages: bytes | None = None
    """From `pack_lineages`."""
    split_graphs: bytes | None = None
    rejections: bytes | None = None
    """These two are as in `LoggedBatch`."""


def insert(tables: Tables, row: tuple[Any, ...], **columns: Any) -> None:
    """Writes the columns up to `data`, and any others by name. Binding them all would be slower."""
    tables.db.execute(_insert_sql(len(row), *columns), (*row, *columns.values()))


@cache
def _insert_sql(width: int, *others: str) -> str:
    names = *HistoryRow._fields[:width], *others
    return f"REPLACE INTO history ({', '.join(names)}) {values_clause(len(names), 1)}"


def origin_columns(batch: Forwarded) -> dict[str, Any]:
    """Where a forwarded batch came from, with the range of its sequences there to find it by."""
    sequences = [sequence for sequence, _ in batch.arrivals]
    return {"origins": encode(batch), "origin_low": min(sequences), "origin_high": max(sequences)}


def pack_lineages(lineages: list[Lineage]) -> bytes:
    """Run-length encoded, since a batch's publications mostly have the same."""
    return encode([(lineage, len(list(run))) for lineage, run in groupby(lineages)])


def batches(
    tables: Tables, source: str, after: int, through: int, max_bytes: int, since_ms: int = 0
) -> list[LoggedBatch]:
    """The next batches that hold a publication after `after`: at least one, if there is any."""
    sql = """SELECT * FROM history WHERE source = ? AND last > ? AND last <= ?
        AND (+time_ms >= ? OR first IS NULL) ORDER BY last, part"""
    found: list[LoggedBatch] = []
    parts: dict[int, list[bytes]] = {}
    with closing(tables.db.execute(sql, (source, after, through, since_ms))) as rows:
        for row in map(HistoryRow._make, rows):
            parts = {row.last: [*parts.get(row.last, ()), decompressed(row.data)]}
            if row.first is not None:
                found.append(batch_of(row, packed := b"".join(parts[row.last])))
                if (max_bytes := max_bytes - len(packed)) <= 0:
                    break
    return found


def batch_of(row: HistoryRow, packed: bytes) -> LoggedBatch:
    assert row.first is not None
    split_graphs = decode(row.split_graphs, list[str]) if row.split_graphs else []
    extras = row.seal, _origins_in(row), _lineages_in(row), frozenset(split_graphs)
    return LoggedBatch(
        row.source, row.first, row.last, row.time_ms, packed, *extras, _decoded(row.rejections)
    )


def rejections_of(tables: Tables, source: str, last: int) -> list[Rejection]:
    """Of the batch that ends at that sequence."""
    sql = "SELECT rejections FROM history WHERE source = ? AND last = ? AND first IS NOT NULL"
    return _decoded(tables.db.scalar(sql, source, last))


def _decoded(rejections: bytes | None) -> list[Rejection]:
    return decode(rejections, list[Rejection]) if rejections else []


def batches_in(tables: Tables, span: Span) -> list[LoggedBatch]:
    return batches(tables, span.source, span.first - 1, span.last, 1 << 62)


def spans_after(tables: Tables, state: SourceState) -> list[Span]:
    """The batches that follow its progress. After a forced recovery, the last may be lost."""
    sql = f"""SELECT last, part, substr(data, {CHECKSUM_BYTES + 1}, {SIZE_BYTES}) FROM history
        WHERE source = ? AND last > ? AND last <= ? AND first IS NOT NULL ORDER BY last"""
    rows = tables.db.execute(sql, (state.name, state.progress, state.sequence))
    sizes = {last: parts * MIB + int.from_bytes(size) for last, parts, size in rows}
    sizes.setdefault(state.sequence, 0)
    firsts = (last + 1 for last in (state.progress, *sizes))
    return [
        Span(state.name, first, *end) for first, end in zip(firsts, sizes.items(), strict=False)
    ]


def _origins_in(row: HistoryRow) -> list[Origin]:
    if not row.origins:
        return []
    batch = decode(row.origins, Forwarded)
    stamped = zip(batch.arrivals, batch.stamps or repeat(0), strict=False)
    return [Origin(batch.cloud, batch.source, sequence, stamp) for (sequence, _), stamp in stamped]


def _lineages_in(row: HistoryRow) -> list[Lineage]:
    runs = decode(row.lineages, list[tuple[Lineage, int]]) if row.lineages else []
    return [lineage for lineage, count in runs for _ in range(count)]


@read(ReadHistory, rights=["read"])
def history_page(tables: Tables, request: ReadHistory) -> HistoryPage:
    if request.grant and request.grant.graph_prefixes:
        raise AccessError("a history spans all graphs, and this token is limited to some")
    state = state_of(tables, request.source)
    found = batches(tables, request.source, request.after, state.sequence if state else 0, MIB)
    if state:  # the rest of it is for the source's owner alone
        state = SourceState(
            state.name, sequence=state.sequence, trimmed=state.trimmed, seal=state.seal
        )
    return HistoryPage(state, [SealedBatch(b.first, b.last, b.packed, b.seal) for b in found])


def times_after(tables: Tables, sequences: dict[str, int]) -> list[int]:
    """The earliest time of each source's publications after that sequence."""
    sql = """
        SELECT min(time_ms) FROM history WHERE source = ? AND last > ? AND first IS NOT NULL
        GROUP BY source
    """
    return [time_ms for each in sequences.items() for time_ms in tables.db.column(sql, *each)]


# Retention


def is_fleeting(name_column: str) -> str:
    """An SQL condition: the source is unnamed, and is forgotten once it has no history left.

    Not so one that a bridge feeds. That may be fed again at any time, and if it then began anew at
    1, mailboxes would take its events for repeats.
    """
    return f"{name_column} GLOB '{UNNAMED}*' AND {name_column} NOT GLOB '{BRIDGED}*'"


def sweepable(tables: Tables, now_ms: int) -> tuple[list[tuple[str, int, int]], list[str]]:
    """Batches past retention that their stream is done with, and unnamed sources that are over."""
    cutoff_ms = now_ms - int(tables.state.settings.history_s * 1000)
    old = tables.db.execute(
        """SELECT source, last, time_ms FROM history INDEXED BY history_by_time
        WHERE time_ms < ? AND first IS NOT NULL ORDER BY time_ms, source, last LIMIT ?""",
        (cutoff_ms, _SWEEP_BATCHES),
    ).fetchall()
    progress = {s.name: s.progress for s in states(tables, SourceStates(list({r[0] for r in old})))}
    finished = tables.db.column(
        f"""SELECT name FROM sources WHERE {is_fleeting("name")} AND time_ms < ? AND NOT EXISTS
        (SELECT 1 FROM history WHERE source = name AND first IS NOT NULL) ORDER BY name LIMIT ?""",
        min(cutoff_ms, now_ms - _UNNAMED_KEPT_MS),
        _SWEEP_BATCHES,
    )
    return [row for row in old if row[1] <= progress.get(row[0], 0)], finished


def drop_stale_uploads(tables: Tables) -> None:
    """Deletes leading parts whose `Append` never came."""
    tables.db.execute("DELETE FROM uploads WHERE time_ms < ?", [tables.now_ms - _UPLOADS_KEPT_MS])


def sweep(tables: Tables) -> bool:
    """Deletes what `sweepable` finds. Returns whether there may be more."""
    drop_stale_uploads(tables)
    old, finished = sweepable(tables, tables.now_ms)
    for source, (last, time_ms) in {row[0]: row[1:] for row in old}.items():
        tables.db.execute("DELETE FROM history WHERE source = ? AND last <= ?", (source, last))
        if state := state_of(tables, source):
            save(tables, replace(state, trimmed=last, trimmed_time_ms=time_ms))
    for rows in "sources WHERE name", "history WHERE source", "uploads WHERE source":
        tables.db.executemany(f"DELETE FROM {rows} = ?", [[source] for source in finished])
    return bool(old or finished)
