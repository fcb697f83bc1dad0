"""`replace` and `if_version`, where they meet the other features."""

import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

import eventcloud
from tests.cli.processes import PATIENCE_S


class Device:
    """A graph, a predicate and a source of one test's own."""

    def __init__(self, cloud):
        self.cloud, self.store, self.name = cloud, cloud.putget(), uuid.uuid4().hex
        self.graph, self.has = f"urn:{self.name}", f"<urn:{self.name}:has>"
        self.query = f"SELECT ?v {{ ?s {self.has} ?v }}"

    def state(self, *values):
        return "".join(f"<urn:s> {self.has} {value} ." for value in values)

    def publish(self, *states, **options):
        with self.cloud.publisher(self.name, **options) as publisher:
            for values in states:
                publisher.publish(self.state(*values), "turtle", graph=self.graph, replace=True)

    def values(self, **options):
        return sorted(quad[2].value for quad in self.store.get(graph=self.graph, **options))


@pytest.fixture
def device(shared_cloud):
    return Device(shared_cloud)


def heard(subscription, count):
    notifications = [subscription.receive(PATIENCE_S) for _ in range(count)]
    return [(n.sequence, sorted(row["v"].value for row in n.bindings)) for n in notifications]


STATES = [1, 2], [2, 3], [2, 3], [], [3]
NEW_IN_EACH = [(1, [1, 2]), (2, [3]), (5, [3])]


def test_each_state_is_a_version_and_notifies_what_it_adds(device):
    subscriber = device.cloud.subscriber()
    subscription = subscriber.subscribe(device.query)
    device.publish(*STATES)
    assert [device.values(version=n) for n in range(1, 6)] == list(STATES)
    assert heard(subscription, 3) == NEW_IN_EACH
    assert heard(subscriber.subscribe(device.query, since="start"), 3) == NEW_IN_EACH


def test_a_solution_may_join_what_stays_with_what_is_new(device):
    query = f"SELECT ?v {{ ?s {device.has} 1, ?v FILTER(?v > 5) }}"
    subscription = device.cloud.subscriber().subscribe(query)
    device.publish([1], [7], [1, 7], [1, 7, 8], [8], [1, 9])
    assert heard(subscription, 3) == [(3, [7]), (4, [8]), (6, [9])]


def test_a_removal_can_make_a_solution(device):
    query = f"SELECT ?v {{ ?s {device.has} ?v FILTER NOT EXISTS {{ ?s {device.has} 0 }} }}"
    subscription = device.cloud.subscriber().subscribe(query)
    device.publish([0, 1], [1], [0, 2], [2, 3])
    assert heard(subscription, 2) == [(2, [1]), (4, [2, 3])]


def test_a_live_query_sees_the_old_state_go(device):
    device.publish([1, 2])
    with device.cloud.subscriber().live(device.query) as live:
        live.receive(PATIENCE_S)
        device.publish([2, 3])
        difference = live.receive(PATIENCE_S)
    assert [
        [row["v"].value for row in rows] for rows in (difference.added, difference.removed)
    ] == [[3], [1]]


def test_a_spool_keeps_replaces(device, tmp_path):
    device.publish(*STATES, spool=tmp_path)
    assert device.values() == [3]


def test_signed_replaces_verify(device):
    key = Ed25519PrivateKey.generate()
    trust = {device.name: key.public_key()}
    subscription = device.cloud.subscriber().subscribe(device.query, trust=trust)
    device.publish([1], [2], [3], signing_key=key)
    assert heard(subscription, 3) == [(1, [1]), (2, [2]), (3, [3])]
    device.cloud.verify(device.name, key.public_key())
    assert device.values() == [3]


def test_the_command_replaces_and_reads_stdin_to_its_end(device, cli):
    device.publish([1, 2])
    publishing = cli.start("publish", "-", "--graph", device.graph, "--replace")
    for value in 3, 4:
        print(f'<urn:s> {device.has} "{value}" .', file=publishing.stdin, flush=True)
        time.sleep(0.7)
    publishing.communicate()
    assert device.values() == ["3", "4"]


def test_files_replace_from_python(device, tmp_path):
    device.publish([1, 2])
    (file := tmp_path / "state.ttl").write_text(device.state(5))
    device.cloud.publisher().publish_files(file, graph=device.graph, replace=True)
    assert device.values() == [5]


def test_a_write_with_a_stale_version_changes_nothing(device, cli):
    device.store.put(device.state(1), "turtle", graph=device.graph, if_version=0)
    with pytest.raises(eventcloud.ConflictError, match="at version 1"):
        device.store.put(device.state(2), "turtle", graph=device.graph, if_version=0)
    with pytest.raises(eventcloud.ConflictError, match="at version 1"):
        device.store.delete(graph=device.graph, if_version=2)
    file = cli.file("state.ttl", device.state(3))
    put = "put", file, "--graph", device.graph, "--replace", "--if-version"
    assert "at version 1" in cli.refusal(*put, "0", status=1)
    assert device.values() == [1]
    cli(*put, "1")
    assert device.values() == [3]
    cli("delete", "-g", device.graph, "--if-version", "2")
    assert device.values() == []


def test_a_version_needs_a_graph(device):
    with pytest.raises(eventcloud.InputError, match="needs a graph"):
        device.store.put(device.state(1), "turtle", if_version=0)


def test_many_subscriptions_are_made_at_once(device):
    subscriber = device.cloud.subscriber()
    queries = {f"{device.name}-{n}": f"SELECT ?v {{ ?s {device.has} {n}, ?v }}" for n in range(50)}
    with pytest.raises(eventcloud.ParseError, match="query 2: "):
        subscriber.subscribe_all([device.query, "SELECT"])
    made = subscriber.subscribe_all(queries)
    assert made == list(queries)
    device.publish([7], [30])
    assert [heard(made[n], 1) for n in (7, 30)] == [[(1, [7])], [(2, [30])]]
    for each in made:
        each.unsubscribe()


def test_a_refused_put_fails_no_other_that_shared_its_batch(device):
    def put(number):
        graph = "urn:eventcloud:audit:0" if number % 4 == 0 else device.graph
        try:
            return device.store.put(device.state(number), "turtle", graph=graph)
        except eventcloud.InputError:
            return 0

    with ThreadPoolExecutor(16) as threads:
        assert list(threads.map(put, range(64))) == [0, 1, 1, 1] * 16
    assert len(device.values()) == len(device.store.versions(device.graph)) == 48
