"""Some segments as the source of a query's quads. They never change, so neither does the answer."""

from collections.abc import Iterator, Mapping, Sequence
from math import inf
from typing import Any

import numpy as np

from eventcloud.geometry.points import AXES, GRAPH
from eventcloud.limits import DEFAULT_LIMITS
from eventcloud.peers.access.graphs import Prefixes
from eventcloud.peers.quads.segments.segment import Rows, Segment
from eventcloud.peers.quads.segments.selection import (
    KeyColumn,
    SelectedRows,
    Selector,
    numbered,
    scan_of,
    size_of,
)
from eventcloud.peers.quads.segments.visibility import in_union, present
from eventcloud.rdf.terms import ANY_QUAD, Term
from eventcloud.sparql.budget import Budget
from eventcloud.sparql.engine.columns.arrays import Ints, Mask
from eventcloud.sparql.engine.columns.batches import CELLS_PER_WORK, Batch, Column, to_rows
from eventcloud.sparql.engine.source import ColumnScan, Matches, QuadSource, Statistics
from eventcloud.sparql.engine.streams import PAUSE, StepRequest, Task, call
from eventcloud.sparql.steps import Count, Page, Scan

_SEGMENT_WORK = 20
_REMEMBERED_SCANS = 256
_PAGE_ROWS = 1 << 16


class Snapshot(QuadSource):
    """The present quads of the segments, in the graphs under `prefixes`. It is a `ColumnSource`."""

    counts_are_exact = False

    def __init__(self, segments: Sequence[Segment], prefixes: Prefixes = ()) -> None:
        self._selector = Selector(segments, prefixes)
        self._selections: dict[ColumnScan, list[SelectedRows]] = {}
        self._budget = Budget(DEFAULT_LIMITS)
        """Paces the steps that come without the evaluation's own."""
        self.quads_read = 0

    @property
    def columns(self) -> "Snapshot":
        return self

    def _select(self, scan: ColumnScan) -> list[SelectedRows]:
        if scan not in self._selections:
            if len(self._selections) >= _REMEMBERED_SCANS:
                self._selections.clear()
            self._selections[scan] = self._selector.select(scan)
        return self._selections[scan]

    def join(
        self,
        scan: ColumnScan,
        keys: Mapping[int, Column],
        wanted: Sequence[int],
        most: int,
        budget: Budget,
    ) -> Iterator[Matches | StepRequest]:
        selections = yield from call(self._select, scan)
        columns = {position: KeyColumn(column) for position, column in keys.items()}
        found = yield from call(_with_codes, selections, columns)
        rivals = [selection for selection, _ in found]
        for selection, codes in found:
            segment = selection.segment
            pairs = yield from call(selection.pairs, codes, most)
            if budget.spend(_SEGMENT_WORK + size_of(selection.span) // CELLS_PER_WORK):
                yield PAUSE
            for places, rows in pairs:
                visible = yield from call(_visible, scan, selection, rivals)
                if visible is not None:
                    kept = visible[rows].nonzero()[0]
                    places, rows = None if places is None else places[kept], numbered(rows, kept)
                if size := size_of(rows):
                    self.quads_read += size
                    yield Matches(size, places, (yield from call(_read, segment, wanted, rows)))

    def count(self, scan: ColumnScan, budget: Budget, cap: int | None = None) -> Task[int]:
        total = 0
        for item in self.join(scan, {}, (), 1 << 31, budget):
            if isinstance(item, StepRequest):
                yield item
            elif (total := total + item.size) >= (cap or inf):
                break
        return total

    def statistics(self, scan: ColumnScan) -> Task[Statistics]:
        return call(self._statistics, scan)

    def _statistics(self, scan: ColumnScan) -> Statistics:
        quads = rows = subjects = objects = most_objects = predicates = graphs = 0
        for each in self._select(scan):
            segment = each.segment
            quads += (
                size_of(each.span) if each.is_whole_span else int(np.count_nonzero(each.mask()))
            )
            known = [each.predicate] if each.predicate else segment.predicates.values()
            own_objects = sum(predicate.objects for predicate in known)
            rows += sum(predicate.end - predicate.start for predicate in known)
            subjects += max(predicate.subjects for predicate in known)
            objects, most_objects = objects + own_objects, max(most_objects, own_objects)
            predicates, graphs = max(predicates, len(known)), graphs + segment.summary.changes
        # Objects that repeat within a segment, such as sensors, are likely the same in the others.
        objects = most_objects if 10 * objects < rows else objects
        return Statistics(quads, (subjects, predicates, objects, graphs))

    def page(self, scan: Scan) -> Task[Page]:
        """Its cursor is the stream that gives the rest, after the next page."""
        ahead, stream = scan.cursor or (None, self._quads(scan))
        for item in stream:
            if isinstance(item, StepRequest):
                yield item
            elif ahead is None:
                ahead = item
            else:
                return Page(ahead, (item, stream))
        return Page(ahead or [])

    def _quads(self, scan: Scan) -> Iterator[Any]:
        column_scan, keys = scan_of(scan.patterns, scan.object_range)
        for item in self.join(column_scan, keys, AXES, scan.limit or _PAGE_ROWS, self._budget):
            if isinstance(item, StepRequest):
                yield item
            else:
                yield from to_rows([Batch(item.columns, item.size)], self._budget)

    def counts(self, count: Count) -> Task[list[int]]:
        """They include records that others outrank."""
        found = []
        ranges = count.object_ranges or [None] * len(count.patterns)
        for pattern, object_range in zip(count.patterns, ranges, strict=True):
            found.append((yield from self.statistics(scan_of([pattern], object_range)[0])).quads)
        return found

    def graph_names(self) -> Task[list[Term]]:
        names: dict[Term, None] = {}
        scan = ColumnScan(ANY_QUAD, named_only=True)
        for item in self.join(scan, {}, [GRAPH], 1 << 20, self._budget):
            if isinstance(item, StepRequest):
                yield item
                continue
            graphs = Batch(item.columns, item.size)
            for rows in to_rows([graphs.take(graphs.groups().first_rows)], self._budget):
                if isinstance(rows, StepRequest):
                    yield rows
                else:
                    names.update((name, None) for (name,) in rows)
        return list(names)


def _with_codes(
    selections: list[SelectedRows], keys: Mapping[int, KeyColumn]
) -> list[tuple[SelectedRows, dict[int, Ints]]]:
    return [(each, codes) for each in selections if (codes := each.codes_of(keys)) is not None]


def _visible(scan: ColumnScan, own: SelectedRows, rivals: list[SelectedRows]) -> Mask | None:
    """Only a segment that may match the same scan can have another record of a triple that does."""
    segments = [each.segment for each in rivals]
    if own.visible is None or own.visible[0] != segments:
        mask = in_union(own, rivals) if scan.is_union else present(own, segments)
        own.visible = segments, mask
    return own.visible[1]


def _read(segment: Segment, positions: Sequence[int], rows: Rows) -> list[Column]:
    return [Column(segment.column(at, rows), segment.terms, True) for at in positions]
