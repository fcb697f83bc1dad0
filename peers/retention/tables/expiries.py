"""What a graph's header says for expiry: who wrote the graph last, and how far it has expired.

An expired graph has a mark: a version with no publication behind it, below which all has been
deleted. Pruning would forget which named source wrote a graph that an unnamed one has since
corrected, so that row is kept as version 0.
"""

import heapq
from itertools import chain, islice, takewhile
from typing import NamedTuple

from eventcloud.peers.commits.tables import pending
from eventcloud.peers.quads.tables.headers import EXPIRED, PACKING, table_of
from eventcloud.peers.retention.commands import Author, Authors, ExpiredVersions, MarkExpired, Prune
from eventcloud.peers.storage.operations import command, read
from eventcloud.peers.storage.tables import Tables
from eventcloud.rdf.terms import Term
from eventcloud.wire.messages.fields import EXPIRY, TRANSACTION, UNNAMED
from eventcloud.wire.messages.publishing import SourceState

_IS_MARK = f"source GLOB '{EXPIRED}*'"
_IS_WRITE = f"(source NOT GLOB '{EXPIRY}*' OR {_IS_MARK})"
"""Anything but the deletes that expiry and leases make."""
_LAST_AUTHOR = f"""
    SELECT version, source, time_ms FROM {{}} WHERE graph = ? AND version <= ?
    AND (source NOT GLOB '{UNNAMED}*' AND source != '' OR {_IS_MARK}) ORDER BY version DESC LIMIT 1
"""


class LastWrite(NamedTuple):
    """A row of a graph's header: who wrote that version, and when."""

    graph: Term
    version: int
    source: str
    time_ms: int

    @property
    def is_mark(self) -> bool:
        return self.source.startswith(EXPIRED)


def last_writes(tables: Tables, after: Term, limit: int) -> list[LastWrite]:
    """The last write to each of the next graphs, in order of name, under its latest version."""
    sql = f"""
        SELECT graph, (SELECT max(version) FROM headers WHERE graph = last.graph), source, time_ms
        FROM (
            SELECT graph, max(version), source, time_ms FROM headers WHERE graph > ? AND {_IS_WRITE}
            GROUP BY graph ORDER BY graph LIMIT ?
        ) AS last ORDER BY graph
    """
    found = list(map(LastWrite._make, tables.db.execute(sql, (after, limit))))
    packed = (
        LastWrite(graph, rows[-1][1], writes[-1][2], writes[-1][4])
        for graph, rows in PACKING.packed_from(tables, after)
        if graph > after and (writes := [row for row in rows if _is_write(row[2])])
    )
    return list(islice(heapq.merge(found, packed), limit))


def _is_write(source: str) -> bool:
    return not source.startswith(EXPIRY) or source.startswith(EXPIRED)


def last_named(tables: Tables, graph: Term, through: int) -> LastWrite | None:
    """The last write by a named source up to that version, if the graph has not expired since."""
    rows = tables.db.execute(
        _LAST_AUTHOR.format(table_of(tables, graph)), (graph, through)
    ).fetchall()
    return next((write for row in rows if not (write := LastWrite(graph, *row)).is_mark), None)


@read(Authors)
def authors(tables: Tables, request: Authors) -> dict[Term, Author]:
    sql = f"""
        SELECT source, sequence, time_ms, (SELECT max(version) FROM {{0}} WHERE graph = ?1)
        FROM {{0}} WHERE graph = ?1 AND source NOT GLOB '{EXPIRY}*'
        ORDER BY source GLOB '{TRANSACTION}*', version DESC LIMIT 1
    """
    return {
        graph: Author(*row)
        for graph in request.graphs
        for row in tables.db.execute(sql.format(table_of(tables, graph)), [graph]).fetchall()
    }


@command(MarkExpired)
def mark(tables: Tables, command: MarkExpired) -> None:
    db = tables.db
    later = f"SELECT 1 FROM headers WHERE graph = ? AND version > ? AND {_IS_WRITE} LIMIT 1"
    PACKING.loosen(tables, list(command.versions))
    in_use = pending.marked_graphs(tables)  # whose next version is spoken for
    for graph, version in command.versions.items():
        if graph not in in_use and not db.scalar(later, graph, version):
            db.execute(
                "INSERT INTO headers SELECT ?1, max(version) + 1, ?2, 0, ?3, max(commit_time) "
                "FROM headers WHERE graph = ?1",
                (graph, EXPIRED, tables.now_ms),
            )


@read(ExpiredVersions)
def expired_versions(tables: Tables, request: ExpiredVersions) -> dict[Term, int]:
    sql = f"""
        SELECT graph, max(version) FROM ({{values}}) CROSS JOIN headers ON graph = column1
        WHERE {_IS_MARK} GROUP BY graph
    """
    packed = chain.from_iterable(PACKING.packed(tables, request.graphs).values())
    marks = {graph: version for graph, version, source, *_ in packed if source.startswith(EXPIRED)}
    return marks | dict(tables.db.select_many(sql, 1, list(request.graphs)))


def floors_of(
    versions: dict[Term, list[tuple[int, str, int]]], states: dict[str, SourceState]
) -> dict[Term, int]:
    """For some graphs, the last version up to which all publications have left the history."""

    def has_left_history(row: tuple[int, str, int]) -> bool:
        _, source, sequence = row
        return source not in states or sequence <= states[source].trimmed

    gone = {graph: list(takewhile(has_left_history, rows)) for graph, rows in versions.items()}
    return {graph: rows[-1][0] for graph, rows in gone.items() if rows}


def pruning(tables: Tables, floors: dict[Term, int]) -> Prune:
    """The command that prunes up to these floors, and to a mark that directly follows one."""
    marked = (
        f"SELECT 1 FROM headers WHERE graph = ? AND version = ? AND {_IS_MARK} AND NOT sequence"
    )
    floors = {g: n + bool(tables.db.scalar(marked, g, n + 1)) for g, n in floors.items()}
    named = filter(None, (last_named(tables, *each) for each in floors.items()))
    return Prune(
        floors, {w.graph: (w.source, w.time_ms) for w in named if w.version < floors[w.graph]}
    )


@command(Prune)
def prune(tables: Tables, command: Prune) -> None:
    tables.refuse_if_pinned()
    PACKING.loosen(tables, [*command.floors, *command.authors])
    for span in command.floors.items():
        tables.db.execute("DELETE FROM headers WHERE graph = ? AND version < ?", span)
        tables.db.execute("UPDATE headers SET sequence = 0 WHERE graph = ? AND version = ?", span)
    for graph, author in command.authors.items():
        tables.db.execute("REPLACE INTO headers VALUES (?, 0, ?, 0, ?, 0)", (graph, *author))
