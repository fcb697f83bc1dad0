"""Reads segments as text: each quad with all its records, in an order that rests on content alone.

That order is by predicate, subject, object and graph. So the last quad of a page says where to go
on in any replica, and after any seal, merge or split. Scans, exports and digests all read this way.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from eventcloud.peers.access.graphs import Prefixes
from eventcloud.peers.quads.segments.segment import SORT_ORDER, Rows, Segment
from eventcloud.peers.quads.segments.selection import (
    KeyColumn,
    Selector,
    numbered,
    scan_of,
    size_of,
)
from eventcloud.rdf.terms import Pattern, Quad, Term
from eventcloud.sparql.engine.source import Range

History: TypeAlias = tuple[Quad, list[int]]
"""A quad and the stamps of its records, in order: twice the version, plus one for a removal."""

_LEAST_STEP = 256


def key_of(quad: Quad) -> list[Term]:
    """What to pass as `after` to go on behind this quad."""
    return [quad[position] for position in SORT_ORDER]


def histories(
    segments: Sequence[Segment],
    patterns: list[Pattern],
    floor_of: Callable[[Term], int],
    *,
    after: Sequence[Term] | None = None,
    prefixes: Prefixes = (),
    object_range: Range = None,
    about: int = 5000,
) -> Iterator[History]:
    """The quads that match any of the patterns, of which `about` so many will be wanted.

    Of the records up to a graph's floor, it gives only the last, and only if that is an addition.
    The others may or may not have been cleaned away yet. So a history may be empty.
    """
    scan, columns = scan_of(patterns, object_range)
    keys = {position: KeyColumn(column) for position, column in columns.items()}
    unread: dict[Segment, Rows] = {}
    for selection in Selector(segments, prefixes).select(scan):
        if (codes := selection.codes_of(keys)) is None:
            continue
        for _, rows in selection.pairs(codes, 1 << 31):
            rows = np.sort(rows) if codes else rows  # type: ignore[arg-type]
            unread[selection.segment] = _split(selection.segment, rows, after)[1] if after else rows
    while unread := {segment: rows for segment, rows in unread.items() if size_of(rows)}:
        step = max(about // len(unread), min(about, _LEAST_STEP))
        ends = [_key_at(each, rows, step) for each, rows in unread.items() if size_of(rows) > step]
        found: dict[tuple[Any, ...], list[int]] = {}
        for segment, rows in unread.items():
            now, unread[segment] = _split(segment, rows, min(ends)) if ends else (rows, slice(0, 0))
            if size_of(now):
                terms = (segment.terms.texts(segment.column(at, now)) for at in SORT_ORDER)
                for key, stamp in zip(
                    zip(*terms, strict=True), segment.stamps(now).tolist(), strict=True
                ):
                    found.setdefault(key, []).append(stamp)
        for key in sorted(found) if len(unread) > 1 else found:
            p, s, o, graph = key
            stamps = found[key]
            if len(stamps) > 1 or stamps[0] & 1:
                stamps = since(sorted(set(stamps)), floor_of(graph))
            yield (s, p, o, graph), stamps


def state_at(stamps: list[int], version: int) -> int | None:
    """The stamp of the last record up to that version."""
    return next((stamp for stamp in reversed(stamps) if stamp >> 1 <= version), None)


def since(stamps: list[int], version: int) -> list[int]:
    """All that is needed to know the quad's state at that version and at every later one."""
    then = state_at(stamps, version)
    later = [stamp for stamp in stamps if stamp >> 1 > version]
    return later if then is None or then & 1 else [then, *later]


def _key_at(segment: Segment, rows: Rows, place: int) -> list[Term]:
    row = numbered(rows, np.array([place]))
    return [segment.terms.text(int(segment.column(at, row)[0])) for at in SORT_ORDER]


def _split(segment: Segment, rows: Rows, key: Sequence[Term]) -> tuple[Rows, Rows]:
    """The rows up to the last record of that key, and the others."""
    row = segment.first_row_after(key)
    if isinstance(rows, slice):
        row = min(max(row, rows.start), rows.stop)
        return slice(rows.start, row), slice(row, rows.stop)
    place = rows.searchsorted(row)
    return rows[:place], rows[place:]
