"""Every operation with no token, a wrong one, a revoked one, too narrow ones, and a good one.

Each row names the rights that it needs. A row that changes a graph is also tried with all of them,
but for other graphs. After the refusals the cloud must hold just what it held before.
"""

import json
import tempfile
import uuid
from contextlib import closing, suppress
from functools import cache, partial
from pathlib import Path

import httpx
import pytest
from starlette.routing import WebSocketRoute
from websockets.sync.client import connect

from eventcloud.errors import AccessError, AuthenticationError, InputError
from eventcloud.proxies.admin import backup, operations
from eventcloud.proxies.gateway.app import _FEATURES
from eventcloud.proxies.store import Store
from eventcloud.wire.messages.operating import Leave
from eventcloud.wire.messages.publishing import ReadHistory
from eventcloud.wire.messages.reading import SparqlText
from eventcloud.wire.messages.records import ImportRecords
from tests.cli.processes import CommandLine

ALLOWED, UNKNOWN, FORBIDDEN = "allowed", 401, 403
GRAPH, TRIPLE = "urn:table:graph", "<urn:s> <urn:p> <urn:o> ."
QUERY = "SELECT ?s { ?s <urn:p> ?o }"
INSERT = f"INSERT DATA {{ GRAPH <{GRAPH}> {{ <urn:s> <urn:p> [] }} }}"
MODIFY = f"WITH <{GRAPH}> INSERT {{ ?s ?p [] }} WHERE {{ ?s ?p <urn:o> }}"
NAME = "the holder's own"


def in_session(work):
    def run(cloud):
        session = cloud._session
        with suppress(InputError):  # it was let in, and then found to be pointless
            session.loop.block(partial(work, session))

    return run


def publish(cloud):
    with cloud.publisher(NAME) as publisher:
        publisher.publish(TRIPLE, format="turtle", graph=GRAPH)


def commit(cloud):
    with cloud.space(GRAPH).transaction() as t:
        t.write(TRIPLE, format="turtle", lease="1h")


async def back_up_and_restore(session):
    with tempfile.TemporaryDirectory() as folder:
        await backup.backup(session, Path(folder), lambda *_: None)
        await backup.restore(session, Path(folder), lambda *_: None)


# The rights, whether it changes GRAPH, and how it is done.
CALLS = {
    "get": ("read", False, lambda c: list(c.putget().get())),
    "count": ("read", False, lambda c: c.putget().count()),
    "contains": ("read", False, lambda c: c.putget().contains(graph=GRAPH)),
    "versions": ("read", False, lambda c: c.putget().versions(GRAPH)),
    "past": ("read", False, lambda c: c.putget().count(graph=GRAPH, at="2100-01-01T00:00Z")),
    "graph names": ("read", False, in_session(lambda s: Store(s).graph_names())),
    "query": ("read", False, lambda c: c.putget().query(QUERY)),
    "explain": ("read", False, in_session(lambda s: Store(s).explain(SparqlText(QUERY)))),
    "verify": ("read", False, in_session(lambda s: s.call(ReadHistory(NAME, 0)))),
    "status": ("read", False, lambda c: c.status()),
    "put": ("write", True, lambda c: c.putget().put(TRIPLE, format="turtle", graph=GRAPH)),
    "insert": ("write", True, lambda c: c.putget().update(INSERT)),
    "drop": ("write", True, lambda c: c.putget().update(f"DROP GRAPH <{GRAPH}>")),
    "modify": ("read write", True, lambda c: c.putget().update(MODIFY)),
    "delete": ("read write", False, lambda c: c.putget().delete(graph=GRAPH)),
    "publish": ("write", True, publish),
    "subscribe": ("subscribe", False, lambda c: c.subscriber().subscribe(QUERY)),
    "replay": ("subscribe", False, lambda c: c.subscriber().subscribe(QUERY, since="start")),
    "resume": ("subscribe", False, lambda c: c.subscriber().subscribe(QUERY, name=NAME)),
    "unsubscribe": ("subscribe", False, lambda c: c.subscriber().unsubscribe(NAME)),
    "subscriptions": ("subscribe|read", False, lambda c: c.subscriptions()),
    "live": ("read subscribe", False, lambda c: c.subscriber().live(QUERY).receive(30)),
    "space commit": ("write", True, commit),
    "space take": ("read write", True, lambda c: c.space(GRAPH).take()),
    "space advertise": ("write", True, lambda c: c.space(GRAPH).advertise()),
    "space delete": ("read write", True, lambda c: c.space(GRAPH).delete()),
    "space writer": ("read", True, lambda c: c.space(GRAPH).writer_of(("urn:s", "a", "urn:o"))),
    "spaces": ("read", False, lambda c: c.spaces()),
    "settings": ("admin", True, lambda c: c.settings(lease_s=31)),
    "apply": ("admin", True, lambda c: c.apply("")),
    "export": ("admin", True, lambda c: c.export()),
    "revoke": ("admin", True, in_session(lambda s: operations.revoke(s, "0123"))),
    "leave": ("admin", True, in_session(lambda s: s.call(Leave("nobody")))),
    "recover": ("admin", True, in_session(lambda s: operations.recover(s, "nowhere"))),
    "backup": ("admin", True, in_session(back_up_and_restore)),
    "restore": ("admin", True, in_session(lambda s: s.call(ImportRecords("mail", b"\x80")))),
}

RDF = {"content": TRIPLE, "headers": {"content-type": "text/turtle"}}
ASKING = {"params": {"query": QUERY}}
SPAN = {"from": "2026-01-01T00:00:00Z", "to": "2026-01-02T00:00:00Z"}
JOINING = "ASK { ?s ?p ?o GRAPH <urn:rooms> { ?s ?p [] } }"
OWN = f"/subscriptions/{NAME}"
ROUTES = {
    "GET /sparql": ("read", False, ASKING),
    "GET /sparql/": ("read", False, ASKING),
    "GET /query": ("read", False, ASKING),
    "POST /query": ("read", False, {"data": {"query": QUERY}}),
    "POST /sparql": ("write", True, {"data": {"update": INSERT}}),
    "POST /update": ("read write", True, {"data": {"update": MODIFY}}),
    f"GET /graphs?graph={GRAPH}": ("read", False, {}),
    f"POST /graphs?graph={GRAPH}": ("write", True, RDF),
    f"PUT /graphs?graph={GRAPH}": ("read write", True, RDF),
    f"DELETE /graphs?graph={GRAPH}": ("read write", False, {}),
    "POST /graphs": ("write", True, RDF),
    "PUT /graphs/direct": ("read write", True, RDF),
    f"POST /events?source={NAME}&graph={GRAPH}": ("write", True, RDF),
    "GET /subscribe": ("subscribe", False, ASKING),
    "GET /subscriptions": ("subscribe|read", False, {}),
    "POST /subscriptions": ("subscribe", False, {"json": {"query": QUERY}}),
    f"GET {OWN}": ("subscribe", False, {}),
    f"PUT {OWN}": ("subscribe", False, {"json": {"query": QUERY, "mode": "signal"}}),
    f"POST {OWN}/ack": ("subscribe", False, {"json": {"offset": 0}}),
    f"POST {OWN}-group/pull": ("subscribe", False, {}),
    f"POST {OWN}-group/done": ("subscribe", False, {"json": {"batch": "old-0"}}),
    f"POST {OWN}-group/release": ("subscribe", False, {"json": {"batch": "old-1"}}),
    f"POST {OWN}-group/renew": ("subscribe", False, {"json": {"batch": "old-1"}}),
    f"GET {OWN}/why": ("subscribe", False, {}),
    f"POST {OWN}-counts/recompute": ("admin", False, {"params": SPAN}),
    "POST /match": ("read", False, RDF | {"params": {"query": JOINING}}),
    f"DELETE {OWN}": ("subscribe", False, {}),
    "GET /status": ("read", False, {}),
    "GET /sources": ("read|write", False, {}),
    "GET /settings": ("admin", False, {}),
    "GET /control": ("admin", False, {}),
    "GET /setup": ("admin", False, {}),
    "PUT /setup": ("admin", True, {"content": ""}),
    "GET /dead-letters": ("read", False, {}),
    "DELETE /dead-letters": ("read", False, {}),
    "POST /dead-letters/retry": ("admin", False, {}),
    "GET /metrics": ("read", False, {}),
    "GET /console/activity": ("subscribe|read|write", False, {}),
}
PUBLIC = {"/", "/console/{file}"}


class Trial:
    def __init__(self, cloud):
        self.cloud, self.holder = cloud, uuid.uuid4().hex
        self.token = cache(partial(cloud.token, holder=self.holder))
        self.foreign, self.revoked = cloud.foreign_token(), cloud.token(holder=self.holder)
        self.opened_before_revocation = cloud.connect(self.revoked)
        cloud.revoke(self.revoked)
        self.owner = cloud.connect(self.token())
        self.owner.subscriber().subscribe(QUERY, name=f"{NAME}-group", group=True).close()
        counts = "CONSTRUCT { [] <urn:n> ?n } { SELECT (COUNT(*) AS ?n) { ?s <urn:at> ?t } }"
        options = {"window": "1h", "time_property": "urn:at", "publish_as": self.holder}
        self.owner.subscriber().subscribe(
            counts, name=f"{NAME}-counts", replace=True, **options
        ).close()
        self.http = httpx.Client(base_url=cloud.url, verify=cloud.https_context(), trust_env=False)

    def close(self):
        for each in self.http, self.owner, self.opened_before_revocation:
            each.close()

    def run(self, needs, changes_graph, attempt):
        self.owner.putget().put(TRIPLE, format="turtle", graph=GRAPH)
        self.owner.subscriber().subscribe(QUERY, name=NAME, replace=True).close()
        before = self._holdings()
        assert [attempt(each) for each in ("", self.foreign, self.revoked)] == [UNKNOWN] * 3
        for needed in needs.split():
            if others := [r for r in ("read", "write", "subscribe") if r not in needed.split("|")]:
                assert attempt(self.token(*others)) == FORBIDDEN, others
        if changes_graph:
            assert attempt(self.token(prefixes=("urn:elsewhere:",))) == FORBIDDEN
        assert self._holdings() == before
        assert attempt(self.token(*(each.split("|")[0] for each in needs.split()))) == ALLOWED

    def _holdings(self):
        operator = self.cloud.operator
        durable = {(s["name"], s["mode"]) for s in operator.subscriptions() if s["durable"]}
        return set(operator.putget().get()), durable, operator.settings()


@pytest.fixture(scope="module")
def trial(guarded):
    with closing(Trial(guarded)) as trial:
        yield trial


@pytest.mark.parametrize("name", CALLS)
def test_in_python(trial, name):
    *needs, call = CALLS[name]

    def attempt(token):
        try:
            with trial.cloud.connect(token) as cloud:
                call(cloud)
        except AccessError as error:
            return UNKNOWN if isinstance(error, AuthenticationError) else FORBIDDEN
        return ALLOWED

    with pytest.raises(AuthenticationError):
        call(trial.opened_before_revocation)
    trial.run(*needs, attempt)


@pytest.mark.parametrize("route", ROUTES)
def test_over_http(trial, route):
    *needs, options = ROUTES[route]

    def attempt(token):
        headers = options.get("headers", {}) | (
            {"authorization": f"Bearer {token}"} if token else {}
        )
        with trial.http.stream(*route.split(" ", 1), **options | {"headers": headers}) as answer:
            is_expired = route.endswith("/renew") and answer.status_code == 409  # but it was let in
            return ALLOWED if answer.is_success or is_expired else answer.status_code

    trial.run(*needs, attempt)


def test_over_the_websocket(trial):
    def attempt(token):
        request = {"sparql": QUERY} | ({"authorization": f"Bearer {token}"} if token else {})
        socket.send(json.dumps({"subscribe": request}))
        answer = json.loads(socket.recv(30))
        return ALLOWED if "notification" in answer else answer["status_code"]

    url = f"{trial.cloud.url.replace('https', 'wss')}/subscribe"
    with connect(url, ssl=trial.cloud.https_context(), proxy=None) as socket:
        trial.run("read subscribe", False, attempt)


def test_on_the_command_line(trial, tmp_path):
    def attempt(token):
        keys = {"EVENTCLOUD_KEYS": str(trial.cloud.ca), "EVENTCLOUD_TOKEN": token}
        process = cli.start("count", env=keys)
        stdout, stderr = process.communicate(timeout=60)
        assert bool(stdout) != bool(process.returncode)
        assert not token or token not in stderr
        return ALLOWED if stdout else FORBIDDEN if "read right" in stderr else UNKNOWN

    with CommandLine(trial.cloud.address, tmp_path) as cli:
        trial.run("read", False, attempt)


def test_the_table_has_every_route():
    paths = [route.split(" ", 1)[1].partition("?")[0] for route in ROUTES]
    for route in (route for feature in _FEATURES for route in feature.ROUTES):
        if route.path not in PUBLIC and not isinstance(route, WebSocketRoute):
            assert any(map(route.path_regex.fullmatch, paths)), route.path
