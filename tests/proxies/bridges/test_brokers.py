"""Bridges to and from real brokers."""

import json
import socket
import time
from contextlib import asynccontextmanager, nullcontext

import pytest
import trio

import eventcloud
from eventcloud.errors import AuthenticationError, InputError
from eventcloud.proxies.bridges.adapter import End, Event, Origin
from eventcloud.proxies.bridges.pump import Bridge, adapter_for
from eventcloud.proxies.connection.session import open_session
from eventcloud.waiting import background_tasks
from eventcloud.wire.security.authority import Authority
from eventcloud.wire.security.keys import CA_CERTIFICATE
from tests.cli.processes import PATIENCE_S, CommandLine, values, wait_until
from tests.proxies.bridges.servers import PASSWORD, Mosquitto, Nats

both_kinds = pytest.mark.parametrize("kind", [Mosquitto, Nats])
in_thread = trio.to_thread.run_sync


def readings(topic, numbers):
    return [(topic, b'{"n": %d}' % n) for n in numbers]


def json_context(cli):
    return cli.folder / cli.file("context.jsonld", json.dumps({"n": cli.value[1:-1]}))


def numbers_until(subscription, last):
    numbers = []
    while last not in numbers[-1:]:
        numbers.append(int(subscription.receive(PATIENCE_S).bindings[0]["v"]))
    return numbers


@asynccontextmanager
async def bridging(address, name, source, target, query=None, **options):
    async with open_session(address) as session, background_tasks() as tasks:
        ready, sides = trio.Event(), (source, target)
        ends = [End(each, name, query, options=options) for each in sides]
        sessions = [session if each == address else None for each in sides]
        tasks.start_soon(Bridge(*ends, *sessions, lambda _: ready.set(), print).run)
        await ready.wait()
        yield


@both_kinds
def test_all_comes_in_through_a_killed_bridge_and_a_restarted_broker(kind, cli, shared_cloud):
    topic = f"t/{cli.name}"
    with (
        kind(cli.folder) as broker,
        shared_cloud.subscriber().subscribe(cli.values_query) as received,
    ):
        command = "bridge", "--from", broker.url("t/#"), "--to", cli.address
        command += "--json-context", json_context(cli)
        bridge, _ = cli.serve(*command)
        broker.publish(readings(topic, range(300)))
        numbers = numbers_until(received, 0)
        bridge.kill()
        broker.publish([(topic, b"{oops"), *readings(topic, range(300, 400))])
        cli.serve(*command)
        numbers += numbers_until(received, 399)
        broker.restart()
        broker.publish(readings(topic, range(400, 420)))
        numbers += numbers_until(received, 419)
    assert (numbers if kind is Nats else list(dict.fromkeys(numbers))) == list(range(420))
    dead_letters = f"""SELECT ?reason ?payload {{ GRAPH <urn:eventcloud:dead-letters> {{
        ?letter <urn:eventcloud:topic> "{broker.spelled(topic)}" ;
            <urn:eventcloud:reason> ?reason ; <urn:eventcloud:payload> ?payload }} }}"""
    [(reason, payload)] = set(wait_until(lambda: list(shared_cloud.putget().query(dead_letters))))
    assert str(payload) == "{oops"
    assert str(reason).startswith("payload, line 1")


@both_kinds
async def test_what_was_not_acknowledged_comes_again_first(kind, cli):
    async def take(inlet, count):
        events = []
        while len(events) < count:
            events += await inlet.receive()
        return events

    with kind(cli.folder) as broker:
        end = End(broker.url("t/+"), "b", options={"json_context": json_context(cli)})
        open_inlet = adapter_for(end.location).open_inlet
        async with open_inlet(end) as inlet:
            await in_thread(broker.publish, readings("t/a", [1]))
            await take(inlet, 1)
            await inlet.acknowledge()
            await in_thread(broker.publish, readings("t/a", [2]) + readings("t/not/this", [0]))
            await in_thread(broker.publish, readings("t/a", [3]))
            first = await take(inlet, 2)
        await in_thread(broker.publish, readings("t/a", [4]))
        async with open_inlet(end) as inlet:
            again = await take(inlet, 3)
    assert [event.quads[0][2][1] for event in again] == ["2", "3", "4"]
    assert kind is Mosquitto or again[:2] == first


@both_kinds
async def test_nothing_echoes_and_notifications_go_back(kind, cli, shared_cloud):
    here, name, query = cli.address, cli.name, cli.values_query

    def use():
        with shared_cloud.subscriber().subscribe(query) as received:
            with shared_cloud.publisher(broker.spelled(f"t/data/{name}/own")) as own:
                broker.publish(readings(f"t/data/{name}", [1]))
                assert numbers_until(received, 1) == [1]
                own.publish(cli.events([2, 3]))
            assert numbers_until(received, 3) == [2, 3]
            assert [text for _, text in data(3)] == ['{"n": 1}', cli.events([2]), cli.events([3])]
            sent = [json.loads(text)["bindings"][0]["v"]["value"] for _, text in alerts(3)]
            assert sent == ["1", "2", "3"]
            broker.publish(readings(f"t/data/{name}", [4]))  # behind any echo
            assert numbers_until(received, 4) == [4]

    with (
        kind(cli.folder) as broker,
        broker.listening("t/data/#") as data,
        broker.listening("t/alerts") as alerts,
    ):
        everything, by_source = broker.url("t/#"), broker.url("{source}")
        async with (
            bridging(here, f"in{name}", everything, here, json_context=json_context(cli)),
            bridging(here, f"out{name}", here, by_source, query),
            bridging(here, f"say{name}", here, broker.url("t/alerts"), query, notifications=True),
        ):
            await in_thread(use)
    for each in "out", "say":
        await in_thread(shared_cloud.subscriber().unsubscribe, each + name)


@both_kinds
async def test_events_go_out_in_order_but_for_one_too_large(kind, tmp_path):
    events = [
        Event(Origin("c", "s", n), [("<urn:s>", "<urn:p>", f'"{text}"', "<urn:g>")], f"key-{n}")
        for n, text in enumerate([*range(150), "x" * 100_000, *range(150, 301)])
    ]
    with kind(tmp_path) as broker, broker.listening("t/s") as heard:
        end = End(broker.url("t/{source}"), "b")
        async with adapter_for(end.location).open_outlet(end) as outlet:
            [refused] = await outlet.send(events[:-1])
            await outlet.send(events[-5:] if kind is Nats else events[-1:])
        numbers = [int(text.split('"')[1]) for _, text in await in_thread(heard, 301)]
    assert numbers == list(range(301))
    assert "limit of 100,000 bytes" in refused.reason


async def test_a_message_that_a_full_stream_refuses_is_not_overtaken(tmp_path):
    events = [
        Event(Origin("c", "s", n), [("<urn:s>", "<urn:p>", f'"{text}"', "<urn:g>")], f"key-{n}")
        for n, text in enumerate(["x" * 5000, "small"])
    ]
    with Nats(tmp_path) as broker, broker.listening("t/s") as heard:
        stream = {"name": "ALL", "subjects": ["t.>"], "discard": "new"}
        broker.run(lambda streams: streams.update_stream(**stream, max_bytes=2000))
        end = End(broker.url("t/{source}"), "b")
        async with adapter_for(end.location).open_outlet(end) as outlet:
            with pytest.raises(eventcloud.UnavailableError):
                await outlet.send(events)
        broker.run(lambda streams: streams.update_stream(**stream, max_bytes=-1))
        async with adapter_for(end.location).open_outlet(end) as outlet:
            await outlet.send(events)
        assert ["small" in text for _, text in await in_thread(heard, 2)] == [False, True]


@both_kinds
async def test_tls_and_passwords(kind, tmp_path, monkeypatch):
    async def log_in(**options):
        end = End(broker.url("t/a"), "b", options=options)
        async with adapter_for(end.location).open_outlet(end):
            pass

    authority = Authority.create(tmp_path / "keys").folder / CA_CERTIFICATE
    (tmp_path / "password").write_text(PASSWORD + "\n")
    monkeypatch.setenv("EVENTCLOUD_BROKER_PASSWORD", "wrong")
    with kind(tmp_path, authority.parent) as broker:
        with pytest.raises(AuthenticationError, match="not trusted"):
            await log_in()
        with pytest.raises(AuthenticationError, match="refused the login"):
            await log_in(broker_ca=authority)
        with pytest.raises(InputError, match="no stream") if kind is Nats else nullcontext():
            await log_in(broker_ca=authority, broker_password_file=tmp_path / "password")


async def test_a_retained_message_comes_once(cli):
    with Mosquitto(cli.folder) as broker:
        end = End(broker.url("t/#"), "b", options={"json_context": json_context(cli)})
        broker.publish(readings("t/a", [1]), retain=True)
        for number in 1, 2:
            async with adapter_for(end.location).open_inlet(end) as inlet:
                if number == 2:
                    broker.publish(readings("t/a", [2]))
                assert [event.quads[0][2][1] for event in await inlet.receive()] == [str(number)]
                await inlet.acknowledge()


async def test_a_subject_need_not_be_utf8(cli):
    with Nats(cli.folder) as broker, socket.create_connection(("127.0.0.1", broker.port)) as raw:
        raw.sendall(b"CONNECT {}\r\nPUB t.caf\xe9 4\r\noops\r\n")
        async with adapter_for("nats://").open_inlet(End(broker.url("t/#"), "b")) as inlet:
            assert [each.topic for each in await inlet.receive()] == ["t.caf\ufffd"]


async def test_a_stream_made_anew_is_not_taken_for_the_old(cli):
    origins = []
    with Nats(cli.folder) as broker:
        end = End(broker.url("t/#"), "b", options={"json_context": json_context(cli)})
        for _ in range(2):
            broker.publish(readings("t/a", [1]))
            async with adapter_for(end.location).open_inlet(end) as inlet:
                origins += [event.origin for event in await inlet.receive()]
            broker.run(lambda streams: streams.delete_stream("ALL"))
            broker.run(lambda streams: streams.add_stream(name="ALL", subjects=["t.>"]))
    assert [origin.sequence for origin in origins] == [1, 1]
    assert origins[0] != origins[1]


@pytest.mark.long
def test_a_publishers_context_applies_and_the_cloud_may_restart(tmp_path):
    data, query = tmp_path / "cloud", "SELECT ?v { ?o sosa:hasSimpleResult ?v }"
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = str(free.getsockname()[1])
    up = "up", "--peers", "1", "--data", data, "--port", port, "--http-port", "0"
    with CommandLine(f"127.0.0.1:{port}", tmp_path) as cli, Mosquitto(tmp_path) as broker:
        cloud, _ = cli.serve(*up)
        cli("context", '{"values": [{"unit": "degC"}]}')
        cli("subscribe", query, "--name", "all", "--idle", "0.1")
        lift = cli.file("lift.json", '{"n": "http://www.w3.org/ns/sosa/hasSimpleResult"}')
        command = "bridge", "--from", broker.url("t/#"), "--to", cli.address, "--timeout", "1"
        cli.serve(*command, "--json-context", lift, "--context", "degF")
        cloud.terminate()
        cloud.wait()
        broker.publish([*readings("t/a", [68]), ("t/a", b'{"n": "warm"}'), *readings("t/a", [86])])
        cloud, _ = cli.serve(*up)
        assert values(cli.json_lines("subscribe", query, "--name", "all", "--count", "2")) == [
            20,
            30,
        ]
        wait_until(lambda: "warm" in cli("get", "-p", "<urn:eventcloud:payload>").stdout)
        cloud.terminate()
        cloud.wait()


@pytest.mark.long
@pytest.mark.parametrize("topics", [1, 2000])
@both_kinds
def test_rates(kind, topics, tmp_path):
    """Each direction drains a backlog. With -s it prints the rates."""
    count = 6000
    with (
        eventcloud.local() as cloud,
        CommandLine(cloud.address, tmp_path) as cli,
        kind(tmp_path) as broker,
        broker.listening("t/out/#") as heard,
    ):
        inward = "bridge", "--from", broker.url("t/in/#"), "--to", cloud.address
        inward += "--json-context", json_context(cli)
        outward = "bridge", "--from", cloud.address, "--to", broker.url("t/out/{source}")
        for command in inward, outward:
            bridge, _ = cli.serve(*command)
            bridge.terminate()
            bridge.wait()
        broker.publish([(f"t/in/{n % topics}", b'{"n": %d}' % n) for n in range(count)])
        received = cloud.subscriber().subscribe(cli.values_query, mode="signal")
        cli.serve(*inward)
        started = time.monotonic()
        assert len({received.receive(PATIENCE_S).graph for _ in range(count)}) == count
        stored = time.monotonic()
        cli.serve(*outward)
        resumed = time.monotonic()
        assert len(set(heard(count))) == count
        rates = count / (stored - started), count / (time.monotonic() - resumed)
    print(f"\n{kind.program}, {topics} topics: in {rates[0]:.0f}/s, out {rates[1]:.0f}/s")
