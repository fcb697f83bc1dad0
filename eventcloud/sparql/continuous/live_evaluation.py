"""Evaluates a live query again, for the solutions that its `live` plan says may have changed."""

from typing import Any

from msgspec.structs import replace

from eventcloud.errors import UnsupportedError
from eventcloud.sparql.continuous.live import plan_of
from eventcloud.sparql.engine.blocks import block_of
from eventcloud.sparql.engine.compiler import solve
from eventcloud.sparql.engine.source import QuadSource
from eventcloud.sparql.expressions.analysis import Variable
from eventcloud.sparql.inputs import QueryInputs
from eventcloud.sparql.query import emitting, scope_of
from eventcloud.sparql.steps import Evaluation
from eventcloud.sparql.syntax.tree import Query, Values


def evaluate_live(
    query: Query,
    inputs: QueryInputs,
    variables: tuple[Variable, ...],
    seeds: list[Any],
    source: QuadSource | None = None,
) -> Evaluation[None]:
    """Emits the rows of the plan's selection that agree with one of the seeds."""
    selection, scope = plan_of(query, "live query").selection, scope_of(query, inputs, source)
    is_key = set(variables) <= set(selection.where.certain)
    if not is_key or any(len(seed) != len(variables) for seed in seeds):
        raise UnsupportedError("live query: the seeds do not fit its plan")
    if variables:
        selection = replace(selection, where=block_of([Values(variables, seeds), selection.where]))
    return emitting(solve(selection, scope))
