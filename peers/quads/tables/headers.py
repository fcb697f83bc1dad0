"""Graph headers: for each graph, a row for each publication that wrote to it.

They put all publications to a graph in one order, by giving each the graph's next version. A header
lies at the point of its graph's name. Version 1 is a new event, and later ones are extensions.
"""

from eventcloud.peers.quads.commands import AssignVersions, Versions, Writers
from eventcloud.peers.storage.operations import command, read
from eventcloud.peers.storage.tables import Tables
from eventcloud.rdf.terms import Term
from eventcloud.wire.messages.fields import EXPIRY

EXPIRED = f"{EXPIRY}done-"
"""Starts the source of a version that marks its graph as expired: see `expiries`."""

_EXTENSIONS = "version > 1 AND sequence > 0"
_COUNTERS = """
    SELECT column1, (SELECT max(version) FROM headers WHERE graph = column1) AS counter
    FROM ({values}) WHERE counter IS NOT NULL
"""
_ALREADY_NUMBERED = f"""
    SELECT sequence, version FROM headers WHERE graph = ?1 AND version = 1 AND source = ?2
    UNION ALL SELECT sequence, version FROM headers INDEXED BY extensions
    WHERE graph = ?1 AND source = ?2 AND sequence BETWEEN ?3 AND ?4 AND {_EXTENSIONS}
"""


@command(AssignVersions, inline=True)
def assign_versions(tables: Tables, command: AssignVersions) -> list[int]:
    """Takes the publications in sequence order, so that a source's delete follows its put."""
    db, source = tables.db, command.source
    counters = dict(db.select_many(_COUNTERS, 1, list(dict.fromkeys(command.graphs))))
    span = command.sequences[0], command.sequences[-1]
    known = {
        (graph, sequence): version
        for graph in counters
        for sequence, version in db.execute(_ALREADY_NUMBERED, (graph, source, *span)).fetchall()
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
        SELECT source, max(sequence) FROM headers
        WHERE graph = ? AND version >= ? AND version < ? AND sequence > 0 GROUP BY +source
    """
    return [dict(tables.db.execute(sql, span).fetchall()) for span in request.spans]


@read(Versions, inline=lambda request: len(request.graphs) <= 64)
def versions(tables: Tables, request: Versions) -> list[int]:
    counters = dict(tables.db.select_many(_COUNTERS, 1, list(request.graphs)))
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
