"""Finds zones by place, in time that grows with their depth in the k-d tree, not their number.

Zones heard of at different times may disagree on how a box was cut, so a branch can have more than
two children.
"""

from collections.abc import Iterator

from eventcloud.geometry.boxes import Box, Cut
from eventcloud.geometry.points import Point
from eventcloud.wire.messages.cloud import ZoneInfo


class _Branch:
    __slots__ = "children", "zone"

    def __init__(self) -> None:
        self.children: dict[Cut, _Branch] = {}
        self.zone: ZoneInfo | None = None


class ZoneIndex:
    """Of zones that do not overlap."""

    def __init__(self) -> None:
        self._root = _Branch()

    def add(self, zone: ZoneInfo) -> None:
        branch = self._root
        for cut in zone.cuts:
            branch = branch.children.get(cut) or branch.children.setdefault(cut, _Branch())
        branch.zone = zone

    def remove(self, zone: ZoneInfo) -> None:
        path = [self._root]
        for cut in zone.cuts:
            path.append(path[-1].children[cut])
        path[-1].zone = None
        for cut in reversed(zone.cuts):
            branch = path.pop()
            if branch.zone or branch.children:
                return
            del path[-1].children[cut]

    def at(self, point: Point) -> ZoneInfo | None:
        branches = [self._root]
        for branch in branches:
            if branch.zone:
                return branch.zone
            for cut, child in branch.children.items():
                if (point[cut.axis] >= cut.position) == cut.upper:
                    branches.append(child)
        return None

    def overlapping(self, box: Box) -> Iterator[ZoneInfo]:
        branches, low, high = [self._root], box.low, box.high
        for branch in branches:
            if branch.zone and branch.zone.box.overlaps(box):
                yield branch.zone
            for cut, child in branch.children.items():
                if high[cut.axis] > cut.position if cut.upper else low[cut.axis] < cut.position:
                    branches.append(child)
