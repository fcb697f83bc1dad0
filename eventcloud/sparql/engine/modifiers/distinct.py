"""DISTINCT, OFFSET and LIMIT, each from a stream to a stream."""

from contextlib import ExitStack
from typing import Any

import numpy as np

from eventcloud.sparql.budget import Budget, size_of
from eventcloud.sparql.engine.columns.batches import FEW_ROWS, Stream
from eventcloud.sparql.engine.modifiers.spill import Partitions
from eventcloud.sparql.engine.streams import BATCH, PAUSE, StepRequest


def distinct(stream: Stream, budget: Budget, *, in_order: bool = False, depth: int = 0) -> Stream:
    """Each row once. When too many have been seen, it puts new ones aside to be done afterwards,
    unless they have to stay `in_order`.
    """
    later: Partitions | None = None
    with ExitStack() as cleanup:
        with budget.lease() as hold:
            seen: set[tuple[Any, ...]] = set()
            held_bytes = 0
            for item in stream:
                if isinstance(item, StepRequest):
                    yield item
                    continue
                if item.size > FEW_ROWS:
                    item = item.take(np.sort(item.groups().first_rows))
                if held_bytes > budget.spill_bytes and not in_order:
                    later = later or Partitions(budget, cleanup, depth)
                outcomes: list[int] = []
                for some in item.slices(BATCH):
                    rows = yield from some.rows()
                    if later:
                        pairs = zip(rows, later.of_keys(rows), strict=True)
                        outcomes += [-1 if row in seen else partition for row, partition in pairs]
                    else:
                        outcomes += [row not in seen and not seen.add(row) for row in rows]  # type: ignore[func-returns-value]
                        size_bytes = size_of(rows) * sum(outcomes[-len(rows) :]) // len(rows)
                        hold(size_bytes)
                        held_bytes += size_bytes
                    if budget.spend(len(rows) * (1 + len(some.columns))):
                        yield PAUSE
                if later:
                    yield from later.add(item, np.array(outcomes))
                elif any(outcomes):
                    yield item.where(np.array(outcomes))
            del seen
        for partition in later.streams() if later else ():
            yield from distinct(partition, budget, depth=depth + 1)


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
