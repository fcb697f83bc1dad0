"""Works out what each replace in a slice removes: all that its graph held, and it does not add.

That follows from the graph's version before it, so it is not logged. A redo or a replay works it
out again. The leader remembers the small graphs that it has replaced, so a device that keeps its
state in one costs no read at all.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from itertools import zip_longest
from typing import TypeAlias

from eventcloud.peers.query.reader import QuadReader
from eventcloud.peers.streams.slices import PublishedChange, StreamSlice
from eventcloud.rdf.batch import EVERYTHING, Change
from eventcloud.rdf.pacing import runs_of
from eventcloud.rdf.terms import Pattern, Term, Triple
from eventcloud.sparql.steps import Scan

_REMEMBERED_TRIPLES = 200_000
_SMALL_GRAPH_TRIPLES = 1000
_GRAPHS_PER_SCAN = 2000
_TRIPLE_BYTES = 200

_Run: TypeAlias = list[PublishedChange]
"""Changes that make consecutive versions of one graph, of which the last is a replace."""
Overflow: TypeAlias = Callable[[list[Change]], Awaitable[None]]
"""Is given the removals that are too many to hold."""


class Replacer:
    """Serves all the commits of one zone's leader."""

    def __init__(self) -> None:
        self._contents: dict[Term, tuple[int, list[Triple]]] = {}
        """By graph: a version, and all that it held then. The least recently replaced is first."""
        self._triples = 0

    async def expand(
        self,
        stream_slice: StreamSlice,
        reader: QuadReader,
        overflow: Overflow | None = None,
        cleared: Mapping[Term, int] = {},
    ) -> list[Change]:
        """Fills in each replace's `removed` and `before`, and returns the removals as changes.

        All that the graphs in `cleared` held at those times is being removed already.
        """
        removals: list[Change] = []
        for runs in zip_longest(*_runs_by_graph(stream_slice.published)):
            unknown: dict[int | None, dict[Term, _Run]] = defaultdict(dict)
            for run in filter(None, runs):
                first = run[0].change
                version, content = self._contents.get(first.graph, (0, []))
                if first.version == 1 or version == first.version - 1:
                    removals += self._follow(run, [] if first.version == 1 else content, True)
                else:
                    unknown[cleared.get(first.graph)][first.graph] = run
            for after_time, some in unknown.items():
                removals += await self._read_and_follow(some, reader, overflow, after_time)
        return removals

    async def _read_and_follow(
        self,
        runs: dict[Term, _Run],
        reader: QuadReader,
        overflow: Overflow | None,
        after_time: int | None,
    ) -> list[Change]:
        contents: dict[Term, list[Triple]] = defaultdict(list)
        room = reader.router.directory.settings.limits.publication_bytes // _TRIPLE_BYTES
        too_large: dict[Term, tuple[Change, set[Triple]]] = {}
        for graphs in runs_of(list(runs), _GRAPHS_PER_SCAN):
            patterns: list[Pattern] = [(None, None, None, graph) for graph in graphs]
            before = {graph: runs[graph][0].change.version - 1 for graph in graphs}
            options = {"versions": before} if after_time is None else {"after_time": after_time}
            async for quads in reader.pages(Scan(patterns), **options):
                spilt: dict[Term, Change] = {}
                for s, p, o, graph in quads:
                    if (room := room - 1) >= 0:
                        contents[graph].append((s, p, o))
                        continue
                    if graph not in too_large:
                        change = next(each.change for each in runs[graph] if each.replaces)
                        too_large[graph] = change, set(change.added)
                    change, staying = too_large[graph]
                    if (s, p, o) not in staying:
                        removal = Change(graph, change.version, [], [], change.place)
                        spilt.setdefault(graph, removal).removed.append((s, p, o))
                if spilt and overflow:
                    await overflow(list(spilt.values()))
        removals = []
        for graph, run in runs.items():
            is_whole = after_time is None and graph not in too_large
            removals += self._follow(run, contents[graph], is_whole)
        for change, _ in too_large.values():
            change.removed = [EVERYTHING]
        return removals

    def _follow(self, run: _Run, content: list[Triple], is_whole: bool) -> list[Change]:
        """Goes through the run, from what the graph held before it."""
        removals = []
        for each in run:
            change = each.change
            if not each.replaces:
                gone = set(change.removed)
                content = [t for t in dict.fromkeys([*content, *change.added]) if t not in gone]
                continue
            staying = set(change.added)
            change.removed = [triple for triple in content if triple not in staying]
            each.before, content, is_whole = content if is_whole else None, change.added, True
            if change.removed:
                removals.append(
                    Change(change.graph, change.version, [], change.removed, change.place)
                )
        self._remember(change)
        return removals

    def _remember(self, change: Change) -> None:
        if known := self._contents.pop(change.graph, None):
            self._triples -= 1 + len(known[1])
        if len(change.added) <= _SMALL_GRAPH_TRIPLES:
            self._contents[change.graph] = change.version, change.added
            self._triples += 1 + len(change.added)
        while self._triples > _REMEMBERED_TRIPLES:
            self._triples -= 1 + len(self._contents.pop(next(iter(self._contents)))[1])


def _runs_by_graph(published: list[PublishedChange]) -> list[list[_Run]]:
    replaced = {each.change.graph for each in published if each.replaces}
    runs: dict[Term, list[_Run]] = defaultdict(list)
    for each in published:
        if (graph := each.change.graph) in replaced:
            if runs[graph] and runs[graph][-1][-1].change.version + 1 == each.change.version:
                runs[graph][-1].append(each)
            else:
                runs[graph].append([each])
    for run in (run for some in runs.values() for run in some):
        while run and not run[-1].replaces:
            run.pop()
    return [[run for run in some if run] for some in runs.values()]
