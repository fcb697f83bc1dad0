"""Compiles the algebra to stages, and runs selections.

A block's stages are one flat pipeline, so only nesting deepens the stack. OPTIONAL, MINUS and
EXISTS run their blocks on a whole batch of rows at once, never row by row.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from eventcloud.rdf.terms import Term
from eventcloud.sparql.engine import algebra
from eventcloud.sparql.engine.bgp import BgpJoin
from eventcloud.sparql.engine.columns.arrays import Mask
from eventcloud.sparql.engine.columns.batches import (
    Batch,
    Column,
    Stage,
    Stream,
    coalesce,
    pipeline,
    split_by_bound,
    to_batches,
    to_rows,
    unify,
    unify_stage,
)
from eventcloud.sparql.engine.filter_and_bind import bind_stages, filter_stages
from eventcloud.sparql.engine.graphs import in_graph_stage
from eventcloud.sparql.engine.modifiers.distinct import distinct, sliced
from eventcloud.sparql.engine.modifiers.grouping import aggregate
from eventcloud.sparql.engine.modifiers.sorting import order_by
from eventcloud.sparql.engine.rows import RowLayout
from eventcloud.sparql.engine.scope import Scope
from eventcloud.sparql.engine.streams import Rows, RowStream, StepRequest, Task, batches, transform
from eventcloud.sparql.engine.table_join import TableJoin, call_service
from eventcloud.sparql.engine.union import union_stage
from eventcloud.sparql.expressions.analysis import SOLUTION, Variable, is_variable
from eventcloud.sparql.expressions.values import FALSE, TRUE, as_term
from eventcloud.sparql.syntax.tree import Bind, Service, Values

_NOTHING_BOUND = Batch([], 1)
_TRUTH_VALUES = Column.of([FALSE, TRUE])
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
    seeds: Rows | None = None,
) -> RowStream:
    """The selection's rows. Its pattern is joined with `seeds`, rows of the `given` variables."""
    return to_rows(_solve(selection, scope, given, seeds), scope.budget)


def _solve(
    selection: algebra.Selection,
    scope: Scope,
    given: Sequence[Variable] = (),
    seeds: Rows | None = None,
) -> Stream:
    scope = scope.under(selection)._replace(page_size=_page_size(selection, scope))
    layout, budget, grouping = RowLayout(given), scope.budget, selection.grouping
    start = [_NOTHING_BOUND] if seeds is None else to_batches(batches(seeds, budget))
    stream = pipeline(compile_block(selection.where, layout, scope), start, budget)
    if grouping:
        stream = _count_or_aggregate(stream, selection, grouping, layout, scope)
        if given and seeds:  # the active graph, which an EXISTS in HAVING needs
            graph = seeds[0]
            stream = transform(stream, lambda b: Batch.of([graph] * b.size).extended(b.columns))
        layout = RowLayout(
            [*given, *grouping.keys, *(each.variable for each in grouping.aggregates)]
        )
        stream = pipeline(compile_block(grouping.then, layout, scope), stream, budget)
    stream = _ordered(stream, selection, layout, scope)
    if selection.is_sliced:
        stream = sliced(stream, selection.offset, selection.limit)
    return stream


def _ordered(
    stream: Stream, selection: algebra.Selection, layout: RowLayout, scope: Scope
) -> Stream:
    """Applies ORDER BY, the projection and DISTINCT."""
    names, budget = selection.variables, scope.budget
    kept = RowLayout(dict.fromkeys([*names, *(key for key, _ in selection.order)]))
    sorts_by_more = kept.width > len(set(names))
    stream = _projected(stream, layout, kept.slots)
    if selection.distinct:
        stream = distinct(stream, budget)
    if selection.order:
        keys = [(kept.slots[key], descending) for key, descending in selection.order]
        keep = None if selection.distinct and sorts_by_more else _rows_needed(selection)
        stream = order_by(stream, keys, keep, budget)
    stream = _projected(stream, kept, names)
    if selection.distinct and sorts_by_more:
        stream = distinct(stream, budget, in_order=True)
    return stream


def _projected(stream: Stream, layout: RowLayout, variables: Iterable[Variable]) -> Stream:
    slots = [layout.slots.get(variable) for variable in variables]
    return stream if slots == [*range(layout.width)] else transform(stream, lambda b: b.pick(slots))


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
    stream: Stream,
    selection: algebra.Selection,
    grouping: algebra.Grouping,
    layout: RowLayout,
    scope: Scope,
) -> Stream:
    pattern = _only_pattern(selection.where)
    only_counts = all(
        each.function == "COUNT" and not each.distinct and each.argument in (None, *layout.slots)
        for each in grouping.aggregates
    )
    if pattern and only_counts and not grouping.keys and not selection.graph:
        count = yield from scope.dataset.count(
            pattern[3], algebra.constants_of(pattern), scope.budget
        )
        if count is not None:
            scope.under(SourceCount(pattern, count))
            yield Batch.of([(as_term(count),) * len(grouping.aggregates)])
            return
    yield from aggregate(stream, grouping, layout, scope.budget)


def compile_block(block: algebra.Block, layout: RowLayout, scope: Scope) -> list[Stage]:
    """Stages that join rows of this layout with the block. The layout gains the block's columns."""
    hidden = {
        name: layout.slots.pop(name)
        for name in block.private
        if name in layout.slots and name not in scope.fixed
    }
    stages: list[Stage] = []
    for element in block.elements:
        if not isinstance(element, Bind | algebra.Filter):
            layout.slots.pop(SOLUTION, None)  # the element may turn one solution into several
        stages += _compile_element(element, layout, scope)
    pairs = [(slot, layout.slots[name]) for name, slot in hidden.items() if name in layout.slots]
    layout.slots.update(hidden)
    return [*stages, unify_stage(pairs)] if pairs else stages


def _compile_element(element: algebra.Element, layout: RowLayout, scope: Scope) -> list[Stage]:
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

            def table(_: object) -> Stream:
                return to_batches(batches(rows, scope.budget))

            return [TableJoin(variables, table, layout, scope)]
        case Service(endpoint=endpoint):
            service, constant = element, None if is_variable(endpoint) else endpoint

            def call(value: Term | None) -> Stream:
                return call_service(service, value or constant, scope)

            return [TableJoin(service.variables, call, layout, scope, endpoint)]


def _subquery(selection: algebra.Selection, layout: RowLayout, scope: Scope) -> Stage:
    holder = scope.under("subquery")._replace(fixed=frozenset(), page_size=None)

    def run(graph: Term | None) -> Stream:
        if holder.trace:
            holder.trace.children.clear()  # its plan is the same in every graph
        if selection.graph:
            return _solve(selection, holder, [selection.graph], [(graph,)])
        return _solve(selection, holder)

    return TableJoin(selection.variables, run, layout, scope, selection.graph)


def _union(union: algebra.Alternatives, layout: RowLayout, scope: Scope) -> Stage:
    branches = []
    for block in union.branches:
        own = layout.narrowed(block.mentioned)
        branches.append((compile_block(block, own, scope.under(block)), own))
    return union_stage(branches, layout, scope)


def _left_join(optional: algebra.LeftJoin, layout: RowLayout, scope: Scope) -> Stage:
    tag = layout.add()
    stages = compile_block(optional.block, layout, scope)
    padding = layout.width - tag

    def run(batch: Batch) -> Stream:
        unmatched = np.ones(batch.size, np.bool_)
        for item in pipeline(
            stages, [batch.extended([Column.row_numbers(batch.size)])], scope.budget
        ):
            if not isinstance(item, StepRequest):
                unmatched[item.columns[tag].codes] = False
            yield item
        if rest := batch.where(unmatched):
            yield rest.extended([Column.unbound(rest.size)] * padding)

    return lambda batch: coalesce(run(batch), scope.gather_size, scope.budget)


def _prober(
    variables: Sequence[Variable],
    layout: RowLayout,
    scope: Scope,
    compile_for: Callable[[RowLayout], list[Stage] | None],
) -> Callable[[Batch], Task[Mask]]:
    """Tells for each row whether a block has a solution, given those of `variables` that it binds.

    `compile_for` gives the stages for a layout of just the bound ones, or None if there is no
    solution. A last column numbers the rows.
    """
    names = [name for name in dict.fromkeys(variables) if name in layout.slots]
    slots = [layout.slots[name] for name in names]
    plans: dict[tuple[bool, ...], list[Stage] | None] = {}

    def probe(batch: Batch) -> Task[Mask]:
        of_row, first_rows = batch.pick(slots).groups()
        keys = batch.pick(slots).take(first_rows).extended([Column.row_numbers(len(first_rows))])
        found = np.zeros(keys.size, np.bool_)
        for mask, some in split_by_bound(keys, range(len(names))).items():
            if mask not in plans:
                own = RowLayout(compress(names, mask))
                own.add()
                plans[mask] = compile_for(own)
            if (stages := plans[mask]) is None:
                continue
            seeds = some.pick([*compress(range(len(names)), mask), len(names)])
            for item in pipeline(stages, [seeds], scope.budget):
                if isinstance(item, StepRequest):
                    yield item
                    continue
                found[item.columns[sum(mask)].codes] = True
                if found[seeds.columns[-1].codes].all():
                    break
        return found[of_row]

    return probe


def _existence(exists: algebra.Existence, layout: RowLayout, scope: Scope) -> Stage:
    def compile_for(own: RowLayout) -> list[Stage]:
        inner = scope._replace(fixed=frozenset(own.slots), page_size=None)
        return compile_block(exists.block, own, inner)

    probe = _prober(exists.block.mentioned, layout, scope, compile_for)
    layout.add(exists.variable)

    def run(batch: Batch) -> Stream:
        yield batch.extended([_TRUTH_VALUES.take((yield from probe(batch)).view(np.uint8))])

    return run


def _difference(minus: algebra.AntiJoin, layout: RowLayout, scope: Scope) -> Stage:
    block, inner = minus.block, scope._replace(page_size=None)
    shared = {name for name in minus.shared if name not in scope.fixed}

    def compile_for(own: RowLayout) -> list[Stage] | None:
        common = [name for name in own.slots if name in shared]
        if not common:
            return None
        if not set(common).isdisjoint(block.certain):
            return compile_block(block, own, inner)
        # A solution counts only if it binds a shared variable itself, so none may flow in.
        outer = {name: own.slots.pop(name) for name in common}
        stages = compile_block(block, own, inner)
        pairs = [(slot, own.slots[name]) for name, slot in outer.items() if name in own.slots]

        def overlapping(batch: Batch) -> Stream:
            batch = yield from unify(batch, pairs)
            bound = [batch.columns[slot].codes != 0 for _, slot in pairs]
            if bound and (batch := batch.where(np.logical_or.reduce(bound))):
                yield batch

        return [*stages, overlapping]

    fixed = [name for name in block.mentioned if name in scope.fixed]
    probe = _prober([*minus.shared, minus.graph, *fixed], layout, scope, compile_for)

    def run(batch: Batch) -> Stream:
        if kept := batch.where(~(yield from probe(batch))):
            yield kept

    return run
