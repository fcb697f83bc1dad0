"""The engine on clouds of real processes: the W3C's tests, random queries, and the limits."""

import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from random import Random

import pytest

import eventcloud
from eventcloud.local import Launcher, LocalCloud
from eventcloud.proxies.store import Store
from eventcloud.rdf.terms import ANY_QUAD
from eventcloud.sparql.results import write_select
from eventcloud.wire.messages.reading import SparqlText
from tests.long import long
from tests.sparql import w3c
from tests.sparql.generators import QueryGenerator, canonical, independent_answer, random_quads


class CloudBackend:
    def __init__(self, cloud):
        self.cloud, self.store, self.block = cloud, Store(cloud._session), cloud._loop.block

    def reset(self, quads):
        self.block(partial(self.store.delete, ANY_QUAD))
        self.block(partial(self.store.put, lambda: quads))

    def query(self, text, strict=True):
        source = SparqlText(text, strict_default_graph=strict)
        return self.block(partial(self.store.query_whole, source))[1]

    def update(self, text):
        self.block(partial(self.store.update, SparqlText(text)))

    def dump(self):
        async def quads():
            return [quad async for page in self.store.pages(ANY_QUAD) for quad in page]

        return self.block(quads)


class Documents(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.path == "/moved":
            self.reply(302, Location=f"http://localhost:{self.server.server_port}/data")
        else:
            self.reply(200, b"<urn:s> <urn:p> 1 .", **{"Content-Type": "text/turtle"})

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        body = "".join(write_select("json", ["o"], [("<urn:far>",)])).encode()
        self.reply(200, body, **{"Content-Type": "application/sparql-results+json"})

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def web():
    with HTTPServer(("127.0.0.1", 0), Documents) as server:
        server.requests, server.address = [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def four_peers(web):
    with LocalCloud(Launcher(peers=4, peer_options=["--allow-host", web.address])) as cloud:
        yield CloudBackend(cloud)


# The cases that call made-up SERVICE endpoints run on the engine alone, where they can be answered.
CASES = [pytest.param(case, id=case.name) for case in w3c.all_cases() if not case.services]
ABSENT = pytest.mark.skip(reason=f"no W3C suite at {w3c.SUITE}; set EVENTCLOUD_W3C")


@pytest.mark.parametrize("case", CASES or [pytest.param(None, marks=ABSENT)])
def test_w3c_case_on_four_peers(four_peers, case):
    case.run(four_peers)


def test_load_and_service_reach_only_the_hosts_that_the_operator_allows(four_peers, web):
    four_peers.reset([])
    four_peers.update(f"LOAD <http://{web.address}/data> INTO GRAPH <urn:g>")
    assert [quad[3] for quad in four_peers.dump()] == ["<urn:g>"]
    assert four_peers.query(f"SELECT ?o {{ SERVICE <http://{web.address}/> {{ ?s ?p ?o }} }}") == [
        ("<urn:far>",)
    ]
    web.requests.clear()
    for url in f"http://localhost:{web.server_port}/data", f"http://{web.address}/moved":
        with pytest.raises(eventcloud.QueryError, match="--allow-host localhost"):
            four_peers.update(f"LOAD <{url}>")
    with pytest.raises(eventcloud.QueryError, match="only plain http"):
        four_peers.update(f"LOAD <file://{__file__}>")
    assert four_peers.query(f"SELECT * FROM <http://{web.address}/data> {{ ?s ?p ?o }}") == []
    assert web.requests == ["/moved"]


@pytest.mark.parametrize(
    ("limit", "query"),
    [
        ({"query_time_s": 0.5}, "SELECT (COUNT(*) AS ?n) { PRODUCT FILTER(?c != ?f || ?i != ?l) }"),
        ({"query_memory_bytes": 2**21}, "SELECT * { PRODUCT } ORDER BY ?c"),
    ],
)
def test_a_query_past_a_limit_is_stopped_and_other_work_goes_on(four_peers, limit, query):
    cloud = four_peers.cloud
    four_peers.reset([(f"<urn:{n}>", "<urn:p>", f'"{n}"', "") for n in range(500)])
    usual = {name: cloud.settings()[name] for name in limit}
    cloud.settings(**limit)
    try:
        with pytest.raises(eventcloud.QueryError, match=next(iter(limit))):
            four_peers.query(query.replace("PRODUCT", "?a ?b ?c . ?d ?e ?f . ?g ?h ?i . ?j ?k ?l"))
    finally:
        cloud.settings(**usual)
    assert len(four_peers.query("SELECT * { ?s ?p ?o }")) == 500


@pytest.mark.parametrize("count", [6, *long([30])])
def test_random_queries_give_the_same_answers_on_one_peer_on_seven_and_on_another_engine(count):
    with eventcloud.local(peers=1) as one, eventcloud.local(peers=7) as seven:
        backends, answered = [CloudBackend(one), CloudBackend(seven)], 0
        for seed in range(count):
            random = Random(seed)
            quads = random_quads(random)
            for backend in backends:
                backend.reset(quads)
            for strict in [True, False] * 10:
                text = QueryGenerator(random).query()
                expected = independent_answer(quads, text, strict_default_graph=strict)
                answered += bool(expected)
                for backend in backends:
                    assert canonical(backend.query(text, strict)) == expected, (
                        f"seed {seed}: {text}"
                    )
        assert answered > 5.4 * count
