"""Real brokers that refuse, forget, set limits or go back in time."""

import shutil
import socket
import threading
from contextlib import asynccontextmanager, suppress

import pytest
import trio

from eventcloud.errors import (
    AuthenticationError,
    TakenOverError,
    UnavailableError,
    UnsupportedError,
)
from eventcloud.proxies.bridges.adapter import End, Event, Origin
from eventcloud.proxies.bridges.clouds import CloudOutlet
from eventcloud.proxies.bridges.pump import Bridge, adapter_for
from eventcloud.proxies.connection.session import open_session
from eventcloud.proxies.subscribing.listener import Listener
from eventcloud.waiting import background_tasks
from tests.cli.processes import PATIENCE_S
from tests.proxies.bridges.servers import PASSWORD, Mosquitto, Nats
from tests.proxies.bridges.test_brokers import bridging, in_thread, json_context, readings


class Intake:
    """Bridges from a broker into the shared cloud, and what they bring."""

    def __init__(self, cli, session, listener, inbox):
        self.cli, self.session, self._listener, self._inbox = cli, session, listener, inbox
        self.topic, self.warnings = f"t/{cli.name}", []

    def bridge(self, url, on_ready=lambda _: None, since=None):
        options = {"json_context": json_context(self.cli)}
        ends = [End(each, self.cli.name, None, since, options) for each in (url, self.cli.address)]
        return Bridge(*ends, None, self.session, on_ready, self.warnings.append)

    @asynccontextmanager
    async def running(self, url, since=None):
        async with background_tasks() as tasks:
            ready = trio.Event()
            tasks.start_soon(self.bridge(url, lambda _: ready.set(), since).run)
            await ready.wait()
            yield

    async def received(self, count):
        return [await self._listener.next(self._inbox, PATIENCE_S) for _ in range(count)]

    async def numbers(self, count):
        return [int(notification.bindings[0]["v"]) for notification in await self.received(count)]


@asynccontextmanager
async def intake_of(cli):
    async with open_session(cli.address) as session:
        listener = Listener(session)
        listener.listen(inbox := await listener.subscribe(cli.values_query))
        yield Intake(cli, session, listener, inbox)


def events_of(texts):
    return [
        Event(Origin("c", "s", n), [("<urn:s>", "<urn:p>", f'"{text}"', "<urn:g>")], f"key-{n}")
        for n, text in enumerate(texts)
    ]


# JetStream


def stopped(broker, work):
    broker.__exit__()
    work()
    broker.__enter__()


@pytest.mark.parametrize("is_running", [False, True])
@pytest.mark.parametrize("copied", ["with its consumer", "before its consumer", "messages alone"])
async def test_a_restored_stream_loses_no_message_and_repeats_none(cli, copied, is_running):
    store, copy = cli.folder / "jetstream", cli.folder / "copy"
    if copied == "messages alone":
        store /= "$G/streams/ALL/msgs"

    def restore():
        shutil.rmtree(store)
        shutil.copytree(copy, store)

    async def restore_and_publish(numbers):
        await in_thread(stopped, broker, restore)
        await in_thread(broker.publish, readings(intake.topic, numbers))

    # A bridge that is started later can tell only while the stream ends before its consumer.
    first_new = [7, 8] if copied == "messages alone" and not is_running else [7, 8, 9, 10]
    with Nats(cli.folder) as broker:
        async with intake_of(cli) as intake:
            url = broker.url("t/#")
            broker.publish(readings(intake.topic, [1, 2, 3]))
            if copied != "before its consumer":
                async with intake.running(url):
                    assert await intake.numbers(3) == [1, 2, 3]
            stopped(broker, lambda: shutil.copytree(store, copy))
            broker.publish(readings(intake.topic, [4, 5, 6]))
            async with intake.running(url):
                expected = [1, 2, 3, 4, 5, 6][0 if copied == "before its consumer" else 3 :]
                received = await intake.received(len(expected))
                assert [int(notification.bindings[0]["v"]) for notification in received] == expected
                if is_running:
                    await restore_and_publish(first_new)
                    received += await intake.received(4)
            if not is_running:
                await restore_and_publish(first_new)
            async with intake.running(url):
                await in_thread(
                    broker.publish, readings(intake.topic, range(first_new[-1] + 1, 12))
                )
                received += await intake.received(1 if is_running else 5)
    assert [int(notification.bindings[0]["v"]) for notification in received[-5:]] == [
        7,
        8,
        9,
        10,
        11,
    ]
    assert [notification.origin.sequence for notification in received[-5:]] == [4, 5, 6, 7, 8]
    assert len({notification.graph for notification in received}) == len(received)


async def test_a_bridge_from_now_waits_for_its_stream_and_takes_no_older_message(cli):
    def delete_the_consumer():
        async def work(streams):
            [consumer] = await streams.consumers_info("ALL")
            await streams.delete_consumer("ALL", consumer.name)

        broker.run(work)
        broker.publish(readings(intake.topic, [2]))

    with Nats(cli.folder) as broker:
        async with intake_of(cli) as intake:
            broker.publish(readings(intake.topic, [1]))
            async with intake.running(broker.url("t/#"), since="now"):
                broker.restart()
                delete_the_consumer()  # the bridge's task stands still meanwhile
                assert await intake.numbers(1) == [2]
                broker.restart()
                broker.run(lambda streams: streams.delete_stream("ALL"))
                with trio.fail_after(PATIENCE_S):
                    while "is gone" not in intake.warnings[-1]:  # noqa: ASYNC110
                        await trio.sleep(0.05)
                broker.run(lambda streams: streams.add_stream(name="ALL", subjects=["t.>"]))
                broker.publish(readings(intake.topic, [3]))
                assert await intake.numbers(1) == [3]
    assert any("has lost the consumer" in each for each in intake.warnings)


async def test_what_was_logged_without_a_stamp_is_still_known(cli):
    """As storage format 2 holds it. A later message under the same sequence is new."""

    def event(number, *stamp):
        quad = "<urn:s>", cli.value, f'"{number}"', f"<urn:{cli.name}:{number}{stamp[:1] and 's'}>"
        return Event(Origin("nats://b/t.> S@1", cli.name, 4, *stamp), [quad])

    async with intake_of(cli) as intake:
        outlet, now_ns = CloudOutlet(intake.session), intake.session.environment.now_ms() * 10**6
        await outlet.send([event(1)])
        await outlet.send([event(1, now_ns), later := event(2, now_ns + 3600 * 10**9)])
        await outlet.send([later, event(3, now_ns + 3601 * 10**9)])
        received = await intake.received(3)
    assert [int(notification.bindings[0]["v"]) for notification in received] == [1, 2, 3]
    assert received[1].origin == later.origin
    assert list(received[1].to_json()["origin"]) == ["cloud", "source", "sequence"]


@pytest.mark.parametrize(
    ("limits", "batch"),
    [
        ("max_ack_pending: 1000", 1000),
        ("max_request_batch: 100", 1500),
        ("max_ack_pending: 250, max_request_batch: 100", 250),
    ],
)
async def test_the_servers_limits_are_used(cli, limits, batch):
    with Nats(cli.folder, extra=f"limits {{ {limits} }}") as broker:
        broker.publish(readings("t/a", range(1500)))
        end = End(broker.url("t/#"), "b", options={"json_context": json_context(cli)})
        async with adapter_for(end.location).open_inlet(end) as inlet:
            batches = []
            while sum(map(len, batches)) < 1500:
                batches.append([event.origin.sequence for event in await inlet.receive()])
                await inlet.acknowledge()
    assert [number for each in batches for number in each] == list(range(1, 1501))
    assert len(batches[0]) == batch


# MQTT


async def test_an_event_past_the_message_size_limit_is_refused_alone(tmp_path):
    with Mosquitto(tmp_path, extra="message_size_limit 1000") as b, b.listening("t/s") as heard:
        end = End(b.url("t/{source}"), "b")
        async with adapter_for(end.location).open_outlet(end) as outlet:
            texts = [*range(50), "x" * 2000, *range(50, 100), "y" * 2000]
            refused, last = await outlet.send(events_of(texts))
            await outlet.send(events_of([100]))
        numbers = [int(text.split('"')[1]) for _, text in await in_thread(heard, 101)]
    assert numbers == list(range(101))
    assert (refused.origin.sequence, last.origin.sequence) == (50, 101)
    assert "size limit" in refused.reason


async def test_an_event_that_the_broker_hangs_up_on_is_found_and_refused(tmp_path):
    """Mosquitto allows a topic 200 levels."""
    events = events_of(range(5))
    events[2] = Event(Origin("c", "/" * 250, 2), events[2].quads, "deep")
    with Mosquitto(tmp_path) as broker, broker.listening("t/s") as heard:
        end = End(broker.url("t/{source}"), "b")
        async with adapter_for(end.location).open_outlet(end) as outlet:
            assert [each.origin.source for each in await outlet.send(events)] == ["/" * 250]
        numbers = []
        while "4" not in numbers:
            numbers += [text.split('"')[1] for _, text in await in_thread(heard, 1)]
    assert list(dict.fromkeys(numbers)) == ["0", "1", "3", "4"]


@pytest.mark.parametrize(
    ("old", "new", "numbers"),
    [("a/#", "b/#", [2, 4, 4, 6]), ("#", "b/+", [2, 4, 4, 6]), ("a/+", "#", [1, 3, 4, 4, 5, 6])],
)
async def test_only_the_new_filter_counts(cli, old, new, numbers):
    def publish(*pairs):
        broker.publish([(f"t/{level}/x", b'{"n": %d}' % number) for level, number in pairs])

    numbers = numbers[1:] if old == "a/#" else numbers  # nothing was subscribed to the first of b
    with Mosquitto(cli.folder) as broker:
        options = {"json_context": json_context(cli)}
        ends = [End(broker.url(f"t/{each}"), "b", options=options) for each in (old, new)]
        async with adapter_for("mqtt://").open_inlet(ends[0]):
            pass
        publish(("a", 1), ("b", 2))
        async with adapter_for("mqtt://").open_inlet(ends[1]) as inlet:
            await in_thread(publish, ("a", 3), ("b", 4), ("b", 4), ("a", 5), ("b", 6))
            got = []
            while 6 not in got:
                got += [int(event.quads[0][2].split('"')[1]) for event in await inlet.receive()]
            await inlet.acknowledge()
        assert got == numbers
        publish(("a", 7), ("b", 8))
        assert broker.waiting_for("eventcloud-b", "t/b/x") == ["t/a/x", "t/b/x"][new != "#" :]


async def test_retain_is_refused_where_the_broker_has_none(tmp_path):
    with Mosquitto(tmp_path, extra="retain_available false") as broker:
        end = End(broker.url("t/a"), "b", options={"retain": True})
        with pytest.raises(UnsupportedError, match="no retained messages"):
            async with adapter_for(end.location).open_outlet(end) as outlet:
                await outlet.send(events_of([1]))


async def test_a_lost_session_is_told_and_a_first_one_is_not(cli):
    with Mosquitto(cli.folder) as broker:
        forget, url = (cli.folder / "mosquitto.db").unlink, broker.url("t/#")
        async with intake_of(cli) as intake:
            for _ in range(2):
                async with intake.running(url):
                    assert intake.warnings == []
            stopped(broker, forget)
            async with intake.running(url):
                [warning] = intake.warnings
                assert "has lost the session" in warning
                stopped(broker, forget)
                with trio.fail_after(PATIENCE_S):
                    while "open again" not in intake.warnings[-1]:  # noqa: ASYNC110
                        await trio.sleep(0.05)
                assert intake.warnings.count(warning) == 2
                await in_thread(broker.publish, readings(intake.topic, [1]))
                assert await intake.numbers(1) == [1]


async def test_one_of_two_copies_ends_and_the_other_goes_on(cli):
    async def run(bridge, ended):
        with pytest.raises(TakenOverError, match="another copy of this bridge"):
            await bridge.run()
        ended.set()

    with Mosquitto(cli.folder) as broker:
        async with intake_of(cli) as intake, background_tasks() as tasks:
            ended = trio.Event()
            for _ in range(2):
                tasks.start_soon(run, intake.bridge(broker.url("t/#")), ended)
            with trio.fail_after(PATIENCE_S):
                await ended.wait()
            await in_thread(broker.publish, readings(intake.topic, [1]))
            assert await intake.numbers(1) == [1]


async def test_a_broker_that_keeps_restarting_is_not_taken_for_a_second_copy(cli):
    with Mosquitto(cli.folder) as broker:
        async with intake_of(cli) as intake, intake.running(broker.url("t/#")):
            for number in range(5):
                await in_thread(broker.restart)
                await in_thread(broker.publish, readings(intake.topic, [number]))
                while await intake.numbers(1) != [number]:
                    pass


# TLS


@pytest.mark.parametrize(
    ("scheme", "greeting"),
    [
        ("tls+nats", b'INFO {"auth_required": true, "max_payload": 1000}\r\n'),
        ("mqtts", b"\x20\x03\0\0\0"),
    ],
)
async def test_a_server_without_tls_is_refused_and_sent_no_password(scheme, greeting, monkeypatch):
    pytest.importorskip("nats" if scheme == "tls+nats" else "paho.mqtt.client")
    monkeypatch.setenv("EVENTCLOUD_BROKER_PASSWORD", PASSWORD)
    heard = []

    def serve():
        with listener.accept()[0] as connection, suppress(OSError):
            connection.settimeout(PATIENCE_S)
            connection.sendall(greeting)
            heard.append(connection.recv(65536))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (server := threading.Thread(target=serve)).start()
        end = End(f"{scheme}://ada@127.0.0.1:{listener.getsockname()[1]}/t", "b")
        with pytest.raises((AuthenticationError, UnavailableError)) as refusal:
            async with adapter_for(end.location).open_outlet(end):
                pass
        await in_thread(server.join)
    assert PASSWORD.encode() not in b"".join(heard)
    assert refusal.type is AuthenticationError
    assert "does not offer TLS" in str(refusal.value)


# Deletions


@pytest.mark.parametrize("kind", [Mosquitto, Nats])
async def test_a_broker_is_sent_what_a_replace_adds_and_nothing_for_a_delete(
    kind, cli, shared_cloud
):
    def write():
        store = shared_cloud.putget()
        for number in 1, 2, 3:
            store.put(f"<urn:s> {cli.value} {number} .", "turtle", graph=graph, replace=True)
            if number == 2:
                store.delete(graph=graph)
        return [text.split('"')[1::2] for _, text in heard(3)]

    graph = f"<urn:{cli.name}:g>"
    with kind(cli.folder) as broker, broker.listening("t/out") as heard:
        async with bridging(
            cli.address, cli.name, cli.address, broker.url("t/out"), cli.values_query
        ):
            assert await in_thread(write) == [["1"], ["2"], ["3"]]
    await in_thread(shared_cloud.subscriber().unsubscribe, cli.name)
