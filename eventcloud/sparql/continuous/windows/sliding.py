"""Keeps the result of overlapping windows up to date, at the cost of the events that come and go.

That is possible where each solution stands on one event's graph. The query is then cut in two. Its
patterns run once for each graph, and their solutions feed `running` aggregates, group by group. The
rest, such as HAVING, ORDER BY and any outer query, runs for each window over the groups.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from eventcloud.rdf.terms import Term
from eventcloud.sparql.continuous.fragments import graphs_read
from eventcloud.sparql.continuous.new_solutions import rows_of
from eventcloud.sparql.continuous.windows.running import Running, running
from eventcloud.sparql.engine import algebra
from eventcloud.sparql.engine.algebra import Block, Grouping, Selection
from eventcloud.sparql.engine.blocks import block_of
from eventcloud.sparql.engine.scope import Scope
from eventcloud.sparql.engine.streams import PAUSE, Rows, Task
from eventcloud.sparql.expressions.analysis import Variable, is_variable
from eventcloud.sparql.expressions.functions import FUNCTIONS
from eventcloud.sparql.memory import QuadSet
from eventcloud.sparql.steps import Row
from eventcloud.sparql.syntax.tree import Values, walk, with_parts_changed

_OF_THE_MOMENT = {"NOW", "$_windowStart", "$_windowEnd"}
_OF_THE_MOMENT |= {name for name, function in FUNCTIONS.items() if function.volatile}


@dataclass(slots=True)
class _Group:
    aggregates: list[Running]
    solutions: int = 0
    row: Row | None = None
    """Its keys and results, unless it has changed."""


class SlidingResult:
    """Made by `of`. Tell it through `changed` of each graph that gains or loses an event."""

    def __init__(self, whole: Selection, cut: Selection, graph: Variable) -> None:
        self.changed: dict[Term, None] = {}
        self._whole, self._cut = whole, cut
        keys = tuple(dict.fromkeys([*cut.variables, *(key for key, _ in cut.order)]))
        self._grouping = grouping = cut.grouping or Grouping(keys, (), (), block_of([]))
        arguments = (str(each.argument or graph) for each in grouping.aggregates)
        self._of_a_graph = Selection(cut.where, (graph, *grouping.keys, *arguments))
        self._rows: dict[Term, Rows] = {}
        self._groups: dict[Row, _Group] = {}
        self._background: object = None

    @classmethod
    def of(cls, whole: Selection) -> "SlidingResult | None":
        """None if the query has to see each window whole."""
        selections = [each for each in algebra.descendants(whole) if isinstance(each, Selection)]
        reads = _event_reads(whole)
        cut = [each for each in selections if _event_reads(each.where) == reads][-1:]
        if len(set(reads)) != 1 or not cut or not _is_per_graph(cut[0], reads[0]):
            return None
        return cls(whole, cut[0], reads[0])

    def solutions(
        self, quads: QuadSet, scope_of: Callable[[QuadSet], Scope], background: object
    ) -> Task[Rows]:
        """Over the window's `quads`. All is done again if `background` is not as it was."""
        if background != self._background:
            self.changed |= dict.fromkeys(quad[3] for quad in quads)
            self._background = background
        found: dict[Term, Rows] = {graph: [] for graph in self.changed}
        scope = scope_of(news := QuadSet(quads.matching([(None, None, None, g) for g in found])))
        for row in (yield from rows_of(self._of_a_graph, scope)) if news else ():
            found[str(row[0])].append(row)
        for graph, rows in found.items():
            old = self._rows.pop(graph, [])
            self._count(rows, 1)
            self._count(old, -1)
            self._rows |= {graph: rows} if rows else {}
            del self.changed[graph]
            if scope.budget.spend((len(old) + len(rows)) * (2 + len(self._grouping.aggregates))):
                yield PAUSE
        return (yield from rows_of(self._over_the_groups(self._whole), scope))

    def forget(self, graph: Term) -> None:
        """For a graph that has left the window. One that was never looked at costs nothing."""
        self.changed.pop(graph, None)
        self._count(self._rows.pop(graph, []), -1)

    def _count(self, rows: Rows, by: int) -> None:
        end = 1 + len(self._grouping.keys)
        for row in rows:
            group = self._groups.get(key := row[1:end])
            group = group or self._groups.setdefault(key, self._new_group())
            group.solutions, group.row = group.solutions + by, None
            for each, term in zip(group.aggregates, row[end:], strict=True):
                each.change(term, by)
            if not group.solutions:
                del self._groups[key]

    def _new_group(self) -> _Group:
        return _Group(list(map(running, self._grouping.aggregates)))

    def _over_the_groups(self, node: Any) -> Any:
        if node is not self._cut:
            is_leaf = isinstance(node, algebra.Bgp | Values)
            return node if is_leaf else with_parts_changed(node, self._over_the_groups)
        grouping, groups, rows = self._grouping, self._groups, list[Row]()
        if self._cut.grouping and not grouping.keys and not groups:
            groups = {(): self._new_group()}
        is_once = self._cut.grouping or self._cut.distinct
        for key, group in groups.items():
            group.row = group.row or (*key, *(each.result() for each in group.aggregates))
            rows += [group.row] * (1 if is_once else group.solutions)
        table = Values((*grouping.keys, *(each.variable for each in grouping.aggregates)), rows)
        return replace(self._cut, where=block_of([table, *grouping.then.elements]), grouping=None)


def _event_reads(element: algebra.Element) -> list[str]:
    """The graph of every pattern that reads an event."""
    everything = (part for part in algebra.descendants(element) if not algebra.children(part))
    return [graph for part in everything for graph in graphs_read(part) if is_variable(graph)]


def _is_per_graph(cut: Selection, graph: Variable) -> bool:
    """Whether its pattern's solutions over many graphs are those over each of them alone."""
    aggregates = cut.grouping.aggregates if cut.grouping else ()
    if cut.graph or graph not in cut.where.certain:
        return False
    if any(each.distinct and not each.argument for each in aggregates):
        return False
    if any(part in _OF_THE_MOMENT for part in walk(cut.where) if type(part) is str):
        return False
    for part in algebra.descendants(cut.where):
        if not isinstance(part, algebra.Bgp | algebra.Alternatives) and _event_reads(part):
            is_tied = isinstance(part, Block | algebra.LeftJoin | algebra.Existence)
            if not is_tied or (not isinstance(part, Block) and not _is_bound_first(cut, graph)):
                return False
    return True


def _is_bound_first(cut: Selection, graph: Variable) -> bool:
    """Whether an OPTIONAL or an EXISTS can only look into the solution's own graph."""
    blocks = (part for part in algebra.descendants(cut.where) if isinstance(part, Block))
    first = cut.where.elements[0]
    is_first = isinstance(first, algebra.Bgp) and graph in _event_reads(first)
    return is_first and not any(graph in block.private for block in blocks)
