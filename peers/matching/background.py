"""A peer's cache of background graphs: the stored graphs that subscriptions join events with.

Answers are kept by graph, for one version of it. The cache does not know whether that version is
current: its user asks the graph's header. So nothing here has to be told of an update, or survive a
failover.
"""

from weakref import WeakKeyDictionary

from eventcloud.limits import MIB
from eventcloud.peers.overlay.router import Router
from eventcloud.rdf.terms import Pattern, Quad, Term
from eventcloud.sparql.steps import Page

CACHE_BYTES = 64 * MIB
_MOST_GRAPHS = 1000
_ENTRY_BYTES = 300
"""About what a pattern or a quad takes, beside the text of its terms."""


class CachedGraph:
    """The quads that match some patterns in one version of one graph."""

    def __init__(self, version: int = 0) -> None:
        self.version = version
        self.answers: dict[Pattern, list[Quad]] = {}
        self.size_bytes = 0
        self._last: tuple[list[Pattern], Page] = [], Page([])

    def page(self, patterns: list[Pattern]) -> Page | None:
        """The matches, if all the patterns are cached. They are shared: do not change them."""
        if len(patterns) == 1:
            quads = self.answers.get(patterns[0])
            return None if quads is None else Page(quads)
        if patterns != self._last[0]:
            if not all(pattern in self.answers for pattern in patterns):
                return None
            self._last = patterns, Page([quad for p in patterns for quad in self.answers[p]])
        return self._last[1]

    def clear(self) -> None:
        self.answers, self.size_bytes, self._last = {}, 0, ([], Page([]))


class BackgroundCache:
    """The cached graphs. When it is full, it empties those that have gone unused for longest."""

    def __init__(self) -> None:
        self.size_bytes = 0
        self._graphs: dict[Term, CachedGraph] = {}

    def graph(self, graph: Term, version: int) -> CachedGraph:
        """The entry for that version. Only the newest that has been asked for is kept."""
        if graph in self._graphs and self._graphs[graph].version > version:
            return CachedGraph(version)
        entry = self._graphs.pop(graph, None)
        if entry is None or entry.version < version:
            self._empty(entry)
            entry = CachedGraph(version)
        self._graphs[graph] = entry
        if len(self._graphs) > _MOST_GRAPHS:
            self._empty(self._graphs.pop(next(iter(self._graphs))))
        return entry

    def keep(self, entry: CachedGraph, pattern: Pattern, quads: list[Quad]) -> None:
        """Caches an answer, unless its entry has been replaced or evicted meanwhile."""
        if self._graphs.get(pattern[3] or "") is not entry or pattern in entry.answers:
            return
        size_bytes = sum(_ENTRY_BYTES + sum(map(len, filter(None, q))) for q in (pattern, *quads))
        if size_bytes > CACHE_BYTES:
            return
        unused = iter(self._graphs.values())
        while self.size_bytes + size_bytes > CACHE_BYTES:
            self._empty(next(unused))
        entry.answers[pattern] = quads
        entry.size_bytes += size_bytes
        self.size_bytes += size_bytes

    def _empty(self, entry: CachedGraph | None) -> None:
        if entry:
            self.size_bytes -= entry.size_bytes
            entry.clear()


_caches: WeakKeyDictionary[Router, BackgroundCache] = WeakKeyDictionary()


def cache_of(router: Router) -> BackgroundCache:
    """A peer has one router, and so one cache for all its zones."""
    return _caches.setdefault(router, BackgroundCache())
