"""Cuts a document into events. An event is a list of quads in one graph.

A graph's quads may lie anywhere in a file, so the whole document is read into a scratch database
before the first event is given. Hence every error comes first, a stream is read just once, and
memory holds one event at a time.
"""

import sqlite3
import sys
import uuid
from collections.abc import Iterator
from contextlib import closing
from itertools import groupby, islice
from operator import itemgetter

from eventcloud.errors import InputError, LimitError
from eventcloud.limits import Limits
from eventcloud.rdf import terms
from eventcloud.rdf.faults import excerpt
from eventcloud.rdf.prefixes import other_spelling
from eventcloud.rdf.reading import Document
from eventcloud.rdf.scratch import scratch_database, scratch_space
from eventcloud.rdf.sorting import RUN_QUADS, GraphSorter
from eventcloud.rdf.terms import RDF_TYPE, Quad, Term

_CLASSES_LISTED = 10
_LAST = sys.maxsize
_GRAPH_NAMESPACE = uuid.UUID("6f1d0c52-93a7-4be8-a4c1-5e27d8b3f904")
_SCHEMA = """
    -- A place is an index among the document's quads.
    -- Triples wait here to be split by class; `taken` has the subjects that an instance took.
    CREATE TABLE triples (place INTEGER PRIMARY KEY, subject TEXT, predicate TEXT, object TEXT);
    CREATE TABLE instances (subject TEXT PRIMARY KEY) WITHOUT ROWID;
    CREATE TABLE taken (subject TEXT PRIMARY KEY) WITHOUT ROWID;
    -- Links lead to described nodes that are not instances. `reached` has one instance that each
    -- node is under, and `private` the nodes that are under that instance and nothing else.
    CREATE TABLE links (subject TEXT, object TEXT, PRIMARY KEY (subject, object)) WITHOUT ROWID;
    CREATE TABLE reached (subject TEXT PRIMARY KEY, instance TEXT, depth INTEGER) WITHOUT ROWID;
    CREATE INDEX by_depth ON reached (depth);
    CREATE TABLE private (subject TEXT PRIMARY KEY) WITHOUT ROWID;
"""
_ABOUT = """
    SELECT place, predicate, object,
        object IN private OR (substr(object, 1, 1) = '_' AND object NOT IN instances)
    FROM triples WHERE subject = ?
"""
_LINK = """
    INSERT OR IGNORE INTO links SELECT subject, object FROM triples AS link
    WHERE substr(object, 1, 1) != '"' AND object NOT IN instances
        AND EXISTS (SELECT 1 FROM triples WHERE subject = link.object)
"""
_REACH_DEEPER = """
    INSERT OR IGNORE INTO reached SELECT object, instance, depth + 1
    FROM reached CROSS JOIN links USING (subject) WHERE depth = ?
"""
_KEEP_PRIVATE = """
    WITH RECURSIVE shared (subject) AS (
        SELECT links.object FROM links
        CROSS JOIN reached AS target ON target.subject = links.object
        LEFT JOIN reached AS source ON source.subject = links.subject
        WHERE source.instance IS NOT target.instance
        UNION SELECT object FROM shared CROSS JOIN links USING (subject)
    )
    INSERT INTO private SELECT subject FROM reached WHERE depth > 0 AND subject NOT IN shared
"""


def split_events(
    document: Document, *, split_on: Term | None = None, graph: Term | None = None
) -> Iterator[list[Quad]]:
    """The document's events, in order of first appearance.

    Each named graph is one. The triples are one in `graph`, or else in a fresh graph. With
    `split_on`, each instance of that class among the triples is one, and what is left comes last.
    """
    with closing(scratch_database()) as database, scratch_space(document.name):
        splitter = _Splitter(database, document, graph)
        splitter.read(keep_triples=split_on is not None)
        if split_on is not None:
            splitter.split_triples(split_on)
        yield from splitter.events()


class _Splitter:
    """Sorts a document's quads into events in a scratch database: `read`, `split_triples`,
    `events`.
    """

    def __init__(
        self, database: sqlite3.Connection, document: Document, graph: Term | None
    ) -> None:
        self._database, self._document = database, document
        self._graph_of_triples = graph or self._fresh_graph(document.blank_scope)
        self._sorter = GraphSorter(database)
        database.executescript(_SCHEMA)

    def read(self, *, keep_triples: bool) -> None:
        place = 0
        for graph, quads in groupby(self._document.quads(), itemgetter(3)):
            if keep_triples and not graph:
                rows = ((at, s, p, o) for at, (s, p, o, _) in enumerate(quads, place))
                insert = "INSERT INTO triples VALUES (?, ?, ?, ?)"
                place += self._database.executemany(insert, rows).rowcount
            else:
                place += self._store(graph or self._graph_of_triples, place, quads)

    def split_triples(self, class_: Term) -> None:
        """Makes an event of each instance of the class, and one of the triples that are left."""
        execute = self._database.execute
        found = execute(
            "INSERT OR IGNORE INTO instances "
            "SELECT subject FROM triples WHERE predicate = ? AND object IN (?, ?)",
            (RDF_TYPE, class_, other_spelling(class_)),
        )
        if not found.rowcount:
            raise InputError(self._no_instance(class_))
        execute("CREATE INDEX by_subject ON triples (subject)")
        self._find_private_nodes()
        for (instance,) in execute("SELECT subject FROM instances"):
            graph = instance if terms.is_iri(instance) else self._fresh_graph(instance)
            rows = self._description(instance, graph)
            self._store(graph, rows[0][0], (quad for _, quad in rows))
        leftovers = execute(
            "SELECT subject, predicate, object, '' FROM triples "
            "WHERE subject NOT IN instances AND subject NOT IN taken ORDER BY place"
        )
        self._store(self._graph_of_triples, _LAST, leftovers)

    def events(self) -> Iterator[list[Quad]]:
        for graph, size_bytes in self._sorter.sizes(by_place=False):
            if size_bytes > self._document.limits.publication_bytes:
                raise self._oversized(graph)
        for graph, _ in self._sorter.sizes(by_place=True):
            yield list(self._sorter.quads_of(graph))

    def _store(self, graph: Term, place: int, quads: Iterator[Quad]) -> int:
        """Stores quads under the event's graph, and returns how many there were."""
        count = total_size = 0
        while run := [(s, p, o, graph) for s, p, o, _ in islice(quads, RUN_QUADS)]:
            count, total_size = count + len(run), total_size + self._sorter.add(place, run)
            if total_size > self._document.limits.publication_bytes:
                raise self._oversized(graph)  # early: `events` checks the sums as well
        return count

    def _find_private_nodes(self) -> None:
        """Finds the nodes that only one instance leads to, and that so belong in its event.

        Each link is followed a fixed number of times, however many instances lead to it.
        """
        execute, depth = self._database.execute, 0
        execute(_LINK)
        execute("INSERT INTO reached SELECT subject, subject, 0 FROM instances")
        while execute(_REACH_DEEPER, (depth,)).rowcount:
            depth += 1
        execute(_KEEP_PRIVATE)

    def _description(self, instance: Term, graph: Term) -> list[tuple[int, Quad]]:
        """The triples of an instance and of the nodes under it, with their places, in order.

        An IRI goes with it if nothing else refers to it. A blank node under several instances goes
        with each, so that each event is complete. A node that is an instance itself does not:
        subscribers would hear of it twice.
        """
        execute = self._database.execute
        rows: list[tuple[int, Quad]] = []
        least_size = 0
        unvisited, seen = [instance], {instance}
        while unvisited:
            subject = unvisited.pop()
            for place, predicate, object_, goes_along in execute(_ABOUT, (subject,)):
                rows.append((place, (subject, predicate, object_, graph)))
                least_size += len(subject) + len(predicate) + len(object_) + len(graph)
                if least_size > self._document.limits.publication_bytes:
                    raise self._oversized(graph)
                if goes_along and object_ not in seen:
                    seen.add(object_)
                    unvisited.append(object_)
                    execute("INSERT OR IGNORE INTO taken VALUES (?)", (object_,))
        return sorted(rows)

    def _fresh_graph(self, seed: str) -> Term:
        """The same for the same seed, so that a resumed publication names the same graphs."""
        return terms.iri(uuid.uuid5(_GRAPH_NAMESPACE, seed).urn)

    def _oversized(self, graph: Term) -> LimitError:
        name, limits = self._document.name, self._document.limits
        if graph == self._graph_of_triples:
            cause = too_large("the event of its triples", limits)
            return LimitError(f"{name}: {cause}; --split-on CLASS (split_on=) makes smaller events")
        return LimitError(f"{name}: {too_large(f'the event {excerpt(graph)}', limits)}")

    def _no_instance(self, class_: Term) -> str:
        classes = self._database.execute(
            "SELECT object, count(DISTINCT subject) AS members FROM triples WHERE predicate = ? "
            "GROUP BY object ORDER BY members DESC, object LIMIT ?",
            (RDF_TYPE, _CLASSES_LISTED + 1),
        )
        listed = [f"{excerpt(found)} ({members:,})" for found, members in classes]
        if len(listed) > _CLASSES_LISTED:
            listed[-1] = "…"
        advice = f"Classes found: {', '.join(listed) or 'none'}"
        if self._sorter:
            advice += ". Named graphs are events already, and are not split"
        return f"{self._document.name}: no instance of {excerpt(class_)} to split on.\n{advice}"


def too_large(event: str, limits: Limits) -> str:
    return (
        f"{event} is past the limit of {limits.publication_bytes:,} bytes for one publication "
        "(publication_bytes)"
    )
