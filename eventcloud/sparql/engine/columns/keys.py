"""Joins a batch with what is found by text, such as the quads that another peer sends."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from eventcloud.sparql.budget import Budget
from eventcloud.sparql.engine.columns import arrays
from eventcloud.sparql.engine.columns.arrays import Ints, Key
from eventcloud.sparql.engine.columns.batches import FEW_ROWS, Batch, Column
from eventcloud.sparql.engine.streams import BATCH, Rows, Task


class DistinctKeys:
    """The distinct rows of some of a batch's columns, so that each is looked up once."""

    def __init__(self, batch: Batch, slots: Sequence[int]) -> None:
        self._batch = batch
        self._distinct = batch.pick(slots)
        self._of_row: Ints | None = None
        """Each row's key. None if no two rows have the same."""
        self._numbers: dict[tuple[Any, ...], int] = {}
        codes = (column.codes.tolist() for column in self._distinct.columns)
        if batch.size > FEW_ROWS or 1 < batch.size > len(set(zip(*codes, strict=True))):
            self._of_row, first_rows = self._distinct.groups()
            self._distinct = self._distinct.take(first_rows)

    def starts(self) -> range:
        return range(0, self._distinct.size, BATCH)

    def read(self, start: int) -> Task[Rows]:
        """The keys from one of the `starts` to the next. `joined` then takes just these."""
        keys = yield from self._distinct.slice(start, start + BATCH).rows()
        self._numbers = dict(zip(keys, range(start, start + BATCH), strict=False))
        return keys

    def joined(self, keys: Rows, new: Sequence[Sequence[Any]], budget: Budget) -> Iterator[Batch]:
        """Extends the rows that have each key with the terms at its place in the new columns."""
        batch, numbers = self._batch, list(map(self._numbers.__getitem__, keys))
        found = Batch([Column.of(terms) for terms in new], len(keys))
        if self._of_row is None:
            is_each_once = len(numbers) == batch.size and numbers == list(range(batch.size))
            yield (batch if is_each_once else batch.take(np.array(numbers))).extended(found.columns)
            return
        most = budget.batch_rows(len(batch.columns) + len(new))
        own = Key(self._of_row, self._distinct.size)
        for rows, places in arrays.join([own], [np.array(numbers)], most):
            yield batch.take(rows).extended(found.take(places).columns)
