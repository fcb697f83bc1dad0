"""What a peer remembers of background graphs.

Answers lie on the *shelf* of one version of one graph, and were read after all versions up to that
one were indexed. A shelf says nothing of whether it is current: its user asks the graph's header.
So nothing here has to be told of an update, or survive a failover.
"""

from weakref import WeakKeyDictionary

from eventcloud.limits import MIB
from eventcloud.peers.overlay.router import Router
from eventcloud.rdf.terms import Pattern, Quad, Term
from eventcloud.sparql.steps import Page

CACHE_BYTES = 64 * MIB
_MOST_SHELVES = 1000
_ENTRY_BYTES = 300
"""About what a pattern or a quad takes, beside the text of its terms."""


class Shelf:
    def __init__(self, version: int = 0) -> None:
        self.version = version
        self.answers: dict[Pattern, list[Quad]] = {}
        self.size_bytes = 0
        self._last: tuple[list[Pattern], Page] = [], Page([])

    def page(self, patterns: list[Pattern]) -> Page | None:
        """None unless all are known. A repeat gets the same quads, which nobody may change."""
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
    """When it is full, it empties the shelves that have gone unused for longest."""

    def __init__(self) -> None:
        self.size_bytes = 0
        self._shelves: dict[Term, Shelf] = {}

    def indexed_through(self, graph: Term) -> int:
        return self._shelves[graph].version if graph in self._shelves else 0

    def shelf(self, graph: Term, version: int) -> Shelf:
        """One at least as new as this version, up to which all must be indexed."""
        shelf = self._shelves.pop(graph, None)
        if shelf is None or shelf.version < version:
            self._empty(shelf)
            shelf = Shelf(version)
        self._shelves[graph] = shelf
        if len(self._shelves) > _MOST_SHELVES:
            self._empty(self._shelves.pop(next(iter(self._shelves))))
        return shelf

    def keep(self, shelf: Shelf, pattern: Pattern, quads: list[Quad]) -> None:
        if self._shelves.get(pattern[3] or "") is not shelf or pattern in shelf.answers:
            return
        size_bytes = sum(_ENTRY_BYTES + sum(map(len, filter(None, q))) for q in (pattern, *quads))
        if size_bytes > CACHE_BYTES:
            return
        unused = iter(self._shelves.values())
        while self.size_bytes + size_bytes > CACHE_BYTES:
            self._empty(next(unused))
        shelf.answers[pattern] = quads
        shelf.size_bytes += size_bytes
        self.size_bytes += size_bytes

    def _empty(self, shelf: Shelf | None) -> None:
        if shelf:
            self.size_bytes -= shelf.size_bytes
            shelf.clear()


_caches: WeakKeyDictionary[Router, BackgroundCache] = WeakKeyDictionary()


def cache_of(router: Router) -> BackgroundCache:
    """A peer has one router, and so one cache for all its zones."""
    if router not in _caches:
        _caches[router] = BackgroundCache()
    return _caches[router]
