"""Every kind of reader is told what its subscription dropped, and goes on."""

import json

import pytest

from tests.cli.processes import PATIENCE_S
from tests.proxies.gateway.running import running_gateway
from tests.proxies.gateway.streams import event_stream
from tests.proxies.gateway.test_webhooks import receiving

TIMING = {"window": "10s", "time_property": "urn:at", "source_idle": "100ms"}
DROPPED = {"late": 1, "untimed": 1, "future": 1}


@pytest.fixture
def query(cli):
    """Of the events that it matches, one counts, and one is dropped for each reason."""
    events = [f"<urn:at> {time}" for time in (100, 5, '"soon"', 4070908800)]
    graphs = (f"<urn:{cli.name}:{n}> {{ [] {cli.value} 1 ; {at} }}" for n, at in enumerate(events))
    cli("publish", cli.file("events.trig", "\n".join(graphs)))
    return f"SELECT (COUNT(*) AS ?n) {{ ?s {cli.value} ?v }}"


def test_python_logs_it_and_the_loop_gets_only_notifications(shared_cloud, query, caplog):
    with shared_cloud.subscriber() as subscriber:
        counts = subscriber.subscribe(query, since="start", **TIMING)
        assert int(counts.receive(PATIENCE_S).bindings[0]["n"]) == 1
    assert "dropped events: 1 late" in caplog.text
    assert counts.dropped == DROPPED


def test_the_command_warns_and_succeeds(cli, query):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in TIMING.items()]
    done = cli("subscribe", query, *flags, "--since", "start", "--count", "1")
    assert json.loads(done.stdout)["bindings"][0]["n"]["value"] == "1"
    for words in "warning: ", "1 late", "1 untimed", "1 dated in the future":
        assert done.stderr.count(words) == 1


def test_streams_and_webhooks_get_a_missed_notice(cli, shared_cloud, query):
    wanted = {"query": query, "since": "start", **TIMING}
    with receiving() as receiver:
        flags = "--allow-webhook", receiver.host
        with running_gateway(shared_cloud.address, cli.folder, *flags) as gateway:
            with event_stream(gateway, **wanted) as events:
                notice, notification = next(events), next(events)
            assert (notice.get("event"), notice["data"].get("dropped")) == ("missed", DROPPED)
            assert "bindings" in notification["data"]
            path = f"/subscriptions/{cli.name}"
            gateway.http.put(path, json=wanted | {"webhook": receiver.url}).raise_for_status()
            notice, notification = (json.loads(receiver.next()[1]) for _ in range(2))
            gateway.http.delete(path).raise_for_status()
    assert (notice["type"], notice["dropped"]) == ("missed", DROPPED)
    assert notification["type"] == "notification"
