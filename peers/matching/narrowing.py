"""Narrows the subscriptions that an extension has hit, by their anchors and guards.

Thousands may share the pattern that an extension hits, and have their anchors in an earlier version
of the graph. Whatever is a solution after the extension is one in that whole graph, taken as a new
event. So a small graph is read once, and looked up in the index as new events are.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable

from eventcloud.peers.matching.hits import Finder, note_hits
from eventcloud.peers.query.reader import QuadReader
from eventcloud.peers.streams.slices import Narrowed, StreamSlice
from eventcloud.rdf.batch import Change
from eventcloud.rdf.pacing import runs_of
from eventcloud.rdf.terms import Pattern, Term, Triple
from eventcloud.sparql.steps import Count, Scan

_MANY_SUBSCRIPTIONS = 32
_SMALL_GRAPH_TRIPLES = 2000
_GRAPHS_AT_ONCE = 100


async def narrow_extensions(
    stream_slice: StreamSlice,
    find: Finder,
    reader: QuadReader,
    size_of: Callable[[Iterable[bytes]], int],
) -> None:
    """Fills in the slice's `narrowed`. `size_of` tells how many are in some posting lists."""
    crowded: dict[Term, list[Change]] = defaultdict(list)
    for place, hit in stream_slice.change_hits.items():
        if size_of(hit) >= _MANY_SUBSCRIPTIONS:
            crowded[stream_slice.graph_at(place)].append(stream_slice.published[place].change)
    if not crowded:
        return
    removed: dict[Term, list[Triple]] = defaultdict(list)
    for each in stream_slice.published:
        if each.replaces:
            crowded.pop(each.change.graph, None)
        removed[each.change.graph] += each.change.removed
    for graphs in runs_of(list(crowded), _GRAPHS_AT_ONCE):
        contents = await _small_graphs(reader, graphs)
        events = [
            Change(graph, 1, [*triples, *removed[graph]], [], place)
            for place, (graph, triples) in enumerate(contents.items())
        ]
        changes = [change for graph in contents for change in crowded[graph]]
        anchors, exempt = (defaultdict[int, dict[bytes, None]](dict) for _ in range(2))
        await note_hits(stream_slice, find, events, anchors)
        await note_hits(stream_slice, find, changes, exempt, are_replaces=True)
        for event in events:
            for change in crowded[event.graph]:
                narrowed = Narrowed(event.added, anchors[event.place], exempt[change.place])
                stream_slice.narrowed[change.place] = narrowed


async def _small_graphs(reader: QuadReader, graphs: Iterable[Term]) -> dict[Term, list[Triple]]:
    patterns: list[Pattern] = [(None, None, None, graph) for graph in graphs]
    sizes = await reader.count(Count(patterns, _SMALL_GRAPH_TRIPLES))
    patterns = [each for each, n in zip(patterns, sizes, strict=True) if n < _SMALL_GRAPH_TRIPLES]
    contents: dict[Term, list[Triple]] = {each[3] or "": [] for each in patterns}
    if patterns:
        async for quads in reader.pages(Scan(patterns)):
            for s, p, o, graph in quads:
                contents[graph].append((s, p, o))
    return contents
