"""Answers the scans of many waiting matches with a few reads of the zones, or with none.

A subscription's background graphs are read in one snapshot, which a `Lookups` chooses when it first
needs one of them. Its answers therefore hold every write that had returned before it was made.
"""

from collections import defaultdict
from typing import NamedTuple

from msgspec.structs import replace

from eventcloud.errors import QueryError
from eventcloud.geometry.boxes import point_box
from eventcloud.geometry.points import name_point
from eventcloud.peers.access.graphs import Prefixes, reaches
from eventcloud.peers.commits.keys import BEGINNING, CommitKey
from eventcloud.peers.commits.snapshots import choose_snapshot
from eventcloud.peers.matching.background import CachedGraph, cache_of
from eventcloud.peers.overlay.router import OnDelay, Router
from eventcloud.peers.quads.commands import ALL_KEPT, Versions
from eventcloud.peers.query.reader import QuadReader
from eventcloud.rdf.terms import Pattern, Quad, Term
from eventcloud.sparql.engine.rows import pattern_picker
from eventcloud.sparql.steps import Page, Scan

_PATTERNS_PER_READ = 4000

_Found = dict[Pattern, list[tuple[Quad, dict[int, bool]]]]


def limited_to(prefixes: Prefixes, scan: Scan) -> Scan:
    """The scan without the graphs that a subscription may not see, before it is shared."""
    if not prefixes:
        return scan
    return replace(scan, patterns=[each for each in scan.patterns if reaches(prefixes, each[3])])


class PendingScan(NamedTuple):
    """A scan that has to wait. It reads one graph."""

    scan: Scan
    versions: range
    """Those being matched, for a scan of the event's own graph."""
    background: tuple[Term, ...]
    """The stored graphs that its subscription reads."""


class _Background(NamedTuple):
    """A stored graph in some snapshot."""

    entry: CachedGraph
    through: CommitKey


class Lookups:
    """The reads of one round of matching, or of one timed step."""

    def __init__(
        self, router: Router, on_delay: OnDelay, max_bytes: int, through: CommitKey = BEGINNING
    ) -> None:
        """The snapshot through that key has every version that is being matched."""
        self._router = router
        self._on_delay = on_delay
        self._max_bytes = max_bytes
        self._through = through
        self._cache = cache_of(router)
        self._backgrounds: dict[tuple[Term, ...], dict[Term, _Background]] = {}

    def cached(self, scan: Scan, background: tuple[Term, ...]) -> Page | None:
        """The answer, if it takes no waiting."""
        if not scan.patterns:
            return Page([])
        graph = _graph_of(scan)
        known = self._backgrounds.get(_read_with(graph, background)) if scan.view == "now" else None
        return known[graph].entry.page(scan.patterns) if known else None

    async def answer(self, lookups: list[PendingScan]) -> list[Page | QueryError]:
        """Gives each scan's whole answer as a page."""
        answers: dict[int, Page | QueryError] = {}
        groups: dict[tuple[object, _Background | None], dict[int, int]] = defaultdict(dict)
        for index, (scan, versions, background) in enumerate(lookups):
            known = await self._background(scan, background)
            if page := self.cached(scan, background):
                answers[index] = page
                continue
            own = versions[-1] if scan.view == "after" else versions[0] - 1
            shape = _fixed(scan.patterns[0]), _graph_of(scan), scan.view
            groups[shape, known][index] = known.entry.version if known else own
        for (_, known), group in groups.items():
            asked = [(lookups[index].scan.patterns, at) for index, at in group.items()]
            is_past = lookups[next(iter(group))].scan.view == "past"
            answers.update(zip(group, await self._answer_alike(asked, known, is_past), strict=True))
        return [answers[index] for index in range(len(lookups))]

    async def version_of(self, graph: Term, background: tuple[Term, ...]) -> int:
        """The version at which it reads a stored graph."""
        known = await self._background(Scan([(None, None, None, graph)]), background)
        assert known is not None
        return known.entry.version

    async def _background(self, scan: Scan, background: tuple[Term, ...]) -> _Background | None:
        if not scan.patterns or scan.view != "now":
            return None
        graphs = _read_with(_graph_of(scan), background)
        if graphs not in self._backgrounds:
            through = None  # every commit to a graph is announced at its header
            if len(graphs) > 1:
                headers = [point_box(name_point(graph)) for graph in graphs]
                through = await choose_snapshot(self._router, headers, self._on_delay)
            replies = await self._router.ask_by_name(
                graphs, lambda some: Versions(some, through), self._on_delay
            )
            self._backgrounds[graphs] = {
                graph: _Background(self._cache.graph(graph, version), reply.through)
                for some, reply in replies
                for graph, version in zip(some, reply.versions, strict=True)
            }
        return self._backgrounds[graphs][_graph_of(scan)]

    async def _answer_alike(
        self, asked: list[tuple[list[Pattern], int]], background: _Background | None, is_past: bool
    ) -> list[Page | QueryError]:
        """Takes the patterns of scans of one shape and graph, each with the version to read."""
        patterns = list(dict.fromkeys(pattern for some, _ in asked for pattern in some))
        try:
            if background:
                known = await self._stored(patterns, background)
                return [known.page(some) or Page([]) for some, _ in asked]
            since = ALL_KEPT if is_past else min(at for _, at in asked)
            found = await self._read(patterns, since, self._through)
        except QueryError as error:
            if all(each == asked[0] for each in asked):
                return [error] * len(asked)
            # Singly, so that one greedy scan does not fail the others.
            return [(await self._answer_alike([each], background, is_past))[0] for each in asked]
        if is_past:
            return [_past_until(at, found, some) for some, at in asked]
        return [
            Page([quad for p in some for quad, past in found[p] if _is_present(past, at)])
            for some, at in asked
        ]

    async def _stored(self, patterns: list[Pattern], background: _Background) -> CachedGraph:
        """The matches of the patterns, apart from the cache, which may not have room."""
        known, (entry, through) = CachedGraph(), background
        known.answers = {p: entry.answers[p] for p in patterns if p in entry.answers}
        missing = [pattern for pattern in patterns if pattern not in known.answers]
        for pattern, matches in (await self._read(missing, entry.version, through)).items():
            known.answers[pattern] = [q for q, past in matches if _is_present(past, entry.version)]
            self._cache.keep(entry, pattern, known.answers[pattern])
        return known

    async def _read(self, patterns: list[Pattern], since: int, through: CommitKey) -> _Found:
        reader = QuadReader(self._router, through, self._on_delay)
        found: _Found = {each: [] for each in patterns}
        for start in range(0, len(patterns), _PATTERNS_PER_READ):
            some = patterns[start : start + _PATTERNS_PER_READ]
            pattern_of = pattern_picker(some[0])
            for quad, changes in (await reader.past(some, since, self._max_bytes)).items():
                found[pattern_of((*quad, None))].append((quad, changes))
        return found


def _graph_of(scan: Scan) -> Term:
    graph = scan.patterns[0][3]
    assert graph is not None, "a subscription names each graph that it scans"
    return graph


def _read_with(graph: Term, background: tuple[Term, ...]) -> tuple[Term, ...]:
    """A graph that the query does not name, such as the vocabulary, is read by itself."""
    return background if graph in background else (graph,)


def _fixed(pattern: Pattern) -> tuple[int, ...]:
    return tuple(position for position, term in enumerate(pattern) if term is not None)


def _past_until(version: int, found: _Found, patterns: list[Pattern]) -> Page:
    quads: list[Quad] = []
    for (s, p, o, _), past in (each for pattern in patterns for each in found[pattern]):
        if marks := [str(v if is_added else -v) for v, is_added in past.items() if v <= version]:
            quads.append((s, p, o, " ".join(marks)))
    return Page(quads)


def _is_present(past: dict[int, bool], version: int) -> bool:
    """Whether a quad was there at that version, given when it was added (True) and removed."""
    latest = -1
    for each in past:
        if latest < each <= version:
            latest = each
    return past.get(latest, False)
