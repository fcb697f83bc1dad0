"""Graph headers: for each graph, a row for each publication that wrote to it.

A graph's *version* counts its publications, in the order of their commits' keys. A header lies at
the point of its graph's name. Version 1 is a new event, and later ones are extensions.

A header with no extension left to prune is packed: see `storage.packing`. So a write begins with
`PACKING.loosen`, and a read asks `table_of` where the rows are.
"""

from itertools import chain, repeat
from typing import TypeAlias

from eventcloud.peers.quads.commands import (
    KnownVersions,
    Mark,
    Marks,
    Versions,
    VersionsThrough,
    Writers,
)
from eventcloud.peers.storage.operations import read
from eventcloud.peers.storage.packing import Graphs, Packing
from eventcloud.peers.storage.schema import insert_rows
from eventcloud.peers.storage.tables import Tables
from eventcloud.rdf.terms import Term
from eventcloud.wire.messages.fields import EXPIRY

EXPIRED = f"{EXPIRY}done-"
"""Starts the source of a version that marks its graph as expired: see `expiries`."""

_EXTENSIONS = "version > 1 AND sequence > 0"
PACKING = Packing(
    "headers", "graph, version", lambda rows: not any(v > 1 and n > 0 for _, v, _, n, *_ in rows)
)
_UNPACKED = "CREATE TEMP TABLE IF NOT EXISTS unpacked_header AS SELECT * FROM headers WHERE 0"
_COUNTERS = """
    SELECT column1, (SELECT max(version) FROM headers WHERE graph = column1) AS counter
    FROM ({values}) WHERE counter IS NOT NULL
"""
_ASKED = """SELECT graph, version, source, sequence FROM ({{values}}) CROSS JOIN headers {}
    ON graph = column1 AND source = column2 AND sequence = column3 AND {}"""
_KNOWN = _ASKED.format("", "version = 1"), _ASKED.format("INDEXED BY extensions", _EXTENSIONS)

_Publication: TypeAlias = tuple[Term, str, int]
"""A graph, with the source and the sequence that wrote to it."""


def table_of(tables: Tables, graph: Term) -> str:
    """The name of a table that has the graph's rows, until the next call."""
    if not (packed := PACKING.packed(tables, [graph])):
        return "headers"
    tables.db.execute(_UNPACKED)
    tables.db.execute("DELETE FROM unpacked_header")
    insert_rows(tables, "unpacked_header", packed[graph])
    return "unpacked_header"


def _counters(tables: Tables, graphs: list[Term], packed: Graphs) -> dict[Term, int]:
    counters = dict(tables.db.select_many(_COUNTERS, 1, graphs))
    return counters | {graph: rows[-1][1] for graph, rows in packed.items()}


def _known(tables: Tables, marks: list[Mark], packed: Graphs) -> dict[_Publication, int]:
    """The versions of those of the marks that the headers have."""
    asked = [value for mark in marks for value in mark[1:4]]
    rows = [row for sql in _KNOWN for row in tables.db.select_many(sql, 3, asked)]
    rows += (row[:4] for some in packed.values() for row in some)
    return {(graph, source, sequence): version for graph, version, source, sequence in rows}


def versions_to_be(tables: Tables, marks: Marks) -> dict[int, int]:
    """By place, the versions that the marks have or would get, except for new graphs' first."""
    graphs = list(dict.fromkeys(marks.graphs))
    packed = PACKING.packed(tables, graphs)
    counters = _counters(tables, graphs, packed)
    if not counters and len(graphs) == len(marks.graphs):
        return {}
    known = _known(tables, [mark for mark in marks.each() if mark.graph in counters], packed)
    versions = {}
    for place, graph, source, sequence, _ in marks.each():
        if version := known.get((graph, source, sequence)):
            versions[place] = version
        elif graph in counters:
            versions[place] = counters[graph] = counters[graph] + 1
        else:
            counters[graph] = 1
    return versions


def record(tables: Tables, marks: Marks, versions: dict[int, int], commit_time: int) -> None:
    """Gives the marks the versions that `versions_to_be` gave. A repeat changes nothing."""
    places, graphs = marks.places, marks.graphs
    old = {graph: None for place, graph in zip(places, graphs, strict=True) if place in versions}
    PACKING.loosen(tables, list(old), len(graphs))
    numbers = map(versions.get, places, repeat(1))
    columns = graphs, numbers, marks.sources, marks.sequences, marks.times_ms, repeat(commit_time)
    rows = list(chain.from_iterable(zip(*columns, strict=False)))
    tables.db.change_many("INSERT OR IGNORE INTO headers {values}", 6, rows)


@read(KnownVersions, inline=lambda request: len(request.marks.graphs) <= 64)
def known_versions(tables: Tables, request: KnownVersions) -> list[int]:
    marks = list(request.marks.each())
    known = _known(tables, marks, PACKING.packed(tables, set(request.marks.graphs)))
    return [known.get(mark[1:4], 0) for mark in marks]


@read(Writers)
def writers(tables: Tables, request: Writers) -> list[dict[str, int]]:
    sql = """
        SELECT source, max(sequence) FROM {}
        WHERE graph = ? AND version >= ? AND version < ? AND sequence > 0 GROUP BY +source
    """
    return [
        dict(tables.db.execute(sql.format(table_of(tables, span[0])), span).fetchall())
        for span in request.spans
    ]


@read(Versions, inline=lambda request: len(request.graphs) <= 64)
def versions(tables: Tables, request: Versions) -> VersionsThrough:
    """A reader that is itself a commit holds later ones off, so their time alone need not tell."""
    assert request.through is not None
    sql = """SELECT version FROM {} WHERE graph = ? AND commit_time <= ?
        ORDER BY version DESC LIMIT 1"""
    found = [
        tables.db.scalar(sql.format(table_of(tables, graph)), graph, request.through.time) or 0
        for graph in request.graphs
    ]
    return VersionsThrough(found, request.through)


def latest_commit_time(tables: Tables, versions: dict[Term, int]) -> int:
    """Of these versions, which must be loose."""
    sql = """SELECT max(commit_time) FROM ({values})
        CROSS JOIN headers ON graph = column1 AND version = column2"""
    found = tables.db.select_many(sql, 2, list(chain.from_iterable(versions.items())))
    return max((time or 0 for (time,) in found), default=0)


def prunable(tables: Tables, before_ms: int) -> dict[Term, list[tuple[int, str, int]]]:
    """The first unpruned versions, with source and sequence, of some graphs extended long ago."""
    old = f"""
        SELECT graph FROM headers INDEXED BY extensions_by_time
        WHERE {_EXTENSIONS} AND time_ms < ? ORDER BY time_ms LIMIT 1000
    """
    first = """
        SELECT version, source, sequence FROM headers
        WHERE graph = ? AND sequence > 0 ORDER BY version LIMIT 1000
    """
    graphs = dict.fromkeys(tables.db.column(old, before_ms))
    return {graph: tables.db.execute(first, [graph]).fetchall() for graph in graphs}
