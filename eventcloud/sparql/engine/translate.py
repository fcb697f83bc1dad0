"""From the syntax tree to the algebra (SPARQL 1.1, 18.2).

Inside `GRAPH ?g`, each pattern gets ?g as its graph. Whatever runs once for each graph (OPTIONAL,
MINUS, EXISTS, a subquery) needs ?g bound first; where no pattern has done that, an `InGraph` does.
"""

from collections.abc import Iterable, Sequence
from itertools import count, groupby, pairwise
from typing import Any, NamedTuple

from msgspec.structs import replace

from eventcloud.errors import UnsupportedError
from eventcloud.rdf.terms import DEFAULT_GRAPH, Term
from eventcloud.sparql.engine import algebra
from eventcloud.sparql.engine.algebra import Bgp, Block, Element, Selection
from eventcloud.sparql.engine.blocks import block_of, place_filters
from eventcloud.sparql.engine.schema_org_rewriter import SchemaOrgRewriter
from eventcloud.sparql.expressions.analysis import Expression, Variable, conjuncts, is_variable
from eventcloud.sparql.expressions.functions import FUNCTIONS
from eventcloud.sparql.syntax import tree
from eventcloud.sparql.syntax.tree import Bind, Path, Service, Values


class _ActiveGraph(NamedTuple):
    """The graph that the patterns being translated are in."""

    name: Term | Variable
    matched: bool
    """Whether the solutions so far have already matched the name against a graph."""

    @property
    def given(self) -> list[Variable]:
        return [self.name] if self.matched and is_variable(self.name) else []

    def match(self, elements: list[Element]) -> "_ActiveGraph":
        if not self.matched:
            elements.append(algebra.InGraph(self.name))
        return _ActiveGraph(self.name, True)


def translate(select: tree.Select, *, exact: bool = False) -> Selection:
    """Refuses an unknown function here, before any work is done.

    An IRI of schema.org matches in both spellings, unless `exact`, or the query names them both.
    """
    rewriter, graph = SchemaOrgRewriter(None if exact else ()), _ActiveGraph(DEFAULT_GRAPH, True)
    selection = _Translator(rewriter).select(select, graph)
    if not exact and (told_apart := rewriter.met_in_both_spellings):
        return _Translator(SchemaOrgRewriter(told_apart)).select(select, graph)
    return selection


def as_ask(select: tree.Select) -> tree.Select:
    """A selection with one empty row if this one has any."""
    return replace(select, order=(), limit=0 if select.limit == 0 else 1)


class _Translator:
    """Translates one query. It makes up variables, which start with "?.", where it needs them."""

    def __init__(self, rewriter: SchemaOrgRewriter) -> None:
        self._rewriter = rewriter
        self._numbers = count(1)

    def _fresh(self, purpose: str) -> Variable:
        return f"?.{purpose}_{next(self._numbers)}"

    def select(self, select: tree.Select, graph: _ActiveGraph) -> Selection:
        where = self._group(select.where, graph)
        elements = list(where.elements)
        tail: list[Element] = []
        grouping = None
        if select.keys is None and select.values:
            elements = [self._rewriter.values(select.values, select.where), where]
        elif select.keys is not None:
            for key in select.keys:
                if key.expression != key.variable:
                    self._bind(key, graph, elements)
            aggregates = tuple(
                replace(each, argument=each.argument and self._name(each.argument, graph, elements))
                for each in select.aggregates
            )
            tail += self._filters(select.having, graph)
            tail += [select.values] if select.values else []
        else:
            tail += self._filters(select.having, graph)
        for binding in select.bindings:
            self._bind(binding, graph, tail)
        order = tuple((self._name(key, graph, tail), down) for key, down in select.order)

        if select.keys is not None:
            keys = tuple(key.variable for key in select.keys)
            # The groups are the tail's own solutions, so nothing in it is hidden from them.
            then = replace(block_of(tail), private=())
            grouping = algebra.Grouping(keys, aggregates, tuple(select.where.variables), then)
        else:
            elements += tail
        if len(elements) != len(where.elements) or select.values:
            where = block_of(elements, graph.given)
        slicing = select.distinct, select.offset, select.limit
        return Selection(where, select.variables, grouping, order, *slicing, *graph.given)

    def _group(self, group: tree.Group, graph: _ActiveGraph, optional: bool = False) -> Block:
        given = graph.given
        per_graph = (tree.Select,) if is_variable(graph.name) else ()
        ordered = (tree.Optional, tree.Minus, Bind, *per_graph)
        elements: list[Element] = []
        written = (
            self._rewriter.values(each, group) if isinstance(each, Values) else each
            for each in group.elements
        )
        for in_order, run in groupby(written, lambda element: isinstance(element, ordered)):
            if in_order:
                graph = graph.match(elements)
                for element in run:
                    self._append_in_order(element, graph, elements)
            else:
                graph = self._append_joins(run, graph, elements)
        graph = graph.match(elements)

        probes: list[Element] = []
        filters = [self._expression(f, graph, probes) for f in group.filters]
        elements, late = place_filters(elements, [part for f in filters for part in conjuncts(f)])
        closing = [*probes, *map(algebra.Filter, late)]
        if optional and closing:
            # The filters of an OPTIONAL see the solution that it extends.
            inner = block_of(elements, given)
            whole = block_of([inner, *closing] if inner.private else elements + closing, given)
            return replace(whole, private=())
        return block_of(elements + closing, given)

    def _append_in_order(
        self, element: tree.Element, graph: _ActiveGraph, elements: list[Element]
    ) -> None:
        match element:
            case tree.Optional():
                elements.append(algebra.LeftJoin(self._group(element.group, graph, optional=True)))
            case tree.Minus():
                elements.append(
                    algebra.AntiJoin(self._group(element.group, graph), element.shared, graph.name)
                )
            case tree.Select():
                elements.append(self.select(element, graph))
            case Bind():
                self._bind(element, graph, elements)

    def _append_joins(
        self, run: Iterable[tree.Element], graph: _ActiveGraph, elements: list[Element]
    ) -> _ActiveGraph:
        """Joins commute, so the plain patterns of a run become one `Bgp`."""
        joins: list[Element] = []
        bgps: list[Bgp] = []
        position = 0
        matched = graph.matched
        for written in run:
            element = self._join(written, graph)
            if isinstance(written, tree.Triples) and isinstance(element, Bgp):
                matched |= not all(algebra.can_be_empty(pattern[1]) for pattern in element.patterns)
            matched |= isinstance(written, tree.Group | tree.Union)
            if isinstance(element, Block) and len(element.elements) == 1:
                [only] = element.elements
                element = only if isinstance(only, Bgp | Selection | Values) else element
            if isinstance(element, Bgp):
                position = position if bgps else len(joins)
                bgps.append(element)
            else:
                joins.append(element)
        if bgps:
            patterns = tuple(pattern for bgp in bgps for pattern in bgp.patterns)
            joins.insert(position, Bgp(patterns, tuple(f for bgp in bgps for f in bgp.filters)))
        if not elements:
            # A table goes first, so that its values narrow the lookups.
            tables = (i for i, join in enumerate(joins) if isinstance(join, Values | Selection))
            joins.insert(0, joins.pop(next(tables, 0)))
            if isinstance(joins[0], Block):
                joins[:1] = joins[0].elements
        elements += joins
        return _ActiveGraph(graph.name, matched)

    def _join(self, element: tree.Element, graph: _ActiveGraph) -> Element:
        match element:
            case tree.Triples():
                patterns: list[algebra.QuadPattern] = []
                for written in element.patterns:
                    s, path, o = map(self._rewriter.path, written)
                    self._expand_path(s, path, o, graph.name, patterns)
                return Bgp(tuple(patterns))
            case tree.Group():
                return self._group(element, graph)
            case tree.Union():
                return algebra.Alternatives(tuple(self._group(b, graph) for b in element.branches))
            case tree.GraphBlock():
                return self._graph_block(element)
            case tree.Select():
                return self.select(element, graph)
        assert isinstance(element, Values | Service)
        return element

    def _graph_block(self, block: tree.GraphBlock) -> Block:
        name, group = block.name, block.group
        plain = name in group.variables and all(type(e) is tree.Triples for e in group.elements)
        if not block.name_is_used_inside or (plain and not group.filters):
            return self._group(group, _ActiveGraph(name, False))
        # Inside the block, ?g is a variable like any other; it meets the graph's name afterwards.
        alias = self._fresh("graph")
        inner = self._group(group, _ActiveGraph(alias, False))
        return block_of([*inner.elements, Bind(name, alias)])

    def _expand_path(
        self, s: str, path: Path, o: str, graph: str, patterns: list[algebra.QuadPattern]
    ) -> None:
        if isinstance(path, str) or path[0] not in "^/":
            patterns.append((s, path, o, graph))
        elif path[0] == "^":
            self._expand_path(o, path[1], s, graph, patterns)
        else:
            nodes = [s, *(self._fresh("node") for _ in path[2:]), o]
            for step, (start, end) in zip(path[1:], pairwise(nodes), strict=True):
                self._expand_path(start, step, end, graph, patterns)

    def _filters(self, filters: Sequence[Expression], graph: _ActiveGraph) -> list[Element]:
        elements: list[Element] = []
        for condition in filters:
            elements.append(algebra.Filter(self._expression(condition, graph, elements)))
        return elements

    def _bind(self, bind: Bind, graph: _ActiveGraph, elements: list[Element]) -> None:
        elements.append(Bind(bind.variable, self._expression(bind.expression, graph, elements)))

    def _name(self, expression: Expression, graph: _ActiveGraph, elements: list[Element]) -> str:
        """A variable that holds the expression's value."""
        if isinstance(expression, str) and is_variable(expression):
            return expression
        variable = self._fresh("value")
        self._bind(Bind(variable, expression), graph, elements)
        return variable

    def _expression(self, expression: Any, graph: _ActiveGraph, probes: list[Element]) -> Any:
        """The expression, with a variable for each EXISTS, which goes to `probes`."""
        if isinstance(expression, str):
            return expression
        operator, *operands = expression
        if operator == "EXISTS":
            variable = self._fresh("exists")
            probes.append(algebra.Existence(variable, self._group(operands[0].group, graph)))
            return variable
        if operator[-1] == ">" and len(operator) > 1 and operator not in FUNCTIONS:
            raise UnsupportedError(f"the function {operator} is not supported")
        for index, operand in enumerate(operands):
            operands[index] = self._expression(operand, graph, probes)
        return self._rewriter.comparison(operator, operands)
