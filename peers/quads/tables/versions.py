"""Which of a graph's versions can be read, according to its header.

Pruning leaves the header a row for its floor, and the quads their state at that floor. So the
versions that can be read are those from the header's first row to its last.
"""

from eventcloud.errors import InputError, QueryError
from eventcloud.peers.quads.tables.headers import table_of
from eventcloud.peers.storage.operations import read
from eventcloud.peers.storage.tables import Tables
from eventcloud.rdf.faults import excerpt
from eventcloud.rdf.terms import Term
from eventcloud.wire.messages.reading import VERSIONS_PER_PAGE, FindVersion, ListVersions


@read(ListVersions)
def page(tables: Tables, request: ListVersions) -> list[tuple[int, int, str]]:
    sql = f"""
        SELECT version, time_ms, source FROM {table_of(tables, request.graph)}
        WHERE graph = ? AND version > ? ORDER BY version LIMIT ?
    """
    return tables.db.execute(sql, (request.graph, request.after, VERSIONS_PER_PAGE)).fetchall()


@read(FindVersion)
def find(tables: Tables, request: FindVersion) -> int:
    db, graph, version = tables.db, request.graph, request.version
    rows = f"FROM {table_of(tables, graph)} WHERE graph = ?"
    first = db.scalar(f"SELECT min(version) {rows} AND version > 0", graph)
    if first is None:
        return find_in_unwritten(request)
    last: int = db.scalar(f"SELECT max(version) {rows}", graph)
    if version is None:
        # Sources' clocks may disagree with the versions' order. Nothing later may be included.
        later = f"SELECT min(version) {rows} AND version > 0 AND time_ms > ?"
        version = (db.scalar(later, graph, request.at_ms) or last + 1) - 1
    if version > last:
        raise InputError(f"{_name(graph)} has no version {version}: its last is {last}")
    if first > max(version, 1):
        wanted = "the version of that time" if request.version is None else f"version {version}"
        raise QueryError(
            f"{wanted} of {_name(graph)} is no longer kept: the earliest within the history "
            f"setting is version {first}"
        )
    return version


def find_in_unwritten(request: FindVersion) -> int:
    """The answer for a graph that was never written, which has only version 0."""
    if request.version:
        name = _name(request.graph)
        raise InputError(f"{name} has no version {request.version}: it was never written")
    return 0


def _name(graph: Term) -> str:
    return excerpt(graph, 200) or "the default graph"
