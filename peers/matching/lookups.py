"""Answers the scans of many waiting matches with a few reads of the zones, or with none.

A `Lookups` asks a background graph's header for its version once, when it first needs the graph.
Its answers therefore hold every write that had returned before it was made.
"""

from collections import defaultdict

from msgspec.structs import replace

from eventcloud.errors import QueryError
from eventcloud.peers.access.graphs import Prefixes, reaches
from eventcloud.peers.matching.background import CachedGraph, cache_of
from eventcloud.peers.matching.version_barrier import VersionBarrier
from eventcloud.peers.overlay.router import OnDelay, Router
from eventcloud.peers.quads.commands import PRESENT, Versions
from eventcloud.peers.query.reader import QuadReader
from eventcloud.rdf.terms import Pattern, Quad, Term
from eventcloud.sparql.engine.rows import pattern_picker
from eventcloud.sparql.steps import Page, Scan

_NOW = PRESENT.since
_PATTERNS_PER_READ = 4000

_Found = dict[Pattern, list[tuple[Quad, dict[int, bool]]]]


def limited_to(prefixes: Prefixes, scan: Scan) -> Scan:
    """The scan without the graphs that a subscription may not see, before it is shared."""
    if not prefixes:
        return scan
    return replace(scan, patterns=[each for each in scan.patterns if reaches(prefixes, each[3])])


class Lookups:
    """The reads of one round of matching, or of one timed step. Each scan reads one graph."""

    def __init__(
        self, router: Router, on_delay: OnDelay, max_bytes: int, query_id: str = ""
    ) -> None:
        """With a unique `query_id`, every version that it will read must be indexed already."""
        self._router = router
        self._on_delay = on_delay
        self._max_bytes = max_bytes
        self._reader = QuadReader(router, on_delay)
        self._reader_of_versions = QuadReader(router, on_delay, query_id)
        self._cache = cache_of(router)
        self._graphs: dict[Term | None, CachedGraph] = {}

    def cached(self, scan: Scan) -> Page | None:
        """The answer, if it takes no waiting."""
        if not scan.patterns:
            return Page([])
        entry = self._graphs.get(scan.patterns[0][3]) if scan.view == "now" else None
        return entry.page(scan.patterns) if entry else None

    async def answer(self, scans: list[tuple[Scan, range]]) -> list[Page | QueryError]:
        """Takes each scan with the versions being matched, and gives its whole answer as a page."""
        await self._check_versions([scan for scan, _ in scans])
        answers: dict[int, Page | QueryError] = {}
        groups: dict[object, dict[int, int]] = defaultdict(dict)
        for index, (scan, versions) in enumerate(scans):
            if page := self.cached(scan):
                answers[index] = page
                continue
            at = {"now": _NOW, "before": versions[0] - 1, "after": versions[-1]}[scan.view]
            groups[_fixed(scan.patterns[0]), scan.patterns[0][3], at == _NOW][index] = at
        for group in groups.values():
            asked = [(scans[index][0].patterns, at) for index, at in group.items()]
            answers.update(zip(group, await self._answer_alike(asked), strict=True))
        return [answers[index] for index in range(len(scans))]

    async def _check_versions(self, scans: list[Scan]) -> None:
        """Finds the current version of each background graph that is read for the first time."""
        read = {scan.patterns[0][3]: None for scan in scans if scan.patterns and scan.view == "now"}
        graphs = [graph for graph in read if graph and graph not in self._graphs]
        if not graphs:
            return
        replies = await self._router.ask_by_name(graphs, Versions, self._on_delay)
        latest = {g: version for reply in replies for g, version in zip(*reply, strict=True)}
        spans = [(g, self._cache.indexed_through(g) + 1, latest[g] + 1) for g in graphs]
        if unsure := [span for span in spans if span[1] < span[2]]:
            await VersionBarrier(self._router).wait_for_spans(unsure, self._on_delay)
        self._graphs.update((graph, self._cache.graph(graph, latest[graph])) for graph in graphs)

    async def _answer_alike(
        self, asked: list[tuple[list[Pattern], int]]
    ) -> list[Page | QueryError]:
        """Takes the patterns of scans of one shape and graph, each with the version to read."""
        patterns = list(dict.fromkeys(pattern for some, _ in asked for pattern in some))
        since = min(at for _, at in asked)
        try:
            if since == _NOW:
                known = await self._present(patterns)
                return [known.page(some) or Page([]) for some, _ in asked]
            found = await self._read(patterns, since)
        except QueryError as error:
            if all(each == asked[0] for each in asked):
                return [error] * len(asked)
            # Singly, so that one greedy scan does not fail the others.
            return [(await self._answer_alike([each]))[0] for each in asked]
        return [
            Page([quad for p in some for quad, past in found[p] if _is_present(past, at)])
            for some, at in asked
        ]

    async def _present(self, patterns: list[Pattern]) -> CachedGraph:
        """The present matches of the patterns, apart from the cache, which may not have room."""
        known, entry = CachedGraph(), self._graphs.get(patterns[0][3])
        if entry:
            known.answers = {p: entry.answers[p] for p in patterns if p in entry.answers}
        missing = [pattern for pattern in patterns if pattern not in known.answers]
        for pattern, matches in (await self._read(missing, None)).items():
            known.answers[pattern] = [quad for quad, _ in matches]
            if entry:
                self._cache.keep(entry, pattern, known.answers[pattern])
        return known

    async def _read(self, patterns: list[Pattern], since: int | None) -> _Found:
        reader = self._reader if since is None else self._reader_of_versions
        found: _Found = {each: [] for each in patterns}
        for start in range(0, len(patterns), _PATTERNS_PER_READ):
            some = patterns[start : start + _PATTERNS_PER_READ]
            pattern_of = pattern_picker(some[0])
            for quad, changes in (await reader.past(some, since, self._max_bytes)).items():
                found[pattern_of((*quad, None))].append((quad, changes))
        return found


def _fixed(pattern: Pattern) -> tuple[int, ...]:
    return tuple(position for position, term in enumerate(pattern) if term is not None)


def _is_present(past: dict[int, bool], version: int) -> bool:
    """Whether a quad was there at that version, given when it was added (True) and removed."""
    latest = -1
    for each in past:
        if latest < each <= version:
            latest = each
    return past.get(latest, False)
