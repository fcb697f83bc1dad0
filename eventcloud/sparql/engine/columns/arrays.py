"""The engine's kernels: grouping and joining arrays of small whole numbers, with NumPy.

The numbers are codes of terms, so they are dense: each is below a known `size`. That lets a table
indexed by code stand in for a hash table, at about a nanosecond a row.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Ints: TypeAlias = NDArray[np.integer[Any]]
Floats: TypeAlias = NDArray[np.floating[Any]]
Mask: TypeAlias = NDArray[np.bool_]
Pairs: TypeAlias = Iterator[tuple[Ints, Ints]]
"""Positions in a left and a right array that belong together, some at a time."""

NO_INTS: Ints = np.zeros(0, np.int32)
_TABLE_SLOTS_PER_ROW = 16


class Key(NamedTuple):
    """An array of numbers from 0 up to, but not including, `size`."""

    numbers: Ints
    size: int


class Groups(NamedTuple):
    """Rows in groups that are numbered from 0, in the order of their keys."""

    of_row: Ints
    first_rows: Ints
    """One for each group."""


def key_of(numbers: Ints | Mask | Floats) -> Key:
    """A key from any whole numbers or truth values."""
    wide = numbers.astype(np.int64)
    wide -= wide.min()
    return Key(wide, int(wide.max()) + 1)


def group(keys: Sequence[Key], rows: int) -> Groups:
    """Puts rows into one group if they agree in all the keys."""
    numbers, size = keys[0] if keys else (np.zeros(rows, np.intp), 1)
    for key in keys[1:]:
        if size * key.size > _TABLE_SLOTS_PER_ROW * rows and size > rows:
            numbers, first_rows = _group(numbers, size)
            size = len(first_rows)
        if key.size >= 1 << 31:
            key = Key(_group(*key).of_row, rows)
        numbers, size = numbers.astype(np.int64) * key.size + key.numbers, size * key.size
    return _group(numbers, size)


def _group(numbers: Ints, size: int) -> Groups:
    if size > _TABLE_SLOTS_PER_ROW * len(numbers):
        order = numbers.argsort(kind="stable")
        is_first = starts_of_runs([numbers[order]])
        of_row = np.empty(len(numbers), np.intp)
        of_row[order] = is_first.cumsum() - 1
        return Groups(of_row, order[is_first])
    numbers = numbers.astype(np.intp, copy=False)
    table = np.full(size, len(numbers))
    np.minimum.at(table, numbers, np.arange(len(numbers)))
    present = (table < len(numbers)).nonzero()[0]
    first_rows = table[present]
    table[present] = np.arange(len(present))
    return Groups(table[numbers], first_rows)


def starts_of_runs(columns: Sequence[NDArray[Any]]) -> Mask:
    """Marks each row that differs from the one before it."""
    starts = np.zeros(len(columns[0]), np.bool_)
    starts[:1] = True
    for column in columns:
        starts[1:] |= column[1:] != column[:-1]
    return starts


def join(left: Sequence[Key], right: Sequence[Ints], most: int) -> Pairs:
    """The pairs of rows that agree in every column, at most so many at a time.

    It takes one pass over the right side, and sorts only if the left side repeats a key.
    """
    (numbers, size), *others = left
    own: Ints
    partners: Ints
    if len(numbers) == 1:
        rows = np.flatnonzero(right[0] == numbers[0])
        own, partners = np.zeros(1, np.intp), np.zeros(len(rows), np.intp)
        is_unique = True
    else:
        places = np.arange(1, len(numbers) + 1, dtype=np.int32)
        table = np.zeros(size, np.int32)
        table[numbers] = places
        own, found = table.take(numbers), table.take(right[0])
        is_unique = bool((own == places).all())
        rows = np.flatnonzero(found != 0)
        own, partners = own - 1, found.take(rows) - 1
    if is_unique:
        for key, column in zip(others, right[1:], strict=True):
            agree = key.numbers[partners] == column[rows]
            partners, rows = partners[agree], rows[agree]
        for start in range(0, len(rows), most):
            yield partners[start : start + most], rows[start : start + most]
    elif len(rows):
        if others:
            both = [Key(np.concatenate([own, partners]), len(own))]
            for key, column in zip(others, right[1:], strict=True):
                both.append(Key(np.concatenate([key.numbers, column[rows]]), key.size))
            own, partners = np.split(group(both, len(own) + len(rows)).of_row, [len(own)])
        counts = np.bincount(partners, minlength=int(own.max()) + 1)
        rows = rows[partners.argsort(kind="stable")]
        for lefts, positions in expand((counts.cumsum() - counts)[own], counts[own], most):
            yield lefts, rows[positions]


def expand(starts: Ints, counts: Ints, most: int) -> Pairs:
    """Pairs each row with `counts` positions from its start on, at most so many at a time."""
    ends = counts.cumsum()
    offsets = starts - (ends - counts)
    for low in range(0, int(ends[-1]), most):
        high = min(low + most, int(ends[-1]))
        first, last = ends.searchsorted([low, high - 1], side="right")
        taken = np.diff(ends[first : last + 1].clip(max=high), prepend=low)
        rows = np.repeat(np.arange(first, last + 1), taken)
        yield rows, np.arange(low, high) + offsets[rows]


def product(left_rows: int, right_rows: int, most: int) -> Pairs:
    """Every pair of rows, at most so many at a time."""
    for low in range(0, left_rows * right_rows, most):
        yield np.divmod(np.arange(low, min(low + most, left_rows * right_rows)), right_rows)
