from itertools import product

import pytest

from eventcloud.peers.quads.commands import CountZone
from eventcloud.peers.quads.segments import selection
from eventcloud.rdf.batch import Change
from tests.peers.storage.zones import Zone

SEEN = "<urn:a:>", "<urn:a:1>", "<urn:a:é>", "<urn:b:1>"
HIDDEN = "", "_:urn:a:", "<urn:a>", "<urn:a;>", "<urn:c:urn:a:>"
PREFIXES = "urn:a:", "urn:a:1", "urn:b"


@pytest.mark.parametrize("few_ranges", [0, 4])
def test_every_shape_of_pattern_sees_exactly_the_graphs_under_the_prefixes(monkeypatch, few_ranges):
    monkeypatch.setattr(selection, "_FEW_RANGES", few_ranges)
    triples, zone = list(product(["<urn:a:1>", "<urn:s>"], ["<urn:p>"], ['"1"', '"2"'])), Zone()
    zone.index(*(Change(graph, 1, triples, []) for graph in SEEN + HIDDEN))
    visible = [(*triple, graph) for triple in triples for graph in SEEN]
    graphs = None, *SEEN, *HIDDEN
    for pattern in product([None, "<urn:s>"], [None, "<urn:p>"], [None, '"1"'], graphs):
        expected = [q for q in visible if all(t in (None, q[n]) for n, t in enumerate(pattern))]
        assert sorted(zone.scan([pattern], 3, graph_prefixes=PREFIXES)) == sorted(expected)
        assert zone(CountZone([pattern], None, [None], graph_prefixes=PREFIXES)) == [len(expected)]
