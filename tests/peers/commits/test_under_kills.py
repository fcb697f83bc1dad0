"""Whole, current and atomic, on five real peers of which one after another is killed."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count, cycle

import pytest

import eventcloud
from tests.cli.processes import PATIENCE_S, CommandLine, wait_until

KILLS = 2
"""Each test goes on until so many peers have died under it."""


class Killer:
    def __init__(self, cloud):
        self.cloud, self.kills, self.is_done = cloud, 0, threading.Event()

    def run(self):
        for peer in cycle(self.cloud.launcher.peers):
            if self.is_done.wait(0.3):
                return
            os.kill(pid := peer.pid, signal.SIGKILL)
            wait_until(lambda: peer.pid != pid and peer.is_ready)  # noqa: B023
            wait_until(lambda: self.cloud.status()["healthy"])
            self.kills += 1

    def rounds(self):
        goal = self.kills + KILLS
        for number in count():
            yield number
            if self.kills >= goal:
                return


@pytest.fixture(scope="module")
def killer():
    with eventcloud.local(peers=5) as cloud, ThreadPoolExecutor(1) as thread:
        killer = Killer(cloud)
        running = thread.submit(killer.run)
        yield killer
        killer.is_done.set()
        running.result()


@pytest.fixture
def clouds(killer):
    """Five connections, each of which starts at another peer."""
    addresses = [peer.address for peer in killer.cloud.launcher.peers]
    with ExitStack() as stack:
        yield [
            stack.enter_context(eventcloud.connect(",".join(addresses[n:] + addresses[:n])))
            for n in range(5)
        ]


def at_once(work, items):
    with ThreadPoolExecutor(len(items)) as threads:
        return list(threads.map(work, items, range(len(items))))


def rows(name, size):
    return "".join(f'<urn:row:{n}> <urn:of> "{name}" .\n' for n in range(size))


def test_every_increment_counts(killer, clouds):
    increment = """WITH <urn:counter> DELETE { ?c <urn:is> ?n } INSERT { ?c <urn:is> ?next }
        WHERE { ?c <urn:is> ?n BIND(?n + 1 AS ?next) }"""
    store = killer.cloud.putget()
    store.put("<urn:c> <urn:is> 0 .", "turtle", graph="urn:counter")
    for done in killer.rounds():
        at_once(lambda cloud, _: [cloud.putget().update(increment) for _ in range(20)], clouds)
        assert [quad[2].value for quad in store.get(graph="urn:counter")] == [100 * (done + 1)]


def test_one_side_of_a_compare_and_set_wins(killer, clouds):
    def holder(value):
        return " ".join(f"GRAPH <urn:lock:{g}> {{ <urn:l> <urn:held> {value} }}" for g in "ab")

    def swap(cloud, side):
        old, new = holder(held), holder(5 * turn + side)
        return cloud.putget().update(f"DELETE {{ {old} }} INSERT {{ {new} }} WHERE {{ {old} }}")

    store, held = killer.cloud.putget(), -1
    store.update(f"INSERT DATA {{ {holder(held)} }}")
    for turn in killer.rounds():
        outcomes = at_once(swap, clouds)
        assert sorted(outcomes) == [(0, 0)] * 4 + [(2, 2)]
        held = 5 * turn + outcomes.index((2, 2))
        assert [quad[2].value for quad in store.get(predicate="urn:held")] == [held, held]


def test_of_puts_that_replace_one_graph_one_body_stays(killer, clouds):
    def put(cloud, side):
        cloud.putget().put(rows(f"{turn}-{side}", 30), "turtle", graph="urn:body", replace=True)

    for turn in killer.rounds():
        at_once(put, clouds)
        bodies = [str(quad[2]) for quad in killer.cloud.putget().get(graph="urn:body")]
        assert bodies in [[f"{turn}-{side}"] * 30 for side in range(5)]


def test_a_delete_after_a_receipt_finds_the_quad(killer, clouds):
    with clouds[0].publisher("waited") as publisher:
        for turn in killer.rounds():
            triple, graph = f"<urn:s:{turn}> <urn:waited> {turn}", f"urn:waited:{turn}"
            publisher.publish(f"{triple} .", "turtle", graph=graph).wait()
            deletion = f"DELETE DATA {{ GRAPH <{graph}> {{ {triple} }} }}"
            assert clouds[1 + turn % 4].putget().update(deletion) == (0, 1)
    assert killer.cloud.putget().count(predicate="urn:waited") == 0


def test_no_query_sees_half_an_event_or_a_gap(killer, clouds):
    sizes = "SELECT ?turn (COUNT(*) AS ?n) { ?s <urn:part-of> ?turn } GROUP BY ?turn"
    is_done = threading.Event()

    def publish():
        with clouds[0].publisher("halves") as publisher:
            for turn in count():
                quads = (
                    f"<urn:half:{turn}:{g}> {{ <urn:{g}> <urn:part-of> {turn} }}" for g in "abcdef"
                )
                publisher.publish("".join(quads), "trig")
                if is_done.wait(0.01):
                    return

    with ThreadPoolExecutor(1) as thread:
        publishing, seen = thread.submit(publish), 0
        try:
            for turn in killer.rounds():
                found = sorted(
                    (t.value, n.value) for t, n in clouds[turn % 5].putget().query(sizes)
                )
                assert found == [(number, 6) for number in range(len(found))]
                assert len(found) >= seen
                seen = len(found)
        finally:
            is_done.set()
        publishing.result()
    assert seen > 10


def test_a_replace_leaves_one_whole_body_whenever_its_client_is_killed(killer, tmp_path):
    def body():
        ((name, size),) = store.query(bodies)
        assert size.value == 45_000
        return name[0]

    def replace_by(letter):  # over 16 MiB, so it is staged in parts
        file = cli.file(f"{letter}.nt", rows(letter * 400, 45_000))
        return cli.start("put", file, "--graph", "urn:big", "--replace")

    bodies = "SELECT ?of (COUNT(*) AS ?n) { GRAPH <urn:big> { ?s <urn:of> ?of } } GROUP BY ?of"
    store = killer.cloud.putget()
    with CommandLine(killer.cloud.address, tmp_path) as cli:
        first, started = replace_by("a"), time.monotonic()
        assert first.wait(PATIENCE_S) == 0, first.stderr.read()
        whole_s = time.monotonic() - started
        for letter, share in ("b", 0.2), ("c", 0.4), ("d", 0.8):
            interrupted = replace_by(letter)
            time.sleep(share * whole_s)
            interrupted.kill()
            assert body() <= letter
        last = replace_by("e")
        while last.poll() is None:
            body()
        assert last.returncode == 0, last.stderr.read()
