"""The Merkle tree over a batch's events, by which one signature vouches for each of them alone.

A leaf is the text of one change, with its publication's sequence. Leaves and nodes are hashed under
different prefixes, and a node without a sibling rises as it is. All of this is a stored format.
"""

from collections.abc import Sequence

from cryptography.hazmat.primitives.hashes import SHA256, Hash

from eventcloud.rdf.batch import Change
from eventcloud.rdf.pacing import Slices

_LEAF, _NODE = b"\0", b"\1"
_HASH_BYTES = 32
_LEAVES_PER_SLICE = 2048
_FRESH = Hash(SHA256())


def digest(data: bytes) -> bytes:
    hashing = _FRESH.copy()
    hashing.update(data)
    return hashing.finalize()


def leaf_of(sequence: int, change: Change) -> str:
    """No term holds a newline, so no two changes have the same text."""
    terms = "\n".join(map("\n".join, change.added + change.removed))
    return f"{sequence}\n{change.graph}\n{len(change.added)}\n{terms}"


def read_leaf(leaf: str) -> tuple[int, Change]:
    sequence, graph, additions, *rest = leaf.split("\n")
    terms = iter(rest)
    triples, cut = list(zip(terms, terms, terms, strict=False)), int(additions)
    return int(sequence), Change(graph, 0, triples[:cut], triples[cut:])


class Tree:
    def __init__(self, levels: list[list[bytes]]) -> None:
        self._levels = levels
        self.root = b"".join(levels[-1])

    @classmethod
    def growing(cls, first: int, changes: Sequence[Change]) -> Slices["Tree"]:
        """The changes are numbered by their places in a batch, which starts at sequence `first`."""
        level = []
        for count, change in enumerate(changes, 1):
            level.append(digest(_LEAF + leaf_of(first + change.number, change).encode()))
            if count % _LEAVES_PER_SLICE == 0:
                yield
        levels = [level]
        while len(level) > 1:
            pairs = zip(level[::2], level[1::2], strict=False)
            odd = level[-1:] if len(level) % 2 else []
            levels.append(level := [digest(_NODE + left + right) for left, right in pairs] + odd)
            if len(level) > _LEAVES_PER_SLICE:
                yield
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
