import json

import httpx

import eventcloud
from tests.cli.processes import PATIENCE_S, CommandLine
from tests.proxies.gateway.running import running_gateway

AT = '<urn:at> "2020-01-01T00:{:02}:00Z"^^<http://www.w3.org/2001/XMLSchema#dateTime>'


def timed_events(cli, minutes):
    graphs = ((minute, f"<urn:{cli.name}:{minute}>") for minute in minutes)
    return "".join(f'{g} {cli.value} "x" {g} .\n{g} {AT.format(m)} {g} .\n' for m, g in graphs)


def summary(notification):
    window, (row,) = notification["window"], notification["bindings"]
    return window["start"][11:], window["end"][11:], row["n"]["value"]


def test_windows_of_history_are_printed_to_the_last_and_late_events_are_counted(cli):
    query = f"SELECT (COUNT(*) AS ?n) {{ ?s {cli.value} ?v }}"
    options = [query, "--name", cli.name, "--window", "10m", "--time-property", "urn:at"]
    options += ["--source-idle", "1s"]
    cli("subscribe", *options, "--count", "0")
    cli("publish", cli.file("events.nq", timed_events(cli, [1, 9, 10, 2, 35])))
    assert list(map(summary, cli.json_lines("subscribe", *options, "--idle", "0.1"))) == [
        ("00:00:00.000Z", "00:10:00.000Z", "2"),
        ("00:10:00.000Z", "00:20:00.000Z", "1"),
        ("00:30:00.000Z", "00:40:00.000Z", "1"),
    ]
    (listed,) = [each for each in cli.json("subscriptions", "--json") if each["name"] == cli.name]
    assert (listed["late"], listed["options"]["window"]) == (1, "10m")
    assert "--replace" in cli.refusal("subscribe", query, "--name", cli.name, "--window", "5m")


def test_a_silence_comes_over_http_with_no_traffic(cli, shared_cloud):
    with running_gateway(shared_cloud.address, cli.folder) as gateway:
        wanted = {"query": cli.values_query, "key": "s", "silent": "200ms"}
        with gateway.http.stream("GET", "/subscribe", params=wanted, timeout=PATIENCE_S) as stream:
            shared_cloud.putget().put(cli.events([1]))
            data = next(line for line in stream.iter_lines() if line.startswith("data:"))
        assert json.loads(data.removeprefix("data:"))["state"] == "silent"
        refusal = gateway.http.get("/subscribe", params=wanted | {"key": "other"})
        assert refusal.status_code == httpx.codes.BAD_REQUEST
        assert "?other is not a variable" in refusal.text


def test_an_open_window_is_restored_and_goes_on(tmp_path):
    query = "SELECT (SUM(?v) AS ?sum) { ?s <urn:value> ?v }"

    def publish(cloud, *values):
        with cloud.publisher("station") as station:
            for value in values:
                station.publish(f"<urn:s> <urn:value> {value} .", "turtle")
        return cloud.subscriber().subscribe(query, name="sums", window="3events")

    with eventcloud.local(peers=1) as cloud, CommandLine(cloud.address, tmp_path) as command_line:
        publish(cloud)
        sums = publish(cloud, 1, 2, 4, 8, 16)
        sums.ack(sums.receive(PATIENCE_S))
        command_line("backup", "backup")
    with eventcloud.local(peers=2) as cloud, CommandLine(cloud.address, tmp_path) as command_line:
        command_line("restore", "backup")
        notification = publish(cloud, 32).receive(PATIENCE_S)
        assert (notification.offset, int(notification.bindings[0]["sum"])) == (2, 56)
