"""The Merkle tree over a batch's events, by which one signature vouches for each of them alone.

A leaf is the text of one change, with its publication's sequence. Leaves and nodes are hashed under
different prefixes, and a node without a sibling rises as it is. All of this is a stored format.
"""

from collections.abc import Sequence

from cryptography.hazmat.primitives.hashes import SHA256, Hash

from eventcloud.rdf.batch import Change
from eventcloud.rdf.pacing import TURN_ITEMS, Pausable, pausing, runs_of
from eventcloud.rdf.terms import Triple

_LEAF, _NODE = b"\0", b"\1"
_HASH_BYTES = 32
_FRESH = Hash(SHA256())


def digest(data: bytes) -> bytes:
    hashing = _FRESH.copy()
    hashing.update(data)
    return hashing.finalize()


def leaf_of(sequence: int, change: Change) -> str:
    """The text of a change as a leaf. No term holds a newline, so no two changes have the same."""
    return _leaf_start(sequence, change, change.added + change.removed)


def _leaf_start(sequence: int, change: Change, triples: Sequence[Triple]) -> str:
    terms = "\n".join(map("\n".join, triples))
    return f"{sequence}\n{change.graph}\n{len(change.added)}\n{terms}"


def _hashing_large(sequence: int, change: Change) -> Pausable[bytes]:
    """The hash of its leaf, without ever holding the whole text."""
    hashing, runs = _FRESH.copy(), runs_of(change.added + change.removed)
    hashing.update(_LEAF + _leaf_start(sequence, change, next(runs)).encode())
    for run in runs:
        yield
        hashing.update("\n".join(["", *map("\n".join, run)]).encode())
    return hashing.finalize()


def read_leaf(leaf: str) -> tuple[int, Change]:
    """The inverse of `leaf_of`."""
    sequence, graph, additions, *rest = leaf.split("\n")
    terms = iter(rest)
    triples, cut = list(zip(terms, terms, terms, strict=False)), int(additions)
    return int(sequence), Change(graph, 0, triples[:cut], triples[cut:])


class Tree:
    """A Merkle tree with all its levels, leaves first, from which any leaf's path can be taken."""

    def __init__(self, levels: list[list[bytes]]) -> None:
        self._levels = levels
        self.root = b"".join(levels[-1])

    @classmethod
    def growing(cls, first: int, changes: Sequence[Change]) -> Pausable["Tree"]:
        """The changes are numbered by their places in a batch, which starts at sequence `first`."""
        level, unpaused = list[bytes](), 0
        for change in changes:
            sequence, triples = first + change.place, change.added + change.removed
            if len(triples) > TURN_ITEMS:
                level.append((yield from _hashing_large(sequence, change)))
            else:
                level.append(digest(_LEAF + _leaf_start(sequence, change, triples).encode()))
            if (unpaused := unpaused + len(triples)) > TURN_ITEMS:
                unpaused = 0
                yield
        levels = [level]
        while len(below := levels[-1]) > 1:
            levels.append(level := [])
            for run in runs_of(below):
                pairs = zip(run[::2], run[1::2], strict=False)
                level += [digest(_NODE + left + right) for left, right in pairs]
                yield from pausing(run)
            if len(below) % 2:
                level.append(below[-1])
        return cls(levels)

    def path(self, place: int) -> bytes:
        """The siblings on the way from a leaf to the root."""
        siblings = ((level, (place >> height) ^ 1) for height, level in enumerate(self._levels))
        return b"".join([level[at] for level, at in siblings if at < len(level)])


def root_from(leaf: str, place: int, leaves: int, path: bytes) -> bytes | None:
    """The root that a path leads to. None if it cannot be that place's in a tree of that size."""
    if not 0 <= place < leaves:
        return None
    node, used = digest(_LEAF + leaf.encode()), 0
    while leaves > 1:
        if place ^ 1 < leaves:
            sibling = path[used : (used := used + _HASH_BYTES)]
            node = digest(_NODE + sibling + node if place % 2 else _NODE + node + sibling)
        place, leaves = place // 2, (leaves + 1) // 2
    return node if used == len(path) else None
