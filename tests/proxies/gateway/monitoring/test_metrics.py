"""/status, /metrics and the console's JSON, from a real gateway."""

import json
import re
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

from eventcloud.proxies.gateway.monitoring.activity import GrowthCounter
from eventcloud.proxies.gateway.monitoring.cloud_metrics import _status_metrics
from tests.barred import with_first_peer_barred, with_problems
from tests.cli.processes import PATIENCE_S
from tests.proxies.gateway.running import running_gateway


def scrape(gateway):
    """Values by (name, *label values), without the names' prefix."""
    response = gateway.http.get("/metrics").raise_for_status()
    return {
        (each.name.removeprefix("eventcloud_"), *each.labels.values()): each.value
        for family in text_string_to_metric_families(response.text)
        for each in family.samples
    }


def scrape_until(gateway, holds):
    deadline = time.monotonic() + PATIENCE_S
    while not holds(found := scrape(gateway)):
        assert time.monotonic() < deadline, found
    return found


def test_status_is_what_the_command_prints(gateway, shared_cloud):
    def lasting(status):
        peers = [peer | {"load": None, "capacity": None} for peer in status["peers"]]
        return status.keys(), status["cloud"], peers, [z["box"] for z in status["zones"]]

    printed = json.loads(json.dumps(shared_cloud.status()))
    assert lasting(gateway.http.get("/status").json()) == lasting(printed)


def test_metrics_follow_publications_and_lag(gateway, shared_cloud):
    name, predicate = f'a "quoted" \\ {uuid.uuid4()}', f"<urn:{uuid.uuid4()}>"
    before = scrape(gateway)
    with shared_cloud.subscriber() as subscriber:
        subscription = subscriber.subscribe(f"SELECT ?v {{ ?s {predicate} ?v }}", name=name)
        with shared_cloud.publisher() as publisher:
            for number in range(7):
                publisher.publish(f"[] {predicate} {number} .", format="turtle")
        found = scrape_until(gateway, lambda found: found.get(("subscription_lag", name)) == 7)
        for counter in ("publications_total",), ("notifications_total",):
            assert found[counter] >= before[counter] + 7
        assert found["up",] == 1
        assert found["peers_up",] == 3
        assert found["quads",] == sum(n for key, n in found.items() if key[0] == "zone_quads") >= 7
        assert {n for key, n in found.items() if key[0] == "zone_replicas_up"} == {3}
        subscription.unsubscribe()
    after = scrape_until(gateway, lambda found: ("subscription_lag", name) not in found)
    assert after["notifications_total",] >= found["notifications_total",]


def test_barred_peers_are_counted(gateway, shared_cloud):
    assert scrape(gateway)["peers_barred",] == 0
    status = with_first_peer_barred(shared_cloud.status(), "127.0.0.1:1", ["one", "two"])
    status["peers"].pop(0)  # it still counts once no zone names it
    (gauge,) = (each for each in _status_metrics(status) if each.name == "eventcloud_peers_barred")
    assert (gauge.type, [sample.value for sample in gauge.samples]) == ("gauge", [1])


def test_a_subscription_whose_results_are_published_does_not_lag(gateway, shared_cloud):
    name, predicate = uuid.uuid4().hex, f"<urn:{uuid.uuid4()}>"
    query = f"CONSTRUCT {{ ?s <urn:{name}> ?v }} {{ ?s {predicate} ?v }}"
    with shared_cloud.subscriber() as subscriber:
        subscription = subscriber.subscribe(query, name=name, publish_as=name)
        shared_cloud.putget().put(f"[] {predicate} 1 .", format="turtle")
        subscription.receive(PATIENCE_S)
        scrape_until(gateway, lambda found: found.get(("subscription_lag", name)) == 0)
        subscription.unsubscribe()


def test_many_subscriptions_make_no_longer_answers(gateway, shared_cloud):
    stem, predicate = uuid.uuid4().hex, f"<urn:{uuid.uuid4()}>"

    def subscribe(number):
        query = f"SELECT ?s {{ ?s {predicate} {number} }}"
        return subscriber.subscribe(query, name=f"{stem}-{number}")

    with shared_cloud.subscriber() as subscriber, ThreadPoolExecutor(26) as threads:
        made = list(threads.map(subscribe, range(10, 62)))
        shared_cloud.putget().put(f"[] {predicate} 61 .", format="turtle")
        found = scrape_until(gateway, lambda found: found.get(("subscription_lag", f"{stem}-61")))
        listed = gateway.http.get(f"/console/activity?name={stem}").json()["subscriptions"][
            "listed"
        ]
        list(threads.map(lambda each: each.unsubscribe(), made))
    assert sum(key[0] == "subscription_lag" for key in found) == len(listed) == 50
    assert [each["name"] for each in listed[:2]] == [f"{stem}-61", f"{stem}-10"]


def test_an_odometer_counts_growth_only():
    counter, totals = GrowthCounter(), []
    for counts in {"a": 90}, {"a": 93, "b": 2}, {"b": 3}, {"b": 1}, {"b": 2}:
        counter.advance(counts)
        totals.append(counter.total)
    assert totals == [0, 5, 6, 6, 7]


def test_requests_are_labelled_by_template_and_streams_are_counted(gateway):
    gateway.http.get("/console/made-up.js")
    gateway.http.get("/made-up")
    gateway.http.request("MADEUP", "/status")
    streams = "http_open_streams", "sse"
    scrape_until(gateway, lambda found: found[streams] == 0)
    with gateway.http.stream("GET", "/subscribe", params={"query": "SELECT * { ?s <urn:no> ?o }"}):
        found = scrape(gateway)
    assert found[streams] == 1
    assert found["http_requests_total", "GET", "/console/{file}", "404"] >= 1
    assert found["http_requests_total", "other", "/status", "405"] >= 1
    assert found["http_request_duration_seconds_count", "other"] >= 1
    assert not re.search("made-up|MADEUP", str(found))
    scrape_until(gateway, lambda found: found[streams] == 0)


@pytest.mark.parametrize("path", ["/console/..%2Fconsole.py", "/console/%2E%2E", "/console/%00"])
def test_only_the_consoles_own_files_are_served(gateway, path):
    assert gateway.http.get(path).status_code == 404


def test_metrics_answer_without_a_cloud(dead_address, tmp_path):
    with running_gateway(dead_address, tmp_path) as gateway:
        found = scrape(gateway)
    assert found["up",] == 0
    assert found["http_open_streams", "sse"] == 0
    assert ("quads",) not in found


def test_problems_and_broken_links_have_metrics(shared_cloud):
    status = with_problems(shared_cloud.status(), "any")
    found = {
        (each.name.removeprefix("eventcloud_"), *each.labels.values()): each.value
        for family in _status_metrics(status)
        for each in family.samples
    }
    first, second, _ = (peer["id"] for peer in status["peers"])
    assert [found["problems", kind] for kind in ("link", "task", "clock")] == [1, 1, 0]
    assert found["link_broken", first, second] == 1
    assert abs(found["peer_clock_offset_seconds", first]) < 1
