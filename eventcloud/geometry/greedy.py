"""The distance that greedy routing minimises: each hop goes to the zone nearest the target.

Distance is to a box's nearest point, not to its centre. One unit's step from that point towards the
target lands in a neighbour, which is therefore strictly nearer: a route cannot dead-end.
"""

from eventcloud.geometry.boxes import Box
from eventcloud.geometry.points import AXES, SIDE, Point


def distance_squared(box: Box, point: Point) -> int:
    """From the box to the point, the shorter way round the torus. It is 0 for a point inside."""
    total = 0
    for axis in AXES:
        low, high, value = box.low[axis], box.high[axis], point[axis]
        if not low <= value < high:
            total += min((low - value) % SIDE, (value - high + 1) % SIDE) ** 2
    return total
