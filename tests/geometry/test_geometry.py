from itertools import combinations

import mmh3
import networkx as nx
from hypothesis import given, settings

from eventcloud.geometry.boxes import WHOLE_SPACE, box_of, pattern_box, uncovered
from eventcloud.geometry.points import GRAPH, SIDE, coordinate, name_point, quad_point
from tests.geometry.tilings import boxes, even_tiling, points, share_a_face, tilings

seeded = settings(derandomize=True, deadline=None, max_examples=150)


def neighbour_graph(zones):
    graph = nx.Graph()
    graph.add_nodes_from(zones)
    graph.add_edges_from(pair for pair in combinations(zones, 2) if pair[0].borders(pair[1]))
    return graph


@seeded
@given(tilings(), points)
def test_zones_tile_the_space(tiling, point):
    zones = list(map(box_of, tiling))
    assert sum(zone.volume for zone in zones) == SIDE**4
    assert not any(one.overlaps(other) for one, other in combinations(zones, 2))
    assert sum(zone.contains(point) for zone in zones) == 1
    assert uncovered([WHOLE_SPACE], zones) == []
    assert sum(box.volume for box in uncovered([WHOLE_SPACE], zones[1:])) == zones[0].volume


@seeded
@given(boxes(), boxes(), points)
def test_dividing_a_box_loses_and_repeats_nothing(box, by, point):
    inside, outside = box.divide(by)
    parts = [*outside, *filter(None, [inside])]
    assert sum(part.volume for part in parts) == box.volume
    assert sum(part.contains(point) for part in parts) == box.contains(point)
    assert not any(part.overlaps(by) for part in outside)
    assert bool(inside and inside.contains(point)) == (box.contains(point) and by.contains(point))


@seeded
@given(tilings())
def test_neighbours_are_the_zones_that_share_a_face_and_all_are_connected(tiling):
    zones = list(map(box_of, tiling))
    graph = neighbour_graph(zones)
    assert nx.is_connected(graph)
    for one, other in combinations(zones, 2):
        assert graph.has_edge(one, other) == share_a_face(one, other) == other.borders(one)


def test_an_even_cloud_is_a_four_dimensional_torus():
    zones = list(map(box_of, even_tiling(8)))
    cells = {zone: tuple(low // (SIDE // 4) for low in zone.low) for zone in zones}
    graph = nx.relabel_nodes(neighbour_graph(zones), cells)
    assert nx.utils.edges_equal(graph.edges, nx.grid_graph([4] * 4, periodic=True).edges)


@seeded
@given(tilings(), points)
def test_greedy_routing_arrives_from_every_zone(tiling, point):
    graph = neighbour_graph(list(map(box_of, tiling)))
    for zone in graph:
        if not zone.contains(point):
            nearest = min(neighbour.distance_squared(point) for neighbour in graph[zone])
            assert nearest < zone.distance_squared(point)
        else:
            assert zone.distance_squared(point) == 0


def test_a_coordinate_is_the_mmh3_of_the_whole_term():
    term = "<http://example.org/sensor/é>"
    assert coordinate(term) == mmh3.hash(term, signed=False) == name_point(term)[GRAPH]
    assert len(set(name_point(term))) == 4


def test_a_patterns_box_holds_its_matches_and_fixes_only_its_constants():
    box = pattern_box((None, "<p>", None, ""))
    assert box.volume == SIDE**2
    assert box.contains(quad_point(("<s>", "<p>", '"o"', "")))
    assert not box.contains(quad_point(("<s>", "<q>", '"o"', "")))
