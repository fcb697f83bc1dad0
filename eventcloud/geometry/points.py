"""Points in the coordinate space, and the hash functions that place records at them.

The space is a torus with four 32-bit axes: subject, predicate, object and graph. Stored data is
placed by these functions, so they can never change.
"""

from typing import TypeAlias

from mmh3 import mmh3_32_uintdigest

Point: TypeAlias = tuple[int, int, int, int]

SIDE = 1 << 32
"""The length of each axis."""
AXES = SUBJECT, PREDICATE, OBJECT, GRAPH = 0, 1, 2, 3
CUT_ORDER = GRAPH, SUBJECT, PREDICATE, OBJECT
"""Zones are cut along these in turn. So most events of a small cloud stay in one zone."""


def coordinate(term: str) -> int:
    """A term's position on an axis. The whole term is hashed, so shared prefixes cause no skew."""
    return mmh3_32_uintdigest(term.encode())


def quad_point(quad: tuple[str, str, str, str]) -> Point:
    """The point at which a quad is stored."""
    return coordinate(quad[0]), coordinate(quad[1]), coordinate(quad[2]), coordinate(quad[3])


def name_point(name: str) -> Point:
    """The point of a source, a subscription or a graph's header.

    The graph axis agrees with `coordinate`, which tends to put a header beside its graph's quads.
    """
    data = name.encode()
    digest = mmh3_32_uintdigest
    return digest(data, 1), digest(data, 2), digest(data, 3), digest(data)
