"""GROUP BY and its aggregates.

A batch is grouped on its codes. Only its groups' keys are turned into text, and looked up among
those of all batches so far.
"""

from contextlib import ExitStack
from itertools import count
from typing import Any

import numpy as np
from msgspec.structs import replace

from eventcloud.sparql.budget import ENTRY_BYTES, Budget, size_of
from eventcloud.sparql.engine.algebra import Grouping
from eventcloud.sparql.engine.columns.batches import FEW_ROWS, Batch, Stream, coalesce, to_batches
from eventcloud.sparql.engine.modifiers.distinct import distinct
from eventcloud.sparql.engine.modifiers.partial_aggregates import PartialAggregates
from eventcloud.sparql.engine.modifiers.spill import Partitions
from eventcloud.sparql.engine.rows import RowLayout
from eventcloud.sparql.engine.streams import BATCH, PAUSE, StepRequest, Task, batches, transform
from eventcloud.sparql.expressions.aggregates import Accumulator, accumulator
from eventcloud.sparql.expressions.analysis import Variable
from eventcloud.sparql.syntax.tree import Aggregate


def aggregate(stream: Stream, grouping: Grouping, layout: RowLayout, budget: Budget) -> Stream:
    """Batches of each group's keys, and then its aggregates."""
    aggregates = grouping.aggregates
    read = (name for each in aggregates for name in _variables_of(each, grouping))
    own = RowLayout(dict.fromkeys([*grouping.keys, *read]))
    slots = [layout.slots.get(name) for name in own.slots]
    stream = transform(stream, lambda batch: batch.pick(slots))
    arguments = {each.argument for each in aggregates}
    if len(arguments) == 1 and all(each.distinct for each in aggregates):
        # DISTINCT can put rows on disk, which an accumulator cannot.
        stream = coalesce(distinct(stream, budget), FEW_ROWS, budget)
        aggregates = tuple(replace(each, distinct=False) for each in aggregates)
    return _Groups(replace(grouping, aggregates=aggregates), own, budget).run(stream)


def _variables_of(aggregate: Aggregate, grouping: Grouping) -> tuple[Variable, ...]:
    if aggregate.argument:
        return (str(aggregate.argument),)
    return grouping.visible if aggregate.distinct else ()


class _Groups:
    """One pass over the input. Once it holds too many groups, it leaves new ones for later."""

    def __init__(
        self, grouping: Grouping, layout: RowLayout, budget: Budget, depth: int = 0
    ) -> None:
        self._grouping = grouping
        self._layout = layout
        self._budget = budget
        self._depth = depth
        self._numbers: dict[tuple[Any, ...], int] = {}
        self._accumulators: list[list[Accumulator]] = [[] for _ in grouping.aggregates]
        """For each aggregate, those of all the groups."""
        self._held_bytes = 0
        self._later: Partitions | None = None

    def run(self, stream: Stream) -> Stream:
        budget = self._budget
        if not self._grouping.keys:
            self._add_groups([()])
        with ExitStack() as cleanup:
            try:
                for item in stream:
                    if isinstance(item, StepRequest):
                        yield item
                        continue
                    yield from self._add(item, cleanup)
                results = (map(self._result, each) for each in self._accumulators)
                rows = (
                    key + tuple(rest) for key, *rest in zip(self._numbers, *results, strict=True)
                )
                yield from to_batches(batches(rows, budget))
            finally:
                budget.hold(-self._held_bytes)
                self._numbers, self._accumulators = {}, []
            for partition in self._later.streams() if self._later else ():
                yield from _Groups(self._grouping, self._layout, budget, self._depth + 1).run(
                    partition
                )

    def _result(self, each: Accumulator) -> Any:
        self._budget.charge(3)
        return each.result()

    def _hold(self, size_bytes: int) -> None:
        self._held_bytes += size_bytes
        self._budget.hold(size_bytes)

    def _add_groups(self, keys: list[tuple[Any, ...]]) -> None:
        self._numbers.update(zip(keys, count(len(self._numbers))))
        for each, states in zip(self._grouping.aggregates, self._accumulators, strict=True):
            states += [accumulator(each.function, each.distinct, each.separator) for _ in keys]
        self._hold(size_of(keys) + len(keys) * len(self._accumulators) * ENTRY_BYTES)

    def _add(self, batch: Batch, cleanup: ExitStack) -> Task[None]:
        keys = batch.pick(self._layout.slots[name] for name in self._grouping.keys)
        if keys.columns:
            of_row, first_rows = keys.groups()
        else:
            of_row, first_rows = np.zeros(batch.size, np.intp), np.zeros(1, np.intp)
        numbers: list[int] = []
        """For each group of the batch, its number; or if it is for later, ~ its partition."""
        for some in keys.take(first_rows).slices(BATCH):
            rows = yield from some.rows()
            if self._held_bytes > self._budget.spill_bytes and keys.columns:
                self._later = self._later or Partitions(self._budget, cleanup, self._depth)
            if later := self._later:
                numbers += map(self._numbers.get, rows, [~each for each in later.of_keys(rows)])
            else:
                self._add_groups([row for row in rows if row not in self._numbers])
                numbers += map(self._numbers.__getitem__, rows)
            if self._budget.spend(len(rows) * (2 + len(self._accumulators))):
                yield PAUSE
        if later := self._later:
            of_rows = np.take(numbers, of_row)
            yield from later.add(batch, ~of_rows)
            batch, of_row = batch.where(of_rows >= 0), of_row[of_rows >= 0]
        for each, states in zip(self._grouping.aggregates, self._accumulators, strict=True):
            if batch:
                given = batch.pick(map(self._layout.slots.get, _variables_of(each, self._grouping)))
                own = [states[max(number, 0)] for number in numbers]
                yield from PartialAggregates(own, self._budget, self._hold).add(each, given, of_row)
