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
from eventcloud.peers.quads.segments.selection import Selection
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


def present(segment: Segment, others: Sequence[Segment]) -> Mask | None:
    """The rows that are their quad's latest record, and an addition. None if all are."""
    mask = None
    if segment.summary.has_repeats or segment.summary.removals:
        mask = segment.derived("present", _latest_additions, segment)
    for other in others:
        if other is segment or not len(twins(segment, other, TRIPLES)[0].lasts):
            continue
        outranked = segment.derived(("outranked", other.terms.age), _outranked, segment, other)
        if len(outranked):
            mask = np.ones(segment.rows, np.bool_) if mask is None else mask.copy()
            mask[outranked] = False
    return mask


def in_union(own: Selection, all_selections: Sequence[Selection]) -> Mask | None:
    """As `present`, but of the rows in the graphs being read, only the first for each triple."""
    segment, segments = own.segment, [each.segment for each in all_selections]
    shared = [
        (other, found)
        for other in all_selections[: segments.index(segment)]
        if len((found := twins(segment, other.segment, TRIPLES))[0].lasts)
    ]
    if not shared and not segment.summary.has_repeats:
        return present(segment, segments)
    counts = _running_count(own, segments)
    mask = np.zeros(segment.rows, np.bool_)
    mask[_first_counted(all_runs(segment, TRIPLES), counts)] = True
    for other, (mine, theirs) in shared:
        other_counts = _running_count(other, segments)
        taken = other_counts[theirs.lasts + 1] > other_counts[theirs.firsts]
        mask[_first_counted(Runs(mine.firsts[taken], mine.lasts[taken]), counts)] = False
    return mask


def _first_counted(runs: Runs, counts: Ints) -> Ints:
    """The first row that counts, of each run that has one."""
    before = counts[runs.firsts]
    return counts.searchsorted(before[counts[runs.lasts + 1] > before], "right") - 1


def _running_count(selection: Selection, segments: Sequence[Segment]) -> Ints:
    """For each row, and the end, how many before it are present in the graphs being read."""
    segment = selection.segment
    if segment.rows > QUICK_ITEMS:
        before_blocking()
    mask = present(segment, segments)
    if selection.allowed is not None:
        is_allowed = selection.is_allowed(slice(0, segment.rows))
        mask = is_allowed if mask is None else mask & is_allowed
    counts = np.arange(segment.rows + 1, dtype=np.int32)
    if mask is not None:
        mask.cumsum(out=counts[1:])
    return counts


def all_runs(segment: Segment, width: int) -> Runs:
    return segment.derived(("runs", width), _runs_among, segment, width, slice(0, segment.rows))


def twins(segment: Segment, other: Segment, width: int) -> tuple[Runs, Runs]:
    """The runs of the one segment that the other has too, and those of the other, in step."""
    if segment.terms.age < other.terms.age:
        return twins(other, segment, width)[::-1]
    return segment.derived(("twins", other.terms.age, width), _twins, segment, other, width)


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
        return Runs(mine.firsts[own], mine.lasts[own]), Runs(
            theirs.firsts[places], theirs.lasts[places]
        )
    return none, none


def _runs_among(segment: Segment, width: int, rows: Rows) -> Runs:
    """The rows must be whole runs."""
    numbers = (np.arange(segment.rows) if isinstance(rows, slice) else rows).astype(np.int32)
    if not segment.summary.has_repeats:
        return Runs(numbers, numbers)
    is_first = arrays.starts_of_runs([segment.column(at, rows) for at in range(width)])
    return Runs(numbers[is_first], numbers[np.roll(is_first, -1)])


def _latest_additions(segment: Segment) -> Mask:
    lasts = _runs_among(segment, QUADS, slice(0, segment.rows)).lasts
    mask = np.zeros(segment.rows, np.bool_)
    mask[lasts] = segment.stamps(lasts) & 1 == 0
    return mask


def _outranked(segment: Segment, other: Segment) -> Ints:
    mine, theirs = twins(segment, other, QUADS)
    margin = other.stamps(theirs.lasts) - segment.stamps(mine.lasts)
    return mine.lasts[margin >= (0 if other.terms.age < segment.terms.age else 1)]
