"""POST /events."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from cloudevents.core.bindings.http import to_binary_event, to_structured_event
from cloudevents.core.v1.event import CloudEvent

from tests.proxies.gateway.running import running_gateway

BATCH = {"content-type": "application/cloudevents-batch+json"}


@pytest.fixture(scope="module")
def second(shared_cloud, tmp_path_factory):
    with running_gateway(shared_cloud.address, tmp_path_factory.mktemp("second")) as running:
        yield running


class Station:
    def __init__(self, cloud):
        self.name = uuid.uuid4().hex
        self._store = cloud.putget()

    def turtle(self, value):
        return f"[] <urn:{self.name}> '{value}' ."

    def post(self, gateway, content, headers=None, **parameters):
        return gateway.http.post(
            "/events",
            params={"source": self.name, **parameters},
            content=content,
            headers=headers or {},
        )

    def stored(self):
        return sorted(str(quad[2]) for quad in self._store.get(predicate=f"<urn:{self.name}>"))

    def envelope(self, id, data):
        return {"specversion": "1.0", "type": "t", "source": "/s", "id": id, "data": data}


@pytest.fixture
def station(shared_cloud):
    return Station(shared_cloud)


def test_an_event_is_stored_and_matched_when_the_answer_comes(gateway, shared_cloud, station):
    alerts = shared_cloud.subscriber().subscribe(f"SELECT ?v {{ ?s <urn:{station.name}> ?v }}")
    answer = station.post(gateway, station.turtle("007")).json()
    assert station.stored() == ["007"]
    notification = alerts.receive(timeout=30)
    assert answer == {
        "source": notification.source,
        "sequence": 1,
        "graphs": [str(notification.graph)],
        "quads": 1,
        "duplicate": False,
    }
    graph = f"urn:{station.name}:graph"
    assert station.post(gateway, station.turtle(8), graph=graph).json()["graphs"] == [graph]


def test_concurrent_posts_and_retries_through_two_gateways_count_once(gateway, second, station):
    def post(attempt):
        key = {"idempotency-key": f"key {attempt // 4}"}
        return station.post(
            (gateway, second)[attempt % 2], station.turtle(attempt // 4), key
        ).json()

    with ThreadPoolExecutor(16) as threads:
        answers = list(threads.map(post, range(80)))
    assert station.stored() == sorted(map(str, range(20)))
    assert sorted(a["sequence"] for a in answers if not a["duplicate"]) == list(range(1, 21))
    assert len({(n // 4, a["sequence"], *a["graphs"]) for n, a in enumerate(answers)}) == 20

    reused = station.post(second, station.turtle("other"), {"idempotency-key": "key 0"})
    assert reused.status_code == 422
    assert "other" not in station.stored()


def test_large_posts_do_not_mix_their_parts(gateway, second, station):
    values = [letter * 1_200_000 for letter in "aab"]

    def post(through, value):
        return station.post(through, station.turtle(value), {"idempotency-key": value[0]})

    with ThreadPoolExecutor(3) as threads:
        answers = [each.json() for each in threads.map(post, (gateway, second, second), values)]
    assert {answer["sequence"] for answer in answers} == {1, 2}
    assert station.stored() == values[1:]


def test_posts_and_publishers_take_a_source_over_in_turn(gateway, shared_cloud, station):
    key = {"idempotency-key": "first"}
    station.post(gateway, station.turtle(1), key)
    with shared_cloud.publisher(station.name) as publisher:
        publisher.publish(station.turtle(2), format="turtle").wait()
        assert station.post(gateway, station.turtle(1), key).json()["duplicate"]
        publisher.publish(station.turtle(3), format="turtle")
    assert station.post(gateway, station.turtle(4)).json()["sequence"] == 4
    assert station.stored() == list("1234")


def test_the_cloudevents_sdk(gateway, station):
    def post(mode, id, content_type, data):
        attributes = {"type": "t", "source": "/sensors/é 1", "id": id}
        message = mode(CloudEvent(attributes | {"datacontenttype": content_type}, data))
        answer = station.post(gateway, message.body, message.headers)
        return answer.raise_for_status().json()["sequence"]

    assert post(to_binary_event, "a", "text/turtle", station.turtle(1)) == 1
    assert post(to_structured_event, "a", "text/turtle", station.turtle(1)) == 1
    assert post(to_structured_event, "b", "text/turtle", station.turtle(2).encode()) == 2
    assert post(to_structured_event, "c", "application/ld+json", {f"urn:{station.name}": "3"}) == 3
    assert station.stored() == list("123")


def test_a_batch_is_checked_whole_and_published_in_order(gateway, station):
    events = [station.envelope(id, station.turtle(id)) for id in "aba"]
    refused = station.post(gateway, json.dumps([*events, station.envelope("c", "[] a")]), BATCH)
    assert (refused.status_code, refused.text[:7], station.stored()) == (400, "event 4", [])
    answers = station.post(gateway, json.dumps(events), BATCH).json()
    assert [answer["sequence"] for answer in answers] == [1, 2, 1]


@pytest.mark.parametrize(
    ("path", "headers", "body", "status", "cause"),
    [
        ("/events", {}, "[] a 1 .", 400, "source"),
        ("/events?source=~own", {}, "[] a 1 .", 400, "cannot name"),
        ("/events?source=s&grpah=urn:g", {}, "[] a 1 .", 400, "did you mean 'graph'"),
        ("/events?source=s", {}, "", 400, "nothing to publish"),
        ("/events?source=s", {"ce-specversion": "1.0"}, "[] a 1 .", 400, "no id"),
        ("/events?source=s", BATCH, "[{}]", 400, "specversion"),
        ("/events?source=s", BATCH, '[{"data":' + "[" * 100_000, 400, "CloudEvent"),
        ("/events?source=s", {"content-type": "application/cloudevents+xml"}, "<a/>", 415, "RDF"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_refusals(gateway, path, headers, body, status, cause):
    response = gateway.http.post(path, headers=headers, content=body)
    assert (response.status_code, cause in response.text) == (status, True), response.text
