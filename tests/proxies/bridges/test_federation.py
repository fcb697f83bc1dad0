"""Bridges and SERVICE between real clouds. The bridges of the quick tests run in this process."""

import json
import signal
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from itertools import permutations

import pytest
import trio
from msgspec.structs import replace

import eventcloud
from eventcloud.errors import InputError, QueryError
from eventcloud.proxies.admin import operations as admin
from eventcloud.proxies.bridges.adapter import End, Event, Origin
from eventcloud.proxies.bridges.clouds import CloudOutlet
from eventcloud.proxies.bridges.pump import Bridge
from eventcloud.proxies.connection.session import open_session
from eventcloud.proxies.publishing.source import Publication, Source
from eventcloud.proxies.store import Store
from eventcloud.proxies.subscribing.listener import Listener
from eventcloud.waiting import background_tasks
from eventcloud.wire.messages.reading import SparqlText
from tests.cli.processes import PATIENCE_S, CommandLine, wait_until


@pytest.fixture(scope="module")
def clouds():
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        started = pool.map(lambda _: eventcloud.local(peers=1), range(3))
        yield [stack.enter_context(cloud) for cloud in started]


@pytest.fixture
def named(clouds, tmp_path, monkeypatch):
    tables = (
        f'[clouds.{n}]\naddress = "{c.address}"\n' for n, c in zip("abc", clouds, strict=True)
    )
    (tmp_path / "config.toml").write_text("".join(tables))
    monkeypatch.setenv("EVENTCLOUD_CONFIG", str(tmp_path / "config.toml"))


class Federation:
    def __init__(self, sessions, tasks):
        self.sessions, self._tasks = sessions, tasks
        self.name = uuid.uuid4().hex
        self.value = f"<urn:{self.name}:value>"
        self.query = f"ASK {{ ?s {self.value} ?v }}"
        self.warnings = []
        self._sources = [Source(session, self.name) for session in sessions]

    async def bridge(self, start, end, query=None, since=None):
        ready, ends = trio.Event(), [End("", f"{self.name}-{end}", query, since)] * 2
        sessions = self.sessions[start], self.sessions[end]
        bridge = Bridge(*ends, *sessions, lambda _: ready.set(), self.warnings.append)
        self._tasks.start_soon(bridge.run)
        await ready.wait()
        return bridge

    def quad(self, graph, value, predicate=None):
        return "_:b1", predicate or self.value, f'"{value}"', f"<urn:{self.name}:{graph}>"

    async def publish(self, cloud, *publications):
        for quads in publications:
            await self._sources[cloud].submit(Publication.of(quads, [], self.sessions[0].limits))
        await self._sources[cloud].flush()

    async def arrivals(self, cloud, query=None):
        """Gives a function that waits for so many more publications, even repeated ones."""
        listener = Listener(self.sessions[cloud])
        inbox = await listener.subscribe_to_forward(query or self.query, uuid.uuid4().hex, "now")
        listener.listen(inbox)

        async def take(count):
            return [await listener.next(inbox, PATIENCE_S) for _ in range(count)]

        return take


@asynccontextmanager
async def federation_of(clouds):
    async with AsyncExitStack() as stack:
        sessions = [await stack.enter_async_context(open_session(c.address)) for c in clouds]
        async with background_tasks() as tasks:
            yield Federation(sessions, tasks)


def scenario(test):
    def run(clouds):
        async def main():
            async with federation_of(clouds) as federation:
                await test(federation)

        trio.run(main)

    return run


@scenario
async def test_a_ring_in_both_directions_with_doubled_bridges_gives_each_event_once(f):
    takes = [await f.arrivals(cloud) for cloud in range(3)]
    for start, end in [*permutations(range(3), 2), (0, 1)]:
        await f.bridge(start, end, f.query)
    for round_ in range(3):  # a repeat would show in the next round
        numbers = range(20 * round_ + 1, 20 * round_ + 21)
        for cloud in range(3):
            await f.publish(cloud, *([f.quad(f"{cloud}-{n}", n)] for n in numbers))
        for here, take in enumerate(takes):
            received = await take(60)
            for cloud, session in enumerate(f.sessions):
                own = [n for n in received if f":{cloud}-" in n.rows[0][3]]
                assert [n.rows for n in own] == [[f.quad(f"{cloud}-{n}", n)] for n in numbers]
                origins = [
                    None if cloud == here else Origin(session.cloud, f.name, n) for n in numbers
                ]
                assert [n.origin for n in own] == origins
    assert f.warnings == []


@scenario
async def test_a_graph_goes_whole_when_it_first_matches_and_then_only_what_is_added(f):
    take = await f.arrivals(1)
    aside = [f.quad("g", n, "<urn:aside>") for n in range(3)]
    await f.publish(0, [aside[0]], [f.quad("never", 0, "<urn:aside>")])
    await f.bridge(0, 1, f.query, since="start")
    await f.publish(0, [f.quad("g", 1)], [aside[1]], [aside[2], f.quad("h", 2), f.quad("i", 3)])
    assert [sorted(notification.rows) for notification in await take(3)] == [
        sorted([aside[0], f.quad("g", 1)]),
        [aside[1]],
        sorted([aside[2], f.quad("h", 2), f.quad("i", 3)]),
    ]
    assert await Store(f.sessions[1]).count(f.quad("never", 0, "<urn:aside>")) == 0


@scenario
async def test_a_graph_that_an_arrival_makes_match_goes_back_whole_and_alone(f):
    here, there = await f.arrivals(0), await f.arrivals(1)
    aside, brought = f.quad("g", 0, "<urn:aside>"), [f.quad("f", 1), f.quad("g", 2), f.quad("h", 3)]
    await f.publish(0, [aside])
    await f.bridge(0, 1, f.query)
    await f.bridge(1, 0, f.query)
    await f.publish(1, brought)
    own, returned = await there(2)
    assert (sorted(own.rows), sorted(returned.rows)) == (brought, sorted([aside, brought[1]]))
    assert returned.origin.cloud == f.sessions[0].cloud
    await f.publish(1, [f.quad("last", 4)])  # an echo would come before it
    assert (await here(3))[2].rows == (await there(1))[0].rows == [f.quad("last", 4)]


@scenario
async def test_paths_that_bring_different_parts_lose_none_and_repeat_none(f):
    take, outlet = await f.arrivals(0), CloudOutlet(f.sessions[0])
    large = f.quad("large", "x" * 2_500_000)

    def event(sequence, *quads):
        return Event(Origin("far", f.name, sequence), list(quads))

    await outlet.send([event(9, f.quad("a", 9))])
    await outlet.send([event(5, large), event(9, f.quad("a", 9), f.quad("b", 9))])
    await outlet.send([event(5, large), event(9, f.quad("b", 9)), event(10, f.quad("c", 10))])
    received = await take(4)
    assert [n.rows for n in received] == [
        [f.quad("a", 9)],
        [large],
        [f.quad("b", 9)],
        [f.quad("c", 10)],
    ]
    assert received[1].source == f"{f.name}@far"
    assert received[1].origin == Origin("far", f.name, 5)


@scenario
async def test_what_the_target_cannot_take_is_a_dead_letter_and_the_rest_flow_on(f):
    take, target = await f.arrivals(1), f.sessions[1]
    dead_letters = await f.arrivals(1, "ASK { GRAPH <urn:eventcloud:dead-letters> { ?s ?p ?o } }")
    target.limits = replace(target.limits, publication_bytes=5000)
    await f.bridge(0, 1, f.query)
    await f.publish(0, [f.quad("large", "x" * 6000)], [f.quad("small", 1)])
    assert (await take(1))[0].rows == [f.quad("small", 1)]
    facts = {p: o for _, p, o, _ in (await dead_letters(1))[0].rows}
    assert "publication_bytes" in facts["<urn:eventcloud:reason>"]
    assert "publication_bytes" in f.warnings[0]


@scenario
async def test_dead_letters_stay_in_their_cloud(f):
    take, letter = await f.arrivals(1), (*f.quad("", 1)[:3], "<urn:eventcloud:dead-letters>")
    await f.bridge(0, 1)
    await f.publish(0, [letter], [letter, f.quad("a", 2)], [f.quad("b", 3)])
    assert [each.rows for each in await take(2)] == [[f.quad("a", 2)], [f.quad("b", 3)]]


@scenario
async def test_a_missed_notification_is_told(f):
    dead_letters = await f.arrivals(1, "ASK { GRAPH <urn:eventcloud:dead-letters> { ?s ?p ?o } }")
    await f.bridge(0, 1, f.query)
    await f.publish(0, [f.quad("g", n, "<urn:aside>") for n in range(200)])
    before = (await admin.settings(f.sessions[0], {}))["publication_bytes"]
    await admin.settings(f.sessions[0], {"publication_bytes": 5000})
    try:
        await f.publish(0, [f.quad("g", 1)])
        facts = {p: o for _, p, o, _ in (await dead_letters(1))[0].rows}
    finally:
        await admin.settings(f.sessions[0], {"publication_bytes": before})
    assert "missed publication 2" in facts["<urn:eventcloud:reason>"]
    assert "missed publication 2" in f.warnings[0]


def test_the_command_follows_a_replace_and_a_delete_through_a_context(tmp_path):
    def values():
        return [float(quad[2]) for quad in b.putget().get(predicate="sosa:hasSimpleResult")]

    with (
        eventcloud.local(peers=1) as a,
        eventcloud.local(peers=1) as b,
        CommandLine(a.address, tmp_path) as cli,
    ):
        b.context({"values": [{"unit": "degC"}]})
        cli.serve("bridge", "--from", a.address, "--to", b.address, "--context", "degF")
        for fahrenheit, celsius in (68, 20), (86, 30):
            reading = f"<urn:o> <http://www.w3.org/ns/sosa/hasSimpleResult> {fahrenheit} ."
            a.putget().put(reading, "turtle", graph="<urn:g>", replace=True)
            wait_until(lambda: values() == [celsius])  # noqa: B023
        a.putget().delete(graph="<urn:g>")
        wait_until(lambda: b.putget().count() == 0)


def test_service_spans_named_clouds(clouds, named):
    p = f"<urn:{uuid.uuid4().hex}>"
    for name, cloud in zip("abc", clouds, strict=True):
        cloud.putget().put(f'<urn:s> {p} "{name}" .', format="turtle")
    with eventcloud.connect("a") as cloud:
        store = cloud.putget()

        def rows(pattern):
            return sorted("".join(row) for row in store.query(f"SELECT ?x ?y ?z {{ {pattern} }}"))

        far = f"SERVICE <cloud:b> {{ ?s {p} ?y SERVICE <cloud:c> {{ ?s {p} ?z }} }}"
        assert rows(f"?s {p} ?x {far}") == ["abc"]
        each = f"VALUES ?c {{ <cloud:b> <cloud:c> }} SERVICE ?c {{ ?s {p} ?x, ?y, ?z }}"
        assert rows(each) == ["bbb", "ccc"]
        assert rows(f"?s {p} ?x, ?y, ?z SERVICE SILENT <cloud:d> {{ ?s ?p ?o }}") == ["aaa"]
        with pytest.raises(QueryError, match="names a, b, c"):
            rows("SERVICE <cloud:d> { ?s ?p ?o }")
        store.update(f"INSERT {{ ?s {p} ?y }} WHERE {{ {far} }}")
        assert store.count(predicate=p) == 2

    async def as_the_gateway_does():
        async with open_session("a") as session:
            await Store(session).query(SparqlText(f"ASK {{ {far} }}"))

    with pytest.raises(QueryError, match="cannot ask <cloud:b>"):
        trio.run(as_the_gateway_does)


def test_a_cloud_is_not_bridged_to_itself(clouds):
    async def main():
        async with federation_of(clouds[:1] * 2) as federation:
            await federation.bridge(0, 1)

    with pytest.raises(InputError, match="same cloud"):
        trio.run(main)


@pytest.mark.parametrize("each", [200, pytest.param(10_000, marks=pytest.mark.long)])
def test_a_ring_holds_every_event_once_after_a_bridge_is_killed(clouds, named, tmp_path, each):
    with CommandLine("a", tmp_path) as cli, ExitStack() as stack:
        query = f"SELECT ?v {{ ?s {cli.value} ?v }}"
        heard = [stack.enter_context(c.subscriber().subscribe(query)) for c in clouds]
        publishers = [stack.enter_context(cloud.publisher(cli.name)) for cloud in clouds]

        def start(*ends):
            started = [
                cli.start("bridge", "--from", a, "--to", b, "--name", cli.name) for a, b in ends
            ]
            for process in started:
                assert process.stdout.readline().startswith("ready "), process.stderr.read()
            return started

        def publish(numbers):
            for n in numbers:
                for name, publisher in zip("abc", publishers, strict=True):
                    graph = f"<urn:{cli.name}:{name}{n}>"
                    publisher.publish(f'<urn:s> {cli.value} "{name}{n}" {graph} .', format="nquads")

        doomed, *bridges = start("ab", "bc", "ca")
        began_s = time.monotonic()
        publish(range(each // 2))
        received = [[], [heard[1].receive(PATIENCE_S)], []]
        while not received[1][-1].origin or received[1][-1].bindings[0]["v"][0] != "a":
            received[1].append(heard[1].receive(PATIENCE_S))
        doomed.kill()
        publish(range(each // 2, each))
        bridges += start("ab")
        for got, subscription in zip(received, heard, strict=True):
            got += [subscription.receive(PATIENCE_S) for _ in range(3 * each - len(got))]
        print(json.dumps({"events": 3 * each, "seconds": time.monotonic() - began_s}))
        publish([each])  # any repeat would come before these
        for got, subscription in zip(received, heard, strict=True):
            got += [subscription.receive(PATIENCE_S) for _ in range(3)]
            values = [str(notification.bindings[0]["v"]) for notification in got]
            for name in "abc":
                assert [v for v in values if v[0] == name] == [
                    f"{name}{n}" for n in range(each + 1)
                ]
        for cloud in clouds:  # a repeat that notified nobody would still have taken a sequence
            last = {}
            for notification in received[clouds.index(cloud)]:
                last[notification.source] = notification.sequence
            assert list(last.values()) == [each + 1] * 3
        for process in bridges:
            process.send_signal(signal.SIGTERM)
        assert [process.wait(PATIENCE_S) for process in bridges] == [0, 0, 0]
