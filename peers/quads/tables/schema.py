"""The tables that hold a zone's quads, their past, and the headers of graphs."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from eventcloud.geometry.boxes import Cut
from eventcloud.geometry.points import GRAPH, coordinate, name_point
from eventcloud.limits import MIB
from eventcloud.peers.commits.keys import BEGINNING, CommitKey
from eventcloud.peers.quads.segments.content import HIGHEST_VERSION, Content
from eventcloud.peers.quads.segments.excerpts import keys_of
from eventcloud.peers.quads.segments.histories import key_of
from eventcloud.peers.quads.tables import floors, headers, quads, upkeep
from eventcloud.peers.quads.tables.recent import StoredBatch, dates_of, pack_dates
from eventcloud.peers.quads.tables.views import QuadView, open_views
from eventcloud.peers.storage import schema
from eventcloud.peers.storage.commands import Export, ZoneRecords
from eventcloud.peers.storage.packing import Packing
from eventcloud.peers.storage.schema import (
    PAGE_ROWS,
    Records,
    Rows,
    TableSpec,
    insert_rows,
    page_of,
)
from eventcloud.peers.storage.tables import Tables
from eventcloud.rdf.batch import Batch, Change, numbers_of, pack
from eventcloud.rdf.pacing import at_once
from eventcloud.rdf.terms import ANY_QUAD, Term
from eventcloud.sparql.engine.columns.arrays import Mask
from eventcloud.wire.codec import encode

_PAGE_BYTES = 4 * MIB
_BY_LAYOUT = "it is exported and compared as quads, whatever their layout"


def _quad_records(view: QuadView, after: Sequence[Any]) -> Records:
    found = view.histories([ANY_QUAD], after=list(map(str, after)), about=1000)
    return ((key_of(quad), (quad, stamps)) for quad, stamps in found if stamps)


def _export_quads(tables: Tables, request: Export) -> ZoneRecords:
    """For a backup: a snapshot's records, without their commits' keys."""
    view = QuadView(tables, None if request.time is None else CommitKey.end_of(request.time))
    changes, key = _page_of_changes(view, request)
    return ZoneRecords(pack(changes), key)


def _export_dated_quads(tables: Tables, request: Export) -> ZoneRecords:
    """For a merge, which snapshots outlast: all records, and then each change's key."""
    view = QuadView(tables)
    changes, key = _page_of_changes(view, request)
    keys = keys_of(view.segments(), [(change.graph, change.version) for change in changes])
    return ZoneRecords(encode([[pack(changes), keys]]), key)


def _page_of_changes(view: QuadView, request: Export) -> tuple[list[Change], list[Term] | None]:
    """Every replica cuts the same pages, as a merge needs."""
    changes: dict[tuple[Term, int], Change] = {}
    rows, room_bytes = 0, _PAGE_BYTES
    for key, ((s, p, o, graph), stamps) in _quad_records(view, request.key or ()):
        for stamp in stamps:
            change = changes.setdefault((graph, stamp >> 1), Change(graph, stamp >> 1, [], []))
            (change.removed if stamp & 1 else change.added).append((s, p, o))
        rows, room_bytes = rows + len(stamps), room_bytes - sum(map(len, key))
        if rows >= PAGE_ROWS or room_bytes <= 0:
            return list(changes.values()), list(key)
    return list(changes.values()), None


def _load_quads(tables: Tables, packed: bytes) -> None:
    batch = Batch(packed)
    at_once(batch.checking())
    if max(batch.numbers, default=0) > HIGHEST_VERSION:
        raise ValueError("a version is too high")
    quads.store(tables, StoredBatch.of(packed), dates_of(batch.numbers.tolist(), BEGINNING))


def _load_dated_quads(tables: Tables, rows: Rows) -> None:
    for packed, keys in rows:
        dated = zip(numbers_of(packed), keys, strict=True)
        dates = pack_dates([number for version, key in dated for number in (version, *key)])
        quads.store(tables, StoredBatch.of(packed), dates)


def _export_headers(tables: Tables, request: Export) -> ZoneRecords:
    rows, key = page_of(headers.PACKING.records(tables, request.key or ()))
    if request.time is not None:
        rows = [[*row[:-1], BEGINNING.time] for row in rows if row[-1] <= request.time]
    return ZoneRecords(encode(rows), key)


def _load_floors(tables: Tables, rows: Rows) -> None:
    quads.raise_floors(tables, {str(graph): int(floor) for graph, floor in rows})


def _load_headers(tables: Tables, rows: Rows) -> None:
    headers.PACKING.loosen(tables, list({str(row[0]): None for row in rows}))
    insert_rows(tables, "headers", rows)


def _blocks_of(packing: Packing, keeps: Callable[[Cut, Term], bool]) -> TableSpec:
    return TableSpec(
        packing.blocks,
        packing.schema,
        key="first",
        placement=schema.Custom(lambda tables, cut: packing.keep(tables, partial(keeps, cut))),
        checksummed="data",
        compared=False,
        not_exported=f"it is exported and compared as {packing.table}",
    )


def _split_quads(tables: Tables, cut: Cut) -> None:
    def kept_in(content: Content) -> Mask:
        by_row = content.subjects, content.predicates, content.objects
        codes = content.graphs[content.changes] if cut.axis == GRAPH else by_row[cut.axis]
        used = np.flatnonzero(np.bincount(codes))
        is_kept = np.zeros(len(content.terms) + 1, np.bool_)
        is_kept[used] = [cut.keeps(coordinate(content.terms[code - 1])) for code in used.tolist()]
        return is_kept[codes]

    for view in open_views(tables):
        view.note_split()
    upkeep.keep_records(tables, kept_in)


QUADS = TableSpec(
    "quads",
    "",  # its records lie in the three tables that follow
    key="p, s, o, g",
    placement=schema.ByQuad(_split_quads),
    export=_export_quads,
    load=_load_quads,
    view=lambda tables: partial(_quad_records, QuadView(tables)),
    upkeep=upkeep.next_job,
)
CHANGES = TableSpec(
    "changes",  # only backups of format 2 have any: see the migration
    "",
    key="p, s, o, g",
    placement=schema.ByQuad(),
    export=lambda *_: ZoneRecords(pack([]), None),
    load=_load_quads,
    compared=False,
)
DATED_QUADS = TableSpec(
    "dated_quads",
    "",
    key="p, s, o, g",
    placement=schema.Custom(lambda *_: None),
    export=_export_dated_quads,
    load=_load_dated_quads,
    compared=False,
)
RECENT = TableSpec(
    "recent",
    """CREATE TABLE recent (
        id INTEGER PRIMARY KEY AUTOINCREMENT, additions INT, removals INT, size INT, batch BLOB,
        dates BLOB
    );""",
    key="id",
    placement=schema.ByQuad(),
    checksummed="batch",
    compared=False,
    not_exported=_BY_LAYOUT,
)
SEGMENTS = TableSpec(
    "segments",
    "CREATE TABLE segments (id INTEGER PRIMARY KEY AUTOINCREMENT, summary BLOB);",
    key="id",
    placement=schema.ByQuad(),
    checksummed="summary",
    compared=False,
    not_exported=_BY_LAYOUT,
)
SEGMENT_PARTS = TableSpec(
    "segment_parts",
    "CREATE TABLE segment_parts (segment INT, name TEXT, data BLOB, UNIQUE (segment, name));",
    key="segment, name",
    placement=schema.ByQuad(),
    checksummed="data",
    compared=False,
    not_exported=_BY_LAYOUT,
)
FLOORS = TableSpec(
    "floors",
    """
        -- A graph's floor is the version up to which its past has been compacted away.
        CREATE TABLE floors (graph TEXT PRIMARY KEY, floor INT) WITHOUT ROWID;
    """,
    key="graph",
    placement=schema.ByGraph(),
    records=floors.PACKING.records,
    load=_load_floors,
    upkeep=floors.PACKING.upkeep,
    compared=False,  # format 2 raised fewer of them, and what they hide is compared
)
HEADERS = TableSpec(
    "headers",
    """
        -- A graph's last row is its counter, and stays when pruned, with 0 as its sequence.
        CREATE TABLE headers (
            graph TEXT, version INT, source TEXT, sequence INT, time_ms INT,
            commit_time INT DEFAULT 0,
            PRIMARY KEY (graph, version)
        ) WITHOUT ROWID;
        CREATE INDEX extensions ON headers (graph, source, sequence)
            WHERE version > 1 AND sequence > 0;
        CREATE INDEX extensions_by_time ON headers (time_ms) WHERE version > 1 AND sequence > 0;
    """,
    key="graph, version",
    placement=schema.ByName("graph"),
    records=headers.PACKING.records,
    export=_export_headers,
    load=_load_headers,
    upkeep=headers.PACKING.upkeep,
)
PACKED_FLOORS = _blocks_of(
    floors.PACKING, lambda cut, g: cut.axis != GRAPH or cut.keeps(coordinate(g))
)
PACKED_HEADERS = _blocks_of(headers.PACKING, lambda cut, g: cut.keeps(name_point(g)[cut.axis]))
