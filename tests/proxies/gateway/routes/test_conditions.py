"""ETags on graphs, and replaces by POST."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

TURTLE = {"content-type": "text/turtle"}


class Graph:
    def __init__(self, http):
        self.http, self.iri = http, uuid.uuid4().urn

    def __call__(self, method, value=None, **conditions):
        headers = TURTLE | {name.replace("_", "-"): tags for name, tags in conditions.items()}
        body = None if value is None else f"<urn:s> <urn:is> {value} ."
        return self.http.request(
            method, "/graphs", params={"graph": self.iri}, content=body, headers=headers
        )

    def values(self):
        lines = self("GET", accept="application/n-triples").text.splitlines()
        return sorted(int(line.split('"')[1]) for line in lines)

    def tag(self):
        return self("HEAD").headers["etag"]


@pytest.fixture
def graph(gateway):
    return Graph(gateway.http)


def test_a_tag_follows_the_version_and_the_format(graph):
    graph("PUT", 1)
    assert graph.tag() == graph("GET").headers["etag"] == '"1-turtle"'
    assert graph("GET", accept="application/n-triples").headers["etag"] == '"1-ntriples"'
    unchanged = graph("GET", if_none_match='"9-turtle", W/"1-turtle"')
    assert (unchanged.status_code, unchanged.text) == (304, "")
    graph("POST", 2)
    assert graph("GET", if_none_match='"1-turtle"').status_code == 200
    assert graph("GET", if_match='"1-turtle"').status_code == 412


@pytest.mark.parametrize(("method", "value", "after"), [("PUT", 3, [3]), ("POST", 3, [2, 3])])
def test_a_write_needs_the_present_tag(graph, method, value, after):
    graph("PUT", 1)
    stale = graph.tag()
    graph("PUT", 2)
    for tags in stale, f"W/{graph.tag()}", '"another server\'s"':
        refused = graph(method, value, if_match=tags)
        assert (refused.status_code, graph.values()) == (412, [2])
        assert "version 2" in refused.text
    assert graph(method, value, if_match=f"{stale}, {graph.tag()}").status_code == 204
    assert graph.values() == after


def test_a_delete_needs_the_present_tag_and_a_graph_made_again_has_another(graph):
    graph("PUT", 1)
    first = graph.tag()
    assert graph("DELETE", if_match='"7-turtle"').status_code == 412
    assert graph("DELETE", if_match=first).status_code == 204
    graph("PUT", 1)
    assert graph("PUT", 2, if_match=first).status_code == 412


def test_a_star_asks_whether_the_graph_is_there(graph):
    assert graph("PUT", 1, if_match="*").status_code == 412
    assert graph("PUT", 2, if_none_match="*").status_code == 201
    assert graph("PUT", 3, if_none_match="*").status_code == 412
    assert graph("PUT", 4, if_match="*").status_code == 204
    assert graph.values() == [4]


def test_a_tag_without_its_quotes_is_refused(graph):
    refused = graph("PUT", 1, if_match="1-turtle")
    assert (refused.status_code, graph("GET").status_code) == (400, 404)
    assert "quotes" in refused.text


def test_of_many_puts_with_one_tag_one_wins(graph):
    graph("PUT", 99)
    tag = graph.tag()
    with ThreadPoolExecutor(8) as threads:
        statuses = list(threads.map(lambda n: graph("PUT", n, if_match=tag).status_code, range(8)))
    assert sorted(statuses) == [204] + [412] * 7
    assert graph.values() == [statuses.index(204)]


def test_a_post_of_an_event_can_replace_its_graph(gateway, graph):
    def post(body, key, **parameters):
        parameters |= {"source": graph.iri, "graph": graph.iri}
        headers = TURTLE | {"idempotency-key": key}
        return gateway.http.post("/events", params=parameters, content=body, headers=headers)

    post("<urn:s> <urn:is> 1, 2 .", "a")
    assert post("<urn:s> <urn:is> 2, 3 .", "b", replace="true").json()["quads"] == 2
    assert graph.values() == [2, 3]
    assert post("<urn:s> <urn:is> 2, 3 .", "b").status_code == 422
    assert post("", "c", replace="true").json()["graphs"] == [graph.iri]
    assert graph("GET").status_code == 404
