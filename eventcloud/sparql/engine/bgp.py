"""Joins rows with a basic graph pattern.

The join is planned when the first rows come, since they tell which variables are bound; rows that
bind different ones get a plan each. Every plan gives rows of the same layout.
"""

from itertools import compress, filterfalse
from typing import Any, NamedTuple

from eventcloud.rdf.terms import Term
from eventcloud.sparql.engine import algebra
from eventcloud.sparql.engine.columns import arrays
from eventcloud.sparql.engine.columns.batches import (
    Batch,
    Column,
    Stage,
    Stream,
    coalesce,
    pipeline,
    split_by_bound,
    stage_of,
)
from eventcloud.sparql.engine.filter_and_bind import filter_stages
from eventcloud.sparql.engine.graphs import in_graph_stage
from eventcloud.sparql.engine.join_order import cheapest_order, is_obvious, join_order
from eventcloud.sparql.engine.lookup import COUNT_CAP
from eventcloud.sparql.engine.paths import PathJoin
from eventcloud.sparql.engine.pattern_join import PatternJoin
from eventcloud.sparql.engine.rows import RowLayout
from eventcloud.sparql.engine.scope import Scope
from eventcloud.sparql.engine.source import ColumnScan, Statistics
from eventcloud.sparql.engine.streams import Task
from eventcloud.sparql.engine.union import union_stage
from eventcloud.sparql.expressions.analysis import (
    Expression,
    Variable,
    is_variable,
    pinned_iris,
    variables_of,
)
from eventcloud.sparql.pushdown import condition_for, range_for
from eventcloud.sparql.schema_org import is_either_spelling


class Pin(NamedTuple):
    """A variable that a filter ties to a few IRIs, so that the join can start from those."""

    variable: Variable
    iris: list[Term]


class BgpJoin:
    """The stage that joins rows with a `Bgp`: it orders the patterns, and chains their joins."""

    def __init__(self, bgp: algebra.Bgp, layout: RowLayout, scope: Scope) -> None:
        self._bgp = bgp
        self._scope = scope
        self._filter_variables = [variables_of(condition) for condition in bgp.filters]
        self._filters_on: dict[Variable, list[Expression]] = {}
        for condition, names in zip(bgp.filters, self._filter_variables, strict=True):
            if len(names) == 1:
                self._filters_on.setdefault(names[0], []).append(condition)
        self._ranges = {name: range_for(name, some) for name, some in self._filters_on.items()}
        own = algebra.pattern_variables(*bgp.patterns)
        self._input = layout.narrowed([*own, *(v for vs in self._filter_variables for v in vs)])
        self._new = [variable for variable in own if variable not in layout.slots]
        for variable in self._new:
            layout.add(variable)
        self._plans: dict[tuple[bool, ...], list[Stage]] = {}

    def __call__(self, batch: Batch) -> Stream:
        groups = split_by_bound(batch, list(self._input.slots.values()))
        stream = self._join(groups)
        scope = self._scope
        return stream if len(groups) == 1 else coalesce(stream, scope.gather_size, scope.budget)

    def _join(self, groups: dict[tuple[bool, ...], Batch]) -> Stream:
        for mask, rows in groups.items():
            if mask not in self._plans:
                bound = self._input.narrowed(compress(self._input.slots, mask))
                self._plans[mask] = yield from self._plan(bound)
            yield from pipeline(self._plans[mask], [rows], self._scope.budget)

    def _plan(self, layout: RowLayout) -> Task[list[Stage]]:
        patterns = self._bgp.patterns
        scope = self._scope.under(self._bgp) if len(patterns) > 1 else self._scope
        stages = [] if layout.slots else self._pin(layout, scope)
        scans: list[ColumnScan | None] = [None] * len(patterns)
        for index, pattern in enumerate(patterns if scope.dataset.source.columns else ()):
            if not algebra.is_path(pattern):
                asked = pattern[3], algebra.constants_of(pattern), self._ranges.get(pattern[2])
                scans[index] = yield from scope.dataset.column_scan(*asked)
        order, counts = yield from self._choose_order(layout, scans)

        step_of = dict.fromkeys(layout.slots, 0)
        for step, index in enumerate(order):
            for variable in algebra.pattern_variables(patterns[index]):
                step_of.setdefault(variable, step)
        filters_at: dict[int, list[Expression]] = {}
        for condition, names in zip(self._bgp.filters, self._filter_variables, strict=True):
            step = max((step_of[name] for name in names), default=0)
            filters_at.setdefault(step, []).append(condition)

        nodes: dict[str, set[Variable]] = {}
        for step, index in enumerate(order):
            s, path, o, graph = pattern = patterns[index]
            filters = filters_at.get(step, [])
            if choices := _choices(pattern):
                stages.append(_choice_stage(choices, layout, scope.under(f"one of {len(choices)}")))
                nodes.setdefault(graph, set()).update((s, o))
            elif algebra.is_path(pattern):
                if is_variable(graph) and graph not in nodes and algebra.can_be_empty(path):
                    stages.append(in_graph_stage(graph, layout, scope))
                stages.append(PathJoin(pattern, layout, scope, nodes.setdefault(graph, set())))
                scope.under(stages[-1])
            else:
                hints = {
                    "condition": None if scans[index] else condition_for(pattern, filters),
                    "object_range": None if o in layout.slots else self._ranges.get(o),
                    "count": counts[index],
                }
                stages.append(PatternJoin(pattern, layout, scope, scans[index], **hints))
                scope.under(stages[-1])
                nodes.setdefault(graph, set()).update((s, o))
            for condition in filters:
                stages += filter_stages(condition, layout, scope.under(algebra.Filter(condition)))
        return stages + self._restore_layout(layout)

    def _pin(self, layout: RowLayout, scope: Scope) -> list[Stage]:
        usable = algebra.pattern_variables(*filterfalse(algebra.is_path, self._bgp.patterns))
        pins = [Pin(*p) for p in map(pinned_iris, self._bgp.filters) if p and p[0] in usable]
        if not pins:
            return []
        variable, iris = pin = min(pins, key=lambda each: len(each.iris))
        scope.under(pin)
        layout.add(variable)
        column, most = Column.of(iris), scope.budget.batch_rows(layout.width)

        def with_each_iri(batch: Batch) -> Stream:
            for rows, places in arrays.product(batch.size, len(iris), most):
                yield batch.take(rows).extended([column.take(places)])

        return [with_each_iri]

    def _choose_order(
        self, layout: RowLayout, scans: list[ColumnScan | None]
    ) -> Task[tuple[list[int], list[int | None]]]:
        patterns, dataset = self._bgp.patterns, self._scope.dataset
        counts: list[int | None] = [None] * len(patterns)
        if len(patterns) == 1:
            return [0], counts
        order = join_order(patterns, layout.slots, self._filters_on, counts, dataset)
        if not dataset.source.can_count or is_obvious([patterns[i] for i in order], layout.slots):
            return order, counts
        if columns := dataset.source.columns:
            found: list[Statistics | None] = []
            for scan in scans:
                found.append(scan and (yield from columns.statistics(scan)))
            counts = [each and each.quads for each in found]
            ranged = {name for name, bounds in self._ranges.items() if bounds}
            filtered = self._filters_on.keys() - ranged
            cheapest = cheapest_order(patterns, layout.slots, filtered, found)
            return cheapest or join_order(patterns, layout.slots, filtered, counts, dataset), counts
        questions = {
            index: (pattern[3], algebra.constants_of(pattern), self._ranges.get(pattern[2]))
            for index, pattern in enumerate(patterns)
            if not algebra.is_path(pattern)
        }
        if distinct := list(dict.fromkeys(questions.values())):
            numbers = yield from dataset.estimate(distinct, COUNT_CAP)
            answers = dict(zip(distinct, numbers, strict=True))
            for index, question in questions.items():
                counts[index] = answers[question]
        return join_order(patterns, layout.slots, self._filters_on, counts, dataset), counts

    def _restore_layout(self, layout: RowLayout) -> list[Stage]:
        """A stage that puts the columns in the order that every plan of this join must give."""
        sources = [*range(self._input.width), *(layout.slots[name] for name in self._new)]
        for name, slot in self._input.slots.items():
            sources[slot] = layout.slots[name]
        if sources == list(range(layout.width)):
            return []
        return [stage_of(lambda batch: batch.pick(sources))]


def _choices(pattern: algebra.QuadPattern) -> list[algebra.QuadPattern]:
    """The plain patterns that a path such as `a|^b` is the union of; none for any other."""
    s, path, o, graph = pattern
    if isinstance(path, str) or path[0] != "|":
        return []
    links: list[Any] = [
        (s, part, o, graph) if isinstance(part, str) else part[0] == "^" and (o, part[1], s, graph)
        for part in path[1:]
    ]
    is_plain = all(link and not algebra.is_path(link) for link in links)
    return links if is_plain and not any(map(is_either_spelling, (s, o))) else []


def _choice_stage(choices: list[algebra.QuadPattern], layout: RowLayout, scope: Scope) -> Stage:
    branches: list[tuple[list[Stage], RowLayout]] = []
    for choice in choices:
        own = layout.narrowed(algebra.pattern_variables(choice))
        branches.append(([BgpJoin(algebra.Bgp((choice,)), own, scope)], own))
    return union_stage(branches, layout, scope)
