import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from urllib.parse import urlencode

import pytest

import eventcloud
from tests.cli.processes import wait_until
from tests.proxies.gateway.running import running_gateway
from tests.proxies.gateway.streams import Topic, event_stream, events_in, offset_of, value_of


@pytest.fixture
def topic(shared_cloud):
    return Topic(shared_cloud)


def ids(events, count):
    return [offset_of(event) for event in islice(events, count)]


def test_an_event_is_what_the_command_prints(gateway, shared_cloud, topic):
    with (
        event_stream(gateway, query=topic.query, mode="event") as events,
        shared_cloud.subscriber().subscribe(topic.query, mode="event") as direct,
    ):
        topic.publish(["one\\n\\nid: 9\u2028é"])
        event = next(events)
        assert event == {"id": event["id"], "data": direct.receive(10).to_json()}
        assert offset_of(event) == 1
    wait_until(lambda: not topic.subscriptions())


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_curl(gateway, topic):
    command = ["curl", "-sNG", "--noproxy", "*", f"{gateway.url}/subscribe", "--data-urlencode"]
    with subprocess.Popen([*command, f"query={topic.query}"], stdout=-1, text=True) as curl:
        try:
            assert curl.stdout.readline().startswith(": subscribed")
            topic.publish("ab")
            assert [value_of(e["data"]) for e in islice(events_in(curl.stdout), 2)] == ["a", "b"]
        finally:
            curl.kill()


def test_resuming_across_a_kill_loses_and_repeats_nothing(gateway, shared_cloud, topic, tmp_path):
    options = {"query": topic.query, "name": topic.name, "replace": "true"}
    with running_gateway(shared_cloud.address, tmp_path) as doomed, ThreadPoolExecutor() as threads:
        with event_stream(doomed, **options) as events:
            topic.publish(range(50))
            publishing = threads.submit(topic.publish, range(50, 200))
            got = list(islice(events, 20))  # more was sent, and goes down with the connection
            doomed.process.kill()
        publishing.result()
    with event_stream(gateway, after=got[-1]["id"], **options) as events:
        got += islice(events, 180)
    assert [(offset_of(e), value_of(e["data"])) for e in got] == [
        (n + 1, str(n)) for n in range(200)
    ]


@pytest.fixture
def unpinned(tmp_path):
    """On a shared cloud, another test's replay or backup can keep acknowledged mail."""
    with eventcloud.local(peers=1) as cloud, running_gateway(cloud.address, tmp_path) as gateway:
        yield gateway, Topic(cloud)


def test_only_last_event_id_acknowledges_and_what_is_gone_is_reported(unpinned):
    gateway, topic = unpinned
    with event_stream(gateway, query=topic.query, name=topic.name) as events:
        topic.publish("abcd")
        first, second, *_ = (event["id"] for event in islice(events, 4))
    for after, expected in (None, [1, 2, 3, 4]), (second, [3, 4]), (None, [3, 4]):
        with event_stream(gateway, after, name=topic.name) as events:
            assert ids(events, len(expected)) == expected
    with event_stream(gateway, first, name=topic.name) as events:
        missed = next(events)
        assert missed["event"] == "missed"
        assert "2 to 2" in missed["data"]["error"]
        assert ids(events, 2) == [3, 4]
        assert gateway.http.delete(f"/subscriptions/{topic.name}").status_code == 204
        assert [event["event"] for event in events] == ["end"]


def test_a_second_reader_of_a_name_takes_over(gateway, topic):
    with (
        event_stream(gateway, query=topic.query, name=topic.name) as first,
        event_stream(gateway, name=topic.name) as second,
    ):
        assert [event["event"] for event in first] == ["end"]
        topic.publish("a")
        assert ids(second, 1) == [1]


def test_refusals_change_nothing(gateway, topic):
    query, name, other = topic.query, topic.name, "SELECT * { ?s <urn:other> ?o }"
    gateway.http.post("/subscriptions", json={"name": name, "query": query}).raise_for_status()
    before = topic.subscriptions()
    for parameters, last_id, status, cause in [
        ({}, "", 400, "give a query"),
        ({"query": "SELECT"}, "", 400, "line 1"),
        ({"query": query, "mode": "changes"}, "", 400, "mode"),
        ({"query": query, "since": "noon"}, "", 400, "noon"),
        ({"query": query, "max_rate": "nan"}, "", 400, "rate"),
        ({"query": query, "nmae": "x"}, "", 400, "nmae"),
        ({"query": [query, query]}, "", 400, "twice"),
        ({"query": query, "name": "~x"}, "", 400, "cannot name"),
        ({"query": query}, "3", 409, "cannot be resumed"),
        ({"query": query, "name": "absent"}, "3", 404, "no subscription"),
        ({"name": "absent"}, "", 404, "no subscription"),
        ({"name": name}, "-1", 400, "Last-Event-ID"),
        ({"name": name}, "3", 409, "past the last"),
        ({"name": name, "query": other}, "", 409, "another query"),
        ({"name": name, "query": other, "replace": "true"}, "3", 409, "another query"),
    ]:
        answer = gateway.http.get(
            "/subscribe", params=parameters, headers={"Last-Event-ID": last_id}
        )
        assert (answer.status_code, cause in answer.text) == (status, True), answer.text
    assert topic.subscriptions() == before


def test_a_stalled_reader_is_left_behind_in_the_cloud(gateway, topic):
    """An unnamed subscription's acknowledgements show how much the gateway has taken."""
    host, port = gateway.address.split(":")
    with socket.socket() as stalled, event_stream(gateway, query=topic.query) as events:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        stalled.connect((host, int(port)))
        target = f"/subscribe?{urlencode({'query': topic.query})}"
        stalled.sendall(f"GET {target} HTTP/1.1\r\nHost: {host}\r\n\r\n".encode())
        assert stalled.recv(12) == b"HTTP/1.1 200"
        topic.publish(["é" * 100_000] * 30)  # 18 MB as JSON
        assert ids(events, 30)[-1] == 30
        wait_until(lambda: min(each["lag"] for each in topic.subscriptions()) == 0)
        assert max(each["lag"] for each in topic.subscriptions()) > 10
    wait_until(lambda: not topic.subscriptions())


def test_a_reader_that_stays_does_not_fill_its_quota(tmp_path):
    with eventcloud.local(peers=1) as cloud, running_gateway(cloud.address, tmp_path) as gateway:
        cloud.settings(mailbox_bytes=16_000)
        topic = Topic(cloud)
        with event_stream(gateway, query=topic.query, name="stays") as events:
            for number in range(1, 21):
                topic.publish(["x" * 2000])
                assert ids(events, 1) == [number]
                wait_until(lambda: topic.subscriptions()[0]["bytes"] < 10_000)
        assert topic.subscriptions()[0]["lag"] > 0


@pytest.mark.parametrize("is_removed_first", [False, True])
def test_an_id_from_a_names_earlier_life_deletes_nothing(gateway, topic, is_removed_first):
    path = f"/subscriptions/{topic.name}"
    with event_stream(gateway, query=topic.query, name=topic.name, mode="signal") as events:
        topic.publish("ab")
        _, old = islice(events, 2)
    if is_removed_first:
        gateway.http.delete(path).raise_for_status()
    gateway.http.put(path, json={"query": topic.query}).raise_for_status()
    topic.publish("cde")
    for _ in "before another stream has read it", "and after":
        for last_id in old["id"], "2":
            resuming = {"params": {"name": topic.name}, "headers": {"Last-Event-ID": last_id}}
            with gateway.http.stream("GET", "/subscribe", **resuming) as answer:
                assert answer.status_code == 409
        with event_stream(gateway, name=topic.name) as events:
            got = list(islice(events, 3))
        assert [value_of(event["data"]) for event in got] == ["c", "d", "e"]
    assert gateway.http.post(f"{path}/ack", json={"offset": old["id"]}).status_code == 409
    assert gateway.http.post(f"{path}/ack", json={"offset": got[0]["id"]}).status_code == 204
    assert topic.subscriptions()[0]["acked"] == 1
    with event_stream(gateway, got[1]["id"], name=topic.name) as events:
        assert ids(events, 1) == [3]
