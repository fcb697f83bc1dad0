"""DISTINCT, OFFSET and LIMIT, each from a stream to a stream."""

from collections.abc import Callable, Generator
from contextlib import ExitStack
from itertools import chain, compress
from typing import Any

import numpy as np

from eventcloud.sparql.budget import Budget, size_of
from eventcloud.sparql.engine.columns.arrays import Mask
from eventcloud.sparql.engine.columns.batches import CELLS_PER_WORK, Batch, Stream
from eventcloud.sparql.engine.columns.dictionary import Dictionary, TermList
from eventcloud.sparql.engine.modifiers.spill import Partitions
from eventcloud.sparql.engine.streams import BATCH, PAUSE, StepRequest, Task

_MOST_DICTIONARIES, _MOST_LISTS = 256, 8


def distinct(stream: Stream, budget: Budget, *, in_order: bool = False) -> Stream:
    """Each row once. When too many have been seen, it puts new ones aside to be done afterwards,
    unless they have to stay `in_order`.
    """
    seen: dict[Dictionary, Mask] = {}
    with budget.lease() as hold:
        rest = yield from _by_codes(stream, seen, budget, hold)
        if rest is not None:
            yield from _by_text(chain([rest], stream), budget, in_order, 0, seen)


def _by_codes(
    stream: Stream, seen: dict[Dictionary, Mask], budget: Budget, hold: Callable[[int], None]
) -> Generator[Batch | StepRequest, None, Batch | None]:
    """Does a single column without its text, by marking each dictionary's codes in `seen`.

    That takes a byte for each term, but a look into every earlier dictionary for each batch. So it
    returns the batch at which they become too many.
    """
    for item in stream:
        if isinstance(item, StepRequest):
            yield item
            continue
        lists = sum(isinstance(each, TermList) for each in seen)
        if len(item.columns) != 1 or len(seen) > _MOST_DICTIONARIES or lists > _MOST_LISTS:
            return item
        if item := (yield from _unmarked(_without_repeats(item), seen, budget)):
            [column] = item.columns
            if column.terms not in seen:
                seen[column.terms] = np.zeros(column.terms.size, np.bool_)
                hold(column.terms.size)
            seen[column.terms][column.codes] = True
            yield item
    return None


def _without_repeats(batch: Batch) -> Batch:
    return batch.take(np.sort(batch.groups().first_rows)) if batch.size > 1 else batch


def _unmarked(batch: Batch, seen: dict[Dictionary, Mask], budget: Budget) -> Task[Batch]:
    for dictionary, marks in seen.items():
        if batch:
            [column] = batch.columns
            codes = yield from column.codes_in(dictionary)
            batch = batch.where(~marks[codes] | ((codes == 0) & (column.codes != 0)))
            if budget.spend(20 + 4 * len(codes) // CELLS_PER_WORK):
                yield PAUSE
    return batch


def _by_text(
    stream: Stream, budget: Budget, in_order: bool, depth: int, marked: dict[Dictionary, Mask]
) -> Stream:
    later: Partitions | None = None
    with ExitStack() as cleanup:
        with budget.lease() as hold:
            seen: set[tuple[Any, ...]] = set()
            held_bytes = 0
            for item in stream:
                if isinstance(item, StepRequest):
                    yield item
                    continue
                item = yield from _unmarked(_without_repeats(item), marked, budget)
                partitions = np.full(item.size, -1)
                for start in range(0, item.size, BATCH):
                    rows = yield from (some := item.slice(start, start + BATCH)).rows()
                    is_new = [row not in seen for row in rows]
                    if held_bytes > budget.spill_bytes and not in_order:
                        later = later or Partitions(budget, cleanup, depth)
                        partitions[start : start + BATCH] = np.where(
                            is_new, later.of_keys(rows), -1
                        )
                    elif new := list(compress(rows, is_new)):
                        seen.update(new)
                        hold(size_bytes := size_of(new))
                        held_bytes += size_bytes
                        yield some.where(np.array(is_new))
                    if budget.spend(len(rows) * (1 + len(some.columns))):
                        yield PAUSE
                if later:
                    yield from later.add(item, partitions)
            del seen
        for partition in later.streams() if later else ():
            yield from _by_text(partition, budget, in_order, depth + 1, {})


def sliced(stream: Stream, offset: int, limit: int | None) -> Stream:
    for item in stream if limit != 0 else ():
        if isinstance(item, StepRequest):
            yield item
            continue
        rows = item.slice(offset, item.size if limit is None else offset + limit)
        offset = max(0, offset - item.size)
        if rows:
            yield rows
        if limit is not None and (limit := limit - rows.size) == 0:
            return
