"""The gateway as a server: its guards, its limits, its log, its start and its end."""

import gzip
import json
import socket
from contextlib import contextmanager
from pathlib import Path

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from eventcloud.errors import UnavailableError
from eventcloud.proxies.connection.session import open_session
from eventcloud.proxies.gateway import sessions
from eventcloud.proxies.gateway.config import GatewayConfig
from eventcloud.waiting import background_tasks
from eventcloud.wire.transport.addresses import split_address
from tests.cli.processes import PATIENCE_S, CommandLine, wait_until
from tests.proxies.gateway.running import running_gateway
from tests.secure import secure_cloud

ASK = "/sparql?query=ASK{}"
FRIEND = "https://app.example"
ENDLESS = "SELECT*{" + "".join(f"VALUES?{v}{{1+2+3+4+5+6+7+8+9}}" for v in "abcdefghij") + "}"


@contextmanager
def raw(gateway, request_line, *headers):
    with socket.create_connection(split_address(gateway.address), PATIENCE_S) as connection:
        head = [f"{request_line} HTTP/1.1", f"Host: {gateway.address}", *headers, "", ""]
        connection.sendall("\r\n".join(head).encode())
        yield connection


def status_on(connection):
    return int(connection.recv(12, socket.MSG_WAITALL).split()[1])


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "localhost:1"}, 200),
        ({"host": "rebound.example"}, 403),
        ({"host": "rebound.example", "origin": "http://rebound.example"}, 403),
        ({"host": "localhost:1", "origin": "http://localhost:1"}, 200),
        ({"host": "localhost:1", "origin": "http://localhost:2"}, 403),
        ({"origin": "null"}, 403),
        ({"sec-fetch-site": "same-origin"}, 200),
        ({"sec-fetch-site": "same-site"}, 403),
        ({"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}, 403),
    ],
)
def test_foreign_pages_are_kept_out(gateway, headers, status):
    response = gateway.http.get(ASK, headers=headers)
    assert response.status_code == status
    assert "access-control-allow-origin" not in response.headers


def test_a_foreign_page_gets_no_websocket(gateway):
    with pytest.raises(InvalidStatus, match="403"):
        connect(f"ws://{gateway.address}/subscribe", origin=FRIEND, proxy=None)


def test_http2_is_not_offered(gateway):
    with raw(gateway, "GET /healthz", "Connection: Upgrade", "Upgrade: h2c") as connection:
        assert status_on(connection) == 200


def test_a_body_past_the_limit_is_refused_before_it_is_read(gateway):
    huge = "Content-Length: 99999999999", "Expect: 100-continue"
    with raw(gateway, "POST /events?source=s", *huge) as connection:
        assert status_on(connection) == 413
    with raw(gateway, "POST /events?source=s", "Content-Length: 1", huge[1]) as connection:
        assert status_on(connection) == 100

    direct = "Content-Type: application/sparql-query"
    with raw(gateway, "POST /sparql", direct, "Transfer-Encoding: chunked") as connection:
        connection.sendall(b"ffffffff\r\n" + b" " * 2**23)
        assert status_on(connection) == 413

    headers = {"content-type": "application/sparql-query", "content-encoding": "gzip"}
    zipped = gateway.http.post("/sparql", headers=headers, content=gzip.compress(b" " * 2**22))
    assert zipped.status_code == 413


@pytest.fixture
def port():
    """Ours throughout, and dead until a peer listens on it."""
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


def test_it_outlives_its_cloud_and_stops_with_a_stalled_reader(tmp_path, port):
    flags = "--timeout=0.2", f"--allow-origin={FRIEND}/", "--log-format=json"
    with running_gateway(f"127.0.0.1:{port}", tmp_path, *flags) as gateway:
        http = gateway.http
        away = http.get(ASK, headers={"origin": FRIEND})
        assert (away.status_code, away.headers["access-control-allow-origin"]) == (503, FRIEND)
        assert http.get("/healthz").status_code == 503
        preflight = {"origin": FRIEND, "access-control-request-method": "PUT"}
        assert http.options("/graphs", headers=preflight).is_success
        assert http.get("/a%0Ab?secret").status_code == 404

        with CommandLine("", tmp_path) as command_line:
            command_line.serve("peer", f"--listen=127.0.0.1:{port}", "--data=peer", "--create")
            wait_until(lambda: http.get("/healthz").is_success)
            with raw(gateway, f"GET /sparql?query={ENDLESS}") as stalled:
                assert status_on(stalled) == 200
                assert http.get(ASK).json()["boolean"]
                gateway.process.terminate()
                assert gateway.process.wait(PATIENCE_S) == 0

    records = [json.loads(line) for line in gateway.log.read_text().splitlines()]
    assert [r["path"] for r in records if r.get("status") == 404] == ["/a%0Ab"]
    assert "secret" not in gateway.log.read_text()


def test_with_keys_it_speaks_https_and_passes_tokens_on(tmp_path):
    with (
        secure_cloud(tmp_path, peers=1) as cloud,
        running_gateway(
            cloud.address, tmp_path, f"--keys={cloud.keys}", verify=cloud.https_context()
        ) as gateway,
    ):
        writer = cloud.token("write", holder="writer", prefixes=["urn:mine:"])
        other = cloud.token("read", "write", holder="other")

        def post(token, graph):
            headers = {"authorization": f"Bearer {token}", "idempotency-key": graph}
            path = f"/events?source=s&graph={graph}"
            return gateway.http.post(path, headers=headers, content="[] a 1 .").status_code

        assert gateway.http.get("/healthz").status_code == 200
        assert gateway.http.get(ASK).status_code == 401
        assert gateway.http.get(ASK, auth=("anyone", other)).status_code == 200
        assert gateway.http.get(ASK, auth=("anyone", writer)).status_code == 403
        assert post(cloud.foreign_token(), "urn:mine:1") == 401
        assert post(writer, "urn:mine:1") == 200
        assert post(writer, "urn:theirs:1") == 403
        assert post(other, "urn:mine:1") == 403
        put = {"content": "[] a 1 .", "auth": ("", writer)}
        assert gateway.http.post("/graphs?graph=urn:theirs:1", **put).status_code == 403
        assert gateway.http.post("/graphs?graph=urn:mine:2", **put).status_code == 204
        reader, both = cloud.token("read"), cloud.token("read", "write", prefixes=["urn:mine:"])
        for method, token, target, status in [
            ("DELETE", both, "default", 403),
            ("DELETE", both, "graph=urn:theirs:1", 403),
            ("PUT", both, "graph=urn:theirs:1", 403),
            ("POST", both, "default", 403),
            ("PUT", reader, "graph=urn:mine:9", 403),
            ("DELETE", reader, "default", 403),
            ("DELETE", both, "graph=urn:mine:9", 404),
            ("PUT", both, "graph=urn:mine:9", 204),
            ("DELETE", other, "default", 204),
        ]:
            answer = gateway.http.request(method, f"/graphs?{target}", auth=("", token))
            assert answer.status_code == status, (method, target, answer.text)
        cloud.revoke(writer)
        assert post(writer, "urn:mine:3") == 401
        assert cloud.operator.putget().count() == 2
    assert writer not in gateway.log.read_text()


def test_it_will_not_listen_beyond_loopback_without_keys(offline):
    assert "--insecure" in offline.refusal("gateway", "--listen", "0.0.0.0:0")


async def test_sessions_are_shared_and_bounded(shared_cloud, monkeypatch):
    monkeypatch.setattr(sessions, "MAX_SESSIONS", 2)
    monkeypatch.setattr(sessions, "open_session", lambda address, *_, **__: open_session(address))
    async with background_tasks() as tasks:
        pool = sessions.Gateway(GatewayConfig("", shared_cloud.address, Path("keys")), tasks)
        async with pool.session(None, token="a") as first:
            async with pool.session(None, token="b") as second:
                with pytest.raises(UnavailableError, match="in use"):
                    await pool.session(None, token="c").__aenter__()
            async with pool.session(None, token="c"), pool.session(None, token="a") as again:
                assert again is first
                assert (first.closed, second.closed) == (False, True)
