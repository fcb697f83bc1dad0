"""Quads picked from a replica at random or at even steps, for audits and for choosing a split."""

from collections.abc import Sequence

import numpy as np

from eventcloud.geometry.points import AXES
from eventcloud.peers.quads.segments.segment import Segment
from eventcloud.rdf.terms import Quad
from eventcloud.sparql.engine.columns.arrays import Ints


def quad_at(segments: Sequence[Segment], share: float) -> Quad | None:
    """The quad of the record that lies so far through them all. It may have been removed."""
    row = int(share * sum(segment.rows for segment in segments))
    for segment in segments:
        if row < segment.rows:
            return quads_at(segment, np.array([row]))[0]
        row -= segment.rows
    return None


def additions_by_graph(segment: Segment) -> Ints:
    """The rows that add a quad, with those of each graph together."""
    everything = slice(0, segment.rows)
    order = segment.changes(everything).argsort(kind="stable")
    return order.compress(segment.stamps(order) & 1 == 0)


def quads_at(segment: Segment, rows: Ints) -> list[Quad]:
    terms = (segment.terms.text_array(segment.column(position, rows)) for position in AXES)
    return list(zip(*terms, strict=True))
