"""The inverted index of a zone's subscription fragments, which its leader keeps in memory.

It leads from a quad pattern to its posting list: the subscriptions that have that pattern.
"""

import zlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import cache
from itertools import accumulate, compress, count, repeat
from operator import itemgetter
from typing import Any, cast

from eventcloud.peers.access.internal import is_internal_graph
from eventcloud.peers.matching.commands import (
    Fragments,
    Hit,
    Posting,
    SharedFragment,
)
from eventcloud.rdf.batch import Batch, Change
from eventcloud.rdf.terms import Pattern, Term, Triple
from eventcloud.wire.codec import encode

_WORTH_COMPRESSING_BYTES = 600

_KeyPicker = Callable[[Any], Any]
"""Picks out of a triple the terms that a pattern fixes. There is one for each set of positions."""


class PostingList:
    """The subscriptions that share one fragment."""

    def __init__(self) -> None:
        self.postings: dict[Hashable, Posting | SharedFragment] = {}
        self._packed = b""

    def changed(self) -> dict[Hashable, Posting | SharedFragment]:
        """The postings, for a caller that is about to change them."""
        self._packed = b""
        return self.postings

    @property
    def packed(self) -> bytes:
        """The list as it travels. The same bytes each time, so a stream unpacks them only once."""
        if not self._packed:
            encoded = encode(list(self.postings.values()))
            # Most lists are small, and setting up a full-sized compressor would dwarf them.
            window_bits = min(15, max(9, len(encoded).bit_length() - 2))
            level = 1 if len(encoded) > _WORTH_COMPRESSING_BYTES else 0
            packer = zlib.compressobj(level, wbits=window_bits, memLevel=window_bits - 7)
            self._packed = packer.compress(encoded) + packer.flush()
        return self._packed


class _PatternTable:
    """Patterns by their shape, then by their constants: a lookup costs the same however many."""

    def __init__(self) -> None:
        self._by_graph: dict[Term | None, dict[_KeyPicker, dict[Any, PostingList]]] = {}

    def __bool__(self) -> bool:
        return bool(self._by_graph)

    def add(self, pattern: Pattern, name: Hashable, posting: Posting | SharedFragment) -> None:
        shape = _shape_of(pattern)
        by_key, key = (
            self._by_graph.setdefault(pattern[3], {}).setdefault(shape, {}),
            shape(pattern),
        )
        posting_list = by_key.get(key) or by_key.setdefault(key, PostingList())
        posting_list.changed()[name] = posting

    def remove(self, pattern: Pattern, name: Hashable) -> None:
        shapes, shape = self._by_graph[pattern[3]], _shape_of(pattern)
        by_key, key = shapes[shape], shape(pattern)
        del by_key[key].changed()[name]
        if not by_key[key].postings:
            del by_key[key]
        if not by_key:
            del shapes[shape]
        if not shapes:
            del self._by_graph[pattern[3]]

    def may_match_in(self, graph: Term | None) -> bool:
        return bool(self) if graph is None else None in self._by_graph or graph in self._by_graph

    def all_in(self, graph: Term) -> list[PostingList]:
        shapes = (self._by_graph.get(scope, {}).values() for scope in (None, graph))
        return [each for some in shapes for by_key in some for each in by_key.values()]

    def matching(
        self, graph: Term, triples: list[Triple], named: bool = False
    ) -> list[PostingList]:
        """The lists of the patterns that the triples match; if `named`, that name the graph."""
        return [
            by_key[key]
            for scope in ((graph,) if named else (None, graph))
            if scope in self._by_graph
            for shape, by_key in self._by_graph[scope].items()
            for key in sorted(by_key.keys() & map(shape, triples))
        ]

    def matching_all(self, batch: Batch) -> dict[PostingList, list[int]] | None:
        """The changes that each list is `matching`, found without making a tuple for each triple.

        It gives None for a batch that has removals, or a graph that some pattern names.
        """
        term_at, found = batch.terms.__getitem__, dict[PostingList, list[int]]()
        if any(batch.removals) or not self._by_graph.keys().isdisjoint(map(term_at, batch.graphs)):
            return None
        ends = list(accumulate(batch.additions))
        for shape, by_key in self._by_graph.get(None, {}).items():
            lists: list[Any] = list(map(by_key.get, _keys_in(batch, shape)))
            for row in compress(count(), lists):
                indexes, index = found.setdefault(lists[row], []), bisect_right(ends, row)
                if not indexes or indexes[-1] != index:
                    indexes.append(index)
        return found


def _shape_of(pattern: Pattern) -> _KeyPicker:
    return _shape(*(position for position in range(3) if pattern[position] is not None))


def _keys_in(batch: Batch, shape: _KeyPicker) -> Iterable[Any]:
    """What the shape would pick from each triple."""
    picked = shape(tuple(map(batch.terms.__getitem__, batch.triples[n::3]) for n in range(3)))
    if not isinstance(picked, tuple):
        return cast(Iterable[Term], picked)
    return zip(*picked, strict=True) if picked else repeat((), len(batch.triples) // 3)


@cache
def _shape(*fixed: int) -> _KeyPicker:
    return itemgetter(*fixed) if fixed else itemgetter(slice(0))


class FragmentIndex:
    """Finds the fragments that a change hits, at a cost that does not grow with their number."""

    def __init__(
        self, installed: Iterable[Fragments] = (), shared: Iterable[SharedFragment] = ()
    ) -> None:
        self._anchors = _PatternTable()
        self._all = _PatternTable()
        self._hit_by_removals = _PatternTable()
        self._shared = _PatternTable()
        for fragments in installed:
            self.add(fragments)
        for each in shared:
            self.add_shared(each)

    def add(self, fragments: Fragments) -> None:
        posting = Posting(fragments.subscription, fragments.guard)
        for table, pattern in self._places(fragments):
            table.add(pattern, fragments.subscription.id, posting)

    def remove(self, fragments: Fragments) -> None:
        for table, pattern in self._places(fragments):
            table.remove(pattern, fragments.subscription.id)

    def add_shared(self, shared: SharedFragment) -> None:
        self._shared.add(shared.pattern, shared, shared)

    def remove_shared(self, shared: SharedFragment) -> None:
        self._shared.remove(shared.pattern, shared)

    @property
    def is_empty(self) -> bool:
        return not self._all and not self._shared

    def sees_removals_from(self, graph: Term | None) -> bool:
        return self._hit_by_removals.may_match_in(graph)

    def hits(self, packed: bytes, *, by_place: bool = False, replace: bool = False) -> list[Hit]:
        """As `hits_of`. Changes that are packed by place count as new events."""
        if self.is_empty:
            return []
        batch = Batch(packed)
        if by_place and (found := self._anchors.matching_all(batch)) is not None:
            return [Hit(posting_list.packed, some) for posting_list, some in found.items()]
        return self.hits_of(batch.changes(by_place=by_place), replace=replace)

    def hits_of(self, changes: list[Change], *, replace: bool = False) -> list[Hit]:
        """For each fragment that is hit, its posting list and the changes that hit it."""
        indexes: dict[PostingList, list[int]] = defaultdict(list)
        hit_by = self.hit_by_replace if replace else self.hit_by
        for index, change in enumerate(changes):
            for posting_list in hit_by(change):
                indexes[posting_list].append(index)
        hits = [Hit(posting_list.packed, some) for posting_list, some in indexes.items()]
        return hits + self._shared_hits(changes) if self._shared and not replace else hits

    def _shared_hits(self, changes: list[Change]) -> list[Hit]:
        indexes: dict[PostingList, list[int]] = defaultdict(list)
        for index, change in enumerate(changes):
            if change.version > 1:
                for each in self._shared.matching(change.graph, change.added):
                    indexes[each].append(index)
        return [Hit(each.packed, some, is_shared=True) for each, some in indexes.items()]

    def hit_by(self, change: Change) -> list[PostingList]:
        # Every solution in a new event uses an anchor. One in an extension may have its anchor
        # in an earlier version, so there any fragment counts.
        if change.removed and is_internal_graph(change.graph):
            return self._hit_by_removals.matching(change.graph, change.removed, named=True)
        if change.version <= 1:
            return self._anchors.matching(change.graph, change.added)
        by_additions = self._all.matching(change.graph, change.added)
        return by_additions + self._hit_by_removals.matching(change.graph, change.removed)

    def hit_by_replace(self, change: Change) -> list[PostingList]:
        """What a replace hits beside the anchors that its body would hit as a new event."""
        if change.replaces:  # it removed too much to list
            return self._hit_by_removals.all_in(change.graph)
        return self._hit_by_removals.matching(change.graph, change.added + change.removed)

    def _places(self, fragments: Fragments) -> Iterable[tuple[_PatternTable, Pattern]]:
        for pattern, is_anchor in fragments.patterns:
            yield self._all, pattern
            if is_anchor:
                yield self._anchors, pattern
            if fragments.sees_removals:
                yield self._hit_by_removals, pattern
