"""A batch: changes to graphs, packed into bytes. This is how quads travel and are logged.

Each term is written once, in a table, and triples are indexes into that table. So a zone can store
a batch without making a Python object for each triple.

Each change is packed with one number. On its way from a publisher into a stream's history, that is
the change's `place`, and so it is while its commit is pending. After that it is its `version`.

Functions that return `Pausable` are generators that pause now and then, so that a large batch does
not hold up the event loop (see `rdf.pacing`).

The layout is part of the storage format. All numbers are little-endian.

    u32 CRC-32 of the rest, u32 number of changes, u32 number of triples
    4 x u64 per change: its graph's term, its number, how many triples it adds, how many it removes
    3 x u32 per triple: its terms; each change's additions, then its removals
    the terms, in UTF-8, between newlines
"""

import struct
import sys
import zlib
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count, islice
from operator import attrgetter, itemgetter
from typing import Self

from msgspec import Struct

from eventcloud.errors import InputError
from eventcloud.rdf.pacing import TURN_BYTES, TURN_ITEMS, Pausable, at_once, pausing, runs_of
from eventcloud.rdf.terms import Quad, Term, Triple

_CHECKSUM = struct.Struct("<I")
_COUNTS = struct.Struct("<II")
_GRAPH_OF, _TRIPLE_OF = itemgetter(3), itemgetter(0, 1, 2)

EVERYTHING: Triple = "", "", ""
"""As a change's only removed triple, it stands for all that the graph holds and it does not add."""


class Change(Struct, gc=False):
    """What one publication does to one graph. No triple is both added and removed."""

    graph: Term
    version: int
    """The version of the graph that it makes, from 1. It is 0 until the stream has assigned one."""
    added: list[Triple]
    removed: list[Triple]
    place: int = 0
    """From 0: which of its batch's publications it belongs to, or which of its slice's changes."""

    @property
    def size(self) -> int:
        return len(self.added) + len(self.removed)

    @property
    def replaces(self) -> bool:
        return len(self.removed) == 1 and self.removed[0] == EVERYTHING


def changes_of(added: Iterable[Quad], removed: Iterable[Quad] = ()) -> list[Change]:
    """One change for each graph, in order of first appearance, without repeated quads."""
    if not removed and isinstance(added, list) and 0 < len(added) <= TURN_ITEMS:
        graphs = list(map(_GRAPH_OF, added))
        if graphs.count(graphs[0]) == len(graphs):  # one event, as nearly always
            return [Change(graphs[0], 0, list(dict.fromkeys(map(_TRIPLE_OF, added))), [])]
    changes: dict[Term, Change] = {}
    for quads, adding in (added, True), (removed, False):
        for s, p, o, graph in _distinct(quads):
            change = changes.get(graph)
            if change is None:
                change = changes[graph] = Change(graph, 0, [], [])
            (change.added if adding else change.removed).append((s, p, o))
    return list(changes.values())


def _distinct(quads: Iterable[Quad]) -> dict[Quad, None]:
    remaining = iter(quads)
    distinct = dict.fromkeys(islice(remaining, TURN_ITEMS))
    while more := dict.fromkeys(islice(remaining, TURN_ITEMS)):
        distinct |= more
    return distinct


def in_runs(changes: Iterable[Change], most_triples: int) -> Iterator[list[Change]]:
    """The same changes in runs of bounded size; a change too big for one run is cut up."""
    run: list[Change] = []
    size = 0
    for change in changes:
        for part in [change] if change.size <= most_triples else _cut_up(change, most_triples):
            if run and size + part.size > most_triples:
                yield run
                run, size = [], 0
            run.append(part)
            size += part.size
    if run:
        yield run


def within_length(run: list[Change], most_characters: int) -> Iterator[list[Change]]:
    """Cuts a run further, until each part has so much text at most, or a single triple."""
    triples = [triple for change in run for triple in (*change.added, *change.removed)]
    if len(triples) <= 1 or sum(map(len, chain.from_iterable(triples))) <= most_characters:
        yield run
    else:
        for half in in_runs(run, (len(triples) + 1) // 2):
            yield from within_length(half, most_characters)


def _cut_up(change: Change, most: int) -> Iterator[Change]:
    for start in range(0, len(change.added), most):
        yield Change(
            change.graph, change.version, change.added[start : start + most], [], change.place
        )
    for start in range(0, len(change.removed), most):
        yield Change(
            change.graph, change.version, [], change.removed[start : start + most], change.place
        )


def pack(changes: Sequence[Change], *, by_place: bool = False) -> bytes:
    """Packs the changes with their versions, or for a stream, with their places."""
    return at_once(packing(changes, by_place=by_place))


def packing(changes: Sequence[Change], *, by_place: bool = False) -> Pausable[bytes]:
    table: dict[Term, int] = defaultdict(count().__next__)
    number = attrgetter("place" if by_place else "version")
    runs = (run for change in changes for run in (change.added, change.removed))
    flat = chain.from_iterable(chain.from_iterable(runs))
    triples, heads = array("I"), array("Q")
    while terms := list(islice(flat, TURN_ITEMS)):
        triples.fromlist(list(map(table.__getitem__, terms)))
        yield from pausing(terms)
    for some in runs_of(changes):
        heads.fromlist(
            [n for c in some for n in (table[c.graph], number(c), len(c.added), len(c.removed))]
        )
        yield from pausing(some)
    body = [_COUNTS.pack(len(changes), len(triples) // 3)]
    body += _little_endian(heads).tobytes(), _little_endian(triples).tobytes()
    checksum = zlib.crc32(b"".join(body))
    for place, text in enumerate(t for run in runs_of(list(table)) for t in _joined(run)):
        if place:
            yield
        for piece in b"\n" if place else b"", text.encode():
            body.append(piece)
            checksum = zlib.crc32(piece, checksum)
    return b"".join([_CHECKSUM.pack(checksum), *body])


def _joined(terms: Sequence[Term]) -> Iterator[str]:
    if len(terms) == 1 or sum(map(len, terms)) <= TURN_BYTES:
        yield "\n".join(terms)
    else:
        yield from _joined(terms[: len(terms) // 2])
        yield from _joined(terms[len(terms) // 2 :])


def counts_of(packed: bytes) -> tuple[int, int]:
    """How many triples a packed batch adds, and how many it removes."""
    heads = _heads_of(packed)
    return sum(heads[2::4]), sum(heads[3::4])


def numbers_of(packed: bytes) -> list[int]:
    """The number of each change in a packed batch."""
    return _heads_of(packed)[1::4].tolist()


def _heads_of(packed: bytes) -> "array[int]":
    first = _CHECKSUM.size + _COUNTS.size
    end = first + 32 * _COUNTS.unpack_from(packed, _CHECKSUM.size)[0]
    return _little_endian(array("Q", packed[first:end]))


def adds_quads(start: bytes) -> bool:
    """Whether a packed batch adds anything, as far as its first bytes show."""
    first = _CHECKSUM.size + _COUNTS.size
    if len(start) < first:
        return True
    changes = min(_COUNTS.unpack_from(start, _CHECKSUM.size)[0], (len(start) - first) // 32)
    return any(array("Q", start[first : first + 32 * changes])[2::4])


class Batch:
    """A packed batch, opened just far enough to be stored without a tuple for each triple.

    `terms` is its table. `graphs`, `numbers`, `additions` and `removals` have an item for each
    change, and `triples` has three for each triple. Graphs and triples are indexes into `terms`.
    """

    def __init__(self, packed: bytes) -> None:
        at_once(self._open(packed))

    @classmethod
    def opening(cls, packed: bytes) -> Pausable[Self]:
        batch = cls.__new__(cls)
        yield from batch._open(packed)
        return batch

    def _open(self, packed: bytes) -> Pausable[None]:
        start = _CHECKSUM.size + _COUNTS.size
        if len(packed) < start or not (yield from _is_intact(packed)):
            raise InputError("a batch of quads is damaged")
        change_count, triple_count = _COUNTS.unpack_from(packed, _CHECKSUM.size)
        middle = start + 32 * change_count
        end = middle + 12 * triple_count
        if end > len(packed):
            raise InputError("a batch of quads is cut short")
        heads = _little_endian(array("Q", packed[start:middle]))
        self.triples = _little_endian(array("I", packed[middle:end]))
        self.graphs, self.numbers, self.additions, self.removals = (heads[n::4] for n in range(4))
        self.terms: list[Term] = []
        view = memoryview(packed)
        while (cut := packed.find(b"\n", end + TURN_BYTES)) >= 0:
            self.terms += str(view[end:cut], "utf-8").split("\n")
            end = cut + 1
            yield
        self.terms += str(view[end:], "utf-8").split("\n")

    def checking(self) -> Pausable[None]:
        """Refuses a batch that could not be unpacked, before it is logged and stalls a stream."""
        if 3 * (sum(self.additions) + sum(self.removals)) != len(self.triples):
            raise InputError("a batch's changes do not add up to its triples")
        for numbers in chain(runs_of(self.triples, 8 * TURN_ITEMS), runs_of(self.graphs)):
            if max(numbers) >= len(self.terms):
                raise InputError("a batch refers to a term that it does not hold")
            yield from pausing(numbers)
        distinct: set[Term] = set()
        for terms in runs_of(self.terms):
            distinct.update(terms)
            yield from pausing(terms)
        graphs = map(self.terms.__getitem__, set(self.graphs))
        if len(distinct) < len(self.terms) or any(" " in graph for graph in graphs):
            raise InputError("a batch's terms are malformed")

    def changes(self, *, by_place: bool = False) -> list[Change]:
        """`by_place` must be what it was when the batch was packed."""
        return at_once(self.unpacking(by_place=by_place))

    def unpacking(self, *, by_place: bool = False) -> Pausable[list[Change]]:
        terms, triples = self.terms, list[Triple]()
        for numbers in runs_of(self.triples, 3 * TURN_ITEMS):
            flat = map(terms.__getitem__, numbers)
            triples += zip(flat, flat, flat, strict=True)
            yield from pausing(numbers)
        changes, end = list[Change](), 0
        heads = zip(self.graphs, self.numbers, self.additions, self.removals, strict=True)
        for graph, number, additions, removals in heads:
            start, middle, end = end, end + additions, end + additions + removals
            version, place = (0, number) if by_place else (number, 0)
            added, removed = triples[start:middle], triples[middle:end]
            changes.append(Change(terms[graph], version, added, removed, place))
            if len(changes) % TURN_ITEMS == 0:
                yield
        return changes


def _is_intact(packed: bytes) -> Pausable[bool]:
    view, checksum, step = memoryview(packed), 0, 8 * TURN_BYTES
    for start in range(_CHECKSUM.size, len(packed), step):
        if start > step:
            yield
        checksum = zlib.crc32(view[start : start + step], checksum)
    return packed[: _CHECKSUM.size] == _CHECKSUM.pack(checksum)


def _little_endian(numbers: "array[int]") -> "array[int]":
    if sys.byteorder == "big":
        numbers.byteswap()
    return numbers
