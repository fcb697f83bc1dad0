"""The RDF dataset that a query sees, laid over the quads that a source holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import mmh3

from eventcloud.rdf.terms import DEFAULT_GRAPH, Pattern, Term
from eventcloud.sparql.budget import ENTRY_BYTES, Budget
from eventcloud.sparql.engine.rows import picker
from eventcloud.sparql.engine.source import ColumnScan, Graphs, QuadSource, Range
from eventcloud.sparql.engine.streams import BATCH, PAUSE, Rows, RowStream, StepRequest, Task
from eventcloud.sparql.expressions.analysis import Variable, is_variable
from eventcloud.sparql.schema_org import has_either_spelling, is_either_spelling, pattern_spellings
from eventcloud.sparql.steps import Count, Scan, View
from eventcloud.sparql.syntax.tree import DatasetClause


@dataclass(eq=False)
class Dataset:
    """A query's default and named graphs, and the reading of patterns in them.

    A pattern's `graph` is a variable, an IRI, or `DEFAULT_GRAPH` for the union of `default`.
    """

    source: QuadSource
    default: Graphs
    named: Graphs

    @classmethod
    def of_clause(cls, source: QuadSource, clause: DatasetClause | None, default: Graphs) -> Self:
        """The dataset that FROM or USING names, or else `default` with all named graphs."""
        return cls(source, clause.default, clause.named) if clause else cls(source, default, None)

    def stored_graphs(self, graph: Term | Variable) -> Graphs:
        """The stored graphs that a pattern in this graph reads."""
        if graph == DEFAULT_GRAPH:
            return self.default
        if is_variable(graph):
            return self.named
        return (graph,) if self.named is None or graph in self.named else ()

    def view(self, graph: Term | Variable) -> View:
        """Which state of the data a pattern in this graph reads. Subscriptions override it."""
        return "now"

    def column_scan(
        self, graph: Term | Variable, constants: Pattern, object_range: Range = None
    ) -> Task[ColumnScan | None]:
        """How to read a pattern from the source's columns; None if it has to be read as text."""
        if (columns := self.source.columns) is None:
            return None
        graphs = self.stored_graphs(graph)
        scan = ColumnScan(
            constants, graphs, is_variable(graph), _is_union(graph, graphs), object_range
        )
        if not has_either_spelling(constants):
            return scan
        stored = []
        for spelling in pattern_spellings(constants):
            if (yield from columns.statistics(ColumnScan(spelling))).quads:
                stored.append(spelling)
        return None if stored[1:] else scan._replace(constants=stored[0] if stored else spelling)

    def read(
        self, graph: Term | Variable, patterns: list[Pattern], budget: Budget, **hints: Any
    ) -> RowStream:
        """The quads that match. Only where `graph` is a variable may the patterns bind theirs."""
        read = self._read_spellings if patterns and has_either_spelling(patterns[0]) else self._read
        return read(graph, patterns, budget, **hints)

    def _read_spellings(
        self, graph: Term | Variable, patterns: list[Pattern], budget: Budget, **hints: Any
    ) -> RowStream:
        """Reads both spellings of schema.org, and gives each triple once.

        The written spelling is read last, so its triples need not be remembered.
        """
        open_ends = [at for at in range(3) if not is_either_spelling(patterns[0][at])]
        rest_of = picker(open_ends + [3] * is_variable(graph))
        written, *others = zip(*map(pattern_spellings, patterns), strict=True)
        seen: set[int] = set()
        with budget.lease() as hold:
            for asked in (*others, written):
                for item in self._read(graph, list(asked), budget, **hints):
                    if not isinstance(item, StepRequest) and (seen or asked is not written):
                        by_digest = {mmh3.hash128(" ".join(rest_of(quad))): quad for quad in item}
                        item = [quad for key, quad in by_digest.items() if key not in seen]
                        if asked is not written:
                            seen.update(by_digest)
                            hold(len(item) * ENTRY_BYTES)
                    if isinstance(item, StepRequest) or item:
                        yield item

    def _read(
        self, graph: Term | Variable, patterns: list[Pattern], budget: Budget, **hints: Any
    ) -> RowStream:
        graphs = self.stored_graphs(graph)
        if graphs is not None and patterns and patterns[0][3] is not None:
            patterns = [pattern for pattern in patterns if pattern[3] in graphs]
        elif graphs is not None:
            patterns = [(s, p, o, name) for s, p, o, _ in patterns for name in graphs]
        is_union = _is_union(graph, graphs)
        named_only = graphs is None and is_variable(graph)
        seen: set[int] = set()
        with budget.lease() as hold:
            for start in range(0, len(patterns), BATCH):
                scan: Scan | None = Scan(patterns[start : start + BATCH], self.view(graph), **hints)
                while scan:
                    page = yield from self.source.page(scan)
                    is_all = page.cursor is scan.cursor is None and len(patterns) <= BATCH
                    for at in range(0, len(page.quads), BATCH):
                        quads: Rows = page.quads[at : at + BATCH]
                        if budget.spend(len(quads)):
                            yield PAUSE
                        if is_union and is_all and len(page.quads) <= BATCH:
                            quads = list({quad[:3]: quad for quad in quads}.values())
                        elif is_union:
                            quads = _unseen_triples(quads, seen)
                            hold(len(quads) * ENTRY_BYTES)
                        elif named_only:
                            quads = [quad for quad in quads if quad[3]]
                        if quads:
                            yield quads
                    scan = scan.after(page)

    def existing(
        self, graph: Term | Variable, patterns: list[Pattern], budget: Budget
    ) -> Task[list[Pattern]]:
        """Those of the patterns, all of one shape, that match a quad. It reads few of the quads."""
        missing = dict.fromkeys(patterns)
        while missing:
            asked, enough = list(missing), 16 + 4 * len(missing)
            for item in self.read(graph, asked, budget, limit=enough):
                if isinstance(item, StepRequest):
                    yield item
                    continue
                for quad in item:
                    found: Any = tuple(a and b for a, b in zip(asked[0], quad, strict=True))
                    missing.pop(found, None)
                enough -= len(item)
                if enough <= 0 or not missing:
                    break  # ask again for the rest alone
            else:
                break
        return [pattern for pattern in patterns if pattern not in missing]

    def graph_names(self, budget: Budget) -> Task[list[Term]]:
        if self.named is None:
            return (yield from self.source.graph_names())
        patterns: list[Pattern] = [(None, None, None, name) for name in self.named]
        return [str(pattern[3]) for pattern in (yield from self.existing("?g", patterns, budget))]

    def estimate(
        self, patterns: Sequence[tuple[Term | Variable, Pattern, Range]], cap: int
    ) -> Task[list[int]]:
        """About how many quads match each pattern in its graph, in one step."""
        asked: list[Pattern] = []
        places: list[int] = []
        for place, (graph, (s, p, o, _), _) in enumerate(patterns):
            graphs = self.stored_graphs(graph)
            only_graph = graphs[0] if graphs and len(graphs) == 1 else None
            asked += pattern_spellings((s, p, o, only_graph))
            places += [place] * (len(asked) - len(places))
        ranges = [patterns[place][2] for place in places]
        counts = yield from self.source.counts(Count(asked, cap, ranges if any(ranges) else None))
        totals = [0] * len(patterns)
        for place, count in zip(places, counts, strict=True):
            totals[place] += count
        return totals

    def count(self, graph: Term | Variable, pattern: Pattern, budget: Budget) -> Task[int | None]:
        """The exact number of solutions; None if only a scan can tell, as in a union of graphs."""
        if self.source.columns and (scan := (yield from self.column_scan(graph, pattern))):
            return (yield from self.source.columns.count(scan, budget))
        graphs = self.stored_graphs(graph)
        if _is_union(graph, graphs) or not (self.source.can_count and self.source.counts_are_exact):
            return None
        if has_either_spelling(pattern):
            counts: list[int] = []
            for spelling in pattern_spellings(pattern):
                counts.append((yield from self.count(graph, spelling, budget)) or 0)
            return sum(counts) if sum(map(bool, counts)) <= 1 else None
        s, p, o, _ = pattern
        names = (None, DEFAULT_GRAPH) if graphs is None else graphs
        counts = (
            (yield from self.source.counts(Count([(s, p, o, g) for g in names]))) if names else []
        )
        return max(0, counts[0] - counts[1]) if graphs is None else sum(counts)


def _is_union(graph: Term | Variable, graphs: Graphs) -> bool:
    return graph == DEFAULT_GRAPH and (graphs is None or len(graphs) > 1)


def _unseen_triples(quads: Rows, seen: set[int]) -> Rows:
    """A long scan remembers a 128-bit digest of each triple, a quarter of the triple's size."""
    digest = mmh3.hash128
    by_digest = {digest(f"{quad[0]} {quad[1]} {quad[2]}"): quad for quad in quads}
    unseen = [quad for key, quad in by_digest.items() if key not in seen]
    seen.update(by_digest)
    return unseen
