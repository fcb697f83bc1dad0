import json
import shutil
import struct
import subprocess
import uuid
from pathlib import Path
from socket import create_connection

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from eventcloud.limits import MIB
from tests.cli.processes import PATIENCE_S, wait_until

NODE = Path(__file__).parent / "node"


@pytest.fixture
def socket(gateway):
    with connect(f"ws://{gateway.address}/subscribe", proxy=None) as opened:
        yield opened


def ask(socket, message):
    socket.send(message if isinstance(message, str | bytes) else json.dumps(message))
    return json.loads(socket.recv(PATIENCE_S))


def result(*values):
    bindings = [{"v": {"type": "literal", "value": value}} for value in values]
    return {"head": {"vars": ["v"]}, "results": {"bindings": bindings}}


def test_the_javascript_client_works_unchanged(gateway):
    if not shutil.which("node") or not (NODE / "node_modules").is_dir():
        pytest.skip(f"needs node, and `npm install` in {NODE}")
    port, predicate = gateway.address.rpartition(":")[2], f"<urn:{uuid.uuid4().hex}>"
    command = [shutil.which("node"), NODE / "sepa_client.js", port, predicate]
    done = subprocess.run(command, capture_output=True, timeout=PATIENCE_S, env={})
    assert json.loads(done.stdout or "null") == {
        "first": [0, ["old"], []],
        "second": [1, ["new"], ["old"]],
        "refusal": [400, "mistaken"],
        "queried": ["new"],
    }, done.stderr


def test_a_socket_carries_many_subscriptions_until_each_is_ended(socket, cli, shared_cloud):
    store, query = shared_cloud.putget(), cli.values_query
    store.put(cli.events([1]))
    first = ask(socket, {"subscribe": {"sparql": query, "alias": "a"}})["notification"]
    second = ask(socket, {"subscribe": {"sparql": query}})["notification"]
    assert first == {
        "spuid": first["spuid"],
        "alias": "a",
        "sequence": 0,
        "addedResults": result("1"),
        "removedResults": result(),
    }
    ending = {"spuid": first["spuid"]}
    assert ask(socket, {"unsubscribe": ending}) == {"unsubscribed": ending}
    store.put(cli.events([2]))
    assert json.loads(socket.recv(PATIENCE_S))["notification"] == {
        "spuid": second["spuid"],
        "sequence": 1,
        "addedResults": result("2"),
        "removedResults": result(),
    }
    assert ask(socket, {"unsubscribe": ending})["status_code"] == 400
    socket.close()
    wait_until(lambda: query not in [each["query"] for each in shared_cloud.subscriptions()])


def test_a_subscription_may_name_its_dataset(socket, cli, shared_cloud):
    shared_cloud.putget().put(cli.events([1, 2]))
    request = {"sparql": cli.values_query, "default-graph-uri": [f"urn:{cli.name}:2"]}
    assert ask(socket, {"subscribe": request})["notification"]["addedResults"] == result("2")


@pytest.mark.parametrize(
    ("message", "alias", "cause"),
    [
        ("{", None, "not JSON"),
        (b"\xff", None, "not JSON"),
        ("[" * 100_000, None, "not JSON"),
        ("[]", None, "malformed"),
        ("{}", None, "a request is"),
        ({"subscribe": {"alias": "a"}}, "a", "sparql"),
        ({"subscribe": {"sparql": "SELECT", "alias": "b"}}, "b", "line 1"),
        ({"subscribe": {"sparql": "DESCRIBE <urn:a>", "alias": "c"}}, "c", "DESCRIBE"),
    ],
    ids=range(8),
)
def test_a_bad_request_is_refused_and_the_socket_goes_on(socket, message, alias, cause):
    refusal = ask(socket, message)
    assert (refusal["status_code"], refusal.get("alias")) == (400, alias)
    assert refusal["error"] == "invalid_request"
    assert cause in refusal["error_description"]
    assert "notification" in ask(socket, {"subscribe": {"sparql": "ASK { <urn:no> ?p ?o }"}})


def test_a_foreign_page_gets_no_socket(gateway):
    with pytest.raises(InvalidStatus, match="403"):
        connect(f"ws://{gateway.address}/subscribe", origin="http://other.test", proxy=None)


@pytest.fixture
def bare(gateway):
    """A WebSocket that reads nothing after the handshake, not even a Close."""
    with create_connection(gateway.address.split(":"), PATIENCE_S) as connection:
        connection.sendall(
            b"GET /subscribe HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\n"
            b"Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAA\r\n"
            b"Sec-WebSocket-Extensions: permessage-deflate\r\n\r\n"
        )
        answer = connection.recv(4096)
        assert answer.startswith(b"HTTP/1.1 101")
        assert b"deflate" not in answer
        yield connection


def frame_head(size):
    length = struct.pack("!BH", 254, size) if size < 1 << 16 else struct.pack("!BQ", 255, size)
    return b"\x81" + length + bytes(4)


def frame(message):
    data = json.dumps(message).encode().ljust(126)
    return frame_head(len(data)) + data


def test_an_oversized_message_ends_the_connection(bare):
    with pytest.raises(ConnectionError):
        bare.sendall(frame_head(1 << 40) + bytes(64 * MIB))


def test_a_stalled_reader_is_not_listened_to_and_leaves_nothing(bare, cli, shared_cloud):
    shared_cloud.putget().put(f'<urn:s> <urn:{cli.name}> "{"x" * MIB}" .')
    query = f"SELECT ?v {{ ?s <urn:{cli.name}> ?v VALUES ?n {{ 1 2 3 4 5 6 7 8 9 10 11 12 }} }}"
    bare.sendall(frame({"subscribe": {"sparql": query}}))
    assert bare.recv(1)
    bare.settimeout(0.5)
    with pytest.raises(TimeoutError):
        bare.sendall(frame({"subscribe": {"sparql": "x" * 2 * MIB}}) * 32)
    bare.close()
    wait_until(lambda: query not in [each["query"] for each in shared_cloud.subscriptions()])
    shared_cloud.putget().delete(predicate=f"urn:{cli.name}")


def test_what_a_socket_holds_of_its_requests_is_bounded(socket):
    query = "ASK { <urn:no> ?p ?o }"
    refusal = ask(socket, {"subscribe": {"sparql": query, "alias": "a" * 2000}})
    assert (refusal["status_code"], len(refusal["alias"])) == (400, 1024)
    padded = json.dumps({"subscribe": {"sparql": query}}).ljust(4 * MIB)
    spuids = [ask(socket, padded)["notification"]["spuid"] for _ in range(4)]
    assert ask(socket, padded)["status_code"] == 413
    ask(socket, {"unsubscribe": {"spuid": spuids[0]}})
    wait_until(lambda: "notification" in ask(socket, padded))
