"""Property paths (SPARQL 1.1, 18.4), walked from many nodes at once: a round trip for each hop.

A path is walked once from each distinct start in a batch, and its ends are joined back to the rows.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from eventcloud.rdf.terms import Pattern, Term
from eventcloud.sparql.budget import ENTRY_BYTES, size_of
from eventcloud.sparql.engine.algebra import QuadPattern, can_be_empty
from eventcloud.sparql.engine.columns.batches import Batch, Stream
from eventcloud.sparql.engine.columns.keys import DistinctKeys
from eventcloud.sparql.engine.lookup import Lookup
from eventcloud.sparql.engine.rows import RowLayout, group_by
from eventcloud.sparql.engine.scope import Scope
from eventcloud.sparql.engine.streams import PAUSE, Rows, StepRequest, Task, batches
from eventcloud.sparql.expressions.analysis import Variable, is_variable
from eventcloud.sparql.schema_org import term_spellings
from eventcloud.sparql.syntax.tree import Path

_Node: TypeAlias = tuple[Any, ...]
"""A term, and its graph if that is a variable: a path never leaves its graph."""
_Reach: TypeAlias = dict[_Node, list[_Node]]
_Hold: TypeAlias = Callable[[int], None]


class PathJoin:
    """Joins rows with a path pattern. The graph must be bound if the path can be empty."""

    def __init__(
        self, pattern: QuadPattern, layout: RowLayout, scope: Scope, in_graph: set[Variable]
    ) -> None:
        """`in_graph` are variables whose values are known to be nodes of the graph."""
        s, self._path, o, self._graph = self.pattern = pattern
        self._scope = scope._replace(page_size=None)
        self._budget = scope.budget
        self._lookups: dict[tuple[Term | None, bool], Lookup] = {}
        self.solutions = 0

        def rank(end: str) -> int:
            return 2 if end in layout.slots else 0 if is_variable(end) else 1

        constant = [not is_variable(end) or end in scope.fixed for end in (s, o)]
        self._forward = rank(s) >= rank(o)
        (start, *self._other_starts), (end, *self._other_ends) = map(
            term_spellings, (s, o) if self._forward else (o, s)
        )
        self._end = end
        # Between two variables, the empty path matches only nodes that the graph holds.
        self._must_be_node = (
            can_be_empty(self._path) and not any(constant) and not {s, o} & in_graph
        )
        self._has_graph = is_variable(self._graph)
        self._start_is_known = rank(start) > 0
        graph = [self._graph] * self._has_graph
        self._graph_is_known = all(name in layout.slots for name in graph)
        found = [start, end, *graph]
        given = RowLayout(name for name in dict.fromkeys(found) if name in layout.slots)
        self._slots = [layout.slots[name] for name in given.slots]
        self._known = [_reader(name, given) for name in (start, *graph)]
        self._new = [
            found.index(name)
            for name in dict.fromkeys(filter(is_variable, found))
            if name not in layout.slots
        ]
        for position in self._new:
            layout.add(found[position])
            given.add(found[position])
        self._expected = [_reader(name, given) for name in found]

    def __call__(self, batch: Batch) -> Stream:
        keys, width = DistinctKeys(batch, self._slots), len(self._slots)
        for start in keys.starts():
            with self._budget.lease() as hold:
                candidates = yield from self._walk((yield from keys.read(start)), hold)
                for item in batches(candidates, self._budget):
                    if isinstance(item, StepRequest):
                        yield item
                    elif rows := self._extend(item):
                        new = list(zip(*rows, strict=True))[width:]
                        yield from keys.joined([row[:width] for row in rows], new, self._budget)

    def _walk(self, rows: Rows, hold: _Hold) -> Task[Iterable[tuple[Any, ...]]]:
        """Pairs each row with the start, the end and the graph of each way from its start."""
        by_key = group_by(rows, lambda row: tuple(read(row) for read in self._known))
        origins = yield from self._origins(list(by_key), hold)
        reach = yield from self._follow(self._path, list(origins), self._forward, hold)
        for other in self._other_starts:
            yield from self._start_also_from(other, list(by_key), origins, reach, hold)
        for other in self._other_ends:
            _rename_end(reach, other, self._end)
        return (
            (row, (node[0], *end))
            for node, key in origins.items()
            for row in by_key[key]
            for end in reach.get(node, ())
        )

    def _start_also_from(
        self,
        other: Term,
        keys: list[_Node],
        origins: dict[_Node, _Node],
        reach: _Reach,
        hold: _Hold,
    ) -> Task[None]:
        """Adds what only the other spelling of a constant start leads to."""
        start = keys[0][0]
        more = yield from self._origins([(other, *key[1:]) for key in keys], hold)
        further = yield from self._follow(self._path, list(more), self._forward, hold)
        for node, key in more.items():
            origins.setdefault(own := (start, *node[1:]), (start, *key[1:]))
            known = {*reach.setdefault(own, []), *[node] * can_be_empty(self._path)}
            reach[own] = reach[own] + [end for end in further.get(node, ()) if end not in known]

    def _extend(self, candidates: Rows) -> Rows:
        self._budget.charge(2 * len(candidates))
        matching = []
        for row, found in candidates:
            extended = (*row, *[found[position] for position in self._new])
            if tuple([read(extended) for read in self._expected]) == found:
                matching.append(extended)
        self.solutions += len(matching)
        return matching

    def _origins(self, keys: list[_Node], hold: _Hold) -> Task[dict[_Node, _Node]]:
        """The nodes to walk from, each with the key of its rows. None in a key is not known."""
        dataset = self._scope.dataset
        if self._start_is_known and self._graph_is_known:
            missing = keys if self._must_be_node else []
            for at in (0, 2):
                patterns = {_pattern(node, at, None): node for node in missing}
                for found in (yield from dataset.existing(self._graph, [*patterns], self._budget)):
                    del patterns[found]
                missing = list(patterns.values())
            absent = set(missing)
            return {key: key for key in keys if key not in absent}
        is_empty = can_be_empty(self._path)
        links = [(None, 0), (None, 2)] if is_empty else _first_links(self._path, self._forward)
        origins: dict[_Node, _Node] = {}
        for predicate, at in dict.fromkeys(links):
            asked = [_pattern(key, at, predicate) for key in keys]
            for item in dataset.read(self._graph, asked, self._budget):
                if isinstance(item, StepRequest):
                    yield item
                    continue
                nodes = {self._node(quad, at): None for quad in item}
                new = [node for node in nodes if node not in origins]
                hold(size_of(new))
                for node in new:
                    origins[node] = tuple(a and b for a, b in zip(keys[0], node, strict=True))
        return origins

    def _node(self, quad: Sequence[Term], at: int) -> _Node:
        return (quad[at], quad[3]) if self._has_graph else (quad[at],)

    def _follow(self, path: Path, nodes: list[_Node], forward: bool, hold: _Hold) -> Task[_Reach]:
        """Where the path leads from each node, once for each way that SPARQL counts."""
        if isinstance(path, str):
            return (yield from self._hop(path, frozenset(), nodes, forward, hold))
        operator, *parts = path
        if operator == "!":
            return (yield from self._hop(None, frozenset(parts), nodes, forward, hold))
        if operator == "^":
            return (yield from self._follow(parts[0], nodes, not forward, hold))
        if operator in "*+?":
            return (yield from self._closure(operator, parts[0], nodes, forward, hold))
        reach: _Reach = {node: [node] if operator == "/" else [] for node in nodes}
        for part in parts if forward else reversed(parts):
            starts = nodes if operator == "|" else _distinct(reach.values())
            step = yield from self._follow(part, starts, forward, hold)
            for node, ends in reach.items():
                if operator == "|":
                    ends += step.get(node, ())
                else:
                    hold(8 * sum(len(step.get(middle, ())) for middle in ends))
                    reach[node] = [end for middle in ends for end in step.get(middle, ())]
                if self._budget.spend(1 + len(reach[node]) // 8):
                    yield PAUSE
        return reach

    def _hop(
        self,
        predicate: Term | None,
        avoided: frozenset[Term],
        nodes: list[_Node],
        forward: bool,
        hold: _Hold,
    ) -> Task[_Reach]:
        start, end = (0, 2) if forward else (2, 0)
        if (predicate, forward) not in self._lookups:
            positions = [start, 3] if self._has_graph else [start]
            lookup = Lookup(self._scope, (None, predicate, None, None), self._graph, positions)
            self._lookups[predicate, forward] = lookup
        reach: _Reach = {}
        for item in self._lookups[predicate, forward].read(nodes) if nodes else ():
            if isinstance(item, StepRequest):
                yield item
                continue
            hold(size_of(item))
            for quad in item:
                if quad[1] not in avoided:
                    reach.setdefault(self._node(quad, start), []).append(self._node(quad, end))
        return reach

    def _closure(
        self, operator: str, path: Path, nodes: list[_Node], forward: bool, hold: _Hold
    ) -> Task[_Reach]:
        edges: _Reach = {}
        frontier = nodes
        while frontier:
            step = yield from self._follow(path, frontier, forward, hold)
            edges.update((node, step.get(node, [])) for node in frontier)
            ends = [] if operator == "?" else _distinct(step.values())
            frontier = [node for node in ends if node not in edges]
            if self._budget.spend(20):
                yield PAUSE
        reach: _Reach = {}
        for node in nodes:
            reached = dict.fromkeys(edges[node] if operator == "+" else [node, *edges[node]])
            pending = [] if operator == "?" else list(reached)
            while pending:
                onward = edges[pending.pop()]
                for end in onward:
                    if end not in reached:
                        reached[end] = None
                        pending.append(end)
                if self._budget.spend(1 + len(onward) // 4):
                    yield PAUSE
            hold(ENTRY_BYTES + 8 * len(reached))
            reach[node] = list(reached)
        return reach


def _rename_end(reach: _Reach, other: Term, written: Term) -> None:
    """The other spelling of a constant end counts where the written one is not reached."""
    for node, ends in reach.items():
        if all(end[0] != written for end in ends):
            reach[node] = [(written, *end[1:]) for end in ends if end[0] == other]


def _reader(name: str, layout: RowLayout) -> Callable[[Sequence[Any]], Any]:
    """Gives a constant, a variable's value, or None for a variable that is not bound."""
    slot = layout.slots.get(name)
    constant = None if is_variable(name) else name
    return (lambda _: constant) if slot is None else lambda row: row[slot]


def _pattern(node: _Node, at: int, predicate: Term | None) -> Pattern:
    graph = node[1] if len(node) > 1 else None
    return (node[0], predicate, None, graph) if at == 0 else (None, predicate, node[0], graph)


def _distinct(groups: Iterable[list[_Node]]) -> list[_Node]:
    return list({node: None for group in groups for node in group})


def _first_links(path: Path, forward: bool) -> list[tuple[Term | None, int]]:
    """The predicates (None for any) with which a walk can begin, and the start's position."""
    if isinstance(path, str) or path[0] == "!":
        return [(path if isinstance(path, str) else None, 0 if forward else 2)]
    links = []
    for part in path[1:] if forward else path[:0:-1]:
        links += _first_links(part, forward != (path[0] == "^"))
        if path[0] == "/" and not can_be_empty(part):
            break
    return links
