import json
import os
import signal
import socket
from contextlib import suppress
from pathlib import Path

import pyoxigraph
import pytest

from eventcloud.wire.transport.addresses import split_address
from tests.cli.processes import wait_until

TEMPERATURES = (
    Path(__file__)
    .parents[3]
    .joinpath("shared/data/open-smart-home/MeasurementsTurtle/Room1_Virtual_OutdoorTemperature.ttl")
)
FROST = """
    PREFIX sosa: <http://www.w3.org/ns/sosa/>
    PREFIX om: <http://www.ontology-of-units-of-measure.org/resource/om-2/>
    SELECT ?o { ?o a sosa:Observation ; sosa:hasResult [ om:hasNumericalValue ?v ] FILTER(?v < 0) }
"""


def up(cli, *arguments):
    process, words = cli.serve("up", "--port", "0", "--no-http", *arguments)
    cli.address = words[1]
    return process


def stop(process, number=signal.SIGTERM):
    process.send_signal(number)
    assert process.wait() == 0


def is_listening(address):
    with suppress(ConnectionError), socket.create_connection(split_address(address)):
        return True
    return False


def canonical(quads):
    """Sorted triples. Each blank node here hangs under one subject, and is named after it."""
    triples = [(str(q.subject), str(q.predicate), str(q.object)) for q in quads]
    names = {o: f"under {s} {p}" for s, p, o in triples if o.startswith("_:")}
    return sorted(tuple(names.get(term, term) for term in triple) for triple in triples)


@pytest.mark.skipif(not TEMPERATURES.exists(), reason="Open Smart Home is not in ../shared/data")
def test_real_observations_flow_through_four_peers_and_survive_a_restart(offline):
    quads, oracle = list(pyoxigraph.parse(path=TEMPERATURES)), pyoxigraph.Store()
    oracle.extend(quads)
    frosty = {row["o"].value for row in oracle.query(FROST)}
    in_file_order = [s for s in dict.fromkeys(q.subject.value for q in quads) if s in frosty]
    assert (len(quads), len(frosty)) == (37_100, 22)

    def stored():
        return canonical(pyoxigraph.parse(offline("get").stdout, pyoxigraph.RdfFormat.N_QUADS))

    cloud = up(offline, "--peers", "4", "--data", "cloud")
    subscriber = offline.subscribe(FROST, "--name", "frost", "--count", "22")
    offline("publish", TEMPERATURES, "--split-on", "sosa:Observation")
    heard = [
        row["o"]["value"] for line in subscriber.stdout for row in json.loads(line)["bindings"]
    ]
    assert heard == in_file_order
    assert offline.json("subscriptions", "--json")[0]["offset"] == 22
    status = offline.json("status", "--json")
    peers = {peer["id"] for peer in status["peers"]}
    assert len(peers) == 4
    assert {zone["owner"] for zone in status["zones"] if zone["quads"]} == peers
    assert stored() == canonical(quads)

    stop(cloud, signal.SIGINT)
    up(offline, "--data", "cloud")
    before, after = (
        [(peer["id"], peer["address"], peer["up"]) for peer in each["peers"]]
        for each in (status, offline.json("status", "--json"))
    )
    assert after == before
    assert stored() == canonical(quads)


def test_up_refuses_what_is_taken_and_its_children_do_not_outlive_it(offline):
    for name in "eventcloud.py", "proxies.py", "trio.py":
        offline.file(name, "raise SystemExit('a module of the working folder was imported')")
    cloud = up(offline, "--peers", "1", "--data", "cloud")
    port = offline.address.partition(":")[2]
    assert "is in use" in offline.refusal("up", "--data", "cloud", "--port", "0", status=1)
    assert "address already in use" in offline.refusal("up", "--port", port, status=1)
    [peer] = offline.json("status", "--json")["peers"]
    cloud.kill()
    wait_until(lambda: not is_listening(offline.address) and not is_listening(peer["address"]))


def test_up_keeps_its_data_unless_it_is_temporary(offline):
    first = up(offline, "--peers", "1")
    offline("publish", "-", stdin=offline.events(range(3)))
    stop(first, signal.SIGINT)
    up(offline)
    assert offline.count() == 3
    assert (offline.folder / "eventcloud").stat().st_mode & 0o077 == 0

    assert "--temporary" in offline.refusal("up", "--port", "0", status=1)
    assert "cannot be combined" in offline.refusal("up", "--temporary", "--data", "cloud")
    second = up(offline, "--peers", "1", "--temporary")
    assert offline.count() == 0
    assert list(offline.folder.glob("eventcloud-*"))
    stop(second)
    assert not list(offline.folder.glob("eventcloud-*"))


def test_garbage_on_a_port_closes_that_connection_only(cli, shared_cloud):
    for address in shared_cloud.address, shared_cloud.launcher.peers[0].address:
        for garbage in b"GET / HTTP/1.1\r\n\r\n", b"\xff" * 64, os.urandom(4096):
            with socket.create_connection(split_address(address)) as connection:
                connection.sendall(garbage)
                with suppress(ConnectionResetError):
                    while connection.recv(4096):
                        pass
        assert cli.count("--cloud", address, "-p", cli.value) == 0


def test_peers_by_hand_found_stop_return_and_leave(offline):
    tracker, words = offline.serve("tracker", "--listen", "127.0.0.1:0")
    offline.address = words[-1]
    peer = "peer", "--tracker", offline.address, "--data"
    first, identity = offline.serve(*peer, "first", "--create", "--replicas", "2")
    offline("put", "-", stdin=offline.events(range(20)))
    assert "in use by another peer" in offline.refusal(*peer, "first", status=1)
    stop(first)

    first, again = offline.serve(*peer, "first", "--create")
    assert again[2] == identity[2]
    second, _ = offline.serve(*peer, "second")
    assert again[-1] in offline("status").stdout
    offline("leave", again[-1])
    assert first.wait() == 0
    assert offline.count() == 20
    assert offline.json("settings", "--json")["replicas"] == 2
    stop(second, signal.SIGINT)
    stop(tracker)


def test_settings_expiry_and_a_backup_carry_over_to_a_new_cloud(offline):
    old = up(offline, "--peers", "1", "--temporary")
    offline("publish", "-", stdin=offline.events(range(5)))
    assert " 30d " in offline("settings", "history=30d", "publication_bytes=2KiB").stdout
    assert "publication_bytes" in offline.refusal(
        "publish", offline.file("big.nt", f'<urn:s> <urn:p> "{"x" * 3000}" .')
    )
    for rule in ("1h", "--source", "a"), ("2h", "--graph-prefix", "urn:b"), ("3h", "--source", "a"):
        offline("expire", "add", "--after", *rule)
    offline("expire", "remove", "--graph-prefix", "urn:b")
    offline("backup", "copy")
    stop(old)

    up(offline, "--peers", "1")
    offline("restore", "copy")
    assert offline.count() == 5
    assert offline.json("expire", "--json") == [{"age_s": 10800, "source": "a", "graph_prefix": ""}]
    [zone] = offline.json("status", "--json")["zones"]
    assert "has a majority" in offline("recover", zone["id"], "--yes").stderr


def test_a_subscriber_reports_what_retention_took_and_goes_on(offline):
    up(offline, "--peers", "1")
    named = "subscribe", offline.values_query, "--name", "late"
    offline(*named, "--count", "0")
    offline("settings", "mailbox_s=1")
    offline("publish", "-", stdin=offline.events([1, 2]))
    wait_until(lambda: offline.json("subscriptions", "--json")[0]["bytes"] == 0)
    offline("settings", "mailbox_s=1d")
    offline("publish", "-", stdin=offline.events([3]))
    result = offline(*named, "--count", "1", status=1)
    assert "missed notifications 1 to 2" in result.stderr
    assert json.loads(result.stdout)["offset"] == 3


def test_the_demo_shows_matches_and_a_query_and_leaves_nothing(offline):
    shown = offline("demo").stdout
    assert shown.count("match: ") == 3
    assert "<urn:room:servers> 4 24.0 34.0" in " ".join(shown.split())
    assert not list(offline.folder.iterdir())
