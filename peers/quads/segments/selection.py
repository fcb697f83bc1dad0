"""Finds the rows of one segment that match a pattern's constants, and a batch of keys."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from eventcloud.geometry.points import GRAPH, OBJECT, PREDICATE, SUBJECT
from eventcloud.peers.access.graphs import Prefixes, reaches
from eventcloud.peers.quads.segments.segment import Predicate, Rows, Segment
from eventcloud.peers.quads.segments.terms import SegmentTerms
from eventcloud.rdf.terms import DEFAULT_GRAPH, Pattern
from eventcloud.sparql.engine.columns import arrays
from eventcloud.sparql.engine.columns.arrays import Ints, Key, Mask
from eventcloud.sparql.engine.columns.batches import Column
from eventcloud.sparql.engine.columns.dictionary import TermList, encode, hashes_of
from eventcloud.sparql.engine.source import ColumnScan, Range

_FEW_KEYS = 64
_FEW_RANGES = 4
_LAST_CHARACTER = "\U0010ffff"


class KeyColumn:
    """A column of keys, to be looked up in one segment after another."""

    def __init__(self, column: Column) -> None:
        self._column = column
        self._listed: tuple[Ints, TermList] | None = None

    def codes_in(self, target: SegmentTerms, position: int) -> Ints | None:
        """0 for a key that the segment lacks. None if it lacks them all."""
        codes, terms = self._column.codes, self._column.terms
        if terms is target:
            return codes
        if isinstance(terms, SegmentTerms) and self._are_worth_translating(terms, target):
            found = terms.translate_between(codes, *self._bounds, target)
        else:
            codes, listed = self._listed = self._listed or terms.listed(codes)
            if listed.size == 2:
                code = _code_of(target, position, listed.terms[1] or "", listed.hashes[0])
                return np.full(len(codes), code, np.int32) if code else None
            found = target.find(listed).take(codes)
        return found if found is not None and found.any() else None

    def _are_worth_translating(self, terms: SegmentTerms, target: SegmentTerms) -> bool:
        """Whether to map one segment's codes to the other's in bulk, not look up their texts."""
        count = len(self._column.codes)
        return count > _FEW_KEYS or (
            count > 1 and terms.translates_at_once(self._bounds[0], target)
        )

    @cached_property
    def _bounds(self) -> tuple[int, int]:
        return int(self._column.codes.min()), int(self._column.codes.max())


def _code_of(terms: SegmentTerms, position: int, term: str, hashed: int) -> int:
    return (terms.code_by_blocks if position == OBJECT else terms.code_of)(term, hashed)


@dataclass(eq=False)
class SelectedRows:
    """The rows of a segment that match a scan, before visibility is checked."""

    segment: Segment
    span: slice
    """Its rows lie in here."""
    predicate: Predicate | None
    codes: dict[int, int]
    """What other positions must hold, by position."""
    allowed: list[tuple[int, int]] | None
    """The half-open ranges of changes that are in the graphs being read; None for all."""
    object_range: tuple[float, float] | None
    visible: tuple[list[Segment], Mask | None] | None = None
    """Left here by its reader: which rows count, given the records of those segments."""

    @property
    def is_whole_span(self) -> bool:
        return not (self.codes or self.object_range) and self.allowed is None

    @property
    def is_plain(self) -> bool:
        """Whether its span is known to hold only additions, and each triple once."""
        summary = self.segment.summary
        if self.predicate:
            return self.predicate.is_plain
        return not (summary.has_repeats or summary.removals)

    def rows(self) -> Rows:
        return self.span if self.is_whole_span else self.span.start + self.mask().nonzero()[0]

    def mask(self) -> Mask:
        """Which rows of the span match, if not all do."""
        mask = self._test(self.span)
        if self.object_range:
            magnitudes, (low, high) = self.segment.magnitudes(self.span), self.object_range
            mask &= (magnitudes >= low) & (magnitudes <= high)
        return mask

    def _test(self, rows: Rows) -> Mask:
        tests = [self.segment.column(at, rows) == code for at, code in self.codes.items()]
        if self.allowed is not None:
            tests.append(self.is_allowed(rows))
        size = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
        mask = tests.pop() if tests else np.ones(size, np.bool_)
        for test in tests:
            mask &= test
        return mask

    def is_allowed(self, rows: Rows) -> Mask:
        assert self.allowed is not None
        changes = self.segment.changes(rows)
        if len(self.allowed) > _FEW_RANGES:
            table = np.zeros(len(self.segment.graphs), np.bool_)
            for start, end in self.allowed:
                table[start:end] = True
            return table.take(changes)
        tests = [
            changes == a if b == a + 1 else (changes >= a) & (changes < b) for a, b in self.allowed
        ]
        return np.logical_or.reduce(tests) if tests[1:] else tests[0]

    def codes_of(self, keys: Mapping[int, KeyColumn]) -> dict[int, Ints] | None:
        """The keys as this segment's codes, with the position to join on first in front."""
        found = {}
        for position in sorted(keys, key=_JOIN_ORDER.index):
            if (codes := keys[position].codes_in(self.segment.terms, position)) is None:
                return None
            found[position] = codes
        return found

    def pairs(self, keys: Mapping[int, Ints], most: int) -> Iterator[tuple[Ints | None, Rows]]:
        """The matching rows, so many at a time, each after the row of the keys that it matches.

        All reading is done before this returns, so the iterator never blocks.
        """
        if keys:
            return self._join(keys, most)
        rows = self.rows()
        starts = range(0, size_of(rows), most)
        if isinstance(rows, slice):
            return (
                (None, slice(rows.start + n, min(rows.start + n + most, rows.stop))) for n in starts
            )
        return ((None, rows[n : n + most]) for n in starts)

    def _join(self, keys: Mapping[int, Ints], most: int) -> Iterator[tuple[Ints, Ints]]:
        """It ignores the object range, which would save little here."""
        segment, span = self.segment, self.span
        present = None
        if not all(codes.all() for codes in keys.values()):
            present = np.logical_and.reduce([codes != 0 for codes in keys.values()]).nonzero()[0]
            keys = {position: codes[present] for position, codes in keys.items()}
            if not len(present):
                return iter(())
        if self.predicate and SUBJECT in keys:
            span = _span_of_subjects(segment, span, keys[SUBJECT].min(), keys[SUBJECT].max())
            if span.start == span.stop:
                return iter(())
        rows: Rows = span
        if self.codes or self.allowed is not None:
            rows = span.start + self._test(span).nonzero()[0]
        left = [Key(codes, segment.terms.size) for codes in keys.values()]
        pairs = arrays.join(left, [segment.column(position, rows) for position in keys], most)
        return (
            (own if present is None else present[own], numbered(rows, places))
            for own, places in pairs
        )


_JOIN_ORDER = SUBJECT, GRAPH, OBJECT, PREDICATE


def scan_of(patterns: list[Pattern], object_range: Range) -> tuple[ColumnScan, dict[int, Column]]:
    """Patterns of one shape as the terms that they all share, and keys for the rest."""
    shared: list[Any] = list(patterns[0])
    keys = {}
    for position, terms in enumerate(zip(*patterns, strict=True) if patterns[1:] else ()):
        if terms.count(terms[0]) < len(terms):
            shared[position], keys[position] = None, Column.of(terms)
    s, p, o, graph = shared
    graphs = None if graph is None else (graph,)
    return ColumnScan((s, p, o, None), graphs, object_range=object_range), keys


def numbered(rows: Rows, places: Ints) -> Ints:
    """The rows at some places among them."""
    return places + rows.start if isinstance(rows, slice) else rows[places]


def size_of(rows: Rows) -> int:
    return int(rows.stop - rows.start) if isinstance(rows, slice) else len(rows)


def _span_of_subjects(segment: Segment, span: slice, lowest: Any, highest: Any) -> slice:
    bounds = np.array([lowest, highest + 1], np.int32)
    start, end = segment.column(SUBJECT, span).searchsorted(bounds).tolist()
    return slice(span.start + start, span.start + end)


class Selector:
    """Selects in some segments, for a reader who may see only the graphs under `prefixes`."""

    def __init__(self, segments: Sequence[Segment], prefixes: Prefixes = ()) -> None:
        self.segments = segments
        self._prefixes = prefixes

    def select(self, scan: ColumnScan) -> list[SelectedRows]:
        """A selection for each segment that may have a match."""
        subject, predicate, value, _ = scan.constants
        ends = {at: term for at, term in ((SUBJECT, subject), (OBJECT, value)) if term is not None}
        hashes = dict(zip(ends, hashes_of(ends.values()), strict=True)) if ends else {}
        graphs = None
        if scan.graphs is not None:
            names = (name for name in scan.graphs if reaches(self._prefixes, name))
            graphs = encode(name for name in names if name or not scan.named_only)[1]
        found = []
        for segment in self.segments:
            span, object_range = slice(0, segment.rows), scan.object_range
            known = None if predicate is None else segment.predicates.get(predicate)
            if known:
                span = slice(known.start, known.end)
                if object_range and not (
                    known.highest >= object_range[0] and known.lowest <= object_range[1]
                ):
                    continue
            elif predicate is not None:
                continue
            codes = {at: _code_of(segment.terms, at, term, hashes[at]) for at, term in ends.items()}
            if not all(codes.values()):
                continue
            if known and SUBJECT in codes:
                code = codes.pop(SUBJECT)
                span, object_range = _span_of_subjects(segment, span, code, code), None
            if span.start < span.stop and (allowed := self._allowed(segment, scan, graphs)) != []:
                found.append(SelectedRows(segment, span, known, codes, allowed, object_range))
        return found

    def _allowed(
        self, segment: Segment, scan: ColumnScan, graphs: TermList | None
    ) -> list[tuple[int, int]] | None:
        terms = segment.terms
        if graphs is not None:
            codes = [code for code in terms.find(graphs).tolist() if code]
            bounds = [end for code in codes for end in (code, code + 1)]
        elif self._prefixes:
            ends = ((f"<{each}", f"<{each}{_LAST_CHARACTER}") for each in self._prefixes)
            bounds = list(map(terms.rank, chain.from_iterable(ends)))
        elif scan.named_only and segment.graphs[0] == 1 and terms.text(1) == DEFAULT_GRAPH:
            bounds = [2, terms.size]
        else:
            return None
        if not bounds:
            return []
        places = segment.graphs.searchsorted(np.array(bounds, np.int32)).tolist()
        ranges = [each for each in zip(places[::2], places[1::2], strict=True) if each[0] < each[1]]
        return None if ranges == [(0, len(segment.graphs))] else ranges
