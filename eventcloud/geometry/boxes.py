"""Axis-aligned boxes in the coordinate space, and the cuts that make zones of them.

Zones are the leaves of a k-d tree, so a zone is named by the sequence of cuts that leads to it from
the whole space. A quad pattern is a box too, which is how the zones that it concerns are found.
"""

from collections.abc import Iterable, Sequence
from math import prod

from msgspec import Struct

from eventcloud.geometry.points import AXES, CUT_ORDER, SIDE, Point, coordinate


class Cut(Struct, frozen=True, array_like=True):
    """One step down the k-d tree: the side of a plane that a zone keeps."""

    axis: int
    position: int
    upper: bool

    def keeps(self, value: int) -> bool:
        """Whether a coordinate on the cut's axis lies on the side that is kept."""
        return (value >= self.position) == self.upper

    def opposite(self) -> "Cut":
        return Cut(self.axis, self.position, not self.upper)


class Box(Struct, frozen=True, array_like=True):
    """The points from `low` up to, but not including, `high`. It is never empty and never wraps."""

    low: Point
    high: Point

    @property
    def volume(self) -> int:
        return prod(self.high[axis] - self.low[axis] for axis in AXES)

    @property
    def centre(self) -> Point:
        s, p, o, g = ((self.low[axis] + self.high[axis]) // 2 for axis in AXES)
        return s, p, o, g

    def contains(self, point: Point) -> bool:
        low, high = self.low, self.high
        return (
            low[3] <= point[3] < high[3]
            and low[0] <= point[0] < high[0]
            and low[1] <= point[1] < high[1]
            and low[2] <= point[2] < high[2]
        )

    def overlaps(self, other: "Box") -> bool:
        for axis in AXES:
            if self.low[axis] >= other.high[axis] or other.low[axis] >= self.high[axis]:
                return False
        return True

    def distance_squared(self, point: Point) -> int:
        """From the box to the point, the shorter way round the torus. It is 0 for a point inside.

        Greedy routing minimises this. It is measured from the box's nearest point, not from its
        centre. One unit's step from that point towards the target lands in a neighbour, which is
        therefore strictly nearer: a route cannot dead-end.
        """
        total = 0
        for axis in AXES:
            low, high, value = self.low[axis], self.high[axis], point[axis]
            if not low <= value < high:
                total += min((low - value) % SIDE, (value - high + 1) % SIDE) ** 2
        return total

    def side(self, cut: Cut) -> "Box":
        """The part of this box that the cut keeps."""
        if cut.upper:
            return Box(_moved(self.low, cut.axis, cut.position), self.high)
        return Box(self.low, _moved(self.high, cut.axis, cut.position))

    def divide(self, other: "Box") -> tuple["Box | None", list["Box"]]:
        """The part of this box inside `other`, and boxes that tile the rest of it."""
        if not self.overlaps(other):
            return None, [self]
        inside, outside = self, []
        for axis in AXES:
            for cut in Cut(axis, other.low[axis], True), Cut(axis, other.high[axis], False):
                if inside.low[axis] < cut.position < inside.high[axis]:
                    outside.append(inside.side(cut.opposite()))
                    inside = inside.side(cut)
        return inside, outside

    def shell(self) -> list["Box"]:
        """The slices, one unit thick, that touch this box from outside.

        Its neighbours cross them.
        """
        return [
            Box(_moved(self.low, axis, start), _moved(self.high, axis, start + 1))
            for axis in AXES
            if self.high[axis] - self.low[axis] < SIDE
            for start in ((self.low[axis] - 1) % SIDE, self.high[axis] % SIDE)
        ]

    def borders(self, other: "Box") -> bool:
        """Whether the two are CAN neighbours: they abut on one axis and overlap on the rest."""
        abutting = 0
        for axis in AXES:
            low, high = other.low[axis], other.high[axis]
            if self.low[axis] < high and low < self.high[axis]:
                continue
            if self.high[axis] % SIDE != low and high % SIDE != self.low[axis]:
                return False
            abutting += 1
        return abutting == 1


WHOLE_SPACE = Box((0, 0, 0, 0), (SIDE, SIDE, SIDE, SIDE))


def box_of(cuts: Iterable[Cut]) -> Box:
    """The box of the zone that these cuts lead to."""
    box = WHOLE_SPACE
    for cut in cuts:
        box = box.side(cut)
    return box


def default_cut(cuts: Sequence[Cut]) -> Cut:
    """The upper half of the zone that `cuts` lead to, along the next axis in turn."""
    box, axis = box_of(cuts), CUT_ORDER[len(cuts) % len(CUT_ORDER)]
    return Cut(axis, (box.low[axis] + box.high[axis]) // 2, upper=True)


def pattern_box(pattern: Sequence[str | None]) -> Box:
    """Where a pattern's matches can lie: a constant fixes its axis, a wildcard spans it."""
    box = WHOLE_SPACE
    for axis, term in enumerate(pattern):
        if term is not None:
            value = coordinate(term)
            box = Box(_moved(box.low, axis, value), _moved(box.high, axis, value + 1))
    return box


def point_box(point: Point) -> Box:
    """The box that holds just that point."""
    s, p, o, g = point
    return Box(point, (s + 1, p + 1, o + 1, g + 1))


def narrow_axes(box: Box) -> list[tuple[int, int, int]]:
    """The axis, low and high bound wherever the box does not span the whole space."""
    return [(a, box.low[a], box.high[a]) for a in AXES if box.high[a] - box.low[a] < SIDE]


def divide_all(boxes: Iterable[Box], by: Box) -> tuple[list[Box], list[Box]]:
    """The parts of `boxes` inside `by`, and the parts outside it."""
    inside, outside = [], []
    for box in boxes:
        part, rest = box.divide(by)
        outside += rest
        if part:
            inside.append(part)
    return inside, outside


def uncovered(boxes: Iterable[Box], covers: Iterable[Box]) -> list[Box]:
    """The parts of `boxes` that lie in none of the `covers`."""
    rest = list(boxes)
    for cover in covers:
        _, rest = divide_all(rest, cover)
    return rest


def _moved(point: Point, axis: int, value: int) -> Point:
    moved = list(point)
    moved[axis] = value
    return moved[0], moved[1], moved[2], moved[3]
