"""ORDER BY, on input of any size.

With a LIMIT, each batch is cut down to the rows that can still be among the first. Without one,
each batch is sorted into a *run*, which is put aside in chunks. The runs are then merged in rounds:
a round reads the chunks that begin lowest, and sorts all that lies below the next chunk's start.
"""

from bisect import bisect_left
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from typing import Any

from eventcloud.sparql.budget import Budget, size_of
from eventcloud.sparql.engine.columns.batches import Batch, Column, Stream, coalesce, concatenate
from eventcloud.sparql.engine.modifiers.ordering import SortKeys, sort
from eventcloud.sparql.engine.modifiers.spill import Spill, SpilledRows
from eventcloud.sparql.engine.streams import BATCH, PAUSE, StepRequest, Task
from eventcloud.sparql.expressions.operators import order_key

_ROUND_ROWS = 1 << 15
_CHUNKS_IN_A_RUN = 32
_MOST_KEPT = _ROUND_ROWS // 2


def order_by(stream: Stream, keys: SortKeys, keep: int | None, budget: Budget) -> Stream:
    """With `keep`, only so many rows are wanted."""
    if keep is not None and keep <= min(_MOST_KEPT, budget.batch_rows(1)):
        return _first_rows(stream, keys, keep, budget)
    return _all_rows(stream, keys, budget)


def _first_rows(stream: Stream, keys: SortKeys, keep: int, budget: Budget) -> Stream:
    best: list[Batch] = []
    for item in stream:
        if isinstance(item, StepRequest):
            yield item
            continue
        best.append((yield from sort(item, keys, budget, keep)) if item.size > keep else item)
        if sum(map(len, best)) > 2 * keep + BATCH or len(best) > _CHUNKS_IN_A_RUN:
            best = [(yield from sort((yield from concatenate(best, budget)), keys, budget, keep))]
    if best:
        yield (yield from sort((yield from concatenate(best, budget)), keys, budget, keep))


def _all_rows(stream: Stream, keys: SortKeys, budget: Budget) -> Stream:
    run_rows = min(_ROUND_ROWS, budget.batch_rows(1))
    last: Batch | None = None
    runs: _Runs | None = None
    with ExitStack() as cleanup:
        for item in coalesce(stream, run_rows, budget):
            if isinstance(item, StepRequest):
                yield item
                continue
            if last:
                runs = runs or _Runs(keys, run_rows, budget, cleanup)
                yield from runs.add(last)
            last = yield from sort(item, keys, budget)
        if last and runs:
            yield from runs.add(last)
            yield from runs.merged()
        elif last:
            yield last


@dataclass(frozen=True, slots=True)
class _Descending:
    key: Any

    def __lt__(self, other: "_Descending") -> bool:
        return bool(other.key < self.key)


class _Runs:
    """Sorted runs that have been put aside."""

    def __init__(self, keys: SortKeys, round_rows: int, budget: Budget, cleanup: ExitStack) -> None:
        self._keys = keys
        self._round_rows = round_rows
        self._budget = budget
        self._spill = Spill(budget, cleanup)
        self._hold = cleanup.enter_context(budget.lease())
        self._chunks: list[tuple[tuple[Any, ...], SpilledRows]] = []
        """Each after the key of its first row."""

    def add(self, run: Batch) -> Task[None]:
        for rows in run.slices(self._round_rows // _CHUNKS_IN_A_RUN):
            [first] = yield from rows.slice(0, 1).rows()
            self._hold(size_of([first]))
            self._chunks.append((self._key_of(first), (yield from self._spill.write(rows))))

    def merged(self) -> Stream:
        unread = sorted(self._chunks, key=lambda each: each[0])[::-1]
        pieces: list[list[list[Any]]] = []
        """What is left of the chunks that were read: for each, its columns as text."""
        while unread:
            rows = 0
            while unread and rows < self._round_rows:
                chunk = unread.pop()[1]
                pieces.append((yield from self._spill.read(chunk)))
                rows += chunk.rows
            below = []
            for piece in pieces:
                end = self._rows_through(piece, unread[-1][0]) if unread else len(piece[0])
                below.append([terms[:end] for terms in piece])
                piece[:] = [terms[end:] for terms in piece]
                if self._budget.spend(100):
                    yield PAUSE
            pieces = [piece for piece in pieces if piece[0]]
            columns = []
            for parts in zip(*below, strict=True):
                columns.append(Column.of(list(chain.from_iterable(parts))))
                if self._budget.spend(rows // 4):
                    yield PAUSE
            with self._budget.lease() as hold:
                hold(sum(len(piece[0]) for piece in pieces) * chunk.text_bytes // chunk.rows)
                yield (
                    yield from sort(Batch(columns, len(columns[0].codes)), self._keys, self._budget)
                )

    def _rows_through(self, piece: list[list[Any]], bound: tuple[Any, ...]) -> int:
        """How many of the piece's rows are not after the bound."""

        def is_after(row: int) -> bool:
            return bound < self._key_of([terms[row] for terms in piece])

        rows = range(len(piece[0]))
        return bisect_left(rows, True, key=is_after) if is_after(rows[-1]) else len(rows)

    def _key_of(self, row: Sequence[Any]) -> tuple[Any, ...]:
        keys = ((order_key(row[slot]), descending) for slot, descending in self._keys)
        return tuple([_Descending(key) if descending else key for key, descending in keys])
