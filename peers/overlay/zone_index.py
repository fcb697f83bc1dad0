"""A k-d tree of zones, which finds those at a point or in a box without looking at the others.

Zones heard of at different times may disagree on how a box was cut, so a node can have more than
two children.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from eventcloud.geometry.boxes import Box, Cut
from eventcloud.geometry.points import Point
from eventcloud.wire.messages.cloud import ZoneInfo


@dataclass(eq=False, slots=True)
class _Node:
    children: dict[Cut, "_Node"] = field(default_factory=dict)
    zone: ZoneInfo | None = None


class ZoneIndex:
    """A set of zones that do not overlap, searchable by place."""

    def __init__(self) -> None:
        self._root = _Node()

    def add(self, zone: ZoneInfo) -> None:
        node = self._root
        for cut in zone.cuts:
            node = node.children.get(cut) or node.children.setdefault(cut, _Node())
        node.zone = zone

    def remove(self, zone: ZoneInfo) -> None:
        path = [self._root]
        for cut in zone.cuts:
            path.append(path[-1].children[cut])
        path[-1].zone = None
        for cut in reversed(zone.cuts):
            node = path.pop()
            if node.zone or node.children:
                return
            del path[-1].children[cut]

    def at(self, point: Point) -> ZoneInfo | None:
        nodes = [self._root]
        for node in nodes:
            if node.zone:
                return node.zone
            for cut, child in node.children.items():
                if (point[cut.axis] >= cut.position) == cut.upper:
                    nodes.append(child)
        return None

    def overlapping(self, box: Box) -> Iterator[ZoneInfo]:
        nodes, low, high = [self._root], box.low, box.high
        for node in nodes:
            if node.zone and node.zone.box.overlaps(box):
                yield node.zone
            for cut, child in node.children.items():
                if high[cut.axis] > cut.position if cut.upper else low[cut.axis] < cut.position:
                    nodes.append(child)
