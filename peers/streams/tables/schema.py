"""The tables that hold streams: each source's state, and the batches that it has published."""

from msgspec.structs import replace

from eventcloud.peers.storage.schema import ByName, Rows, TableSpec, insert_rows
from eventcloud.peers.storage.sql import load
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.streams.tables import streams
from eventcloud.peers.streams.tables.seals import seal_in, without_seal
from eventcloud.wire.messages.publishing import SourceState


def _load_sources(tables: Tables, rows: Rows) -> None:
    for name, _, record in rows:
        state, held = load(record, SourceState), streams.state_of(tables, name)
        if held is None:
            # What follows its progress comes with its history, and is then done again.
            streams.save(tables, replace(state, sequence=state.progress))
        elif state.owner and not held.owner:
            streams.save(tables, replace(held, owner=state.owner))


def _load_history(tables: Tables, rows: Rows) -> None:
    insert_rows(tables, "history", rows)
    ends = {row[0]: row for row in rows if row[3] is not None}
    for source, last, _, _, time_ms, bookmark, _ in ends.values():
        state = streams.state_of(tables, source) or SourceState(source)
        if last > state.sequence:
            time_ms = max(time_ms, state.time_ms)
            state = replace(state, seal=seal_in(bookmark) or state.seal)
            bookmark = without_seal(bookmark)
            streams.save(tables, replace(state, sequence=last, time_ms=time_ms, bookmark=bookmark))


SOURCES = TableSpec(
    "sources",
    """
        CREATE TABLE sources (name TEXT PRIMARY KEY, time_ms INT, state BLOB) WITHOUT ROWID;
    """,
    key="name",
    placement=ByName("name"),
    checksummed="state",
    load=_load_sources,
)
HISTORY = TableSpec(
    "history",
    """
        -- Only the final part of a batch has `first`.
        CREATE TABLE history (
            source TEXT, last INT, part INT, first INT, time_ms INT, bookmark TEXT, data BLOB,
            UNIQUE (source, last, part)
        );
        CREATE INDEX history_by_time ON history (time_ms);
        CREATE INDEX arrivals
            ON history (source, substr(bookmark, 10, 16), substr(bookmark, 26, 16))
            WHERE bookmark GLOB char(30) || 'origins *';
        CREATE INDEX posts_by_key ON history (source, substr(bookmark, 6, 32))
            WHERE bookmark GLOB 'post *';
        CREATE INDEX posts_by_event ON history (source, substr(bookmark, 39, 32))
            WHERE bookmark GLOB 'post *';
        CREATE INDEX waiting_parts ON history (time_ms) WHERE last < 0;
    """,
    key="source, last, part",
    placement=ByName("source"),
    checksummed="data",
    load=_load_history,
)
