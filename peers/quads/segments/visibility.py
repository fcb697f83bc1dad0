"""Which rows of a segment count: those that no other record outranks, and in a union of graphs,
one for each triple.

The records of one triple, or of one quad, are a *run* of rows. Nearly all runs have one row, and
no twin in another segment. Whether two segments share any is worked out once and cached, so the
usual query checks nothing for each row, and needs no memory to leave out duplicates.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from eventcloud.geometry.points import SUBJECT
from eventcloud.peers.quads.segments.segment import SORT_ORDER, Rows, Segment
from eventcloud.peers.quads.segments.selection import SelectedRows
from eventcloud.peers.quads.segments.terms import QUICK_ITEMS
from eventcloud.sparql.blocking import before_blocking
from eventcloud.sparql.engine.columns import arrays
from eventcloud.sparql.engine.columns.arrays import NO_INTS, Ints, Key, Mask

TRIPLES, QUADS = 3, 4
"""The two kinds of run, by how many positions their rows agree in."""


class Runs(NamedTuple):
    """Some runs, by their first and their last rows."""

    firsts: Ints
    lasts: Ints

    def take(self, places: Ints | Mask | slice) -> "Runs":
        return Runs(self.firsts[places], self.lasts[places])


def present(own: SelectedRows, others: Sequence[Segment]) -> Mask | None:
    """The rows that are their quad's latest record, and an addition. None if all are.

    It looks only at the selection's span, and says nothing of the segment's other rows.
    """
    segment, absent = own.segment, []
    if not own.is_plain:
        absent.append(segment.derived("superseded", _superseded, segment))
    for other in others:
        if other is not segment and len(_twins_within(own, other)[0].lasts):
            key = "outranked", other.age
            absent.append(segment.derived(key, _outranked, segment, other))
    return _all_but(segment, [rows[_within(rows, own.span)] for rows in absent])


def in_union(own: SelectedRows, all_selections: Sequence[SelectedRows]) -> Mask | None:
    """As `present`, but of the rows in the graphs being read, only the first for each triple."""
    segment, segments = own.segment, [each.segment for each in all_selections]
    mask, taken = present(own, segments), []
    for other in all_selections[: segments.index(segment)]:
        mine, theirs = _twins_within(own, other.segment)
        if len(mine.firsts):
            their_mask = present(other, segments)
            all_count = their_mask is None and other.allowed is None
            places = slice(None) if all_count else _counted(other, theirs, their_mask)[0]
            taken.append(mine.firsts[places])
    is_first = _all_but(segment, taken)
    if not own.is_plain:
        repeats = segment.derived("repeats", _repeats, segment)
        if len((repeats := repeats.take(_within(repeats.firsts, own.span))).firsts):
            is_first = np.ones(segment.rows, np.bool_) if is_first is None else is_first
            places, rows = _counted(own, repeats, mask)
            is_first[rows] = arrays.starts_of_runs([places]) & is_first[repeats.firsts[places]]
    return mask if is_first is None else is_first if mask is None else is_first & mask


def _all_but(segment: Segment, left_out: list[Ints]) -> Mask | None:
    if not any(map(len, left_out)):
        return None
    mask = np.ones(segment.rows, np.bool_)
    for rows in left_out:
        mask[rows] = False
    return mask


def _within(rows: Ints, span: slice) -> slice:
    """The places of those of some sorted rows that lie in the span."""
    return slice(*rows.searchsorted(np.array([span.start, span.stop], rows.dtype)).tolist())


def _twins_within(own: SelectedRows, other: Segment) -> tuple[Runs, Runs]:
    mine, theirs = twins(own.segment, other, TRIPLES)
    if not len(mine.firsts):
        return mine, theirs
    places = _within(mine.firsts, own.span)
    return mine.take(places), theirs.take(places)


def _counted(selection: SelectedRows, runs: Runs, mask: Mask | None) -> tuple[Ints, Ints]:
    """The runs' rows that are present in the graphs being read, each after its run's place."""
    sizes = runs.lasts - runs.firsts + 1
    if sizes.sum() > QUICK_ITEMS:
        before_blocking()
    [(places, rows)] = arrays.expand(runs.firsts, sizes, selection.segment.rows)
    counts = np.ones(len(rows), np.bool_) if mask is None else mask[rows]
    if selection.allowed is not None:
        counts &= selection.is_allowed(rows)
    return places[counts], rows[counts]


def all_runs(segment: Segment, width: int) -> Runs:
    return _runs_among(segment, width, slice(0, segment.rows))


def twins(segment: Segment, other: Segment, width: int) -> tuple[Runs, Runs]:
    """The runs that both segments have: those of the one and of the other, in step and in order."""
    if segment.age < other.age:
        return twins(other, segment, width)[::-1]
    return segment.derived(("twins", other.age, width), _twins, segment, other, width)


def _twins(segment: Segment, other: Segment, width: int) -> tuple[Runs, Runs]:
    if segment.rows > other.rows:
        return _twins(other, segment, width)[::-1]
    none = Runs(NO_INTS, NO_INTS)
    rows: Ints = np.arange(segment.rows)
    for position in (SUBJECT, *(each for each in SORT_ORDER[:width] if each != SUBJECT)):
        rows = rows[segment.terms.translate(segment.column(position, rows), other.terms) != 0]
        if not len(rows):
            return none, none
    if other.rows > QUICK_ITEMS:
        before_blocking()
    mine = _runs_among(segment, width, rows)
    keys = {
        at: segment.terms.translate(segment.column(at, mine.lasts), other.terms)
        for at in range(width)
    }
    is_subject = np.zeros(other.terms.size, np.bool_)
    is_subject[keys[SUBJECT]] = True
    candidates = is_subject.take(other.column(SUBJECT, slice(0, other.rows))).nonzero()[0]
    if not len(candidates):
        return none, none
    theirs = _runs_among(other, width, candidates)
    left = [Key(codes, other.terms.size) for codes in keys.values()]
    right = [other.column(at, theirs.lasts) for at in keys]
    for own, places in arrays.join(left, right, segment.rows):  # one at most, as runs are distinct
        return mine.take(own), theirs.take(places)
    return none, none


def _runs_among(segment: Segment, width: int, rows: Rows) -> Runs:
    """The rows must be whole runs."""
    numbers = (np.arange(segment.rows) if isinstance(rows, slice) else rows).astype(np.int32)
    if not segment.summary.has_repeats:
        return Runs(numbers, numbers)
    is_first = arrays.starts_of_runs([segment.column(at, rows) for at in range(width)])
    return Runs(numbers[is_first], numbers[np.roll(is_first, -1)])


def _repeats(segment: Segment) -> Runs:
    runs = all_runs(segment, TRIPLES)
    return runs.take(runs.firsts < runs.lasts)


def _superseded(segment: Segment) -> Ints:
    """The rows that are removals, or not their quad's last record in the segment."""
    lasts = all_runs(segment, QUADS).lasts
    is_superseded = np.ones(segment.rows, np.bool_)
    is_superseded[lasts] = segment.stamps(lasts) & 1
    return is_superseded.nonzero()[0].astype(np.int32)


def _outranked(segment: Segment, other: Segment) -> Ints:
    mine, theirs = twins(segment, other, QUADS)
    margin = other.stamps(theirs.lasts) - segment.stamps(mine.lasts)
    return mine.lasts[margin >= (0 if other.age < segment.age else 1)]
