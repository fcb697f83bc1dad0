"""Long runs: clouds with keys of their own that are killed under a bridge, and a far gateway."""

import json
import os
import signal
import time

import pytest

import eventcloud
from eventcloud.local import Launcher, LocalCloud
from tests.cli.processes import PATIENCE_S, CommandLine

pytestmark = pytest.mark.long


def publish(publisher, numbers, triples=1):
    for n in numbers:
        lines = (f'<urn:s{k}> <urn:v{k or ""}> "{n}" <urn:g:{n}> .\n' for k in range(triples))
        publisher.publish("".join(lines), format="nquads")


def test_two_copies_forward_once_while_either_cloud_is_killed(tmp_path, monkeypatch):
    monkeypatch.setenv("EVENTCLOUD_CONFIG", str(tmp_path / "config.toml"))
    with (
        eventcloud.local(peers=1, keys=tmp_path / "a") as a,
        eventcloud.local(peers=1, keys=tmp_path / "b") as b,
        CommandLine("a", tmp_path) as cli,
    ):
        config = ""
        for name, cloud, rights in ("a", a, "read,subscribe"), ("b", b, "read,write"):
            cli("keys", "token", "link", "--keys", name, "--rights", rights, "--out", f"{name}.t")
            config += f'[clouds.{name}]\naddress = "{cloud.address}"\n'
            config += f'keys = "{name}/ca.pem"\ntoken_file = "{name}.t"\n'
        cli.file("config.toml", config)
        assert "subscribe right" in cli.refusal("bridge", "--from", "b", "--to", "a", status=1)
        copies = [cli.serve("bridge", "--from", "a", "--to", "b")[0] for _ in range(2)]
        heard = b.subscriber().subscribe("SELECT ?v { ?s <urn:v> ?v }", name="heard")
        received = []
        with a.publisher("station") as publisher:
            for round_, cloud in enumerate([b, a, b, a]):
                publish(publisher, range(1000 * round_, 1000 * round_ + 1000))
                received += [
                    heard.receive(PATIENCE_S) for _ in range(1000 * round_ + 1 - len(received))
                ]
                os.kill(cloud.launcher.peers[0].pid, signal.SIGKILL)
        received += [heard.receive(PATIENCE_S) for _ in range(4000 - len(received))]
        assert [(n.sequence, n.origin.sequence) for n in received] == [
            (n, n) for n in range(1, 4001)
        ]
        far = "SELECT (COUNT(*) AS ?n) { SERVICE <cloud:b> { ?s <urn:v> ?v } }"
        assert cli("query", far, "--format", "csv").stdout.split() == ["n", "4000"]
        for process in copies:
            process.send_signal(signal.SIGTERM)
            assert "dead letters: 0" in process.communicate(timeout=PATIENCE_S)[1]


def test_service_reaches_the_gateway_of_another_cloud():
    with (
        eventcloud.local(peers=1, http_port=0) as far,
        LocalCloud(Launcher(peers=1, peer_options=["--allow-host", "127.0.0.1"])) as near,
    ):
        far.putget().put('<urn:s> <urn:p> "far" .', format="turtle")
        query = f"SELECT ?o {{ SERVICE <{far.url.rstrip('/')}/sparql> {{ ?s ?p ?o }} }}"
        assert [str(row[0]) for row in near.putget().query(query)] == ["far"]


def test_a_backlog_is_forwarded(tmp_path):
    """With -s, it prints the rate."""
    events = 20_000
    with (
        eventcloud.local(peers=1) as a,
        eventcloud.local(peers=1) as b,
        CommandLine(a.address, tmp_path) as cli,
    ):
        with a.publisher("station") as publisher:
            publish(publisher, range(events), triples=8)
        last = b.subscriber().subscribe(f'ASK {{ ?s <urn:v> "{events - 1}" }}')
        cli.serve("bridge", "--from", a.address, "--to", b.address, "--since", "start")
        began_s = time.monotonic()
        assert last.receive(PATIENCE_S).to_json()["origin"]["sequence"] == events
        print(json.dumps({"events_per_s": round(events / (time.monotonic() - began_s))}))
        assert b.putget().count() == 8 * events
