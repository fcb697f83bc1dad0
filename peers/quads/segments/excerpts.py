"""Segments as a snapshot sees them: with only the records of the commits within its bounds.

Most segments lie wholly inside, which their summary shows. Of any other, an *excerpt* is made: a
segment that shares its terms, and has just some of its rows.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
from msgspec.structs import replace

from eventcloud.peers.commits.keys import CommitKey
from eventcloud.peers.quads.segments.parts import Loader, Table
from eventcloud.peers.quads.segments.segment import Segment
from eventcloud.peers.quads.segments.terms import QUICK_ITEMS
from eventcloud.rdf.terms import Term
from eventcloud.sparql.blocking import before_blocking
from eventcloud.sparql.engine.columns.arrays import Mask
from eventcloud.sparql.engine.columns.batches import Column
from eventcloud.sparql.engine.columns.dictionary import TermList


def excerpts(
    segments: Sequence[Segment], through: CommitKey | None, after_time: int | None = None
) -> list[Segment]:
    """The records of the commits after that time and through that key. May raise `WouldBlock`."""
    if through is None:
        return list(segments)
    found = (_excerpt(each, through, -1 if after_time is None else after_time) for each in segments)
    return [segment for segment in found if segment]


def _excerpt(segment: Segment, through: CommitKey, after_time: int) -> Segment | None:
    latest_time = segment.summary.latest_time
    if latest_time <= after_time:
        return None
    if after_time < 0 and CommitKey.end_of(latest_time) <= through:
        return segment
    times, commits = segment.keys
    is_through = (times < through.time) | ((times == through.time) & (commits <= through.id))
    is_after = times > after_time
    is_shown = is_through & is_after
    if is_shown.all() or not is_shown.any():
        return segment if is_shown[0] else None
    extent = np.count_nonzero(is_through), np.count_nonzero(is_after)
    last = segment.last_excerpt
    if last is None or last[0] != extent:
        if segment.rows > QUICK_ITEMS:
            before_blocking()
        kept = is_shown.take(segment.changes(slice(0, segment.rows)))
        summary = replace(segment.summary, rows=int(np.count_nonzero(kept)))
        last = extent, Segment(summary, partial(_part, segment.load, kept), segment.terms)
        segment.last_excerpt = last
    return last[1]


def _part(load: Loader, kept: Mask, name: str) -> Table:
    part = load(name)
    if name in ("subjects", "objects", "changes"):
        return {name: part[name][kept]}
    if name != "predicates":
        return part
    ends = kept.cumsum()[part["end"] - 1]  # its statistics still hold, as bounds
    has_rows = np.diff(ends, prepend=0) > 0
    return {key: column[has_rows] for key, column in (part | {"end": ends}).items()}


def keys_of(segments: Sequence[Segment], changes: list[tuple[Term, int]]) -> list[CommitKey]:
    """The key of the commit that made each of these versions of graphs, which must be there."""
    keys: dict[tuple[Term, int], CommitKey] = {}
    graphs = Column.of([graph for graph, _ in changes]).terms
    assert isinstance(graphs, TermList)
    for segment in segments:
        codes = segment.terms.find(graphs)
        places = np.isin(segment.graphs, codes[codes != 0]).nonzero()[0]
        names = segment.terms.text_array(segment.graphs[places]).tolist()
        columns = segment.stamps_by_change >> 1, *segment.keys
        for name, version, *key in zip(names, *(c[places].tolist() for c in columns), strict=True):
            keys[name, version] = min(CommitKey(*key), keys.get((name, version), CommitKey(*key)))
    return [keys[change] for change in changes]
