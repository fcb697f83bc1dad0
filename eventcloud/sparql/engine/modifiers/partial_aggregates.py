"""Reduces a batch to a little for each of its groups: a count, a total, or the least term.

The accumulators of `expressions.aggregates` take in those, and every term that typed columns do not
describe exactly.
"""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np

from eventcloud.sparql.budget import Budget
from eventcloud.sparql.engine.columns import arrays
from eventcloud.sparql.engine.columns.arrays import Floats, Ints, Key
from eventcloud.sparql.engine.columns.batches import CELLS_PER_WORK, FEW_ROWS, Batch, Column
from eventcloud.sparql.engine.columns.dictionary import Facts
from eventcloud.sparql.engine.modifiers.ordering import sort_values
from eventcloud.sparql.engine.streams import BATCH, PAUSE, Task
from eventcloud.sparql.expressions.aggregates import Accumulator
from eventcloud.sparql.expressions.values import to_single
from eventcloud.sparql.syntax.tree import Aggregate
from eventcloud.sparql.typed import Kind

_EXACT_UNITS = 2.0**50
"""Below this, a decimal's magnitude times a power of ten rounds to just the right whole number."""
_EXACT_TOTAL = 2.0**62


@dataclass(eq=False)
class PartialAggregates:
    """Feeds one aggregate's accumulators, which are in the order of a batch's groups."""

    _accumulators: list[Accumulator]
    _budget: Budget
    _hold: Callable[[int], None]

    def add(self, aggregate: Aggregate, given: Batch, groups: Ints) -> Task[None]:
        """`given` has the columns that the aggregate reads, and `groups` each row's group."""
        function = aggregate.function
        if self._budget.spend(8 * given.size // CELLS_PER_WORK):
            yield PAUSE
        if aggregate.distinct:
            keys = [Key(groups, len(self._accumulators)), *(each.key for each in given.columns)]
            rows = np.sort(arrays.group(keys, given.size).first_rows)
            return (yield from self._add_terms(given.take(rows), groups[rows], aggregate))
        if function == "COUNT":
            counted = (groups[c.codes != 0] for c in given.columns if not c.is_bound)
            return (yield from self._add_totals(next(counted, groups), lambda _: 0))
        rows = np.arange(given.size)
        if given.size > FEW_ROWS and function in ("SUM", "AVG"):
            rows = yield from self._add_numbers(given.columns[0], groups)
        elif given.size > FEW_ROWS and function != "GROUP_CONCAT":
            rows = yield from self._choose(function, given.columns[0], groups)
        yield from self._add_terms(given.take(rows), groups[rows], aggregate)

    def _add_terms(self, given: Batch, groups: Ints, aggregate: Aggregate) -> Task[None]:
        order = groups.argsort(kind="stable")
        for start in range(0, given.size, BATCH):
            rows = order[start : start + BATCH]
            if aggregate.argument:
                terms = yield from given.columns[0].take(rows).texts()
            else:
                solutions = yield from given.take(rows).rows()
                terms = ["\n".join([term or "" for term in row]) for row in solutions]
            by_group: dict[int, list[Any]] = {}
            for number, term in zip(groups[rows].tolist(), terms, strict=True):
                by_group.setdefault(number, []).append(term)
            self._hold(sum([self._accumulators[n].add(some) for n, some in by_group.items()]))
            if self._budget.spend(2 * len(terms) + 4 * len(by_group)):
                yield PAUSE

    def _add_totals(self, groups: Ints, total_of: Callable[[int], Any]) -> Task[None]:
        counts = np.bincount(groups) if len(self._accumulators) > 1 else np.array([len(groups)])
        present = np.flatnonzero(counts)
        for start in range(0, len(present), BATCH):
            numbers = present[start : start + BATCH]
            for number, count in zip(numbers.tolist(), counts[numbers].tolist(), strict=True):
                self._accumulators[number].add_total(count, total_of(number))
            if self._budget.spend(2 * len(numbers)):
                yield PAUSE

    def _add_numbers(self, column: Column, groups: Ints) -> Task[Ints]:
        """Sums what it can. Returns the other rows."""
        facts = yield from column.facts()
        lowest, highest = int(facts.kinds.min()), int(facts.kinds.max())
        left_over = [arrays.NO_INTS]
        for kind in range(lowest, highest + 1):
            rows: Any = slice(None) if lowest == highest else np.flatnonzero(facts.kinds == kind)
            own, own_groups = Facts(*(each[rows] for each in facts)), groups[rows]
            if len(own_groups) and (total_of := self._totals(kind, own, own_groups)):
                yield from self._add_totals(own_groups, total_of)
            else:
                left_over.append(np.arange(len(groups))[rows])
        return np.concatenate(left_over)

    def _totals(self, kind: int, facts: Facts, groups: Ints) -> Callable[[int], Any] | None:
        """A function that gives each group's total of these terms, which are all of one kind."""
        if kind in (Kind.DOUBLE, Kind.FLOAT):
            sums = np.bincount(groups, facts.magnitudes).tolist()
            return sums.__getitem__ if kind == Kind.DOUBLE else lambda n: to_single(sums[n])
        if kind not in (Kind.INTEGER, Kind.DECIMAL):
            return None
        scale = int(facts.details.max())
        units = np.rint(facts.magnitudes * float(10**scale))
        if max(units.max(), -units.min()) >= min(_EXACT_UNITS, _EXACT_TOTAL / len(units)):
            return None
        totals = np.zeros(len(self._accumulators), np.int64)
        np.add.at(totals, groups, units.astype(np.int64))
        whole = totals.tolist()
        return (
            whole.__getitem__ if kind == Kind.INTEGER else lambda n: Decimal(f"{whole[n]}E-{scale}")
        )

    def _choose(self, function: str, column: Column, groups: Ints) -> Task[Ints]:
        """For each group, the first of the rows that MIN, MAX or SAMPLE may take."""
        rows = np.arange(len(groups)) if column.is_bound else np.flatnonzero(column.codes)
        if not column.is_bound:
            column, groups = column.take(rows), groups[rows]
        if len(rows) and function != "SAMPLE":
            values: Floats = yield from sort_values(column, self._budget)
            values = -values if function == "MAX" else values
            least = np.full(len(self._accumulators), np.inf)
            np.minimum.at(least, groups, values)
            best = np.flatnonzero(values == least[groups])
            rows, groups = rows[best], groups[best]
        return rows[arrays.group([Key(groups, len(self._accumulators))], len(rows)).first_rows]
