"""The stages that evaluate an expression: FILTER and BIND.

The scalar code in `sparql.expressions` says what every expression means. It runs on one row for
each group of rows that are bound to give the same result, as `signatures` finds them.
"""

from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np

from eventcloud.sparql.budget import CHARACTERS_PER_WORK
from eventcloud.sparql.engine.columns import arrays
from eventcloud.sparql.engine.columns.arrays import Ints
from eventcloud.sparql.engine.columns.batches import (
    FEW_ROWS,
    Batch,
    Column,
    Stage,
    Stream,
    stage_of,
    unify_stage,
)
from eventcloud.sparql.engine.columns.signatures import Signatures
from eventcloud.sparql.engine.rows import RowLayout
from eventcloud.sparql.engine.scope import Scope
from eventcloud.sparql.engine.streams import BATCH, PAUSE, Task
from eventcloud.sparql.expressions.analysis import (
    SOLUTION,
    Expression,
    is_volatile,
    parts,
    variables_of,
)
from eventcloud.sparql.expressions.compiler import compile_binding, compile_test
from eventcloud.sparql.syntax.tree import Bind

_MAX_BATCH_CHARACTERS = 16_000_000


class _Evaluator:
    """Evaluates one expression on batches of one layout."""

    def __init__(
        self, expression: Expression, compile: Callable[..., Any], layout: RowLayout, scope: Scope
    ) -> None:
        self._expression = expression
        self._budget = scope.budget
        self._names = [name for name in variables_of(expression) if name in layout.slots]
        self._slots = [layout.slots[name] for name in self._names]
        self._function = compile(expression, RowLayout(self._names).slots, scope.runtime)
        self._work = 1 + sum(1 for _ in parts(expression)) // 2

    def results(self, batch: Batch) -> Task[tuple[list[Any], Ints | None]]:
        """The results, and each row's place among them; None if they are in the rows' order.

        In that case there may be fewer than rows, if their text is too much for one batch.
        """
        given = batch.pick(self._slots)
        if batch.size > FEW_ROWS and not is_volatile(self._expression):
            columns = dict(zip(self._names, given.columns, strict=True))
            keys = yield from Signatures(columns, self._budget).of(self._expression)
            of_row, first_rows = arrays.group(keys, batch.size)
            results = yield from self._each(given.take(first_rows))
            if len(results) == len(first_rows):
                return results, of_row
        return (yield from self._each(given)), None

    def _each(self, given: Batch) -> Task[list[Any]]:
        results, characters, spend = [], 0, self._budget.spend
        for some in given.slices(BATCH):
            rows = yield from some.rows()
            longest = max(map(len, filter(None, chain.from_iterable(rows))), default=0)
            work = self._work * (1 + longest // CHARACTERS_PER_WORK)
            for row in rows:
                results.append(result := self._function(row))
                length = len(result) if type(result) is str else 0
                if spend(work + length // CHARACTERS_PER_WORK):
                    yield PAUSE
                if (characters := characters + length) > _MAX_BATCH_CHARACTERS:
                    return results
        return results


def filter_stages(condition: Expression, layout: RowLayout, scope: Scope) -> list[Stage]:
    stages = _identify_solutions(condition, layout, scope)
    evaluator = _Evaluator(condition, compile_test, layout, scope)

    def keep_passing(batch: Batch) -> Stream:
        passed, of_row = yield from evaluator.results(batch)
        if all(passed):
            yield batch
        elif any(passed):
            yield batch.where(np.array(passed) if of_row is None else np.take(passed, of_row))

    return [*stages, keep_passing]


def bind_stages(bind: Bind, layout: RowLayout, scope: Scope) -> list[Stage]:
    stages = _identify_solutions(bind.expression, layout, scope)
    if isinstance(bind.expression, str) and bind.expression in layout.slots:
        slot = layout.slots[bind.expression]
        stages.append(stage_of(lambda batch: batch.extended([batch.columns[slot]])))
    else:
        stages.append(_extend(bind.expression, layout, scope))
    if bind.variable in layout.slots:
        stages.append(unify_stage([(layout.slots[bind.variable], layout.add())]))
    else:
        layout.add(bind.variable)
    return stages


def _extend(expression: Expression, layout: RowLayout, scope: Scope) -> Stage:
    evaluator = _Evaluator(expression, compile_binding, layout, scope)

    def extend(batch: Batch) -> Stream:
        start, rows = 0, batch.size
        while start < batch.size:
            terms, of_row = yield from evaluator.results(batch.slice(start, start + rows))
            column = Column.of(terms) if of_row is None else Column.of(terms).take(of_row)
            rows = len(column.codes)
            size_bytes = sum(map(len, filter(None, terms)))
            try:
                scope.budget.hold(size_bytes)
                yield batch.slice(start, start + rows).extended([column])
            finally:
                scope.budget.hold(-size_bytes)
            start += rows

    return extend


def _identify_solutions(expression: Expression, layout: RowLayout, scope: Scope) -> list[Stage]:
    """A stage that gives each row a `SOLUTION` id, if the expression needs one."""
    if SOLUTION in layout.slots or SOLUTION not in variables_of(expression):
        return []
    stage = _extend(("BNODE",), layout, scope)
    layout.add(SOLUTION)
    return [stage]
