"""The tables that hold streams: each source's state, and the batches that it has published."""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import Any

from msgspec.structs import replace

from eventcloud.peers.storage.commands import Export, ZoneRecords
from eventcloud.peers.storage.schema import (
    ByName,
    Records,
    Rows,
    TableSpec,
    insert_rows,
    page_of,
    records_of,
    rows_of,
)
from eventcloud.peers.storage.sql import (
    compressed,
    decompressed,
    load,
    with_checksum,
    without_checksum,
)
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.streams.tables import decisions, streams
from eventcloud.wire.codec import encode
from eventcloud.wire.messages.publishing import SourceState

_HISTORY_DATA, _UPLOAD_DATA = streams.HistoryRow._fields.index("data"), 4


def _load_sources(tables: Tables, rows: Rows) -> None:
    for name, _, record in rows:
        state, held = load(record, SourceState), streams.state_of(tables, name)
        if held is None:
            # What follows its progress comes with its history, and is then done again.
            streams.save(tables, replace(state, sequence=state.progress))
        elif state.owner and not held.owner:
            streams.save(tables, replace(held, owner=state.owner))


def _decompressed(table: str, key: str, at: int) -> Callable[[Tables, Sequence[Any]], Records]:
    """The records of a table that has compressed data in that column."""

    def records(tables: Tables, after: Sequence[Any]) -> Records:
        with closing(rows_of(tables, table, key, after)) as rows:
            for own_key, row in rows:
                yield own_key, (*row[:at], with_checksum(decompressed(row[at])), *row[at + 1 :])

    return records


def _insert_compressed(table: str, at: int, tables: Tables, rows: Rows) -> None:
    changed = [(*row[:at], compressed(without_checksum(row[at])), *row[at + 1 :]) for row in rows]
    insert_rows(tables, table, changed)


def _load_history(tables: Tables, rows: Rows) -> None:
    """Also brings each source's state up to the last of its batches."""
    _insert_compressed("history", _HISTORY_DATA, tables, rows)
    ends = {row.source: row for row in map(streams.HistoryRow._make, rows) if row.first is not None}
    for end in ends.values():
        state = streams.state_of(tables, end.source) or SourceState(end.source)
        if end.last > state.sequence:
            time_ms, seal = max(end.time_ms, state.time_ms), end.seal or state.seal
            state = replace(state, sequence=end.last, time_ms=time_ms, seal=seal)
            streams.save(tables, replace(state, bookmark=end.bookmark))


def _export_history(tables: Tables, request: Export) -> ZoneRecords:
    rows, key = page_of(records_of(tables, HISTORY, request.key or ()))
    if (time := request.time) is not None:
        lasts = {name: decisions.last_at(tables, name, time) for name in {row[0] for row in rows}}
        rows = [row for row in rows if row[1] <= lasts[row[0]]]
    return ZoneRecords(encode(rows), key)


SOURCES = TableSpec(
    "sources",
    "CREATE TABLE sources (name TEXT PRIMARY KEY, time_ms INT, state BLOB) WITHOUT ROWID;",
    key="name",
    placement=ByName("name"),
    checksummed="state",
    load=_load_sources,
)
HISTORY = TableSpec(
    "history",  # `HistoryRow` explains the columns
    """CREATE TABLE history (
        source TEXT, last INT, part INT, first INT, time_ms INT, bookmark TEXT, data BLOB,
        seal BLOB DEFAULT x'', key BLOB, event BLOB, digest BLOB,
        origins BLOB, origin_low INT, origin_high INT, lineages BLOB, split_graphs BLOB,
        rejections BLOB,
        UNIQUE (source, last, part)
    );
    CREATE INDEX history_by_time ON history (time_ms);
    CREATE INDEX history_by_key ON history (source, key) WHERE key IS NOT NULL;
    CREATE INDEX history_by_event ON history (source, event) WHERE event IS NOT NULL;
    CREATE INDEX history_by_origin ON history (source, origin_high, origin_low)
        WHERE origin_high IS NOT NULL;""",
    key="source, last, part",
    placement=ByName("source"),
    checksummed="data",
    records=_decompressed("history", "source, last, part", _HISTORY_DATA),
    export=_export_history,
    load=_load_history,
)
UPLOADS = TableSpec(
    "uploads",
    """CREATE TABLE uploads (
        source TEXT, upload INT, part INT, time_ms INT, data BLOB, UNIQUE (source, upload, part)
    );""",
    key="source, upload, part",
    placement=ByName("source"),
    checksummed="data",
    records=_decompressed("uploads", "source, upload, part", _UPLOAD_DATA),
    load=partial(_insert_compressed, "uploads", _UPLOAD_DATA),
)
BRIDGE_DIGESTS = TableSpec(
    "bridge_digests",
    """CREATE TABLE bridge_digests (
        source TEXT, holder TEXT, digest INT, PRIMARY KEY (source, holder, digest)
    ) WITHOUT ROWID;""",
    key="source, holder, digest",
    placement=ByName("source"),
)
DECISIONS = TableSpec(
    "decisions",
    """CREATE TABLE decisions (
        source TEXT, first INT, last INT, time INT, commit_id INT, is_done INT,
        PRIMARY KEY (source, last)
    ) WITHOUT ROWID;""",
    key="source, last",
    placement=ByName("source"),
)
