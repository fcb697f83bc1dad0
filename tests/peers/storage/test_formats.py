"""What any release has stored must open, whole, in this one.

`formats/` has a cloud and a backup of each storage format, and they are never rewritten. After
raising the format's version, add its fixture with `python -m tests.peers.storage.test_formats`.
"""

import os
import signal
import tarfile
import tempfile
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

import eventcloud
from eventcloud.peers.storage.disk import FORMAT_VERSION
from tests.cli.processes import PATIENCE_S, CommandLine

FIXTURES = Path(__file__).parent / "formats"
VERSIONS = sorted(int(file.name.partition(".")[0]) for file in FIXTURES.glob("?.tar.xz"))
VALUES = "SELECT ?v { ?s <urn:value> ?v FILTER(?v >= 0) }"
LEVELS = "SELECT ?v { ?s <urn:level> ?v }"
LEVEL_SUM = "SELECT (SUM(?v) AS ?sum) { ?s <urn:level> ?v }"
LONG_TEXT = "long enough to travel in parts " * 50_000
SIGNED = "SELECT ?v { ?s <urn:signed> ?v }"
KEY = Ed25519PrivateKey.from_private_bytes(bytes(range(32)))
TRUST = {"notary": KEY.public_key()}


def event(number):
    return f"<urn:s> <urn:value> {number:03} ; <urn:said> 'né\\n'@fr ."


def write_features(cloud):
    subscriber = cloud.subscriber()
    subscriber.subscribe(LEVEL_SUM, name="sums", window="3events")
    worker = subscriber.subscribe(LEVELS, name="workers", group=True)
    with cloud.publisher("gauge") as gauge:
        for level in 1, 2:
            gauge.publish(f"<urn:s> <urn:level> {level} .", "turtle")
        gauge.publish(f'<urn:s> <urn:long> "{LONG_TEXT}" .', "turtle")
    worker.ack(worker.receive(PATIENCE_S))
    worker.close()
    tasks = cloud.space("urn:tasks", writer="planner")
    tasks.write("<urn:a> <urn:task> 1 . <urn:b> <urn:task> 2 .", "turtle", lease="3000w")
    tasks.take("urn:a")
    tasks.advertise(predicate="urn:task")
    subscriber.subscribe(SIGNED, name="verified", trust=TRUST)
    publish_signed(cloud, 1, 2, 3)
    publish_signed(cloud, 4)


def publish_signed(cloud, *values):
    """One batch, with an event for each value."""
    with cloud.publisher("notary", signing_key=KEY) as notary:
        notary.publish(
            "".join(f"<urn:g{v}> {{ <urn:s> <urn:signed> {v} }}" for v in values), "trig"
        )


def check_features(cloud):
    subscriber, tasks = cloud.subscriber(), cloud.space("urn:tasks")
    cloud.publisher("gauge").publish("<urn:s> <urn:level> 4 .", "turtle")
    sums = subscriber.subscribe(LEVEL_SUM, name="sums", window="3events")
    assert int(sums.receive(PATIENCE_S).bindings[0]["sum"]) == 7
    worker = subscriber.subscribe(LEVELS, name="workers", group=True)
    assert int(worker.receive(PATIENCE_S).bindings[0]["v"]) == 2
    replayed = subscriber.subscribe("SELECT ?text { ?s <urn:long> ?text }", since="start")
    assert str(replayed.receive(PATIENCE_S).bindings[0]["text"]) == LONG_TEXT
    assert (str(tasks.take()[0]), tasks.take()) == ("urn:b", None)
    assert len(tasks.advertisements()) == 1
    publish_signed(cloud, 5)
    assert cloud.verify("notary", KEY.public_key())["publications"] == 3
    for options in {"name": "verified"}, {"since": "start"}:
        verified = subscriber.subscribe(SIGNED, trust=TRUST, **options)
        found = [int(verified.receive(PATIENCE_S).bindings[0]["v"]) for _ in range(5)]
        assert found == [1, 2, 3, 4, 5]


def write_fixture(folder):
    with eventcloud.local(folder / "cloud", peers=2) as cloud:
        cloud.settings(history_s=3e9, mailbox_s=3e9)  # so that the fixture never ages
        alerts = cloud.subscriber().subscribe(VALUES, name="alerts")
        with cloud.publisher("station") as station:
            for number in range(10):
                station.publish(event(number), "turtle", graph=f"urn:event:{number}")
        alerts.ack(7)
        cloud.putget().delete(graph="urn:event:0")
        write_features(cloud)
        with CommandLine(cloud.address, folder) as command_line:
            command_line("backup", "backup")
        with cloud.publisher("station") as station:
            station.publish(event(10), "turtle", graph="urn:event:1")
        for peer in cloud.launcher.peers:  # so that followers have entries yet to apply
            os.kill(peer.pid, signal.SIGKILL)
    (folder / "cloud/ports.json").unlink()
    with tarfile.open(FIXTURES / f"{FORMAT_VERSION}.tar.xz", "x:xz") as archive:
        for name in "cloud", "backup":
            archive.add(folder / name, name)


def unpack(version, folder):
    with tarfile.open(FIXTURES / f"{version}.tar.xz") as archive:
        archive.extractall(folder, filter="data")


def check(cloud, published):
    def values(subscription, count):
        return [str(subscription.receive(PATIENCE_S).bindings[0]["v"]) for _ in range(count)]

    written = [f"{number:03}" for number in range(published + 1)]
    with cloud.publisher("station") as station:
        assert station.sequence == published
        station.publish(event(published), "turtle", graph="urn:event:0")
    store, subscriber = cloud.putget(), cloud.subscriber()
    assert sorted(str(row.v) for row in store.query(VALUES)) == written[1:]
    assert store.count(object='"né\\n"@fr') == 10
    assert values(subscriber.subscribe(VALUES, name="alerts"), published - 6) == written[7:]
    assert values(subscriber.subscribe(VALUES, since="start"), published + 1) == written
    check_features(cloud)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_cloud_of_each_format_opens(version, tmp_path):
    unpack(version, tmp_path)
    with eventcloud.local(tmp_path / "cloud", peers=2) as cloud:
        check(cloud, published=11)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_backup_of_each_format_is_restored(version, tmp_path):
    unpack(version, tmp_path)
    with eventcloud.local(peers=1) as cloud, CommandLine(cloud.address, tmp_path) as command_line:
        command_line("restore", "backup")
        check(cloud, published=10)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_fixture(Path(scratch))
