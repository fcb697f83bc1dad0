"""Joins rows with a basic graph pattern.

The join is planned when the first rows come, since they tell which variables are bound; rows that
bind different ones get a plan each. Every plan gives rows of the same layout.
"""

from collections.abc import Sequence
from itertools import compress, filterfalse
from typing import Any, NamedTuple

from eventcloud.rdf.terms import Term
from eventcloud.sparql.engine import algebra, streams
from eventcloud.sparql.engine.filter_and_bind import filter_stages
from eventcloud.sparql.engine.graphs import in_graph_stage
from eventcloud.sparql.engine.join_order import is_obvious, join_order
from eventcloud.sparql.engine.lookup import COUNT_CAP, Lookup, constants_of
from eventcloud.sparql.engine.paths import PathJoin
from eventcloud.sparql.engine.rows import RowLayout, group_by, picker, split_by_bound
from eventcloud.sparql.engine.scope import Scope
from eventcloud.sparql.expressions.analysis import (
    Expression,
    Variable,
    is_variable,
    pinned_iris,
    variables_of,
)
from eventcloud.sparql.pushdown import condition_for, range_for

_MAX_BATCH_CELLS = 100_000


class Pin(NamedTuple):
    """A variable that a filter ties to a few IRIs, so that the join can start from those."""

    variable: Variable
    iris: list[Term]


class PatternJoin:
    """Joins rows, which bind all the variables of their layout, with one quad pattern."""

    def __init__(
        self, pattern: algebra.QuadPattern, layout: RowLayout, scope: Scope, **lookup_options: Any
    ) -> None:
        self.pattern = pattern
        self._budget = scope.budget
        names: Sequence[Any] = pattern
        keyed = [at for at, name in enumerate(names) if name in layout.slots]
        free = [at for at, name in enumerate(names) if is_variable(name) and at not in keyed]
        self.lookup = Lookup(scope, constants_of(pattern), pattern[3], keyed, **lookup_options)
        self._key_of_row = picker([layout.slots[names[at]] for at in keyed])
        self._repeats = [(names.index(names[at]), at) for at in free if names[at] in names[:at]]
        new = [at for at in free if names[at] not in names[:at]]
        self._new_terms = picker(new)
        for at in new:
            layout.add(names[at])
        self._batch_size = min(streams.BATCH, 1 + _MAX_BATCH_CELLS // (1 + layout.width))

    def __call__(self, rows: streams.Batch) -> streams.Stream:
        by_key = group_by(rows, self._key_of_row)
        key_of, new_terms = self.lookup.key_of, self._new_terms
        for quads in self.lookup.read(list(by_key)):
            if isinstance(quads, streams.StepRequest):
                yield quads
                continue
            for first, again in self._repeats:
                quads = [quad for quad in quads if quad[first] == quad[again]]
            if rows == [()]:
                yield from filter(None, [list(map(new_terms, quads))])
                continue
            pairs = zip(map(key_of, quads), map(new_terms, quads), strict=True)
            joined = (row + terms for key, terms in pairs for row in by_key[key])
            yield from streams.batches(joined, self._budget, self._batch_size)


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
        self._plans: dict[tuple[bool, ...], list[streams.Stage]] = {}

    def __call__(self, rows: streams.Batch) -> streams.Stream:
        groups = split_by_bound(rows, list(self._input.slots.values()))
        stream = self._join(groups)
        return stream if len(groups) == 1 else streams.coalesce(stream, self._scope.gather_size)

    def _join(self, groups: dict[tuple[bool, ...], streams.Batch]) -> streams.Stream:
        for mask, rows in groups.items():
            if mask not in self._plans:
                bound = self._input.narrowed(compress(self._input.slots, mask))
                self._plans[mask] = yield from self._plan(bound)
            yield from streams.pipeline(self._plans[mask], [rows], self._scope.budget)

    def _plan(self, layout: RowLayout) -> streams.Task[list[streams.Stage]]:
        patterns = self._bgp.patterns
        scope = self._scope.under(self._bgp) if len(patterns) > 1 else self._scope
        stages = [] if layout.slots else self._pin(layout, scope)
        order, counts = yield from self._choose_order(layout)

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
            join: PathJoin | PatternJoin
            if algebra.is_path(pattern):
                if is_variable(graph) and graph not in nodes and algebra.can_be_empty(path):
                    stages.append(in_graph_stage(graph, layout, scope))
                join = PathJoin(pattern, layout, scope, nodes.setdefault(graph, set()))
            else:
                join = PatternJoin(
                    pattern,
                    layout,
                    scope,
                    condition=condition_for(pattern, filters),
                    object_range=None if o in layout.slots else self._ranges.get(o),
                    count=counts[index],
                )
                nodes.setdefault(graph, set()).update((s, o))
            scope.under(join)
            stages.append(join)
            for condition in filters:
                stages += filter_stages(condition, layout, scope.under(algebra.Filter(condition)))
        return stages + self._restore_layout(layout)

    def _pin(self, layout: RowLayout, scope: Scope) -> list[streams.Stage]:
        usable = algebra.pattern_variables(*filterfalse(algebra.is_path, self._bgp.patterns))
        pins = [Pin(*p) for p in map(pinned_iris, self._bgp.filters) if p and p[0] in usable]
        if not pins:
            return []
        variable, iris = pin = min(pins, key=lambda each: len(each.iris))
        scope.under(pin)
        layout.add(variable)
        return [
            lambda rows: streams.batches(((*row, i) for row in rows for i in iris), scope.budget)
        ]

    def _choose_order(self, layout: RowLayout) -> streams.Task[tuple[list[int], list[int | None]]]:
        patterns, dataset = self._bgp.patterns, self._scope.dataset
        counts: list[int | None] = [None] * len(patterns)
        if len(patterns) == 1:
            return [0], counts
        order = join_order(patterns, layout.slots, self._filters_on, counts, dataset)
        if not dataset.source.can_count or is_obvious([patterns[i] for i in order], layout.slots):
            return order, counts
        questions = {
            index: (pattern[3], constants_of(pattern), self._ranges.get(pattern[2]))
            for index, pattern in enumerate(patterns)
            if not algebra.is_path(pattern)
        }
        if distinct := list(dict.fromkeys(questions.values())):
            numbers = yield from dataset.estimate(distinct, COUNT_CAP)
            answers = dict(zip(distinct, numbers, strict=True))
            for index, question in questions.items():
                counts[index] = answers[question]
        return join_order(patterns, layout.slots, self._filters_on, counts, dataset), counts

    def _restore_layout(self, layout: RowLayout) -> list[streams.Stage]:
        """A stage that puts the columns in the order that every plan of this join must give."""
        sources = [*range(self._input.width), *(layout.slots[name] for name in self._new)]
        for name, slot in self._input.slots.items():
            sources[slot] = layout.slots[name]
        if sources == list(range(layout.width)):
            return []
        pick = picker(sources)
        return [streams.stage_of(lambda rows: list(map(pick, rows)))]
