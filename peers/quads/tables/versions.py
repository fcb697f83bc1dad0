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
from eventcloud.wire.messages.fields import TRANSACTION
from eventcloud.wire.messages.reading import VERSIONS_PER_PAGE, FindVersion, ListVersions

_NOW = 1 << 62
"""As the commit time up to which versions count."""


def _is_unfinished(table: str) -> str:
    """An SQL condition: the row `this` is of a transaction that goes on in the next version."""
    return f"""(source GLOB '{TRANSACTION}*' AND EXISTS (SELECT 1 FROM {table}
        WHERE (graph, version, source) = (this.graph, this.version + 1, this.source)))"""


@read(ListVersions)
def page(tables: Tables, request: ListVersions, time: int = _NOW) -> list[tuple[int, int, str]]:
    table = table_of(tables, request.graph)
    sql = f"""
        SELECT version, time_ms, source FROM {table} AS this
        WHERE graph = ? AND version > ? AND commit_time <= {time:d}
        AND NOT {_is_unfinished(table)} ORDER BY version LIMIT ?
    """
    return tables.db.execute(sql, (request.graph, request.after, VERSIONS_PER_PAGE)).fetchall()


@read(FindVersion)
def find(tables: Tables, request: FindVersion, time: int = _NOW) -> int:
    db, graph, version = tables.db, request.graph, request.version
    table = table_of(tables, graph)
    rows = f"FROM {table} AS this WHERE graph = ? AND commit_time <= {time:d}"
    is_whole = f"NOT {_is_unfinished(table)}"
    first = db.scalar(f"SELECT min(version) {rows} AND version > 0", graph)
    if first is None:
        return find_in_unwritten(request)
    last: int = db.scalar(f"SELECT max(version) {rows}", graph)
    if version is None:
        # Sources' clocks may disagree with the versions' order. Nothing later may be included.
        later = f"SELECT min(version) {rows} AND version > 0 AND time_ms > ?"
        end = db.scalar(later, graph, request.at_ms) or last + 1
        whole = f"SELECT version {rows} AND version < ? AND {is_whole} ORDER BY 1 DESC LIMIT 1"
        version = db.scalar(whole, graph, end) or 0
    elif db.scalar(f"SELECT 1 {rows} AND version = ? AND NOT {is_whole}", graph, version):
        whole = f"SELECT min(version) {rows} AND version > ? AND {is_whole}"
        raise InputError(
            f"version {version} of {_name(graph)} is a part of a larger write, which made version "
            f"{db.scalar(whole, graph, version)}"
        )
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
