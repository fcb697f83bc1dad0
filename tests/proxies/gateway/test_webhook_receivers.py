"""What receivers of webhooks can rely on: their libraries, 410, Retry-After, and no losses."""

import base64
import json

import httpx
import pytest
import standardwebhooks
import trio

from eventcloud.errors import InputError, SubscriptionError
from eventcloud.proxies.connection.session import open_session
from eventcloud.proxies.subscribing.listener import Listener
from tests.cli.processes import PATIENCE_S, wait_until
from tests.proxies.gateway.running import running_gateway
from tests.proxies.gateway.streams import Topic
from tests.proxies.gateway.test_webhooks import receiving

SECRET = base64.b64encode(bytes(range(24))).decode()


@pytest.fixture(scope="module")
def receiver():
    with receiving() as server:
        yield server


@pytest.fixture(scope="module")
def gateway(shared_cloud, receiver, tmp_path_factory):
    start = shared_cloud.address, tmp_path_factory.mktemp("hooks"), "--allow-webhook", receiver.host
    with running_gateway(*start) as running:
        yield running


@pytest.fixture
def topic(shared_cloud, receiver):
    topic = Topic(shared_cloud)
    yield topic
    shared_cloud.subscriber().unsubscribe(topic.name)
    receiver.statuses, receiver.retry_after = [], None
    while not receiver.calls.empty():
        receiver.next()


def give_webhook(gateway, topic, receiver, **more):
    wanted = {"query": topic.query, "webhook": receiver.url} | more
    return gateway.http.put(f"/subscriptions/{topic.name}", json=wanted).raise_for_status().json()


def attach(cloud, topic, url, secret="secret"):
    """As an earlier gateway, now down, left it."""

    async def subscribe():
        async with open_session(cloud.address) as session:
            attachment = json.dumps(["webhook", url, secret]).encode()
            await Listener(session).subscribe(topic.query, name=topic.name, attachment=attachment)

    trio.run(subscribe)


@pytest.mark.parametrize("secret", [None, SECRET, f"whsec_{SECRET}"])
def test_the_library_verifies_a_call(gateway, topic, receiver, secret):
    secret = give_webhook(gateway, topic, receiver, secret=secret).get("secret", secret)
    topic.publish("é")
    headers, body = receiver.next()
    assert standardwebhooks.Webhook(secret).verify(body, dict(headers))["offset"] == 1


def test_a_secret_that_was_stored_as_text_signs_as_it_did(gateway, shared_cloud, topic, receiver):
    attach(shared_cloud, topic, receiver.url, "password")
    assert "secret" not in give_webhook(gateway, topic, receiver)
    topic.publish("a")
    headers, body = receiver.next()
    assert standardwebhooks.Webhook(b"password").verify(body, dict(headers))["offset"] == 1


def test_410_stops_the_calls_and_keeps_the_notifications(gateway, topic, receiver):
    give_webhook(gateway, topic, receiver)
    receiver.statuses = [410]
    topic.publish("ab")
    assert receiver.values(1) == ["a"]
    wait_until(lambda: topic.subscriptions()[0]["error"] or not receiver.calls.empty())
    assert receiver.calls.empty()
    (listed,) = topic.subscriptions()
    assert ("410" in listed["error"], listed["lag"]) == (True, 2)
    assert give_webhook(gateway, topic, receiver)["error"] is None
    assert receiver.values(2) == ["a", "b"]


def test_the_next_call_waits_for_retry_after(gateway, topic, receiver):
    give_webhook(gateway, topic, receiver)
    topic.publish("a")
    assert receiver.values(1) == ["a"]
    wait_until(lambda: topic.subscriptions()[0]["acked"] == 1)
    receiver.statuses, receiver.retry_after = [429], "2"
    topic.publish("b")
    first, second = (int(receiver.next()[0]["webhook-timestamp"]) for _ in range(2))
    assert second - first >= 2


@pytest.mark.parametrize(
    ("headers", "expected_s"),
    [
        ({}, 0),
        ({"retry-after": "120"}, 120),
        ({"retry-after": "9" * 5000}, 86400),
        ({"retry-after": "-5"}, 0),
        ({"retry-after": "nan"}, 0),
        ({"retry-after": "Thu, 01 Jan 1970 00:20:00 GMT"}, 200),
        ({"retry-after": "Thu Jan  1 00:20:00 1970"}, 200),
        ({"retry-after": "Thu, 01 Jan 1970 00:00:01 GMT"}, 0),
        ({"retry-after": "Thu, 01 Jan 99999999999 00:00:01 GMT"}, 0),
        ({"retry-after": "1 Jan 2030 00:00:30 GMT", "date": "1 Jan 2030 00:00:00 GMT"}, 30),
    ],
)
def test_retry_after_is_seconds_or_a_date(headers, expected_s):
    from eventcloud.proxies.gateway.webhooks.sender import retry_after_s

    assert retry_after_s(httpx.Headers(headers), now_s=1000) == expected_s


def test_nothing_else_reads_a_webhooks_notifications(
    gateway, shared_cloud, topic, cli, dead_address
):
    attach(shared_cloud, topic, f"http://{dead_address}/")  # which no gateway may call
    topic.publish("ab")
    before, name = topic.subscriptions(), topic.name
    for query in [], [topic.query], ["ASK { ?s <urn:other> ?o }", "--replace"]:
        assert "webhook" in cli.refusal("subscribe", *query, "--name", name, "--count=1")
    with shared_cloud.subscriber() as subscriber:
        for replace in False, True:
            with pytest.raises(InputError, match="webhook"):
                subscriber.subscribe(topic.query, name=name, replace=replace)
    for answer in (
        gateway.http.get("/subscribe", params={"name": name}),
        gateway.http.post(f"/subscriptions/{name}/ack?offset=2"),
    ):
        assert (answer.status_code, "webhook" in answer.text) == (409, True)
    assert topic.subscriptions() == before
    gateway.http.put(f"/subscriptions/{name}", json={"query": topic.query}).raise_for_status()
    assert len(cli.json_lines("subscribe", "--name", name, "--count=2")) == 2


def test_a_reader_that_came_before_the_webhook_gives_way(shared_cloud, topic, dead_address):
    with shared_cloud.subscriber() as subscriber:
        reader = subscriber.subscribe(topic.query, name=topic.name)
        topic.publish("a")
        notification = reader.receive(PATIENCE_S)
        attach(shared_cloud, topic, f"http://{dead_address}/")
        reader.ack(notification)
        assert topic.subscriptions()[0]["acked"] == 0
        topic.publish("b")
        with pytest.raises(SubscriptionError, match="webhook"):
            reader.receive(PATIENCE_S)
    assert topic.subscriptions()[0]["lag"] == 2
