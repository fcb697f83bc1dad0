"""Graph headers: for each graph, a row for each publication that wrote to it.

They put all publications to a graph in one order, by giving each the graph's next version. A header
lies at the point of its graph's name. Version 1 is a new event, and later ones are extensions.

A header with no extension left to prune is packed: see `storage.packing`. So a write begins with
`PACKING.loosen`, and a read asks `table_of` where the rows are.
"""

from eventcloud.peers.quads.commands import AssignVersions, Versions, Writers
from eventcloud.peers.storage.operations import command, read
from eventcloud.peers.storage.packing import Packing
from eventcloud.peers.storage.schema import insert_rows
from eventcloud.peers.storage.tables import Tables
from eventcloud.rdf.terms import Term
from eventcloud.wire.messages.fields import EXPIRY

EXPIRED = f"{EXPIRY}done-"
"""Starts the source of a version that marks its graph as expired: see `expiries`."""

_EXTENSIONS = "version > 1 AND sequence > 0"
PACKING = Packing(
    "headers", "graph, version", lambda rows: not any(v > 1 and n > 0 for _, v, _, n, _ in rows)
)
_UNPACKED = "CREATE TEMP TABLE IF NOT EXISTS unpacked_header AS SELECT * FROM headers WHERE 0"
_COUNTERS = """
    SELECT column1, (SELECT max(version) FROM headers WHERE graph = column1) AS counter
    FROM ({values}) WHERE counter IS NOT NULL
"""


def table_of(tables: Tables, graph: Term) -> str:
    """The name of a table that has the graph's rows, until the next call."""
    if not (packed := PACKING.packed(tables, [graph])):
        return "headers"
    tables.db.execute(_UNPACKED)
    tables.db.execute("DELETE FROM unpacked_header")
    insert_rows(tables, "unpacked_header", packed[graph])
    return "unpacked_header"


def versions_by(tables: Tables, graph: Term, source: str, first: int, last: int) -> dict[int, int]:
    """The versions that a source's publications in that range made of the graph, by sequence."""
    table = table_of(tables, graph)
    sql = f"SELECT sequence, version FROM {table} WHERE graph = ?1 AND source = ?2"
    sql += " AND sequence BETWEEN ?3 AND ?4 AND version = 1"
    sql += f""" UNION ALL SELECT sequence, version FROM headers INDEXED BY extensions
        WHERE graph = ?1 AND source = ?2 AND sequence BETWEEN ?3 AND ?4 AND {_EXTENSIONS}"""
    return dict(tables.db.execute(sql, (graph, source, first, last)).fetchall())


@command(AssignVersions, inline=True)
def assign_versions(tables: Tables, command: AssignVersions) -> list[int]:
    """Takes the publications in sequence order, so that a source's delete follows its put."""
    db, source = tables.db, command.source
    graphs = list(dict.fromkeys(command.graphs))
    PACKING.loosen(tables, graphs)
    counters = dict(db.select_many(_COUNTERS, 1, graphs))
    span = command.sequences[0], command.sequences[-1]
    known = {
        (graph, sequence): version
        for graph in counters
        for sequence, version in versions_by(tables, graph, source, *span).items()
    }
    versions: list[int] = []
    rows: list[object] = []
    publications = zip(command.graphs, command.sequences, command.times_ms, strict=True)
    for graph, sequence, time_ms in publications:
        version = known.get((graph, sequence))
        if version is None:
            version = counters[graph] = counters.get(graph, 0) + 1
            rows += (graph, version, source, sequence, time_ms)
        versions.append(version)
    db.change_many("INSERT INTO headers {values}", 5, rows)
    return versions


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
def versions(tables: Tables, request: Versions) -> list[int]:
    counters = dict(tables.db.select_many(_COUNTERS, 1, list(request.graphs)))
    counters |= {g: rows[-1][1] for g, rows in PACKING.packed(tables, request.graphs).items()}
    return [counters.get(graph, 0) for graph in request.graphs]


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
