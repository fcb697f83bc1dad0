"""Finds the records that no read can need any more, because their graph's floor has passed them.

Of a quad's records up to the floor, only the last matters, and only if it is an addition. A
tombstone must outlive every earlier record that it hides, so those go first, and it goes in a later
round unless they are in its own segment.
"""

from collections.abc import Callable, Sequence

import numpy as np

from eventcloud.geometry.points import GRAPH
from eventcloud.peers.quads.segments.segment import Segment
from eventcloud.peers.quads.segments.visibility import QUADS, TRIPLES, all_runs, twins
from eventcloud.rdf.terms import Term
from eventcloud.sparql.engine.columns import arrays
from eventcloud.sparql.engine.columns.arrays import Key, Mask

_NEVER = np.iinfo(np.int64).max


def garbage_in(
    segment: Segment, others: Sequence[Segment], floors_of: Callable[[list[Term]], dict[Term, int]]
) -> Mask | None:
    """The rows that may be dropped. `others` must hold all the replica's other records."""
    shared = [
        (other, *twins(segment, other, QUADS))
        for other in others
        if other is not segment and len(twins(segment, other, TRIPLES)[0].lasts)
    ]
    if not (shared or segment.summary.has_repeats or segment.summary.removals):
        return None
    everything, runs = slice(0, segment.rows), all_runs(segment, QUADS)
    stamps = segment.stamps(everything)
    needless_from = np.roll(stamps, -1)
    """For each row, a stamp that makes it garbage once the floor has reached that."""
    needless_from[runs.lasts] = _NEVER
    hides_nothing = stamps & 1 == 1
    for other, mine, theirs in shared:
        sizes = mine.lasts - mine.firsts + 1
        for places, rows in arrays.expand(mine.firsts, sizes, 1 << 20) if len(sizes) else ():
            earliest, latest = (other.stamps(each)[places] for each in theirs)
            hides_nothing[rows] &= earliest >= stamps[rows]
            later = np.where(latest > stamps[rows], latest, _NEVER)
            needless_from[rows] = np.minimum(needless_from[rows], later)
    # A tombstone that a later record outranks goes whatever it hides, since that one hides it too.
    needless_from = np.where(hides_nothing, stamps, needless_from)
    rows = np.flatnonzero(needless_from != _NEVER)
    if not len(rows):
        return None
    graphs = segment.column(GRAPH, rows)
    of_row, first_rows = arrays.group([Key(graphs, segment.terms.size)], len(rows))
    names = segment.terms.text_array(graphs[first_rows]).tolist()
    known = floors_of(names)
    floors = np.array([known.get(name, 0) for name in names])
    garbage = np.zeros(segment.rows, np.bool_)
    garbage[rows] = needless_from[rows] >> 1 <= floors[of_row]
    return garbage
