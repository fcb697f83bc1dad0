"""The splitting policy: chooses where to cut a zone, from a sample of its load. It does no I/O."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Annotated, ClassVar

from msgspec import Meta

from eventcloud.geometry.boxes import Cut, default_cut
from eventcloud.geometry.points import CUT_ORDER, Point
from eventcloud.peers.control.components import Component
from eventcloud.wire.codec import Message

NEGLIGIBLE_QUADS = 1000
"""A load below this is not worth sampling, so its zone is cut at the midpoint."""


class SampleUnit(Message, frozen=True):
    """Part of a sample: a few quads of one event, or else one source or mailbox."""

    points: list[Point]
    weight: float
    """The load that each of its points stands for."""


class Splitting(Component, frozen=True):
    """Chooses where a zone is cut when a peer takes part of it. Off, it is cut at the midpoint."""

    role: ClassVar[str] = "splitting"
    default: ClassVar[str] = "even"

    def cut(self, cuts: Sequence[Cut], sample: list[SampleUnit], share: float) -> Cut:
        """A cut inside the zone that `cuts` lead to. Its upper side is due `share` of the load."""
        raise NotImplementedError


class Midpoint(Splitting, frozen=True):
    """Halves the space, along each axis in turn, whatever lies in it."""

    name: ClassVar[str] = "midpoint"

    def cut(self, cuts: Sequence[Cut], sample: list[SampleUnit], share: float) -> Cut:
        return default_cut(cuts)


class Even(Splitting, frozen=True):
    """Shares the load in proportion to the two peers' capacities, on the axis that divides the
    fewest events. Dividing them all counts as much as overloading one side by `fan_out_cost`."""

    name: ClassVar[str] = "even"
    fan_out_cost: Annotated[float, Meta(ge=0, le=100)] = 0.25

    def cut(self, cuts: Sequence[Cut], sample: list[SampleUnit], share: float) -> Cut:
        """Finds the most even cut on each axis, and takes the one that costs least in all."""
        total = weight_of(sample)
        if total < NEGLIGIBLE_QUADS:
            return default_cut(cuts)
        costs: dict[Cut, float] = {}
        for axis in CUT_ORDER:
            options = [
                (max(upper / share, (total - upper) / (1 - share)) / total, position)
                for position, upper in _gaps(sample, axis)
            ]
            if options:
                overload, position = min(options)
                cut = Cut(axis, position, upper=True)
                costs[cut] = overload + self.fan_out_cost * _share_divided(sample, cut)
        return min(costs, key=costs.__getitem__, default=default_cut(cuts))


def weight_of(sample: list[SampleUnit], side: Cut | None = None) -> float:
    """The load that a sample stands for: all of it, or what lies on one side of a cut."""
    return sum(
        unit.weight
        for unit in sample
        for point in unit.points
        if side is None or side.keeps(point[side.axis])
    )


def _gaps(sample: list[SampleUnit], axis: int) -> Iterator[tuple[int, float]]:
    """The middle of each gap between the sample's points, with the weight above it."""
    values = [(point[axis], unit.weight) for unit in sample for point in unit.points]
    above = 0.0
    for (high, weight), (low, _) in pairwise(sorted(values, reverse=True)):
        above += weight
        if low < high:
            yield (low + high + 1) // 2, above


def _share_divided(sample: list[SampleUnit], cut: Cut) -> float:
    """The share of the sample's events that would lie on both sides."""
    events = [unit.points for unit in sample if len(unit.points) > 1]
    parted = sum(len({cut.keeps(point[cut.axis]) for point in event}) > 1 for event in events)
    return parted / max(1, len(events))
