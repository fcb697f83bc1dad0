"""/subscriptions, and webhooks to receivers on loopback."""

import base64
import hmac
import json
import queue
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

import pytest
import trio

from eventcloud.proxies.connection.session import open_session
from eventcloud.proxies.subscribing.listener import Listener
from eventcloud.wire.messages.webhooks import Webhook
from tests.cli.processes import PATIENCE_S, wait_until
from tests.proxies.gateway.running import running_gateway
from tests.proxies.gateway.streams import Topic, event_stream, offset_of, value_of
from tests.secure import secure_cloud


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}/hook"
        self.calls = queue.Queue()
        self.statuses = []
        """The next answers. After them come 200s."""
        self.location = self.url
        self.retry_after = None

    def next(self):
        return self.calls.get(timeout=PATIENCE_S)

    def values(self, count):
        return [value_of(json.loads(self.next()[1])) for _ in range(count)]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.send_response(self.server.statuses.pop(0) if self.server.statuses else 200)
        self.server.calls.put((self.headers, body))
        self.send_header("Location", self.server.location)
        if self.server.retry_after:
            self.send_header("Retry-After", self.server.retry_after)
        self.send_header("Set-Cookie", "visitor=1")
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def receiving():
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def receiver():
    with receiving() as server:
        yield server


@pytest.fixture
def topic(shared_cloud):
    return Topic(shared_cloud)


def test_a_subscription_from_its_making_to_its_removal(gateway, topic):
    http, name = gateway.http, f"{topic.name}/é ?#%<b>/ack"
    made = http.post("/subscriptions", data={"name": name, "query": topic.query})
    place = made.headers["location"]
    assert (made.status_code, place) == (201, f"/subscriptions/{quote(name, safe='')}")
    assert http.post("/subscriptions", json={"name": name, "query": topic.query}).status_code == 200
    topic.publish("abc")
    assert http.post(f"{place}/ack", json={"offset": 2}).status_code == 204
    assert http.post(f"{place}/ack?offset=4").status_code == 409
    assert [http.get(place).json()] == topic.subscriptions()
    assert topic.subscriptions()[0] in http.get("/subscriptions").json()
    with event_stream(gateway, name=name) as events:
        assert offset_of(next(events)) == 3
    other = {"name": name, "query": topic.query, "mode": "signal"}
    assert http.post("/subscriptions", json=other).status_code == 409
    assert http.put(place, json=other).json()["mode"] == "signal"
    assert http.delete(f"{place}%0A").status_code == 404
    assert http.delete("/subscriptions", params={"name": name}).status_code == 204
    assert http.get(place).status_code == http.delete(place).status_code == 404


def test_bad_requests_make_nothing(gateway, topic, receiver):
    good = {"name": topic.name, "query": topic.query}
    for request, status, cause in [
        ({"json": {"name": "x"}}, 400, "needs a query"),
        ({"json": [good]}, 400, "JSON object"),
        ({"content": b'{"query": "\\ud800"}'}, 400, "JSON object"),
        ({"content": b"x", "headers": {"content-type": "text/turtle"}}, 415, "application/json"),
        ({"content": b'{"context": {"a":' + b"[" * 100_000}, 400, "JSON object"),
        ({"json": good | {"context": '{"rates": {"\\ud800": "1 m"}}'}}, 400, "not valid JSON"),
        ({"json": good | {"name": 7}}, 400, "name"),
        ({"json": good | {"name": ""}}, 400, "cannot name"),
        ({"json": good | {"replace": "perhaps"}}, 400, "replace"),
        ({"json": good | {"secret": "s"}}, 400, "needs a webhook"),
        ({"json": good | {"webhook": receiver.url}}, 403, "--allow-webhook"),
        ({"json": good | {"webhook": f"ftp://{receiver.host}/"}}, 400, "http and https"),
        ({"json": good | {"webhook": f"http://me@{receiver.host}/"}}, 400, "user name"),
        ({"json": good | {"webhook": f"{receiver.url}\r\nA: b"}}, 400, "printable"),
        ({"json": good | {"webhook": receiver.url, "secret": "whsec_!"}}, 400, "base64"),
        ({"json": good | {"webhook": receiver.url, "secret": "my secret"}}, 400, "base64"),
    ]:
        answer = gateway.http.post("/subscriptions", **request)
        assert (answer.status_code, cause in answer.text) == (status, True), answer.text
    assert not topic.subscriptions()


def test_calls_are_signed_retried_in_order_and_kept_to_allowed_hosts(
    shared_cloud, topic, receiver, tmp_path, monkeypatch
):
    async def attach_directly(url):
        async with open_session(shared_cloud.address) as session:
            attachment = Webhook("webhook", url, "secret").to_attachment()
            await Listener(session).subscribe(
                topic.query, name=f"{topic.name}-direct", attachment=attachment
            )

    with receiving() as forbidden:
        trio.run(attach_directly, forbidden.url)
        receiver.statuses, receiver.location = [200, 500, 307], forbidden.url
        monkeypatch.setenv("HTTP_PROXY", f"http://{forbidden.host}")
        flags = "--allow-webhook", receiver.host
        with running_gateway(shared_cloud.address, tmp_path, *flags) as gateway:
            wanted = {"name": topic.name, "query": topic.query, "webhook": f"{receiver.url}?k=hush"}
            secret = gateway.http.post("/subscriptions", json=wanted).json()["secret"]
            again = gateway.http.post("/subscriptions", json=wanted)
            topic.publish("abc")
            calls = [receiver.next() for _ in range(5)]
            wait_until(lambda: topic.subscriptions()[0]["acked"] == 3)
            shown = again.text + gateway.http.get("/subscriptions").text + gateway.log.read_text()
            assert gateway.http.get("/subscribe", params={"name": topic.name}).status_code == 409
        assert forbidden.calls.empty()
    assert [value_of(json.loads(body)) for _, body in calls] == list("abbbc")
    assert len({headers["webhook-id"] for headers, _ in calls}) == 3
    for headers, body in calls:
        signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
        digest = hmac.digest(base64.b64decode(secret.removeprefix("whsec_")), signed, "sha256")
        assert headers["webhook-signature"] == f"v1,{base64.b64encode(digest).decode()}"
        assert "cookie" not in headers
    assert receiver.url in shown
    assert shown.count(f"{topic.name}-direct' is not served here") == 1
    assert secret not in shown
    assert "hush" not in shown


def test_one_gateway_delivers_and_another_follows_its_death(
    shared_cloud, topic, receiver, tmp_path
):
    start = shared_cloud.address, tmp_path, "--allow-webhook", receiver.host
    with running_gateway(*start) as first:
        wanted = {"name": topic.name, "query": topic.query, "webhook": receiver.url}
        first.http.post("/subscriptions", json=wanted).raise_for_status()
        topic.publish("a")
        assert receiver.values(1) == ["a"]
        with running_gateway(*start):
            receiver.statuses = [503] * 2  # long enough for both to be trying, if both would
            topic.publish("bc")
            assert receiver.values(4) == list("bbbc")
            wait_until(lambda: topic.subscriptions()[0]["acked"] == 3)
            first.process.kill()
            topic.publish("de")
            assert receiver.values(2) == list("de")
    assert receiver.calls.empty()


def test_revoking_a_token_stops_its_webhook_and_its_stream(receiver, tmp_path):
    with secure_cloud(tmp_path, peers=1) as cloud:
        flags = "--keys", str(cloud.keys), "--allow-webhook", receiver.host
        topic, tokens = Topic(cloud.operator), {"kept": cloud.token("subscribe")}
        tokens["lost"] = cloud.token("subscribe", holder="ann")
        kept, lost = ({"Authorization": f"Bearer {token}"} for token in tokens.values())
        with running_gateway(
            cloud.address, tmp_path, *flags, verify=cloud.https_context()
        ) as gateway:

            def make(name, headers):
                wanted = {"query": topic.query, "webhook": receiver.url}
                return gateway.http.put(f"/subscriptions/{name}", json=wanted, headers=headers)

            def called():
                body = json.loads(receiver.next()[1])
                return body["subscription"], value_of(body)

            assert make("lost", {}).status_code == 401
            assert make("lost", lost).status_code == 201
            assert make("lost", kept).status_code == 403
            topic.publish("a")
            assert called() == ("lost", "a")
            wait_until(lambda: topic.subscriptions()[0]["acked"] == 1)
            with event_stream(gateway, headers=lost, query=topic.query) as events:
                cloud.revoke(tokens["lost"])
                (last,) = events
            assert (last["event"], "revoked" in last["data"]["error"]) == ("error", True)
            assert make("kept", kept).status_code == 201
            topic.publish("b")
            while called() != ("kept", "b"):  # by then the gateway has seen the revocation
                pass
            topic.publish("cd")
            assert [called(), called()] == [("kept", "c"), ("kept", "d")]
            assert receiver.calls.empty()
