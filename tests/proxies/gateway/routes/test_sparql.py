"""/sparql and /graphs, through the clients that people use."""

import gzip
import json
import shutil
import subprocess
import uuid

import httpx
import pytest
import SPARQLWrapper
from rdflib import RDF, Graph, Literal, Namespace, URIRef
from rdflib.plugins.stores.sparqlstore import SPARQLUpdateStore

TURTLE = {"content-type": "text/turtle"}
DIRECT = {"content-type": "application/sparql-query"}
SELECT, CONSTRUCT = "SELECT (1 AS ?n) {}", "CONSTRUCT { <urn:s> <urn:p> 1 } {}"


@pytest.fixture
def graph():
    return uuid.uuid4().urn


def rows_query(digits, last="?a"):
    """Ten to the power of `digits` rows, from no data."""
    names = "abcdefghijkl"[:digits]
    values = " ".join(f"VALUES ?{name} {{ 0 1 2 3 4 5 6 7 8 9 }}" for name in names)
    return f"SELECT * {{ {values} BIND({last} AS ?last) }}"


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_curl(gateway, graph):
    def curl(path, *options):
        command = ["curl", "-sS", "--noproxy", "*", "--fail", *options, gateway.url + path]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    turtle = "-H", "Content-Type: text/turtle", "--data-binary"
    curl(f"/graphs?graph={graph}", "-X", "PUT", "-H", "Expect: 100-continue", *turtle, "[] a 'é' .")
    posted = curl(f"/events?source={graph}&graph={graph}", *turtle, "[] a 007 .")
    assert json.loads(posted)["sequence"] == 1
    query = f"query=SELECT ?o FROM <{graph}> {{ ?s ?p ?o }} ORDER BY str(?o)"
    table = curl("/sparql", "--http2", "-G", "-H", "Accept: text/csv", "--data-urlencode", query)
    assert table.split() == ["o", "007", "é"]


@pytest.mark.parametrize(
    ("method", "encoding"),
    [("GET", "urlencoded"), ("POST", "urlencoded"), ("POST", "postdirectly")],
)
def test_sparqlwrapper(gateway, graph, method, encoding):
    def run(text, format, method=method):
        client = SPARQLWrapper.SPARQLWrapper(f"{gateway.url}/sparql", returnFormat=format)
        client.setMethod(method)
        client.setRequestMethod(encoding)
        client.setQuery(text)
        if not client.isSparqlUpdateRequest():
            client.addParameter("default-graph-uri", graph)
        return client.queryAndConvert()

    run(f"INSERT DATA {{ GRAPH <{graph}> {{ <urn:s> <urn:x:p> 'a+ü' }} }}", "json", "POST")
    (row,) = run("SELECT ?o { ?s ?p ?o }", "json")["results"]["bindings"]
    assert row == {"o": {"type": "literal", "value": "a+ü"}}
    assert "<boolean>true" in run("ASK { ?s ?p ?o }", "xml").toxml()
    assert list(run("CONSTRUCT WHERE { ?s ?p ?o }", "xml").objects()) == [Literal("a+ü")]
    with pytest.raises(SPARQLWrapper.SPARQLExceptions.QueryBadFormed):
        run("SELECT {", "json")


def test_rdflibs_update_store(gateway, graph):
    endpoint = f"{gateway.url}/sparql"
    remote = Graph(SPARQLUpdateStore(endpoint, endpoint), URIRef(graph))
    kept, dropped = ((URIRef("urn:s"), URIRef("urn:p"), Literal(o)) for o in ('a "b"\n', 2))
    remote.add(kept).add(dropped)
    assert len(remote) == 2
    remote.remove(dropped)
    assert list(remote) == [kept]


@pytest.mark.parametrize(
    ("query", "accept", "expected"),
    [
        (SELECT, "*/*", "application/sparql-results+json"),
        (SELECT, "text/csv;q=0.5, text/tab-separated-values", "text/tab-separated-values"),
        (SELECT, "*/*, application/sparql-results+json;q=0", "application/sparql-results+xml"),
        (SELECT, "*/*, TEXT/CSV", "text/csv"),
        (SELECT, "text/turtle", None),
        (CONSTRUCT, "", "text/turtle"),
        (CONSTRUCT, "text/*;q=0.1, application/ld+json;q=0.2", "application/ld+json"),
        (CONSTRUCT, "application/sparql-results+json", None),
    ],
)
def test_negotiation(gateway, query, accept, expected):
    response = gateway.http.get("/sparql", params={"query": query}, headers={"accept": accept})
    assert response.status_code == (200 if expected else 406)
    assert response.headers["content-type"].startswith(expected or "text/plain")


def test_the_service_describes_itself(gateway):
    terms = Namespace("http://www.w3.org/ns/sparql-service-description#")
    description = Graph().parse(data=gateway.http.get("/sparql").text, format="turtle")
    (service,) = description.subjects(RDF.type, terms.Service)
    assert description.value(service, terms.endpoint) == URIRef(f"{gateway.url}/sparql")


@pytest.mark.parametrize(
    ("method", "path", "headers", "body", "status", "cause"),
    [
        ("GET", "/sparql?query=%FF", {}, b"", 400, "UTF-8"),
        ("GET", "/sparql?query=ASK{}&named-graph-uri=a b", {}, b"", 400, "IRI"),
        ("POST", "/sparql", DIRECT, b"<script>", 400, "query"),
        ("POST", "/sparql", DIRECT, b"ASK {} #\xff", 400, "UTF-8"),
        ("POST", "/sparql", DIRECT, b" " * (2**20 + 1), 413, "query_bytes"),
        ("DELETE", "/sparql", {}, b"", 405, "Not Allowed"),
        ("GET", "/graphs", {}, b"", 400, "?graph="),
        ("PUT", "/graphs?default&graph=G", TURTLE, b"", 400, "one graph"),
        ("PUT", "/graphs?graph=G", TURTLE, b"[] a 1 . [] a", 400, "body"),
        ("PUT", "/graphs?graph=G", {}, b"_:a <urn:p> _:b <urn:other> .", 400, "another graph"),
        ("PUT", "/graphs?graph=G", {"content-type": "image/png"}, b"x", 415, "text/turtle"),
        ("PUT", "/graphs?graph=G", {"content-type": "text/n3;charset=x"}, b"x", 415, "charset"),
        ("PUT", "/graphs?graph=G", {"content-encoding": "br"}, b"x", 415, "gzip"),
        ("PUT", "/graphs?graph=G", {"content-encoding": "gzip"}, b"xyz", 400, "gzip"),
        ("POST", "/graphs?graph=G", {"content-type": "multipart/form-data"}, b"x", 400, "boundary"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_is_explained_and_changes_nothing(
    gateway, graph, method, path, headers, body, status, cause
):
    path = path.replace("=G", f"={graph}")
    response = gateway.http.request(method, path, headers=headers, content=body)
    assert (response.status_code, cause in response.text) == (status, True), response.text
    assert response.headers["content-type"] == "text/plain; charset=utf-8"
    assert response.headers["x-content-type-options"] == "nosniff"
    assert gateway.http.head(f"/graphs?graph={graph}").status_code == 404


def test_charsets_gzip_and_uploaded_files(gateway, graph):
    path = f"/graphs?graph={graph}"
    headers = {"content-type": "text/turtle; charset=latin-1", "content-encoding": "gzip"}
    body = gzip.compress("<urn:s> <urn:p> 'é' .".encode("latin-1"))
    assert gateway.http.put(path, headers=headers, content=body).status_code == 201
    files = {"file": ("more.ttl", "<urn:s> <urn:p> 'ü' .".encode(), "application/octet-stream")}
    assert gateway.http.post(path, files=files).status_code == 204
    lines = gateway.http.get(path, headers={"accept": "application/n-triples"}).text.splitlines()
    assert sorted(lines) == ['<urn:s> <urn:p> "é" .', '<urn:s> <urn:p> "ü" .']
    assert [gateway.http.delete(path).status_code for _ in range(2)] == [204, 404]


def test_a_long_answer_streams_whole(gateway):
    response = gateway.http.get("/sparql", params={"query": rows_query(4)})
    assert response.headers["transfer-encoding"] == "chunked"
    assert len(response.json()["results"]["bindings"]) == 10_000


def test_a_failure_in_mid_stream_breaks_the_answer(gateway):
    not_for_xml = rows_query(4, r"IF(?a + ?b + ?c + ?d = 36, '\u0001', '')")
    with pytest.raises(httpx.RemoteProtocolError, match="incomplete"):
        gateway.http.get("/sparql", params={"query": not_for_xml}, headers={"accept": "text/xml"})


def test_unfinished_queries_are_stopped(gateway):
    """A peer would refuse the 65th that was left open."""
    endless = {"query": rows_query(4).replace("SELECT *", "SELECT ?a") + " LIMIT 4100"}
    for _ in range(66):
        refused = gateway.http.get("/sparql", params=endless, headers={"accept": "image/png"})
        assert refused.status_code == 406
