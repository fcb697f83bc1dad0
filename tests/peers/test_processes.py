"""Peers as real processes, killed for real."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import eventcloud
from eventcloud.simulations.bench import workload
from tests.cli.processes import PATIENCE_S, CommandLine, wait_until

EVENTS = 20_000
EVERY_EVENT = "SELECT ?obs { ?obs a sosa:Observation }"


class Cluster:
    """A tracker and peers that nothing restarts but the test."""

    def __init__(self, command_line):
        self.run, self.peers = command_line, {}
        self.tracker, (*_, self.run.address) = self.run.serve("tracker", "--listen", "127.0.0.1:0")
        self.addresses = {}

    def start(self, number, *options):
        listen = self.addresses.get(number, "127.0.0.1:0")
        place = "--tracker", self.run.address, "--listen", listen, "--data", f"peer-{number}"
        self.peers[number], (*_, self.addresses[number]) = self.run.serve("peer", *place, *options)

    def found(self, peers):
        self.start(0, "--create")
        with ThreadPoolExecutor() as threads:
            list(threads.map(self.start, range(1, peers)))
        self.until_healthy()

    def kill(self, *numbers):
        for number in numbers:
            self.peers[number].kill()
        for number in numbers:
            self.peers[number].wait()

    def until_healthy(self):
        with eventcloud.connect(self.run.address) as cloud:
            return wait_until(lambda: (status := cloud.status())["healthy"] and status)


@pytest.fixture
def cluster(tmp_path):
    with CommandLine("", tmp_path) as command_line:
        yield Cluster(command_line)


def sequences(subscription, count):
    notifications = [subscription.receive(PATIENCE_S) for _ in range(count)]
    assert [notification.offset for notification in notifications] == list(range(1, count + 1))
    assert all(
        notification.graph.endswith(f"/event/{notification.sequence - 1}")
        for notification in notifications
    )
    return [notification.sequence for notification in notifications]


def test_events_flow_while_peers_are_killed_and_one_joins_and_one_leaves(cluster):
    cluster.found(5)

    def restart(number):
        cluster.kill(number)
        cluster.start(number)
        cluster.until_healthy()

    faults = [
        *(lambda number=number: restart(number) for number in range(5)),
        lambda: cluster.start(5),
        lambda: cluster.run("leave", cluster.addresses[1]),
    ]
    with eventcloud.connect(cluster.run.address) as cloud, ThreadPoolExecutor() as threads:
        received = threads.submit(sequences, cloud.subscriber().subscribe(EVERY_EVENT), EVENTS)
        with cloud.publisher("source") as publisher:
            for number, fault in enumerate(faults):
                share = range(number * EVENTS // len(faults), (number + 1) * EVENTS // len(faults))
                under_way = None
                for event in share:
                    receipt = publisher.publish(workload.event(event), "nquads")
                    if event == share[200]:
                        under_way = threads.submit(fault)
                    if event % 10 == 0 and under_way and not under_way.done():
                        receipt.wait()  # so that the flow lasts through the fault
                under_way.result()
        assert received.result() == list(range(1, EVENTS + 1))
        assert cluster.peers[1].wait(PATIENCE_S) == 0
        status = cluster.until_healthy()
        assert (status["quads"], len(status["peers"]), len(status["zones"])) == (8 * EVENTS, 5, 5)
        assert [each["offset"] for each in cloud.subscriptions()] == [EVENTS]


def test_killing_everything_at_once_loses_nothing_acknowledged(cluster):
    cluster.found(5)
    with eventcloud.connect(cluster.run.address, timeout=1) as cloud:
        cloud.subscriber().subscribe(EVERY_EVENT, name="durable")
        publisher = cloud.publisher("source")
        receipts = [publisher.publish(workload.event(number), "nquads") for number in range(5000)]
        receipts[2000].wait()
        cluster.kill(*range(5))
        with pytest.raises(eventcloud.UnavailableError):
            publisher.close()
    acknowledged = sum(receipt.durable for receipt in receipts)
    for number in range(5):
        cluster.start(number)
    with eventcloud.connect(cluster.run.address) as cloud, cloud.publisher("source") as publisher:
        stored = publisher.sequence
        assert stored >= acknowledged > 2000
        publisher.flush()
        assert cloud.putget().count() == 8 * stored
        durable = cloud.subscriber().subscribe(EVERY_EVENT, name="durable")
        assert sequences(durable, stored) == list(range(1, stored + 1))


def test_damage_to_one_peers_files_is_named_and_mended_from_the_others(cluster):
    cluster.found(3)
    with eventcloud.connect(cluster.run.address) as cloud:
        cloud.putget().put("".join(map(workload.event, range(2000))), "nquads")
        before = set(cloud.putget().get())
        wait_until(lambda: cluster.until_healthy()["quads"] == len(before))
        cluster.peers[2].terminate()
        assert cluster.peers[2].wait(PATIENCE_S) == 0
        for file in cluster.run.folder.glob("peer-2/zone-*.sqlite"):
            with closing(sqlite3.connect(file)) as db, db:
                for table, column in ("recent", "batch"), ("segment_parts", "data"):
                    db.execute(f"UPDATE {table} SET {column} = CAST({column} || 'x' AS BLOB)")
        cluster.start(2)
        assert "is damaged" in cluster.peers[2].stderr.readline()
        cluster.until_healthy()
        assert set(cloud.putget().get()) == before
