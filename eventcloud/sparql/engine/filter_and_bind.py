"""The stages that evaluate an expression on each row: FILTER and BIND."""

from collections.abc import Callable
from itertools import chain
from typing import Any

from eventcloud.sparql.budget import CHARACTERS_PER_WORK, Budget
from eventcloud.sparql.engine.rows import RowLayout, picker, unify
from eventcloud.sparql.engine.scope import Scope
from eventcloud.sparql.engine.streams import PAUSE, Batch, Stage, Stream, stage_of
from eventcloud.sparql.expressions.analysis import SOLUTION, Expression, parts, variables_of
from eventcloud.sparql.expressions.compiler import compile_binding, compile_test
from eventcloud.sparql.steps import Row
from eventcloud.sparql.syntax.tree import Bind

_MAX_BATCH_CHARACTERS = 4_000_000


def filter_stages(condition: Expression, layout: RowLayout, scope: Scope) -> list[Stage]:
    stages = _identify_solutions(condition, layout, scope)
    test = compile_test(condition, layout.slots, scope.runtime)
    work_for, budget = _work_per_row(condition, layout), scope.budget

    def keep_passing(rows: Batch) -> Stream:
        passing, spend, work = [], budget.spend, work_for(rows)
        for row in rows:
            if test(row):
                passing.append(row)
            if spend(work):
                yield PAUSE
        if passing:
            yield passing

    return [*stages, keep_passing]


def bind_stages(bind: Bind, layout: RowLayout, scope: Scope) -> list[Stage]:
    stages = _identify_solutions(bind.expression, layout, scope)
    binding = compile_binding(bind.expression, layout.slots, scope.runtime)
    stages.append(_extend(binding, _work_per_row(bind.expression, layout), scope.budget))
    if bind.variable in layout.slots:
        pairs = [(layout.slots[bind.variable], layout.add())]
        stages.append(stage_of(lambda rows: unify(rows, pairs)))
    else:
        layout.add(bind.variable)
    return stages


def _extend(
    binding: Callable[[Row], Any], work_for: Callable[[Batch], int], budget: Budget
) -> Stage:
    def extend(rows: Batch) -> Stream:
        remaining, work = iter(rows), work_for(rows)
        while True:
            extended, characters = [], 0
            with budget.lease() as hold:
                for row in remaining:
                    term = binding(row)
                    extended.append((*row, term))
                    length = len(term or "")
                    if budget.spend(work + length // CHARACTERS_PER_WORK):
                        yield PAUSE
                    if (characters := characters + length) > _MAX_BATCH_CHARACTERS:
                        break
                if not extended:
                    return
                hold(characters)
                yield extended

    return extend


def _identify_solutions(expression: Expression, layout: RowLayout, scope: Scope) -> list[Stage]:
    """A stage that gives each row a `SOLUTION` id, if the expression needs one."""
    if SOLUTION in layout.slots or SOLUTION not in variables_of(expression):
        return []
    layout.add(SOLUTION)
    return [_extend(lambda _: scope.inputs.fresh_blank(), lambda _: 2, scope.budget)]


def _work_per_row(expression: Expression, layout: RowLayout) -> Callable[[Batch], int]:
    """Estimates a row's work, from the expression's size and the longest term that it reads."""
    size = 1 + sum(1 for _ in parts(expression)) // 2
    pick = picker([layout.slots[name] for name in variables_of(expression) if name in layout.slots])

    def work_for(rows: Batch) -> int:
        terms = filter(None, chain.from_iterable(map(pick, rows)))
        return size * (1 + max(map(len, terms), default=0) // CHARACTERS_PER_WORK)

    return work_for
