"""Keeps a replica's segments few and free of garbage: what to seal, merge or clean next.

Each job reads and builds on a thread while the replica goes on, and then takes one short turn to
put its segment in place. Segments of a similar size are merged, so a record is rewritten a few
times at most, and a full one is rewritten only for its garbage.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from eventcloud.background import hurry
from eventcloud.limits import MIB
from eventcloud.peers.quads.segments.content import Content, build
from eventcloud.peers.quads.segments.garbage import garbage_in
from eventcloud.peers.quads.segments.segment import Segment
from eventcloud.peers.quads.tables import floors
from eventcloud.peers.quads.tables.store import QuadCount, QuadStore, Reading, Sealed, store_of
from eventcloud.peers.storage.schema import Job, Outcome
from eventcloud.peers.storage.tables import Tables
from eventcloud.rdf.terms import Term
from eventcloud.sparql.engine.columns.arrays import Mask

SEGMENT_TEXT_BYTES = 32 * MIB
_SEALS_IN_A_SEGMENT = 8
_SEALED_WHEN_IDLE = 1 / 32
"""The share of a usual seal that is worth sealing."""
_ALIKE, _ALIKE_WHEN_IDLE = 1.0, 1 / 8
"""In a merge, the other segments add up to at least so many times the largest."""
_WORTH_CLEANING = 1 / 8
_CLEAN_EVERY_MS = 30_000
"""While writes flow. Looking for garbage takes a pass over every segment that has tombstones."""
_GRAPHS_AT_ONCE = 5000


def next_job(tables: Tables, is_idle: bool) -> Job | None:
    store, most_rows = store_of(tables), tables.file.segment_rows
    share = max(store.recent_rows / most_rows, store.recent_bytes / SEGMENT_TEXT_BYTES / 2)
    if share * _SEALS_IN_A_SEGMENT >= (_SEALED_WHEN_IDLE if is_idle else 1):
        return _sealing(tables, store)
    numbers = _to_merge(store.stored, most_rows, is_idle)
    if numbers and sum(store.stored[n].summary.text_bytes for n in numbers) <= _room_bytes(tables):
        reading = Reading(tables.file, [store.stored[number] for number in numbers])
        return partial(_merge, tables.state.epoch, numbers, reading)
    if not floors.any_raised(tables):
        return None
    if is_idle and store.recent_may_have_garbage and store.recent_rows:
        return _sealing(tables, store)
    is_due = is_idle or abs(tables.now_ms - store.cleaned_at_ms) >= _CLEAN_EVERY_MS
    return _cleaning(tables, store) if store.may_have_garbage and is_due else None


def _room_bytes(tables: Tables) -> int:
    """The most that a job may write. SQLite writes it twice, and the log needs room meanwhile."""
    return tables.file.free_bytes() // 4


def _sealing(tables: Tables, store: QuadStore) -> Job:
    most_bytes = min(SEGMENT_TEXT_BYTES // 2, _room_bytes(tables))
    batches = store.oldest_recent(tables.file.segment_rows // 2, most_bytes)
    epoch = tables.state.epoch
    store.may_have_garbage |= store.recent_may_have_garbage
    store.recent_may_have_garbage = False
    is_behind = sum(each.rows for each in batches) < store.recent_rows

    def seal() -> Outcome:
        if is_behind:
            hurry()
        content = build([each.content() for each in batches])
        return partial(_put_in_place, epoch, [], batches[-1].number, Sealed(content))

    return seal


def _to_merge(stored: dict[int, Segment], most_rows: int, is_idle: bool) -> list[int]:
    """The most of the smallest segments that fit in one, and are alike enough in size.

    While writes flow, it waits until no more would fit, or there are many.
    """

    def fullness(number: int) -> float:
        summary = stored[number].summary
        return max(summary.rows / most_rows, summary.text_bytes / SEGMENT_TEXT_BYTES)

    numbers, alike, total = sorted(stored, key=fullness), 0, 0.0
    for count, number in enumerate(numbers):
        if total + fullness(number) > 1:
            return numbers[:alike] if is_idle or total > 1 / 2 else []
        if total >= fullness(number) * (_ALIKE_WHEN_IDLE if is_idle else _ALIKE):
            alike = count + 1
        total += fullness(number)
    return numbers[:alike] if is_idle or alike >= _SEALS_IN_A_SEGMENT else []


def _merge(epoch: int, numbers: list[int], reading: Reading) -> Outcome:
    content = build([segment.content() for segment in reading.segments()])
    return partial(_put_in_place, epoch, numbers, 0, Sealed(content))


def _cleaning(tables: Tables, store: QuadStore) -> Job:
    epoch, stored, reading = tables.state.epoch, dict(store.stored), store.reading()
    floors_of = partial(_floors_of, tables)
    store.may_have_garbage, store.cleaned_at_ms = False, tables.now_ms

    def clean() -> Outcome | None:
        for number, segment in stored.items():
            garbage = garbage_in(segment, reading.segments(), floors_of)
            if garbage is not None and np.count_nonzero(garbage) >= _WORTH_CLEANING * segment.rows:
                rest = None if garbage.all() else Sealed(build([segment.content().where(~garbage)]))
                if rest is None or sum(map(len, rest.parts.values())) <= _room_bytes(tables):
                    return partial(finish, number, rest)
        return None

    def finish(number: int, rest: Sealed | None, tables: Tables) -> None:
        _put_in_place(epoch, [number], 0, rest, tables)
        store_of(tables).may_have_garbage, store_of(tables).cleaned_at_ms = True, 0

    return clean


def _floors_of(tables: Tables, graphs: list[Term]) -> dict[Term, int]:
    found: dict[Term, int] = {}
    for start in range(0, len(graphs), _GRAPHS_AT_ONCE):
        with tables.file.reading():
            found |= floors.of(tables, graphs[start : start + _GRAPHS_AT_ONCE])
    return found


def _put_in_place(
    epoch: int, numbers: list[int], through: int, sealed: Sealed | None, tables: Tables
) -> None:
    """Only upkeep and a split replace segments, and a split changes the epoch."""
    store = store_of(tables)
    if tables.state.epoch == epoch:
        store.replace(numbers, through, sealed)
        tables.state.quads = store.estimated_quads


def keep_records(tables: Tables, kept_in: Callable[[Content], Mask]) -> None:
    """Rewrites every segment and recent batch with just some of its rows, in this turn."""
    store = store_of(tables)

    def sealed(content: Content) -> Sealed | None:
        return Sealed(build([content.where(kept)])) if (kept := kept_in(content)).any() else None

    for number, segment in list(store.stored.items()):
        store.replace([number], 0, sealed(segment.content()))
    while batches := store.oldest_recent(tables.file.segment_rows // 2, SEGMENT_TEXT_BYTES // 2):
        content = build([each.content() for each in batches])
        store.replace([], batches[-1].number, sealed(content))
    tables.state.quads, store.tally = store.estimated_quads, QuadCount()
