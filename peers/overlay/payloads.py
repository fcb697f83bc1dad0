"""Payloads: the parts of a request, each of which belongs in some zone.

The router does not know what it carries. It asks a payload for a point, finds the zone there, and
has the payload `divide` itself into that zone's share and the rest, until nothing is left.
"""

from collections.abc import Callable, Iterable
from typing import Any, Generic, Protocol, Self, TypeVar

from eventcloud.geometry.boxes import WHOLE_SPACE, Box, divide_all, narrow_axes
from eventcloud.geometry.points import GRAPH, Point, coordinate, name_point, quad_point
from eventcloud.rdf.batch import Change
from eventcloud.rdf.terms import Triple

Item = TypeVar("Item")


class Payload(Protocol):
    """What the router needs of the things that it distributes. An empty one is false."""

    def __bool__(self) -> bool: ...

    @property
    def point(self) -> Point:
        """A point that some of it belongs at."""

    def divide(self, box: Box) -> tuple[Self, Self]:
        """What belongs in the box, and the rest. Both keep their order."""


class AtPoints(Generic[Item]):
    """Items that each belong at one point."""

    def __init__(self, placed: list[tuple[Point, Item]]) -> None:
        self._placed = placed

    @classmethod
    def by_name(cls, items: Iterable[Item], name_of: Callable[[Item], str] = str) -> Self:
        """Places each item at the point of its name."""
        return cls([(name_point(name_of(item)), item) for item in items])

    @property
    def items(self) -> list[Item]:
        return [item for _, item in self._placed]

    def __bool__(self) -> bool:
        return bool(self._placed)

    @property
    def point(self) -> Point:
        return self._placed[0][0]

    def divide(self, box: Box) -> tuple[Self, Self]:
        inside: list[tuple[Point, Item]] = []
        outside: list[tuple[Point, Item]] = []
        for placed in self._placed:
            (inside if box.contains(placed[0]) else outside).append(placed)
        return type(self)(inside), type(self)(outside)


class InBoxes(Generic[Item]):
    """Items that each belong in every zone that their boxes cross.

    What a zone has answered for is cut away, so the payload is empty only when the answers tile it.
    """

    def __init__(self, spread: list[tuple[Item, list[Box]]]) -> None:
        self._spread = spread

    @property
    def items(self) -> list[Item]:
        return [item for item, _ in self._spread]

    @property
    def boxes(self) -> list[Box]:
        return [box for _, boxes in self._spread for box in boxes]

    def __bool__(self) -> bool:
        return bool(self._spread)

    @property
    def point(self) -> Point:
        return self._spread[0][1][0].low

    def divide(self, box: Box) -> tuple[Self, Self]:
        parts = [(item, divide_all(boxes, box)) for item, boxes in self._spread]
        inside = [(item, boxes) for item, (boxes, _) in parts if boxes]
        outside = [(item, boxes) for item, (_, boxes) in parts if boxes]
        return type(self)(inside), type(self)(outside)


def region(*boxes: Box) -> InBoxes[None]:
    """A payload for every zone that crosses the boxes; with none given, for every zone."""
    return InBoxes([(None, list(boxes or [WHOLE_SPACE]))])


class Quads:
    """Changes to graphs. A change whose triples lie in several zones is split among them."""

    def __init__(self, changes: list[Change]) -> None:
        self.changes = changes

    @classmethod
    def of(cls, changes: Iterable[Change]) -> Self:
        return cls([change for change in changes if change.added or change.removed])

    def __bool__(self) -> bool:
        return bool(self.changes)

    @property
    def point(self) -> Point:
        first = self.changes[0]
        return quad_point((*(first.added or first.removed)[0], first.graph))

    def divide(self, box: Box) -> tuple[Self, Self]:
        low, high = box.low[GRAPH], box.high[GRAPH]
        bounds = [each for each in narrow_axes(box) if each[0] != GRAPH]
        inside, outside = [], []
        for change in self.changes:
            if not low <= coordinate(change.graph) < high:
                outside.append(change)
            elif not bounds:
                inside.append(change)
            else:
                added, added_elsewhere = _sift(change.added, bounds)
                removed, removed_elsewhere = _sift(change.removed, bounds)
                graph, version, place = change.graph, change.version, change.place
                if added or removed:
                    inside.append(Change(graph, version, added, removed, place))
                if added_elsewhere or removed_elsewhere:
                    outside.append(
                        Change(graph, version, added_elsewhere, removed_elsewhere, place)
                    )
        return type(self)(inside), type(self)(outside)


class Together(Generic[Item]):
    """Quads, items at points and boxes, of which a zone gets its shares in one request."""

    def __init__(self, quads: Quads, placed: AtPoints[Item], spread: InBoxes[Any]) -> None:
        self.quads = quads
        self.placed = placed
        self.spread = spread

    def __bool__(self) -> bool:
        return bool(self.quads or self.placed or self.spread)

    @property
    def point(self) -> Point:
        return (self.spread or self.placed or self.quads).point

    def divide(self, box: Box) -> tuple[Self, Self]:
        quads, placed = self.quads.divide(box), self.placed.divide(box)
        inside, outside = map(type(self), quads, placed, self.spread.divide(box))
        return inside, outside


def _sift(
    triples: list[Triple], bounds: list[tuple[int, int, int]]
) -> tuple[list[Triple], list[Triple]]:
    """The triples whose coordinates lie within the bounds, and the others."""
    inside, outside = [], []
    for triple in triples:
        for axis, low, high in bounds:
            if not low <= coordinate(triple[axis]) < high:
                outside.append(triple)
                break
        else:
            inside.append(triple)
    return inside, outside
