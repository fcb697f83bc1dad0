"""Reads quads by pattern from all the zones that may hold them.

A pattern's constants fix a box in the space. Every answer covers the whole of that box, or is an
error: it is never silently partial.
"""

from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from msgspec.structs import replace

from eventcloud.errors import QueryError
from eventcloud.geometry.boxes import Box, narrow_axes, pattern_box
from eventcloud.geometry.points import AXES, coordinate, quad_point
from eventcloud.peers.access.graphs import prefixes_of
from eventcloud.peers.commits.keys import CommitKey
from eventcloud.peers.commits.snapshots import boxes_of, choose_snapshot
from eventcloud.peers.overlay.router import OnDelay, Router, give_up, is_whole_share
from eventcloud.peers.quads.commands import (
    PRESENT,
    CountZone,
    ListZoneGraphs,
    ScanZone,
    WithVersions,
)
from eventcloud.peers.query.paging import RegionCursor, next_pages
from eventcloud.rdf.terms import Pattern, Quad, Term, Triple
from eventcloud.sparql.steps import Count, Scan
from eventcloud.wire.messages.cloud import ZoneId, ZoneInfo
from eventcloud.wire.messages.reading import join_quads, split_quads
from eventcloud.wire.security.tokens import Grant

PAGE_QUADS = 5000
_ZONES_AT_ONCE = 8
_QUAD_BYTES = 500
"""About what a quad takes in memory."""

Past = dict[Quad, dict[int, bool]]
"""For each quad, the versions at which it was added (True) or removed (False)."""


class Traffic:
    """What a reader has asked of each zone, for `--explain`."""

    def __init__(self) -> None:
        self.requests: Counter[ZoneId] = Counter()
        self.quads: Counter[ZoneId] = Counter()

    def lines(self) -> list[str]:
        total = f"zones asked: {len(self.requests)}, rows moved: {self.quads.total()}"
        zones = sorted(self.requests.items())
        return [total, *(f"  zone {z}: requests {n}, rows {self.quads[z]}" for z, n in zones)]


@dataclass(eq=False)
class QuadReader:
    """Scans and counts in one snapshot, within a token's graphs, and at `version` if given."""

    router: Router
    through: CommitKey
    on_delay: OnDelay = give_up
    grant: Grant | None = None
    version: int | None = None
    traffic: Traffic = field(default_factory=Traffic)

    async def page(
        self,
        scan: Scan,
        with_versions: WithVersions | None = None,
        *,
        versions: dict[Term, int] | None = None,
        after_time: int | None = None,
    ) -> tuple[str, list[RegionCursor] | None]:
        """The next page as joined quads, and the cursor to go on from. See `ScanZone`."""
        box = _box_around(scan.patterns)

        def request_for(zone: ZoneInfo, piece: RegionCursor) -> ScanZone | None:
            if not (patterns := _in_box(scan.patterns, zone)):
                return None
            return ScanZone(
                patterns=patterns,
                limit=min(scan.limit or PAGE_QUADS, PAGE_QUADS),
                key=piece.key,
                condition=scan.condition,
                object_range=scan.object_range,
                with_versions=with_versions,
                through=self.through,
                graph_prefixes=prefixes_of(self.grant),
                version=self.version,
                versions=versions,
                after_time=after_time,
            )

        pieces = scan.cursor or [RegionCursor([box])]
        replies, pieces = await next_pages(
            self.router, pieces, request_for, self.on_delay, _ZONES_AT_ONCE
        )
        texts = []
        for zone, piece, page in replies:
            self.traffic.requests[zone.id] += 1
            self.traffic.quads[zone.id] += (page.quads.count("\n") + 1) // 4
            whole = is_whole_share(piece.boxes, zone.box, box)
            texts.append(page.quads if whole else _clipped(page.quads, piece.boxes, with_versions))
            if page.key:
                pieces.append(RegionCursor(piece.boxes, page.key))
        return "\n".join(filter(None, texts)), pieces or None

    async def pages(
        self, scan: Scan, with_versions: WithVersions | None = None, **options: Any
    ) -> AsyncIterator[list[Quad]]:
        """Every page of the scan."""
        cursor = None
        while True:
            text, cursor = await self.page(replace(scan, cursor=cursor), with_versions, **options)
            yield split_quads(text)
            if cursor is None:
                return

    async def versions(self, scan: Scan) -> tuple[dict[Triple, int], list[RegionCursor] | None]:
        """A page of one graph's triples with the version that last added each, and the cursor."""
        text, cursor = await self.page(scan, PRESENT)
        return {(s, p, o): int(graph.split(" ")[1]) for s, p, o, graph in split_quads(text)}, cursor

    async def past(self, patterns: list[Pattern], since: int, max_bytes: int) -> Past:
        """The matches at every version of one graph from `since` on, and through the snapshot."""
        past: Past = {}
        async for quads in self.pages(Scan(patterns), WithVersions(since)):
            for s, p, o, versioned in quads:
                graph, *marks = versioned.split(" ")
                past[s, p, o, graph] = {int(mark[1:]): mark[0] == "+" for mark in marks}
            if len(past) * _QUAD_BYTES > max_bytes:
                raise QueryError(f"it reads more than its memory limit of {max_bytes} bytes")
        return past

    async def count(self, count: Count) -> list[int]:
        patterns = count.patterns
        ranges = count.object_ranges or [None] * len(patterns)

        def request_for(zone: ZoneInfo) -> CountZone | None:
            if not _in_box(patterns, zone):
                return None
            self.traffic.requests[zone.id] += 1
            prefixes = prefixes_of(self.grant)
            return CountZone(patterns, count.cap, ranges, self.through, prefixes, self.version)

        replies = await self.router.gather(request_for, _box_around(patterns), self.on_delay)
        return [sum(reply[index] for reply in replies) for index in range(len(patterns))]

    async def graph_names(self) -> list[Term]:
        request = ListZoneGraphs(self.through, prefixes_of(self.grant))
        replies = await self.router.gather(lambda _: request, on_delay=self.on_delay)
        return list(dict.fromkeys(chain.from_iterable(replies)))


async def present_reader(
    router: Router,
    patterns: list[Pattern],
    grant: Grant | None = None,
    at_most: int | None = None,
    version: int | None = None,
) -> QuadReader:
    """A reader of those patterns, in a snapshot that is chosen now: see `choose_snapshot`."""
    through = await choose_snapshot(router, boxes_of(patterns), at_most=at_most)
    return QuadReader(router, through, grant=grant, version=version)


def _box_around(patterns: list[Pattern]) -> Box:
    """The box of the constants that all the patterns share."""
    first = patterns[0]
    return pattern_box(
        [first[a] if all(p[a] == first[a] for p in patterns) else None for a in AXES]
    )


def _in_box(patterns: list[Pattern], zone: ZoneInfo) -> list[Pattern]:
    """The patterns that can match in the zone."""
    for axis, low, high in narrow_axes(zone.box):
        patterns = [p for p in patterns if (t := p[axis]) is None or low <= coordinate(t) < high]
    return patterns


def _clipped(text: str, boxes: list[Box], with_versions: WithVersions | None) -> str:
    """Leaves out the quads beyond the boxes, which another cursor covers."""

    def is_inside(quad: Quad) -> bool:
        point = quad_point((*quad[:3], quad[3].partition(" ")[0]) if with_versions else quad)
        return any(box.contains(point) for box in boxes)

    return join_quads(list(filter(is_inside, split_quads(text))))
