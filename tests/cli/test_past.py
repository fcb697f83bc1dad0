import json

import pytest

from eventcloud import InputError

GRAPH = "urn:past:rooms"


def test_a_replaced_graph_can_still_be_read(shared_cloud, cli):
    store = shared_cloud.putget()
    store.put("<urn:a> <urn:p> 1, 2 .", "turtle", graph=GRAPH)
    store.put("<urn:a> <urn:p> 3 .", "turtle", graph=GRAPH, replace=True)
    first, second = store.versions(GRAPH)
    assert (first.number, second.number, first.source) == (1, 2, None)
    assert sorted(int(quad[2]) for quad in store.get(graph=GRAPH, version=1)) == [1, 2]
    assert store.count(graph=GRAPH, at=second.time) == 1
    listed = json.loads(cli("versions", GRAPH).stdout.splitlines()[0])
    assert len(cli("get", "-g", GRAPH, "--at", listed["time"]).stdout.splitlines()) == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"version": 1}, "needs a graph"),
        ({"graph": GRAPH, "version": 0}, "from 1"),
        ({"graph": GRAPH, "version": 1, "at": "2026-01-01T00:00Z"}, "not both"),
        ({"graph": GRAPH, "at": "2026-01-01T00:00"}, "time zone"),
        ({"graph": GRAPH, "at": 5}, "cannot read the time"),
        ({"graph": "urn:past:none", "version": 1}, "never written"),
    ],
)
def test_a_bad_choice_of_version_names_its_cause(shared_cloud, arguments, cause):
    with pytest.raises(InputError, match=cause):
        shared_cloud.putget().count(**arguments)
