"""The order of ORDER BY, MIN and MAX, for whole columns. `order_key` defines it."""

from collections.abc import Sequence
from operator import ne
from typing import Any

import numpy as np

from eventcloud.sparql.budget import Budget
from eventcloud.sparql.engine.columns import arrays
from eventcloud.sparql.engine.columns.arrays import Floats, Ints
from eventcloud.sparql.engine.columns.batches import CELLS_PER_WORK, FEW_ROWS, Batch, Column
from eventcloud.sparql.engine.streams import BATCH, PAUSE, Task
from eventcloud.sparql.expressions.operators import order_key
from eventcloud.sparql.typed import Kind

SortKeys = Sequence[tuple[int, bool]]
"""Slots, each with whether it sorts in descending order."""

_BY_MAGNITUDE = (
    {Kind.INTEGER, Kind.DECIMAL},
    {Kind.INTEGER, Kind.DOUBLE, Kind.FLOAT},
    {Kind.DATE_TIME, Kind.DATE},
)
"""Terms of the kinds in one of these sets are in the order of their magnitudes."""
_CLASS_OF_KIND = np.array([0, 1, 2, 8, 3, 3, 3, 3, 5, 5, -1], np.int8)
"""The first item of `order_key`, which `OTHER` does not tell."""


def sort_values(column: Column, budget: Budget) -> Task[Floats]:
    """A number for each row, such that the numbers sort and tie as the terms do."""
    if len(column.codes) <= FEW_ROWS:
        return _ranks(list(map(order_key, (yield from column.texts()))))
    facts = yield from column.facts()
    if _is_by_magnitude(facts.kinds):
        return facts.magnitudes
    of_row, first_rows = arrays.group([column.key], len(column.codes))
    distinct, kinds = column.take(first_rows), facts.kinds[first_rows]
    classes = _CLASS_OF_KIND[kinds]
    others = np.flatnonzero(classes < 0)
    classes[others] = [key[0] for key in (yield from _keys(distinct.take(others), budget))]
    ranks, before = np.zeros(len(first_rows)), 0
    within: Floats | Ints
    for each in np.flatnonzero(np.bincount(classes)):
        members = np.flatnonzero(classes == each)
        if _is_by_magnitude(kinds[members]):
            within = np.unique(facts.magnitudes[first_rows[members]], return_inverse=True)[1]
        elif each == _CLASS_OF_KIND[Kind.IRI]:
            iris = yield from distinct.take(members).texts()
            within = _ranks([iri[:-1] for iri in iris])
        else:
            within = _ranks((yield from _keys(distinct.take(members), budget)))
        ranks[members] = before + within
        before += len(members)
        if budget.spend(len(members) // 2):
            yield PAUSE
    return ranks[of_row]


def sort(batch: Batch, keys: SortKeys, budget: Budget, keep: int | None = None) -> Task[Batch]:
    """The rows in order, with ties as they were; or only the first so many."""
    values: list[Floats] = []
    for slot, descending in keys:
        found = yield from sort_values(batch.columns[slot], budget)
        values.append(-found if descending else found)
        if keep and len(values) == 1 and batch.size > 2 * keep:
            may_be_kept = values[0] <= np.partition(values[0], keep - 1)[keep - 1]
            batch, values = batch.where(may_be_kept), [values[0][may_be_kept]]
        if budget.spend(8 * batch.size // CELLS_PER_WORK):
            yield PAUSE
    return batch.take(np.lexsort(values[::-1])[:keep])


def _is_by_magnitude(kinds: Ints) -> bool:
    lowest, highest = int(kinds.min()), int(kinds.max())
    present = {lowest} if lowest == highest else set(np.flatnonzero(np.bincount(kinds)).tolist())
    return any(present <= each for each in _BY_MAGNITUDE)


def _keys(column: Column, budget: Budget) -> Task[list[tuple[int, Any]]]:
    keys: list[tuple[int, Any]] = []
    for start in range(0, len(column.codes), BATCH):
        keys += map(order_key, (yield from column.take(slice(start, start + BATCH)).texts()))
        if budget.spend(4 * (len(keys) - start)):
            yield PAUSE
    return keys


def _ranks(keys: list[Any]) -> Floats:
    order = sorted(range(len(keys)), key=keys.__getitem__)
    ordered = list(map(keys.__getitem__, order))
    ranks = np.zeros(len(keys))
    ranks[order[1:]] = np.fromiter(map(ne, ordered, ordered[1:]), np.bool_).cumsum()
    return ranks
