"""Real peers on real disks that fill up."""

import os
import random
import shutil
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import httpx
import pytest

import eventcloud
from tests.cli.processes import PATIENCE_S, CommandLine, wait_until
from tests.peers.test_processes import Cluster

TEXTS = "SELECT ?s { ?s <urn:text> ?text }"
TEXT_BYTES = 60_000


@contextmanager
def small_disk(folder, size):
    folder.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder]
    if not shutil.which("mount") or subprocess.run(command, capture_output=True).returncode:
        pytest.skip("mounting a tmpfs needs root")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def take_the_rest(folder):
    with suppress(OSError), (folder / "filler").open("ab", buffering=0) as file:
        while True:
            file.write(bytes(1 << 16))


def event(number):
    return (
        f'<urn:s:{number}> <urn:text> "{random.Random(number).randbytes(TEXT_BYTES // 2).hex()}" .'
    )


def publish(publisher, count):
    for number in range(count):
        publisher.publish(event(number), "turtle", graph=f"urn:event:{number}")


def put(store, numbers):
    for number in numbers:
        store.put(event(number), "turtle", graph=f"urn:event:{number}")


def zone_bytes(disk):
    return sum(each.stat().st_size for each in disk.rglob("zone-*.sqlite"))


def can_write(cloud):
    with suppress(eventcloud.StorageError):
        return cloud.putget().put(event(-1), "turtle", graph="urn:again")


def test_a_peer_that_fills_its_disk_refuses_additions_until_data_is_deleted(tmp_path):
    with small_disk(tmp_path / "disk", "32m") as disk:
        with eventcloud.local(disk / "cloud", peers=1) as cloud:
            publisher = cloud.publisher("station")
            with pytest.raises(eventcloud.StorageError, match="no room for this write"):
                publish(publisher, 1000)
            with suppress(eventcloud.StorageError):
                publisher.close()
        with eventcloud.local(disk / "cloud", peers=1) as cloud:
            store, acknowledged = cloud.putget(), cloud.publisher("station").sequence
            assert acknowledged > 20
            wait_until(lambda: store.count() == acknowledged)
            # The batch that was refused may have been large, and left room for single events.
            with pytest.raises(eventcloud.StorageError, match="no room for this write"):
                put(store, range(acknowledged, 1000))
            stored = store.count()
            with pytest.raises(eventcloud.StorageError, match="delete less at a time"):
                store.delete(predicate="urn:text")
            assert store.count() == stored
            assert all(store.delete(graph=f"urn:event:{number}") for number in range(10))
            assert zone_bytes(disk) > stored * TEXT_BYTES  # the history keeps what was deleted
            cloud.settings(history_s=1)
            assert all(store.delete(graph=f"urn:event:{number}") for number in range(10, stored))
            wait_until(lambda: can_write(cloud))
            assert store.count() == 1


def test_when_something_else_fills_the_disk_all_but_additions_go_on(tmp_path):
    with small_disk(tmp_path / "disk", "64m") as disk:
        with eventcloud.local(disk / "cloud", peers=1) as cloud:
            cloud.subscriber().subscribe(TEXTS, name="alerts")
            put(cloud.putget(), range(3))
        take_the_rest(disk)
        with (
            eventcloud.local(disk / "cloud", peers=1, http_port=0) as cloud,
            CommandLine(cloud.address, tmp_path) as command_line,
        ):
            take_the_rest(disk)
            assert cloud.putget().count() == 3
            data = command_line.file("event.ttl", event(4))
            assert "nearly full" in command_line("put", data, status=1).stderr
            insert = {"update": "INSERT DATA { <urn:a> <urn:b> <urn:c> }"}
            answer = httpx.post(f"{cloud.url}/sparql", data=insert)
            assert (answer.status_code, "no room" in answer.text) == (507, True)
            alerts = cloud.subscriber().subscribe(TEXTS, name="alerts")
            for number in range(3):
                take_the_rest(disk)
                alerts.ack(alerts.receive(PATIENCE_S))
                assert cloud.putget().delete(graph=f"urn:event:{number}") == 1
            assert cloud.settings(mailbox_s=100)["mailbox_s"] == 100
            os.remove(disk / "filler")
            wait_until(lambda: can_write(cloud))
            assert alerts.receive(PATIENCE_S).offset == 4


@pytest.mark.long
def test_a_peer_with_no_room_at_all_waits_for_some_while_the_others_go_on(tmp_path):
    with ExitStack() as stack:
        disk = stack.enter_context(small_disk(tmp_path / "peer-2", "96m"))
        cluster = Cluster(stack.enter_context(CommandLine("", tmp_path)))
        cluster.found(3)
        take_the_rest(disk)
        with eventcloud.connect(cluster.run.address) as cloud:
            with cloud.publisher("station") as publisher:
                publish(publisher, 80)
            assert any("waits for room" in line for line in cluster.peers[2].stderr)
            assert cloud.putget().count() == 80
            os.remove(disk / "filler")
            cluster.until_healthy()
            cluster.kill(0)
            assert can_write(cloud)
            assert cloud.putget().count() == 81
