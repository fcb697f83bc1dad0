"""Brings each graph's quads together, wherever they lie in the input, without holding them all."""

import marshal
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator

from eventcloud.rdf.pacing import batched, batched_by_size, runs_of
from eventcloud.rdf.scratch import scratch_database, scratch_space
from eventcloud.rdf.terms import Quad, Term
from eventcloud.rdf.writing import nquads_size

RUN_QUADS = 256
_SCHEMA = """
    -- A run is some quads of one graph. Its place says where it goes among the others.
    CREATE TABLE runs (graph TEXT, place INTEGER, size INTEGER, quads BLOB);
    CREATE INDEX by_graph ON runs (graph, place, size);
"""


class GraphSorter:
    """Keeps runs of quads in a scratch database, and gives them back by graph."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._execute = database.execute
        database.executescript(_SCHEMA)

    def __bool__(self) -> bool:
        return bool(self._execute("SELECT 1 FROM runs").fetchone())

    def add(self, place: int, run: list[Quad]) -> int:
        """Takes up to `RUN_QUADS` quads of one graph, and returns their size as N-Quads."""
        size_bytes = nquads_size(run)
        row = run[0][3], place, size_bytes, marshal.dumps(run)
        self._execute("INSERT INTO runs VALUES (?, ?, ?, ?)", row)
        return size_bytes

    def sizes(self, *, by_place: bool) -> Iterator[tuple[Term, int]]:
        """Each graph with its size. To order them by place, not by name, is one long step."""
        order = "min(place), graph" if by_place else "graph"
        return self._execute(f"SELECT graph, sum(size) FROM runs GROUP BY graph ORDER BY {order}")

    def quads_of(self, graph: Term) -> Iterator[Quad]:
        runs = self._execute(
            "SELECT quads FROM runs WHERE graph = ? ORDER BY place, rowid", [graph]
        )
        return (quad for (run,) in runs for quad in marshal.loads(run))


class WriteParts:
    """The quads of a write, cut into publications so that each graph is in one, if it fits.

    Subscriptions are matched a publication at a time, and must not see half an event.
    """

    def __init__(self, whole_bytes: int, part_bytes: int, publication_bytes: int) -> None:
        """Up to `whole_bytes` stay in memory, as one part. More are cut at about `part_bytes`."""
        self.count = 0
        self._whole_bytes = min(whole_bytes, publication_bytes)
        self._part_bytes = min(part_bytes, publication_bytes // 8)
        self._graph_bytes = publication_bytes
        self._held: list[Quad] = []
        self._held_bytes = 0
        self._database: sqlite3.Connection | None = None

    @property
    def is_whole(self) -> bool:
        return self._database is None

    def add(self, quads: list[Quad]) -> None:
        self.count += len(quads)
        self._held += quads
        self._held_bytes += nquads_size(quads) if self.is_whole else 0
        if self._held_bytes > self._whole_bytes:
            with scratch_space("the write"):
                self._spill()

    def _spill(self) -> None:
        if self._database is None:
            self._database = scratch_database()
            self._sorter = GraphSorter(self._database)
        graphs: dict[Term, list[Quad]] = defaultdict(list)
        for quad in self._held:
            graphs[quad[3]].append(quad)
        for place, quads in enumerate(graphs.values(), self.count - len(self._held)):
            for run in runs_of(quads, RUN_QUADS):
                self._sorter.add(place, list(run))
        self._held = []

    def parts(self, *, in_order: bool) -> Iterator[list[Quad]]:
        """With `in_order`, graphs come in the order of their first quads."""
        if self.is_whole:
            yield from [self._held] if self._held else []
            return
        with scratch_space("the write"):
            sizes = self._sorter.sizes(by_place=in_order)
            for graphs in batched_by_size(sizes, lambda each: each[1], self._part_bytes):
                quads = (quad for graph, _ in graphs for quad in self._sorter.quads_of(graph))
                yield from [list(quads)] if graphs[0][1] <= self._graph_bytes else self._cut(quads)

    def _cut(self, quads: Iterable[Quad]) -> Iterator[list[Quad]]:
        runs = (half for run in batched(quads, RUN_QUADS) for half in self._halved(run))
        for some in batched_by_size(runs, lambda each: each[1], self._part_bytes):
            yield [quad for run, _ in some for quad in run]

    def _halved(self, run: list[Quad]) -> Iterator[tuple[list[Quad], int]]:
        if (size_bytes := nquads_size(run)) <= self._part_bytes or len(run) == 1:
            yield run, size_bytes
        else:
            yield from self._halved(run[: len(run) // 2])
            yield from self._halved(run[len(run) // 2 :])

    def close(self) -> None:
        if self._database:
            self._database.close()
