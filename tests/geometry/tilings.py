"""Random k-d tilings of the space, and CAN's neighbour relation worked out independently."""

from hypothesis import strategies as st

from eventcloud.geometry.boxes import Box, Cut, box_of, default_cut
from eventcloud.geometry.points import SIDE

coordinates = st.integers(0, SIDE - 1) | st.sampled_from([0, SIDE // 2 - 1, SIDE // 2, SIDE - 1])
points = st.tuples(coordinates, coordinates, coordinates, coordinates)


@st.composite
def boxes(draw):
    one, other = draw(points), draw(points)
    return Box(tuple(map(min, one, other)), tuple(n + 1 for n in map(max, one, other)))


@st.composite
def tilings(draw, most_zones=40):
    """The cuts of each zone, after splits at the midpoint or anywhere else."""
    zones = [()]
    for _ in range(draw(st.integers(0, most_zones - 1))):
        cuts = zones.pop(draw(st.integers(0, len(zones) - 1)))
        box, axis = box_of(cuts), draw(st.integers(0, 3))
        cut = default_cut(cuts)
        if draw(st.booleans()) and box.high[axis] - box.low[axis] > 1:
            cut = Cut(axis, draw(st.integers(box.low[axis] + 1, box.high[axis] - 1)), True)
        can_split = cut.position > box.low[cut.axis]
        zones += [(*cuts, cut.opposite()), (*cuts, cut)] if can_split else [cuts]
    return zones


def even_tiling(depth):
    zones = [()]
    for _ in range(depth):
        zones = [(*z, cut) for z in zones for cut in (default_cut(z).opposite(), default_cut(z))]
    return zones


def share_a_face(one, other):
    """Whether one step along some axis, around the torus, leads from one box into the other."""
    return one != other and any(part.overlaps(other) for part in one.shell())
