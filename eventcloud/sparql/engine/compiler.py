"""Compiles the algebra to stages, and runs selections.

A block's stages are one flat pipeline, so only nesting deepens the stack. OPTIONAL, MINUS and
EXISTS run their blocks on a whole batch of rows at once, never row by row.
"""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple

from eventcloud.rdf.terms import Term
from eventcloud.sparql.engine import algebra, modifiers, streams
from eventcloud.sparql.engine.bgp import BgpJoin
from eventcloud.sparql.engine.filter_and_bind import bind_stages, filter_stages
from eventcloud.sparql.engine.graphs import in_graph_stage
from eventcloud.sparql.engine.lookup import constants_of
from eventcloud.sparql.engine.rows import RowLayout, picker, split_by_bound, unify
from eventcloud.sparql.engine.scope import Scope
from eventcloud.sparql.engine.table_join import TableJoin, call_service
from eventcloud.sparql.expressions.analysis import SOLUTION, Variable, is_variable
from eventcloud.sparql.expressions.values import FALSE, TRUE, as_term
from eventcloud.sparql.syntax.tree import Bind, Service, Values

_SMALLEST_PAGE = 32
_SMALLEST_JOINED_PAGE = 256  # a join or a filter may need many quads for one solution


class SourceCount(NamedTuple):
    """Records in a trace that the source answered a COUNT without a scan."""

    pattern: algebra.QuadPattern
    quads: int


def solve(
    selection: algebra.Selection,
    scope: Scope,
    given: Sequence[Variable] = (),
    seeds: streams.Batch | None = None,
) -> streams.Stream:
    """The selection's rows. Its pattern is joined with `seeds`, rows of the `given` variables."""
    seeds = [()] if seeds is None else seeds
    scope = scope.under(selection)._replace(page_size=_page_size(selection, scope))
    layout, budget, grouping = RowLayout(given), scope.budget, selection.grouping
    stream = streams.pipeline(
        compile_block(selection.where, layout, scope), streams.batches(seeds, budget), budget
    )
    if grouping:
        stream = _count_or_aggregate(stream, selection, grouping, layout, scope)
        if given:  # the active graph, which an EXISTS in HAVING needs
            stream = streams.transform(stream, lambda rows: [seeds[0] + row for row in rows])
        layout = RowLayout(
            [*given, *grouping.keys, *(each.variable for each in grouping.aggregates)]
        )
        stream = streams.pipeline(compile_block(grouping.then, layout, scope), stream, budget)
    if selection.order:
        columns = dict.fromkeys([*selection.variables, *(key for key, _ in selection.order)])
        stream = streams.transform(stream, layout.projector(columns))
        layout = RowLayout(columns)
        keys = [(layout.slots[key], descending) for key, descending in selection.order]
        keep = None if selection.distinct else _rows_needed(selection)
        stream = modifiers.order_by(stream, keys, keep, budget)
    stream = streams.transform(stream, layout.projector(selection.variables))
    if selection.distinct:
        stream = modifiers.distinct(stream, budget)
    if selection.is_sliced:
        stream = modifiers.sliced(stream, selection.offset, selection.limit)
    return stream


def _rows_needed(selection: algebra.Selection) -> int | None:
    return None if selection.limit is None else selection.offset + selection.limit


def _page_size(selection: algebra.Selection, scope: Scope) -> int | None:
    if selection.grouping or selection.order:
        return None
    needed = _rows_needed(selection)
    if needed is None:
        return scope.page_size
    is_direct = _only_pattern(selection.where) and not selection.distinct
    return max(needed, _SMALLEST_PAGE if is_direct else _SMALLEST_JOINED_PAGE)


def _only_pattern(block: algebra.Block) -> algebra.QuadPattern | None:
    """The block's pattern, if its solutions are just the quads that match that."""
    match block.elements:
        case (algebra.Bgp(patterns=(pattern,), filters=()),) if not algebra.is_path(pattern):
            if len(algebra.pattern_variables(pattern)) == sum(map(is_variable, pattern)):
                return pattern
    return None


def _count_or_aggregate(
    stream: streams.Stream,
    selection: algebra.Selection,
    grouping: algebra.Grouping,
    layout: RowLayout,
    scope: Scope,
) -> streams.Stream:
    pattern = _only_pattern(selection.where)
    only_counts = all(
        each.function == "COUNT" and not each.distinct and each.argument in (None, *layout.slots)
        for each in grouping.aggregates
    )
    if pattern and only_counts and not grouping.keys and not selection.graph:
        count = yield from scope.dataset.count(pattern[3], constants_of(pattern))
        if count is not None:
            scope.under(SourceCount(pattern, count))
            yield [(as_term(count),) * len(grouping.aggregates)]
            return
    yield from modifiers.aggregate(stream, grouping, layout, scope.budget)


def compile_block(block: algebra.Block, layout: RowLayout, scope: Scope) -> list[streams.Stage]:
    """Stages that join rows of this layout with the block. The layout gains the block's columns."""
    hidden = {
        name: layout.slots.pop(name)
        for name in block.private
        if name in layout.slots and name not in scope.fixed
    }
    stages: list[streams.Stage] = []
    for element in block.elements:
        if not isinstance(element, Bind | algebra.Filter):
            layout.slots.pop(SOLUTION, None)  # the element may turn one solution into several
        stages += _compile_element(element, layout, scope)
    pairs = [(slot, layout.slots[name]) for name, slot in hidden.items() if name in layout.slots]
    layout.slots.update(hidden)
    return [*stages, streams.stage_of(lambda rows: unify(rows, pairs))] if pairs else stages


def _compile_element(
    element: algebra.Element, layout: RowLayout, scope: Scope
) -> list[streams.Stage]:
    if isinstance(element, algebra.Bgp):
        return [BgpJoin(element, layout, scope)]
    if isinstance(element, algebra.Selection):
        return [_subquery(element, layout, scope)]
    scope = scope.under(element)
    match element:
        case algebra.Block():
            return compile_block(element, layout, scope)
        case algebra.Alternatives():
            return [_union(element, layout, scope)]
        case algebra.LeftJoin():
            return [_left_join(element, layout, scope)]
        case algebra.AntiJoin():
            return [_difference(element, layout, scope)]
        case algebra.Existence():
            return [_existence(element, layout, scope)]
        case algebra.Filter():
            return filter_stages(element.expression, layout, scope)
        case Bind():
            return bind_stages(element, layout, scope)
        case algebra.InGraph():
            return [in_graph_stage(element.graph, layout, scope)]
        case Values(variables, rows):
            return [
                TableJoin(variables, lambda _: streams.batches(rows, scope.budget), layout, scope)
            ]
        case Service(endpoint=endpoint):
            service, constant = element, None if is_variable(endpoint) else endpoint

            def call(value: Term | None) -> streams.Stream:
                return call_service(service, value or constant, scope)

            return [TableJoin(service.variables, call, layout, scope, endpoint)]


def _subquery(selection: algebra.Selection, layout: RowLayout, scope: Scope) -> streams.Stage:
    holder = scope.under("subquery")._replace(fixed=frozenset(), page_size=None)

    def run(graph: Term | None) -> streams.Stream:
        if holder.trace:
            holder.trace.children.clear()  # its plan is the same in every graph
        if selection.graph:
            return solve(selection, holder, [selection.graph], [(graph,)])
        return solve(selection, holder)

    return TableJoin(selection.variables, run, layout, scope, selection.graph)


def _union(union: algebra.Alternatives, layout: RowLayout, scope: Scope) -> streams.Stage:
    width = layout.width
    branches = []
    for block in union.branches:
        own = layout.narrowed(block.mentioned)
        branches.append((compile_block(block, own, scope.under(block)), own))
    for _, own in branches:
        for name in own.slots:
            if name not in layout.slots and name != SOLUTION:
                layout.add(name)
    new_width = layout.width - width
    moves = [
        [
            (layout.slots[v], slot)
            for v, slot in own.slots.items()
            if slot >= width and v != SOLUTION
        ]
        for _, own in branches
    ]

    def run(rows: streams.Batch) -> streams.Stream:
        for (stages, _), pairs in zip(branches, moves, strict=True):
            for item in streams.pipeline(stages, [rows], scope.budget):
                if isinstance(item, streams.StepRequest):
                    yield item
                    continue
                sources = [*range(width), *[-1] * new_width]
                for target, source in pairs:
                    sources[target] = source
                pick = picker(sources)
                scope.budget.charge(len(item) * (1 + len(sources) // 32))
                yield [pick((*row, None)) for row in item]

    return lambda rows: streams.coalesce(run(rows), scope.gather_size)


def _left_join(optional: algebra.LeftJoin, layout: RowLayout, scope: Scope) -> streams.Stage:
    tag = layout.add()
    stages = compile_block(optional.block, layout, scope)
    padding = (None,) * (layout.width - tag)

    def run(rows: streams.Batch) -> streams.Stream:
        matched: set[int] = set()
        tagged = [(*row, index) for index, row in enumerate(rows)]
        for item in streams.pipeline(stages, [tagged], scope.budget):
            if not isinstance(item, streams.StepRequest):
                matched.update([row[tag] for row in item])
            yield item
        if len(matched) < len(rows):
            yield [row + padding for index, row in enumerate(rows) if index not in matched]

    return lambda rows: streams.coalesce(run(rows), scope.gather_size)


def _prober(
    variables: Sequence[Variable],
    layout: RowLayout,
    scope: Scope,
    compile_for: Callable[[list[Variable]], list[streams.Stage] | None],
) -> Callable[[streams.Batch], streams.Task[list[bool]]]:
    """Tells for each row whether a block has a solution, given those of `variables` that it binds.

    `compile_for` gives the stages for rows of just the bound ones, or None if there is no solution.
    """
    names = [name for name in dict.fromkeys(variables) if name in layout.slots]
    key_of = picker([layout.slots[name] for name in names])
    plans: dict[tuple[bool, ...], list[streams.Stage] | None] = {}

    def probe(rows: streams.Batch) -> streams.Task[list[bool]]:
        keys = list(map(key_of, rows))
        found: set[tuple[Any, ...]] = set()
        for mask, some in split_by_bound(list(dict.fromkeys(keys)), range(len(names))).items():
            if mask not in plans:
                plans[mask] = compile_for(list(compress(names, mask)))
            if (stages := plans[mask]) is not None:
                seeds = {tuple(compress(key, mask)): key for key in some}
                stream = streams.pipeline(stages, [list(seeds)], scope.budget)
                missing = yield from streams.find_all(stream, seeds, picker(range(sum(mask))))
                found.update(key for seed, key in seeds.items() if seed not in missing)
        return [key in found for key in keys]

    return probe


def _existence(exists: algebra.Existence, layout: RowLayout, scope: Scope) -> streams.Stage:
    def compile_for(bound: list[Variable]) -> list[streams.Stage]:
        inner = scope._replace(fixed=frozenset(bound), page_size=None)
        return compile_block(exists.block, RowLayout(bound), inner)

    probe = _prober(exists.block.mentioned, layout, scope, compile_for)
    layout.add(exists.variable)

    def run(rows: streams.Batch) -> streams.Stream:
        outcomes = yield from probe(rows)
        yield [(*row, TRUE if found else FALSE) for row, found in zip(rows, outcomes, strict=True)]

    return run


def _difference(minus: algebra.AntiJoin, layout: RowLayout, scope: Scope) -> streams.Stage:
    block, inner = minus.block, scope._replace(page_size=None)
    shared = {name for name in minus.shared if name not in scope.fixed}

    def compile_for(bound: list[Variable]) -> list[streams.Stage] | None:
        common = [name for name in bound if name in shared]
        own = RowLayout(bound)
        if not common:
            return None
        if not set(common).isdisjoint(block.certain):
            return compile_block(block, own, inner)
        # A solution counts only if it binds a shared variable itself, so none may flow in.
        outer = {name: own.slots.pop(name) for name in common}
        stages = compile_block(block, own, inner)
        pairs = [(slot, own.slots[name]) for name, slot in outer.items() if name in own.slots]

        def overlapping(rows: streams.Batch) -> streams.Batch:
            return [row for row in unify(rows, pairs) if any(row[slot] for _, slot in pairs)]

        return [*stages, streams.stage_of(overlapping)]

    fixed = [name for name in block.mentioned if name in scope.fixed]
    probe = _prober([*minus.shared, minus.graph, *fixed], layout, scope, compile_for)

    def run(rows: streams.Batch) -> streams.Stream:
        outcomes = yield from probe(rows)
        if kept := [row for row, found in zip(rows, outcomes, strict=True) if not found]:
            yield kept

    return run
