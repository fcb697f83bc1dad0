"""Changes to graphs, packed with one term table: the form in which quads travel and are logged.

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
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count

from msgspec import Struct

from eventcloud.errors import InputError
from eventcloud.rdf.terms import Quad, Term, Triple

_CHECKSUM = struct.Struct("<I")
_COUNTS = struct.Struct("<II")


class Change(Struct, gc=False):
    """What one publication does to one graph. No triple is both added and removed."""

    graph: Term
    number: int
    """In a stream, the publication's place in its batch; in a zone, the graph's version."""
    added: list[Triple]
    removed: list[Triple]

    @property
    def size(self) -> int:
        return len(self.added) + len(self.removed)


def changes_of(added: Iterable[Quad], removed: Iterable[Quad] = ()) -> list[Change]:
    """One change for each graph, in order of first appearance, without repeated quads."""
    changes: dict[Term, Change] = {}
    for quads, adding in (added, True), (removed, False):
        for s, p, o, graph in dict.fromkeys(quads):
            change = changes.get(graph)
            if change is None:
                change = changes[graph] = Change(graph, 0, [], [])
            (change.added if adding else change.removed).append((s, p, o))
    return list(changes.values())


def in_slices(changes: Iterable[Change], most_triples: int) -> Iterator[list[Change]]:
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


def _cut_up(change: Change, most: int) -> Iterator[Change]:
    for start in range(0, len(change.added), most):
        yield Change(change.graph, change.number, change.added[start : start + most], [])
    for start in range(0, len(change.removed), most):
        yield Change(change.graph, change.number, [], change.removed[start : start + most])


def pack(changes: Sequence[Change]) -> bytes:
    runs = [run for change in changes for run in (change.added, change.removed)]
    flat = list(chain.from_iterable(chain.from_iterable(runs)))
    table = dict(zip(dict.fromkeys(chain(flat, [change.graph for change in changes])), count()))
    heads = [n for c in changes for n in (table[c.graph], c.number, len(c.added), len(c.removed))]
    body = b"".join(
        [
            _COUNTS.pack(len(changes), len(flat) // 3),
            _little_endian(array("Q", heads)).tobytes(),
            _little_endian(array("I", list(map(table.__getitem__, flat)))).tobytes(),
            "\n".join(table).encode(),
        ]
    )
    return _CHECKSUM.pack(zlib.crc32(body)) + body


def is_intact(packed: bytes) -> bool:
    return packed[: _CHECKSUM.size] == _CHECKSUM.pack(zlib.crc32(packed[_CHECKSUM.size :]))


class Batch:
    """A packed batch, opened just far enough to be stored without a tuple for each triple."""

    def __init__(self, packed: bytes) -> None:
        start = _CHECKSUM.size + _COUNTS.size
        if len(packed) < start or not is_intact(packed):
            raise InputError("a batch of quads is damaged")
        change_count, triple_count = _COUNTS.unpack_from(packed, _CHECKSUM.size)
        middle = start + 32 * change_count
        end = middle + 12 * triple_count
        heads = _little_endian(array("Q", packed[start:middle]))
        self.triples = _little_endian(array("I", packed[middle:end]))
        self.terms: list[Term] = packed[end:].decode().split("\n")
        self.graphs, self.numbers, self.additions, self.removals = (heads[n::4] for n in range(4))

    def check(self) -> None:
        """Refuses a batch that could not be unpacked, before it is logged and stalls a stream."""
        if 3 * (sum(self.additions) + sum(self.removals)) != len(self.triples):
            raise InputError("a batch's changes do not add up to its triples")
        if max(chain(self.triples, self.graphs), default=0) >= len(self.terms):
            raise InputError("a batch refers to a term that it does not hold")
        graphs = "".join(map(self.terms.__getitem__, self.graphs))
        if len(set(self.terms)) < len(self.terms) or " " in graphs:
            raise InputError("a batch's terms are malformed")

    def changes(self) -> list[Change]:
        terms = self.terms
        flat = map(terms.__getitem__, self.triples)
        triples = list(zip(flat, flat, flat, strict=True))
        changes, end = [], 0
        heads = zip(self.graphs, self.numbers, self.additions, self.removals, strict=True)
        for graph, number, additions, removals in heads:
            start, middle, end = end, end + additions, end + additions + removals
            changes.append(Change(terms[graph], number, triples[start:middle], triples[middle:end]))
        return changes


def _little_endian(numbers: "array[int]") -> "array[int]":
    if sys.byteorder == "big":
        numbers.byteswap()
    return numbers
