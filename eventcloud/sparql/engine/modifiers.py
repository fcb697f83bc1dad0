"""Grouping, ORDER BY, DISTINCT, OFFSET and LIMIT, each from a stream to a stream."""

import heapq
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

from eventcloud.sparql.budget import ENTRY_BYTES, Budget, size_of
from eventcloud.sparql.engine.algebra import Grouping
from eventcloud.sparql.engine.rows import RowLayout, group_by, picker
from eventcloud.sparql.engine.streams import PAUSE, Batch, StepRequest, Stream, Task, batches
from eventcloud.sparql.expressions.aggregates import Accumulator, accumulator
from eventcloud.sparql.expressions.operators import order_key
from eventcloud.sparql.syntax.tree import Aggregate

_SORTED_RUN = 2000


def aggregate(stream: Stream, grouping: Grouping, layout: RowLayout, budget: Budget) -> Stream:
    """Rows of each group's keys, and then its aggregates."""
    padding = (None,) * any(key not in layout.slots for key in grouping.keys)
    key_of = picker([layout.slots.get(key, -1) for key in grouping.keys])
    readers = [_argument_reader(each, grouping, layout) for each in grouping.aggregates]

    def start_group() -> list[Accumulator]:
        return [accumulator(a.function, a.distinct, a.separator) for a in grouping.aggregates]

    groups = {} if grouping.keys else {(): start_group()}
    with budget.lease() as hold:
        for item in stream:
            if isinstance(item, StepRequest):
                yield item
                continue
            rows = [row + padding for row in item] if padding else item
            for key, members in (group_by(rows, key_of) if grouping.keys else {(): rows}).items():
                grown_bytes = 0
                if key not in groups:
                    groups[key] = start_group()
                    grown_bytes = size_of([key]) + len(readers) * ENTRY_BYTES
                for each, read in zip(groups[key], readers, strict=True):
                    grown_bytes += each.add(read(members))
                if grown_bytes:
                    hold(grown_bytes)
                if budget.spend((2 + len(members)) * (1 + len(readers))):
                    yield PAUSE

        def finish(key: tuple[Any, ...], accumulators: list[Accumulator]) -> tuple[Any, ...]:
            budget.charge(2 * len(accumulators))
            return (*key, *[each.result() for each in accumulators])

        yield from batches(map(finish, groups, groups.values()), budget)


def _argument_reader(
    aggregate: Aggregate, grouping: Grouping, layout: RowLayout
) -> Callable[[Batch], list[Any]]:
    if aggregate.argument is None and aggregate.distinct:
        visible = layout.projector(grouping.visible)
        return lambda rows: ["\n".join([term or "" for term in row]) for row in visible(rows)]
    if aggregate.argument is None:
        return lambda rows: ["*"] * len(rows)
    slot = layout.slots.get(str(aggregate.argument))
    return lambda rows: [None] * len(rows) if slot is None else [row[slot] for row in rows]


def order_by(
    stream: Stream, keys: Sequence[tuple[int, bool]], keep: int | None, budget: Budget
) -> Stream:
    """Sorts by these slots, each descending or not. With `keep`, only so many rows are wanted."""
    rows: Batch = []
    with budget.lease() as hold:
        held_bytes = 0
        for item in stream:
            if isinstance(item, StepRequest):
                yield item
                continue
            size_bytes = size_of(item) + len(item) * ENTRY_BYTES
            hold(size_bytes)
            held_bytes += size_bytes
            rows += item
            if keep is not None and len(rows) >= 2 * keep + _SORTED_RUN // 2:
                rows = (yield from _sort(rows, keys, budget))[:keep]
                hold(size_of(rows) - held_bytes)
                held_bytes = size_of(rows)
        yield from batches((yield from _sort(rows, keys, budget)), budget)


def _sort(rows: Batch, keys: Sequence[tuple[int, bool]], budget: Budget) -> Task[Batch]:
    """A stable sort for each key, last key first, in runs so short that it can pause."""
    by_key = itemgetter(0)
    for slot, descending in reversed(keys):
        runs = []
        for start in range(0, len(rows), _SORTED_RUN):
            run = [(order_key(row[slot]), row) for row in rows[start : start + _SORTED_RUN]]
            runs.append(sorted(run, key=by_key, reverse=descending))
            if budget.spend(3 * len(run)):
                yield PAUSE
        rows = []
        merged = runs[0] if len(runs) == 1 else heapq.merge(*runs, key=by_key, reverse=descending)
        for item in batches(merged, budget):
            if isinstance(item, StepRequest):
                yield item
            else:
                rows += [row for _, row in item]
                budget.charge(len(item) * (len(runs) > 1))
    return rows


def distinct(stream: Stream, budget: Budget) -> Stream:
    seen: set[tuple[Any, ...]] = set()
    with budget.lease() as hold:
        for item in stream:
            if isinstance(item, StepRequest):
                yield item
            elif new := [row for row in dict.fromkeys(item) if row not in seen]:
                hold(size_of(new))
                seen.update(new)
                yield new


def sliced(stream: Stream, offset: int, limit: int | None) -> Stream:
    for item in stream if limit != 0 else ():
        if isinstance(item, StepRequest):
            yield item
            continue
        rows = item[offset:][:limit]
        offset = max(0, offset - len(item))
        if rows:
            yield rows
        if limit is not None and (limit := limit - len(rows)) == 0:
            return
