import json
import signal

import pytest

from tests.cli.processes import values


def lag(cli):
    return {each["name"]: each["lag"] for each in cli.json("subscriptions", "--json")}.get(cli.name)


def test_a_named_subscription_collects_and_resumes_after_the_last_line(cli):
    named = "subscribe", cli.values_query, "--name", cli.name
    cli(*named, "--count", "0")
    cli("publish", "-", stdin=cli.events(range(6)))
    assert values(cli.json_lines(*named, "--count", "2")) == [0, 1]
    assert lag(cli) == 4
    assert cli.values_query in cli("subscriptions").stdout
    assert values(cli.json_lines(*named, "--idle", "0.1", "--max-rate", "5")) == [2, 3, 4, 5]
    assert "--replace" in cli.refusal("subscribe", "SELECT * { ?s a ?c }", "--name", cli.name)
    cli("unsubscribe", cli.name)
    assert lag(cli) is None


def test_a_name_alone_resumes_a_subscription_with_its_mode_and_options(cli):
    named = "subscribe", "--name", cli.name
    assert "there is no subscription" in cli.refusal(*named)
    cli(*named, cli.values_query, "--mode", "event", "--group", "--count", "0")
    cli("publish", "-", stdin=cli.events([7]))
    (notification,) = cli.json_lines(*named, "--count", "1")
    assert (values([notification]), notification["event"]) == ([7], cli.events([7]))


@pytest.mark.parametrize("way_out", [signal.SIGINT, signal.SIGTERM, "closed pipe"])
def test_what_was_printed_is_acknowledged_on_every_way_out(cli, way_out):
    subscriber = cli.subscribe(cli.values_query, "--name", cli.name)
    cli("publish", "-", stdin=cli.events([1, 2]))
    assert values(json.loads(subscriber.stdout.readline()) for _ in range(2)) == [1, 2]
    if way_out == "closed pipe":
        subscriber.stdout.close()
        cli("publish", "-", stdin=cli.events([3]))
    else:
        subscriber.send_signal(way_out)
    assert subscriber.stderr.read() == ""
    assert (subscriber.wait(), lag(cli)) == ((1, 1) if way_out == "closed pipe" else (0, 0))


def test_a_subscriber_whose_reader_has_stalled_can_be_stopped_and_loses_nothing(cli):
    subscriber = cli.subscribe(cli.values_query, "--name", cli.name)
    cli("publish", "-", stdin=cli.events(range(600)))
    first = subscriber.stdout.readline()
    subscriber.terminate()
    assert subscriber.wait() == 0
    printed = values(map(json.loads, (first, *subscriber.stdout)))
    assert len(printed) < 600
    rest = "--name", cli.name, "--count", str(600 - len(printed))
    assert printed + values(cli.json_lines("subscribe", cli.values_query, *rest)) == [*range(600)]


def test_replay_in_mode_event(cli):
    cli("publish", "-", "--source", cli.name, stdin=cli.events([7]))
    options = "--since", "start", "--mode", "event", "--count", "1"
    [found] = cli.json_lines("subscribe", cli.values_query, *options)
    assert found.pop("time").endswith("Z")
    assert found == {
        "offset": 1,
        "graph": f"urn:{cli.name}:7",
        "source": cli.name,
        "sequence": 1,
        "bindings": [{"v": {"type": "literal", "value": "7"}}],
        "event": cli.events([7]),
    }


def test_a_subscription_that_is_removed_ends_its_reader(cli):
    subscriber = cli.subscribe(cli.values_query, "--name", cli.name)
    cli("unsubscribe", cli.name)
    assert "has ended" in subscriber.stderr.read()
    assert subscriber.wait() == 1


def test_match_needs_no_cloud_and_says_what_failed(offline):
    file = offline.file("events.nq", offline.events([1, 2]))
    assert values(offline.json_lines("match", offline.values_query, file)) == [1, 2]
    result = offline("match", f"SELECT * {{ ?s {offline.value} ?v ; <urn:absent> ?w }}", file)
    assert result.stdout == ""
    assert "urn:absent" in result.stderr


def test_explain_needs_no_cloud(offline):
    assert "anchor" in offline("subscribe", offline.values_query, "--explain").stdout.lower()
