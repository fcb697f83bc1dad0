"""Reads one snapshot of all zones, and runs evaluations on it, alike on every replica."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from random import Random
from typing import Any, Generic, TypeVar

from msgspec.structs import replace

from eventcloud.errors import QueryError
from eventcloud.limits import Limits, take_bytes
from eventcloud.peers.access.graphs import Prefixes
from eventcloud.peers.byzantine.machine.snapshots import PAGE_BYTES, place_of, size_of
from eventcloud.peers.byzantine.machine.state import Circumstances
from eventcloud.peers.byzantine.machine.work import Ask, Work, ask_one
from eventcloud.peers.commits.keys import CommitKey
from eventcloud.peers.quads.commands import CountZone, ListZoneGraphs, ScanZone, ZonePage
from eventcloud.peers.query.evaluator import inputs_at
from eventcloud.peers.query.reader import PAGE_QUADS
from eventcloud.rdf.terms import Pattern, Quad, Term
from eventcloud.sparql import steps
from eventcloud.sparql.inputs import QueryInputs
from eventcloud.sparql.steps import Evaluation, Row
from eventcloud.wire.byzantine_zones import zone_of
from eventcloud.wire.codec import Reply, Request
from eventcloud.wire.messages.reading import split_quads
from eventcloud.wire.security.faults import refusal
from eventcloud.wire.transport.network import Environment

_Result = TypeVar("_Result")

_STEPS_PER_S = 300
"""A step, such as a pause or the reading of a thousand quads, is about three milliseconds."""


def inputs_in(given: Circumstances, strict_default_graph: bool) -> QueryInputs:
    environment = Environment(random=Random(given.seed))
    return inputs_at(given.time_ms, given.limits, environment, strict_default_graph)


@dataclass(frozen=True)
class SnapshotReader:
    """The snapshot of one commit time, within a token's graphs.

    It passes on no range of objects. That is a hint, whose effect depends on a replica's segments.
    """

    zones: int
    time: int
    prefixes: Prefixes = ()

    @property
    def through(self) -> CommitKey:
        return CommitKey.end_of(self.time)

    def ask_about(self, graph: Term, request: Request[Reply]) -> Work[Reply]:
        return ask_one(self.time, zone_of(graph, self.zones), request)

    def _places_by_zone(self, patterns: list[Pattern]) -> dict[int, list[int]]:
        places: dict[int, list[int]] = defaultdict(list)
        for place, (_, _, _, graph) in enumerate(patterns):
            for zone in range(self.zones) if graph is None else [zone_of(graph, self.zones)]:
                places[zone].append(place)
        return places

    def scan(self, request: ScanZone) -> Work[tuple[list[Quad], list[Term] | None]]:
        """The next quads in sorted order, and the key to go on from unless they are the last."""
        request = replace(request, through=self.through, graph_prefixes=self.prefixes)
        asked: dict[int, Request[Any]] = {
            zone: replace(request, patterns=[request.patterns[place] for place in places])
            for zone, places in self._places_by_zone(request.patterns).items()
        }
        ask = Ask(self.time, asked, is_further_page=request.key is not None)
        pages: list[ZonePage] = [*(yield ask).values()] if asked else []
        if len(pages) == 1:
            return split_quads(pages[0].quads), pages[0].key
        quads = sorted(chain.from_iterable(split_quads(each.quads) for each in pages), key=place_of)
        if key := min((each.key for each in pages if each.key), default=None):
            del quads[bisect_right(quads, key, key=place_of) :]
        fitting = take_bytes(quads, PAGE_BYTES, size_of)
        return fitting, key if len(fitting) == len(quads) else place_of(fitting[-1])

    def each_page(
        self, patterns: list[Pattern], take: Callable[[list[Quad]], object], **options: Any
    ) -> Work[None]:
        """The options are those of `ScanZone`."""
        request = ScanZone(patterns, PAGE_QUADS, **options)
        while True:
            quads, key = yield from self.scan(request)
            take(quads)
            if key is None:
                return
            request = replace(request, key=key)

    def count(self, count: steps.Count, version: int | None = None) -> Work[list[int]]:
        patterns, by_zone = count.patterns, self._places_by_zone(count.patterns)
        totals = [0] * len(patterns)
        asked: dict[int, Request[Any]] = {
            zone: CountZone(
                [patterns[place] for place in places],
                count.cap,
                [None] * len(places),
                self.through,
                self.prefixes,
                version,
            )
            for zone, places in by_zone.items()
        }
        for zone, counts in (yield Ask(self.time, asked)).items():
            for place, each in zip(by_zone[zone], counts, strict=True):
                totals[place] += each
        return totals if count.cap is None else [min(each, count.cap) for each in totals]

    def graph_names(self) -> Work[list[Term]]:
        request = ListZoneGraphs(self.through, self.prefixes)
        names = yield Ask(self.time, dict.fromkeys(range(self.zones), request))
        return sorted(chain.from_iterable(names.values()))

    def page(self, scan: steps.Scan) -> Work[steps.Page]:
        limit = min(scan.limit or PAGE_QUADS, PAGE_QUADS)
        request = ScanZone(scan.patterns, limit, scan.cursor)
        return steps.Page(*(yield from self.scan(request)))


class MeteredRun(Generic[_Result]):
    """One evaluation. It may do so much work as takes about `query_time_s`."""

    def __init__(
        self,
        evaluation: Evaluation[_Result],
        reader: SnapshotReader,
        limits: Limits,
        steps_per_read: int = 1,
    ) -> None:
        self.result: _Result
        self.is_finished = False
        self._evaluation, self._reader, self._limits = evaluation, reader, limits
        self._steps_left = _STEPS_PER_S * limits.query_time_s
        self._steps_per_read = steps_per_read
        self._rows: list[Row] = []

    @property
    def has_more(self) -> bool:
        return not self.is_finished or bool(self._rows)

    def next_rows(self) -> Work[list[Row]]:
        answer = None
        while not self.is_finished and len(self._rows) < PAGE_QUADS:
            try:
                step = self._evaluation.send(answer)
            except StopIteration as stop:
                self.result, self.is_finished = stop.value, True
            else:
                answer = yield from self._answer(step)
        rows = take_bytes(self._rows, PAGE_BYTES, size_of)
        del self._rows[: len(rows)]
        return rows

    def to_end(self) -> Work[_Result]:
        while not self.is_finished:
            yield from self.next_rows()
        return self.result

    def _answer(self, step: steps.Step) -> Work[object]:
        is_read = isinstance(step, steps.Scan | steps.Count | steps.GraphNames)
        self._steps_left -= self._steps_per_read if is_read else 1
        if self._steps_left < 0:
            limit_s = self._limits.query_time_s
            raise QueryError(f"stopped at the query_time_s limit of {limit_s:g} s")
        match step:
            case steps.Scan():
                page = yield from self._reader.page(step)
                self._steps_left -= len(page.quads) // 1000
                return page
            case steps.Count():
                return (yield from self._reader.count(step))
            case steps.GraphNames():
                return (yield from self._reader.graph_names())
            case steps.Fetch():
                raise refusal("LOAD or SERVICE")
            case steps.Blocking():
                return step.work()
            case steps.Emit(rows):
                self._rows += rows
        return None
