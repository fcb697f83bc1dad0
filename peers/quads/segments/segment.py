"""One segment's rows, read part by part as they are needed. `content` says how they are sorted."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from eventcloud.geometry.points import GRAPH, OBJECT, PREDICATE, SUBJECT
from eventcloud.peers.quads.segments.cache import Cache, Worth
from eventcloud.peers.quads.segments.content import Content
from eventcloud.peers.quads.segments.parts import Loader, PartMaker, part_names, summary_of
from eventcloud.peers.quads.segments.summary import Summary
from eventcloud.peers.quads.segments.terms import QUICK_ITEMS, SegmentTerms, ages
from eventcloud.rdf.terms import Term
from eventcloud.sparql.blocking import before_blocking
from eventcloud.sparql.engine.columns.arrays import Floats, Ints

_Value = TypeVar("_Value")

Rows: TypeAlias = Ints | slice
"""Numbers of rows, in order."""
SORT_ORDER = PREDICATE, SUBJECT, OBJECT, GRAPH


class Predicate(NamedTuple):
    """Where a predicate's rows lie, with how many subjects and objects they have, and the range of
    the objects' magnitudes. That is NaN if none has one.
    """

    start: int
    end: int
    subjects: int
    objects: int
    lowest: float
    highest: float
    is_plain: bool
    """Whether its rows are all additions, of different triples."""


class _Predicates(NamedTuple):
    by_term: dict[Term, Predicate]
    codes: Ints
    ends: Ints


class Segment:
    """Any method may raise `WouldBlock`."""

    def __init__(self, summary: Summary, load: Loader, terms: SegmentTerms | None = None) -> None:
        """A segment that shows part of another shares its `terms`."""
        self.summary = summary
        self.rows = summary.rows
        self.load = load
        self._cache = Cache(summary.rows)
        self.terms = terms or SegmentTerms(summary, load, self._cache)
        self.age = next(ages) if terms else self.terms.age
        """Lower for a segment that was opened earlier. It breaks ties between equal records."""
        self.last_excerpt: tuple[object, Segment] | None = None
        """Kept by `excerpts`."""

    @classmethod
    def in_memory(cls, content: Content) -> "Segment":
        return cls(summary_of(content), PartMaker(content))

    def derived(self, key: Any, compute: Callable[..., _Value], *arguments: Any) -> _Value:
        """Caches what takes a pass over the rows to work out."""
        found: _Value = self._cache.get(key, Worth.DERIVED, self._slowly, compute, arguments)
        return found

    def _slowly(self, compute: Callable[..., _Value], arguments: tuple[Any, ...]) -> _Value:
        if self.rows > QUICK_ITEMS:
            before_blocking()
        return compute(*arguments)

    @property
    def predicates(self) -> dict[Term, Predicate]:
        return self._predicates().by_term

    def _predicates(self) -> _Predicates:
        return self._cache.get("predicates", Worth.DERIVED, self._read_predicates)

    def _read_predicates(self) -> _Predicates:
        part = self.load("predicates")
        columns = [part[name].tolist() for name in Predicate._fields[1:]]
        found = map(Predicate, [0, *columns[0]], *columns)
        return _Predicates(dict(zip(part["text"], found, strict=True)), part["code"], part["end"])

    def column(self, position: int, rows: Rows) -> Ints:
        """The codes at a position of the quads in those rows."""
        if position == PREDICATE:
            _, codes, ends = self._predicates()
            if isinstance(rows, slice):
                return codes.repeat(np.diff(ends.clip(rows.start, rows.stop), prepend=rows.start))
            return codes.take(ends.searchsorted(rows, "right"))
        if position == GRAPH:
            return self.graphs.take(self.changes(rows))
        return self._stored("subjects" if position == SUBJECT else "objects", rows)

    def changes(self, rows: Rows) -> Ints:
        return self._stored("changes", rows)

    def stamps(self, rows: Rows) -> Ints:
        return self.stamps_by_change.take(self.changes(rows))

    @property
    def graphs(self) -> Ints:
        """By change."""
        return self._changes()[0]

    @property
    def stamps_by_change(self) -> Ints:
        return self._changes()[1]

    @property
    def keys(self) -> tuple[Ints, Ints]:
        """By change: the times and the ids of their commits."""
        return self._cache.get("keys", Worth.TEXT, self._read_keys)

    def _read_keys(self) -> tuple[Ints, Ints]:
        times, commits = self._read("keys")
        return times, commits.view(np.int64)

    def _changes(self) -> tuple[Ints, ...]:
        return self._cache.get("graphs", Worth.COLUMN, self._read, "graphs")

    def _stored(self, name: str, rows: Rows) -> Ints:
        [column] = self._cache.get(name, Worth.COLUMN, self._read, name)
        return column[rows] if isinstance(rows, slice) else column.take(rows)

    def _read(self, name: str) -> tuple[Ints, ...]:
        return tuple(self.load(name).values())

    def magnitudes(self, rows: slice) -> Floats:
        """Those of the objects in some rows, such as a predicate's."""
        key = "magnitudes", rows.start, rows.stop
        return self._cache.get(key, Worth.COLUMN, self._magnitudes, rows)

    def _magnitudes(self, rows: slice) -> Floats:
        return self.terms.facts().magnitudes.take(self.column(OBJECT, rows), mode="clip")

    def first_row_after(self, key: Sequence[Term]) -> int:
        """Takes a quad's terms in `SORT_ORDER`, or the first few, and passes all its records."""
        start, end = 0, self.rows
        for position, term in zip(SORT_ORDER, key, strict=False):
            code = self.terms.rank(term)
            bounds = np.array([code, code + 1], np.int32)
            if position == PREDICATE:
                _, codes, ends = self._predicates()
                start, end = np.append(0, ends)[codes.searchsorted(bounds)].tolist()
            else:
                found = self.column(position, slice(start, end)).searchsorted(bounds)
                start, end = (start + found).tolist()
            if start == end or self.terms.text(code) != term:
                return int(start)
        return int(end)

    def content(self) -> Content:
        """All of it, read past the cache."""
        blocks = (name for name in part_names(self.summary) if name.startswith("text-"))
        terms = [term for name in blocks for term in self.load(name)["text"].tolist()]
        graphs, stamps = self._read("graphs")
        rows = (self._read(name)[0] for name in ("subjects", "objects", "changes"))
        predicates = self.column(PREDICATE, slice(0, self.rows))
        hashes, by_hash = np.zeros(len(terms) + 1, np.int64), self.load("hashes")
        hashes[by_hash["code"]] = by_hash["hash"]
        known = self.terms.facts(), hashes
        return Content(terms, known, graphs, stamps, *self._read_keys(), predicates, *rows)
