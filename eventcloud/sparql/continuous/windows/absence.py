"""Analyses a timed query for negation, and for whether it can fire at all.

A query that asks for an event *not* to be there cannot be answered when an event arrives. It has to
wait for its window or span to pass, and may have to run on a window that is empty.
"""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from eventcloud.rdf.terms import DEFAULT_GRAPH, Term
from eventcloud.sparql.continuous.fragments import IsEvent
from eventcloud.sparql.engine import algebra
from eventcloud.sparql.expressions.analysis import Expression, parts, variables_of
from eventcloud.sparql.expressions.values import FALSE
from eventcloud.sparql.syntax import tree


class Negations:
    """The parts of a query that test for absence: NOT EXISTS, MINUS, and OPTIONAL with !BOUND."""

    def __init__(self, select: tree.Select) -> None:
        nodes = [node for node, _, _ in _walk(select, set())]
        groups = [node for node in nodes if isinstance(node, tree.Group)]
        required = {id(each) for group in groups for f in group.filters for each in _required(f)}
        self._ids = {id(each) for group in groups for each in _unmatched(group)}
        self._ids |= {id(n) for n in nodes if isinstance(n, tree.Minus | tree.Exists)} - required
        self._nodes = list(_walk(select, self._ids))
        uses = [
            (g, no) for n, g, no in self._nodes if isinstance(n, tree.Triples | tree.GraphBlock)
        ]
        self.present = list(dict.fromkeys(graph for graph, is_negated in uses if not is_negated))
        """The graphs that are read outside every negation."""
        self.absent = list(dict.fromkeys(graph for graph, _ in uses if graph not in self.present))
        """The others."""

    def __contains__(self, node: object) -> bool:
        return id(node) in self._ids

    @property
    def is_all(self) -> bool:
        """Whether the query is a single negation, and nothing else."""
        has_table = any(isinstance(node, tree.Values | tree.Bind) for node, _, _ in self._nodes)
        return len(self._ids) == 1 and not self.present and not has_table

    def compares(self, time_property: Term) -> bool:
        """Whether a filter compares the time of an absent event with something outside the
        negation.
        """
        times, filters, outer = set[str](), list[Expression](), set[Any]()
        for node, graph, is_negated in self._nodes:
            if isinstance(node, tree.Triples) and not is_negated:
                outer.update(each for pattern in node.patterns for each in pattern)
            elif isinstance(node, tree.Triples) and graph in self.absent:
                times.update(o for _, p, o in node.patterns if p == time_property)
            elif isinstance(node, tree.Group) and is_negated:
                filters += node.filters
        return any(times & (used := set(variables_of(f))) and used & outer for f in filters)


def _walk(
    node: Any, negations: set[int], graph: str = DEFAULT_GRAPH, is_negated: bool = False
) -> Iterator[tuple[Struct, str, bool]]:
    """Each node of the syntax tree, with its graph and whether a negation encloses it."""
    if isinstance(node, Struct):
        graph = node.name if isinstance(node, tree.GraphBlock) else graph
        is_negated |= id(node) in negations
        yield node, graph, is_negated
        is_leaf = isinstance(node, tree.Triples | tree.Values)
        node = [] if is_leaf else [getattr(node, name) for name in node.__struct_fields__]
    for child in node if isinstance(node, list | tuple) else ():
        yield from _walk(child, negations, graph, is_negated)


def _required(condition: Any) -> Iterator[tree.Exists]:
    """Each EXISTS that can only help a filter to pass."""
    if isinstance(condition, str):
        return
    if condition[0] == "EXISTS":
        yield condition[1]
    elif condition[0] in ("&&", "||"):
        for operand in condition[1:]:
            yield from _required(operand)


def _unmatched(group: tree.Group) -> Iterator[tree.Optional]:
    """The OPTIONALs of the group that a filter requires to have no match, with !BOUND."""
    for condition in group.filters:
        for part in parts(condition):
            match part:
                case ("!", ("BOUND", variable)):
                    optionals = (each for each in group.elements if isinstance(each, tree.Optional))
                    yield from (each for each in optionals if variable in each.group.variables)


def fires_when_empty(selection: algebra.Selection, has_absent: bool, is_event: IsEvent) -> bool:
    """Whether the query tests for absence or for a low COUNT, and so must run on empty windows too.

    A plain aggregate does not: SPARQL would give a mean of 0 for no readings.
    """
    if has_absent and not _needs_event(selection.where, is_event):
        return True
    counts, tested = set[str](), set[str]()
    for part in algebra.descendants(selection):
        if isinstance(part, algebra.Selection) and part.grouping:
            counts.update(a.variable for a in part.grouping.aggregates if a.function == "COUNT")
        elif isinstance(part, tree.Bind) and counts.intersection(variables_of(part.expression)):
            counts.add(part.variable)
        for condition in algebra.conditions_of(part):
            tested.update(variables_of(condition))
    return bool(counts & tested) and not _needs_event(selection, is_event)


def _needs_event(element: algebra.Element, is_event: IsEvent) -> bool:
    match element:
        case algebra.Bgp():
            return any(is_event(pattern[3]) for pattern in element.patterns)
        case algebra.Block():
            return any(_needs_event(each, is_event) for each in element.elements)
        case algebra.Alternatives():
            return all(_needs_event(each, is_event) for each in element.branches)
        case algebra.Selection() if not element.grouping or element.grouping.keys:
            return _needs_event(element.where, is_event)
    return False


def why_never_fires(selection: algebra.Selection) -> str:
    """Why no event could give the selection a solution, if its text shows that. Otherwise ""."""
    if selection.limit == 0:
        return "its LIMIT is 0"
    grouping = selection.grouping
    is_one_group = grouping is not None and not grouping.keys
    pending: list[algebra.Element] = [] if is_one_group else [selection.where]
    pending += [grouping.then] if grouping else []
    while pending:
        if isinstance(element := pending.pop(), algebra.Block):
            pending += element.elements
        elif isinstance(element, tree.Values) and not element.rows:
            return "its VALUES has no row"
        elif FALSE in algebra.conditions_of(element):
            return "a filter is always false"
    return ""
