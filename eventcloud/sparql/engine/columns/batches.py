"""Batches of solutions as columns of codes, and the ways in and out of that form.

A stage may append columns to a batch and fill in unbound cells. It never moves or changes a bound
one, and nobody changes an array that is in a batch. Terms are turned into text only for what an
expression reads, and for the rows that leave.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, TypeAlias

import numpy as np

from eventcloud.rdf.terms import Term
from eventcloud.sparql.budget import Budget
from eventcloud.sparql.engine.columns import arrays
from eventcloud.sparql.engine.columns.arrays import Groups, Ints, Key, Mask
from eventcloud.sparql.engine.columns.dictionary import NO_TERMS, Dictionary, Facts, encode
from eventcloud.sparql.engine.streams import (
    BATCH,
    PAUSE,
    Rows,
    RowStream,
    StepRequest,
    Task,
    call,
    transform,
)

FEW_ROWS = 24
"""Up to so many, it is quicker to treat each row alone than to look for those that are alike."""
CELLS_PER_WORK = 64
_CODE_BYTES = 4
_NUMBERS = Dictionary()
"""Stands for the dictionary of a column whose codes are row numbers."""


class Column:
    """One variable's terms in a batch."""

    __slots__ = ("codes", "is_bound", "terms")

    def __init__(self, codes: Ints, terms: Dictionary, is_bound: bool = False) -> None:
        self.codes = codes
        self.terms = terms
        self.is_bound = is_bound
        """Whether it is known to have no unbound cell."""

    @classmethod
    def of(cls, terms: Sequence[Term | None]) -> "Column":
        return cls(*encode(terms), None not in terms)

    @classmethod
    def unbound(cls, rows: int) -> "Column":
        return cls(np.zeros(rows, np.int32), NO_TERMS)

    @classmethod
    def row_numbers(cls, rows: int) -> "Column":
        """Tells, after a join, which row each result came from."""
        return cls(np.arange(rows), _NUMBERS, True)

    @property
    def key(self) -> Key:
        return Key(self.codes, self.terms.size)

    def take(self, rows: Ints | slice) -> "Column":
        codes = self.codes[rows] if isinstance(rows, slice) else self.codes.take(rows)
        return Column(codes, self.terms, self.is_bound)

    def texts(self) -> Task[list[Any]]:
        return call(self.terms.texts, self.codes)

    def facts(self) -> Task[Facts]:
        return (yield from call(self.terms.facts)).take(self.codes)

    def codes_in(self, target: Dictionary) -> Task[Ints]:
        """Its terms' codes in another dictionary, or else 0."""
        return call(self.terms.translate, self.codes, target)


class Batch:
    """Some solutions. One that is yielded is never empty, though it may have no column."""

    __slots__ = ("columns", "size")

    def __init__(self, columns: list[Column], size: int) -> None:
        self.columns = columns
        self.size = size

    @classmethod
    def of(cls, rows: Rows) -> "Batch":
        return cls([Column.of(terms) for terms in zip(*rows, strict=True)], len(rows))

    def __len__(self) -> int:
        return self.size

    def take(self, rows: Ints) -> "Batch":
        if len(rows) == self.size == 1:
            return self
        rows = rows.astype(np.intp, copy=False)
        return Batch([column.take(rows) for column in self.columns], len(rows))

    def where(self, mask: Mask) -> "Batch":
        rows = mask.nonzero()[0]
        return self if len(rows) == self.size else self.take(rows)

    def slice(self, start: int, stop: int) -> "Batch":
        if not start and stop >= self.size:
            return self
        rows = slice(start, stop)
        return Batch([each.take(rows) for each in self.columns], len(range(self.size)[rows]))

    def slices(self, rows: int) -> Iterator["Batch"]:
        return (self.slice(start, start + rows) for start in range(0, self.size, rows))

    def extended(self, columns: Iterable[Column]) -> "Batch":
        return Batch([*self.columns, *columns], self.size)

    def pick(self, slots: Iterable[int | None]) -> "Batch":
        """Those columns, with an unbound one for None."""
        own = self.columns
        return Batch([Column.unbound(self.size) if n is None else own[n] for n in slots], self.size)

    def groups(self) -> Groups:
        """Its rows, grouped by all their columns."""
        return arrays.group([column.key for column in self.columns], self.size)

    def rows(self) -> Task[Rows]:
        return call(self._rows)

    def _rows(self) -> Rows:
        texts = [column.terms.texts(column.codes) for column in self.columns]
        return list(zip(*texts, strict=True)) if texts else [()] * self.size


Stream: TypeAlias = Iterator[Batch | StepRequest]
Stage: TypeAlias = Callable[[Batch], Stream]


def pipeline(
    stages: Sequence[Stage], source: Iterable[Batch | StepRequest], budget: Budget
) -> Stream:
    """Sends each batch through all stages, depth first, on a stack of its own of any height."""
    stack = [(iter(source), 0)]
    try:
        while stack:
            item = next(stack[-1][0], None)
            if item is None:
                budget.hold(-stack.pop()[1])
            elif isinstance(item, StepRequest) or len(stack) > len(stages):
                yield item
            else:
                cells = item.size * (1 + len(item.columns))
                stack.append((stages[len(stack) - 1](item), _CODE_BYTES * cells))
                budget.hold(_CODE_BYTES * cells)
                if budget.spend(30 + cells // CELLS_PER_WORK):
                    yield PAUSE
    finally:
        budget.hold(-sum(held_bytes for _, held_bytes in stack))


def stage_of(change: Callable[[Batch], Batch]) -> Stage:
    return lambda batch: iter([change(batch)])


def to_batches(stream: RowStream) -> Stream:
    return transform(stream, Batch.of)


def to_rows(stream: Iterable[Batch | StepRequest], budget: Budget) -> RowStream:
    """The solutions as tuples of terms, `BATCH` at most at a time."""
    for item in stream:
        if isinstance(item, StepRequest):
            yield item
            continue
        for some in item.slices(BATCH):
            yield (yield from some.rows())
            if budget.spend(some.size * (1 + len(some.columns)) // 4):
                yield PAUSE


def concatenate(batches: Sequence[Batch], budget: Budget) -> Task[Batch]:
    """One batch with the rows of all. Columns with different dictionaries get a new one."""
    if len(batches) == 1:
        return batches[0]
    columns, size = [], sum(map(len, batches))
    for parts in zip(*(batch.columns for batch in batches), strict=True):
        dictionaries = {part.terms for part in parts} - {NO_TERMS} or {NO_TERMS}
        if len(dictionaries) == 1:
            codes = np.concatenate([part.codes for part in parts])
            columns.append(Column(codes, dictionaries.pop(), all(p.is_bound for p in parts)))
            continue
        columns.append(Column.of((yield from call(_texts_of_all, parts))))
        if budget.spend(size // 4):
            yield PAUSE
    return Batch(columns, size)


def _texts_of_all(columns: Iterable[Column]) -> list[Term | None]:
    return list(chain.from_iterable(column.terms.texts(column.codes) for column in columns))


def coalesce(stream: Stream, small: int, budget: Budget, enough: int = 0) -> Stream:
    """Gathers batches below `small` rows, each of which would cost the next stage as much as a
    full one, until they are that many or `enough`.
    """
    gathered: list[Batch] = []
    size = 0
    for item in stream:
        if isinstance(item, StepRequest):
            yield item
            continue
        if item.size < small:
            gathered.append(item)
            size += item.size
        if gathered and (size >= max(small, enough) or item.size >= small):
            yield (yield from concatenate(gathered, budget))
            gathered, size = [], 0
        if item.size >= small:
            yield item
    if gathered:
        yield (yield from concatenate(gathered, budget))


def split_by_bound(batch: Batch, slots: Sequence[int]) -> dict[tuple[bool, ...], Batch]:
    """Sorts rows by which of these slots they bind. Most often, all rows bind all."""
    columns = [batch.columns[slot] for slot in slots]
    if all(column.is_bound for column in columns):
        return {(True,) * len(slots): batch}
    bound = [column.codes != 0 for column in columns]
    of_row, first_rows = arrays.group([Key(each.view(np.uint8), 2) for each in bound], batch.size)
    return {
        tuple(bool(each[row]) for each in bound): batch.where(of_row == number)
        for number, row in enumerate(first_rows)
    }


def unify(batch: Batch, pairs: Sequence[tuple[int, int]]) -> Task[Batch]:
    """Keeps the rows in which each pair of slots is compatible, and fills in each pair's first."""
    for kept, other in pairs:
        first, second = batch.columns[kept], batch.columns[other]
        agree, gaps = second.codes == 0, first.codes == 0
        if agree.all():
            continue
        columns = list(batch.columns)
        if gaps.all():
            columns[kept] = second
            batch = Batch(columns, batch.size)
            continue
        agree |= gaps | ((yield from second.codes_in(first.terms)) == first.codes)
        if gaps.any():
            both = zip((yield from first.texts()), (yield from second.texts()), strict=True)
            columns[kept] = Column.of([own or filling for own, filling in both])
        batch = Batch(columns, batch.size).where(agree)
    return batch


def unify_stage(pairs: Sequence[tuple[int, int]]) -> Stage:
    def run(batch: Batch) -> Stream:
        if unified := (yield from unify(batch, pairs)):
            yield unified

    return run
