"""Narrows the subscriptions that an extension has hit, by their anchors and guards.

Thousands may share the pattern that an extension hits, and have their anchors in an earlier version
of the graph. Whatever is a solution after the extension is one in that whole graph, taken as a new
event. So a small graph is read once, and looked up in the index as new events are.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import suppress

from eventcloud.errors import SnapshotGoneError
from eventcloud.peers.matching.hits import Finder, note_hits
from eventcloud.peers.query.reader import QuadReader
from eventcloud.peers.streams.slices import Narrowed, StreamSlice
from eventcloud.rdf.batch import Change
from eventcloud.rdf.pacing import batched_by_size, runs_of
from eventcloud.rdf.terms import Pattern, Term, Triple
from eventcloud.sparql.steps import Count, Scan

_MANY_SUBSCRIPTIONS = 32
_SMALL_GRAPH_TRIPLES = 2000
_GRAPHS_AT_ONCE = 100
_TRIPLES_AT_ONCE = 8000
_CHARACTERS_AT_ONCE = 4_000_000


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
    async for contents in _small_graphs(reader, list(crowded)):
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


async def _small_graphs(
    reader: QuadReader, graphs: list[Term]
) -> AsyncIterator[dict[Term, list[Triple]]]:
    """A few at a time. There are none once matching is so late that its snapshot has gone."""
    with suppress(SnapshotGoneError):
        for some in runs_of(graphs, _GRAPHS_AT_ONCE):
            sizes = await reader.count(Count(_patterns(some), _SMALL_GRAPH_TRIPLES))
            small = [
                each for each in zip(some, sizes, strict=True) if each[1] < _SMALL_GRAPH_TRIPLES
            ]
            for batch in batched_by_size(small, lambda each: each[1], _TRIPLES_AT_ONCE):
                yield await _contents(reader, [graph for graph, _ in batch])


async def _contents(reader: QuadReader, graphs: list[Term]) -> dict[Term, list[Triple]]:
    """Of all those graphs, or of none if their terms are too long."""
    contents: dict[Term, list[Triple]] = {graph: [] for graph in graphs}
    characters = 0
    async for quads in reader.pages(Scan(_patterns(graphs))):
        for s, p, o, graph in quads:
            contents[graph].append((s, p, o))
            if (characters := characters + len(s) + len(p) + len(o)) > _CHARACTERS_AT_ONCE:
                return {}
    return contents


def _patterns(graphs: Iterable[Term]) -> list[Pattern]:
    return [(None, None, None, graph) for graph in graphs]
