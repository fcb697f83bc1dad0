"""Reads quads, and runs evaluations, so that every replica gets the very same answer.

Replicas seal and merge their segments at different moments. So the engine is not given those, but
pages of text in sorted order, which are cut by their content alone.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from msgspec.structs import replace

from eventcloud.errors import QueryError
from eventcloud.limits import MIB, Limits, take_bytes
from eventcloud.peers.access.graphs import Prefixes
from eventcloud.peers.quads.commands import CountZone, ScanZone
from eventcloud.peers.quads.segments.histories import key_of
from eventcloud.peers.quads.segments.snapshot import Snapshot
from eventcloud.peers.quads.tables import scans
from eventcloud.peers.quads.tables.views import QuadView
from eventcloud.peers.query.reader import PAGE_QUADS
from eventcloud.rdf.terms import Pattern, Quad, Term
from eventcloud.sparql import steps
from eventcloud.sparql.engine.streams import run_here
from eventcloud.sparql.steps import Evaluation, Row
from eventcloud.wire.messages.reading import split_quads
from eventcloud.wire.security.faults import refusal

_Result = TypeVar("_Result")

_PAGE_BYTES = 4 * MIB
_STEPS_PER_S = 300
"""A step, such as a pause or the reading of a thousand quads, is about three milliseconds."""


def _size_of(terms: tuple[str | None, ...]) -> int:
    return sum(map(len, filter(None, terms)))


def page_of(view: QuadView, request: ScanZone) -> tuple[list[Quad], list[Term] | None]:
    """The next quads, and the key to go on from unless they are surely the last."""
    quads: list[Quad] = []
    size_bytes, key = 0, request.key
    while len(quads) < request.limit and size_bytes < _PAGE_BYTES:
        page = scans.page_of(view, replace(request, key=key, limit=request.limit - len(quads)))
        quads += (more := split_quads(page.quads))
        size_bytes += len(page.quads) + 1 - 4 * len(more) if more else 0
        if (key := page.key) is None and len(quads) < request.limit and size_bytes < _PAGE_BYTES:
            return quads, None
    quads = take_bytes(quads, _PAGE_BYTES, _size_of)
    return quads, key_of((*quads[-1][:3], quads[-1][3].partition(" ")[0]))


@dataclass(frozen=True)
class SnapshotReader:
    """One snapshot, within a token's graphs."""

    view: QuadView
    prefixes: Prefixes = ()

    def pages(self, patterns: list[Pattern], **options: Any) -> Iterator[list[Quad]]:
        """The options are those of `ScanZone`."""
        request = ScanZone(patterns, PAGE_QUADS, graph_prefixes=self.prefixes, **options)
        while patterns:
            quads, key = page_of(self.view, request)
            yield quads
            if key is None:
                return
            request = replace(request, key=key)

    def count(self, count: steps.Count, version: int | None = None) -> list[int]:
        ranges = count.object_ranges or [None] * len(count.patterns)
        request = CountZone(count.patterns, count.cap, ranges, None, self.prefixes, version)
        counts = scans.counts_in(self.view, request)
        return counts if count.cap is None else [min(each, count.cap) for each in counts]

    def graph_names(self) -> list[Term]:
        return sorted(run_here(Snapshot(self.view.segments(), self.prefixes).graph_names()))

    def page(self, scan: steps.Scan) -> steps.Page:
        if not scan.patterns:
            return steps.Page([])
        limit = min(scan.limit or PAGE_QUADS, PAGE_QUADS)
        request = ScanZone(scan.patterns, limit, scan.cursor, None, scan.object_range)
        return steps.Page(*page_of(self.view, replace(request, graph_prefixes=self.prefixes)))


class MeteredRun(Generic[_Result]):
    """One evaluation. It may do so much work as takes about `query_time_s`."""

    def __init__(
        self, evaluation: Evaluation[_Result], reader: SnapshotReader, limits: Limits
    ) -> None:
        self.result: _Result
        self.is_finished = False
        self._evaluation, self._reader, self._limits = evaluation, reader, limits
        self._steps_left = _STEPS_PER_S * limits.query_time_s
        self._rows: list[Row] = []

    @property
    def has_more(self) -> bool:
        return not self.is_finished or bool(self._rows)

    def next_rows(self) -> list[Row]:
        answer = None
        while not self.is_finished and len(self._rows) < PAGE_QUADS:
            try:
                answer = self._answer(self._evaluation.send(answer))
            except StopIteration as stop:
                self.result, self.is_finished = stop.value, True
        rows = take_bytes(self._rows, _PAGE_BYTES, _size_of)
        del self._rows[: len(rows)]
        return rows

    def to_end(self) -> _Result:
        while not self.is_finished:
            self.next_rows()
        return self.result

    def _answer(self, step: steps.Step) -> object:
        self._steps_left -= 1
        if self._steps_left < 0:
            limit_s = self._limits.query_time_s
            raise QueryError(f"stopped at the query_time_s limit of {limit_s:g} s")
        match step:
            case steps.Scan():
                page = self._reader.page(step)
                self._steps_left -= len(page.quads) // 1000
                return page
            case steps.Count():
                return self._reader.count(step)
            case steps.GraphNames():
                return self._reader.graph_names()
            case steps.Fetch():
                raise refusal("LOAD or SERVICE")
            case steps.Blocking():
                return step.work()
            case steps.Emit(rows):
                self._rows += rows
        return None
