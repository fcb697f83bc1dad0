"""The W3C's protocol and graph store cases, driven from their manifests.

Two things are adapted. Requests go to the gateway's own Host, since it refuses foreign ones; and
/gsp becomes /graphs. The cases of http-rdf-update are prose, and their manifest retires each in
favour of graph-store-protocol, which is checked here too.
"""

import io
from http import HTTPStatus

import pytest
from rdflib import Graph as RdfGraph
from rdflib.compare import isomorphic
from rdflib.query import Result

import eventcloud
from eventcloud.rdf.terms import split_literal
from tests.proxies.gateway.running import running_gateway
from tests.sparql.w3c import LABEL, MF, SUITE, UT, Graph, path_of

HT = "http://www.w3.org/2011/http#"
CNT = "http://www.w3.org/2011/content#"
APPROVAL = "http://www.w3.org/2001/sw/DataAccess/tests/test-dawg#approval"
MANIFESTS = {
    "protocol/manifest.ttl": "ProtocolTest",
    "graph-store-protocol/manifest-direct.ttl": "GraphStoreProtocolTest",
    "graph-store-protocol/manifest-indirect.ttl": "GraphStoreProtocolTest",
}

pytestmark = pytest.mark.skipif(not SUITE.is_dir(), reason=f"the W3C suite is not at {SUITE}")


def cases():
    for name, kind in MANIFESTS.items() if SUITE.is_dir() else ():
        manifest = Graph(SUITE / name)
        for node in manifest.instances(MF + kind):
            yield pytest.param(manifest, node, id=node[1:-1].rpartition("#")[2])


CASES = list(cases())


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    """A cloud of its own, as the cases clear it."""
    with (
        eventcloud.local(peers=1) as cloud,
        running_gateway(cloud.address, tmp_path_factory.mktemp("w3c")) as gateway,
    ):
        yield gateway.http


def test_no_case_is_left_out():
    assert len(CASES) == 34 + 5 + 9
    retired = Graph(SUITE / "http-rdf-update/manifest.ttl")
    nodes = retired.instances(MF + "GraphStoreProtocolTest")
    assert {retired.one(node, APPROVAL).rpartition("#")[2] for node in nodes} == {"Deprecated>"}


@pytest.mark.parametrize(("manifest", "case"), CASES)
def test_case(http, manifest, case):
    def text(node, predicate):
        term = manifest.one(node, predicate)
        return term and split_literal(term)[0]

    def headers(node):
        fields = manifest.items(manifest.one(node, HT + "headers"))
        return {text(each, HT + "fieldName"): text(each, HT + "fieldValue") for each in fields}

    def body(node):
        content = manifest.one(node, HT + "body")
        return content and text(content, CNT + "chars").encode(
            text(content, CNT + "characterEncoding")
        )

    http.post("/sparql", data={"update": "DROP ALL"}).raise_for_status()
    for data in manifest.all(case, UT + "graphData"):
        content = path_of(manifest.one(data, UT + "graph")).read_bytes()
        http.put("/graphs", params={"graph": text(data, LABEL)}, content=content).raise_for_status()

    location = ""
    for request in manifest.items(manifest.one(manifest.one(case, MF + "action"), HT + "requests")):
        path = text(request, HT + "absolutePath").replace("$LOCATION$", location)
        path = "/graphs" + path.removeprefix("/gsp") if path.startswith("/gsp") else path
        method = text(request, HT + "methodName")
        response = http.request(method, path, headers=headers(request), content=body(request))

        expected = manifest.one(request, HT + "resp")
        statuses = {
            s[:-1].rpartition("#")[2] for s in manifest.all(expected, MF + "expectedStatus")
        }
        assert statuses & names_of(response.status_code), response.text
        for name, value in headers(expected).items():
            assert response.headers[name] == value
        if document := body(expected):
            assert isomorphic(rdf_in(response), RdfGraph().parse(data=document, format="turtle"))
        if text(expected, MF + "expectedLocation"):
            location = response.headers["location"]
        match text(expected, MF + "expectedFormat"):
            case "RDF":
                rdf_in(response)
            case "tabular":
                assert result_in(response).type == "SELECT"
            case "boolean":
                assert result_in(response).type == "ASK"
        if boolean := text(expected, MF + "expectedBoolean"):
            assert result_in(response).askAnswer is (boolean == "true")


def names_of(status):
    return {f"StatusCode{status // 100}xx", HTTPStatus(status).phrase.replace(" ", "")}


def rdf_in(response):
    media_type = response.headers["content-type"].partition(";")[0]
    return RdfGraph().parse(data=response.content, format=media_type)


def result_in(response):
    return Result.parse(io.BytesIO(response.content), content_type=response.headers["content-type"])
