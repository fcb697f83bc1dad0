"""Finds the subscriptions behind the shared fragments that a slice's extensions have hit.

They are stored whole where their anchors lie. An extension can complete a solution only if its
graph holds an anchor's quad. So the graph is read for such quads, and their zones are asked what
the extension hits. If it has very many, all zones that could hold such an anchor are asked.
"""

import zlib
from collections import defaultdict
from contextlib import suppress

from eventcloud.errors import SnapshotGoneError
from eventcloud.geometry.boxes import Box, pattern_box
from eventcloud.peers.matching.commands import FindHits, Hit, SharedFragment
from eventcloud.peers.overlay.payloads import InBoxes
from eventcloud.peers.query.reader import QuadReader
from eventcloud.peers.streams.slices import StreamSlice
from eventcloud.rdf.batch import pack
from eventcloud.rdf.terms import Pattern, Term, Triple
from eventcloud.sparql.steps import Count, Scan
from eventcloud.wire.codec import decode

_MOST_ANCHORS = 100


async def follow_shared_hits(stream_slice: StreamSlice, reader: QuadReader) -> None:
    """Adds to the slice's `change_hits`. The reader's snapshot is that of its commit."""
    if not stream_slice.shared_hits:
        return
    anchors: dict[Term, dict[Pattern, None]] = defaultdict(dict)
    for place, hit in stream_slice.shared_hits.items():
        for packed in hit:
            for shared in decode(zlib.decompress(packed), list[SharedFragment]):
                anchors[stream_slice.graph_at(place)] |= dict.fromkeys(shared.anchors)
    boxes = await _boxes_of_anchors(stream_slice, reader, anchors)
    changes = [stream_slice.published[place].change for place in stream_slice.shared_hits]

    def take(_: object, share: InBoxes[int], hits: list[Hit]) -> None:
        for hit in (each for each in hits if not each.is_shared):
            for index in hit.changes:
                stream_slice.change_hits[run[share.items[index]].place][hit.posting_list] = None

    for run in stream_slice.runs(changes):
        await reader.router.scatter(
            InBoxes([(n, boxes[each.graph]) for n, each in enumerate(run) if boxes[each.graph]]),
            lambda _, share: FindHits(pack([run[n] for n in share.items]), False),  # noqa: B023
            take,
            reader.on_delay,
        )


async def _boxes_of_anchors(
    stream_slice: StreamSlice, reader: QuadReader, anchors: dict[Term, dict[Pattern, None]]
) -> dict[Term, list[Box]]:
    """For each graph, boxes that hold every such anchor which it had at a version in the slice."""
    everywhere = {graph: list(map(pattern_box, some)) for graph, some in anchors.items()}
    triples: dict[Term, list[Triple]] = {graph: [] for graph in anchors}
    for each in stream_slice.published:
        if each.change.graph in each.batch.split_graphs or each.replaces:
            triples.pop(each.change.graph, None)
        elif each.change.graph in triples:
            triples[each.change.graph] += each.change.removed
    by_predicate: dict[Term | None, list[Pattern]] = defaultdict(list)
    for graph in triples:
        for predicate in {pattern[1]: None for pattern in anchors[graph]}:
            by_predicate[predicate].append((None, predicate, None, graph))
    with suppress(SnapshotGoneError):
        for patterns in by_predicate.values():
            counts = await reader.count(Count(patterns, _MOST_ANCHORS))
            for pattern, count in zip(patterns, counts, strict=True):
                if count >= _MOST_ANCHORS:
                    triples.pop(str(pattern[3]), None)
            if few := [each for each in patterns if each[3] in triples]:
                async for page in reader.pages(Scan(few)):
                    for s, p, o, graph in page:
                        triples[graph].append((s, p, o))
        points = {g: [pattern_box((*each, g)) for each in some] for g, some in triples.items()}
        return everywhere | points
    return everywhere
