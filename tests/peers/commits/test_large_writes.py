"""Replaces and shared puts, where they are large or something is in their way."""

import pytest
import trio

from eventcloud.errors import LimitError, MissedError, SnapshotGoneError, UnavailableError
from eventcloud.peers.query.reader import QuadReader
from eventcloud.peers.streams.replacing import Replacer
from eventcloud.peers.streams.slices import StreamSlice
from eventcloud.proxies import writing
from eventcloud.proxies.admin import operations as admin
from eventcloud.proxies.publishing.appender import Appender
from eventcloud.proxies.spaces.core import Spaces
from tests.peers.simulated import READINGS, Client, reading, readings, simulated

GRAPH = "<urn:g>"
WITHOUT_UNIT = "SELECT ?v { ?s <urn:value> ?v FILTER NOT EXISTS { ?s <urn:unit> ?u } }"
WITHOUT_VALUE = "SELECT ?v { ?s <urn:unit> ?v FILTER NOT EXISTS { ?s <urn:value> ?u } }"


async def replace_by(client, numbers):
    await client.store.put(lambda: readings(numbers, GRAPH), [GRAPH])


@simulated
async def test_what_stays_in_a_very_large_graph_is_not_notified_again(world, monkeypatch):
    monkeypatch.setattr(writing, "_LARGE_GRAPH_QUADS", 100)
    monkeypatch.setattr("eventcloud.peers.transactions.actions._MANY_QUADS", 100)
    await world.start_cloud(3)
    async with world.session() as session:
        await replace_by(client := Client(session), range(200))
        inbox = await client.subscribe()
        await replace_by(client, [*range(50), 777])
        notification = await client.listener.next(inbox, 60)
        assert [row["v"]["value"] for row in notification.to_json()["bindings"]] == ["777"]
        assert await client.quads() == readings([*range(50), 777], GRAPH)


@simulated
async def test_a_replace_keeps_its_removals_when_matching_is_tried_again(world, monkeypatch):
    expand, calls = Replacer.expand, []

    async def fail_for_matching_once(replacer, stream_slice, *arguments):
        calls.append(len(arguments))
        if calls.count(1) == 1 and len(arguments) == 1:
            raise UnavailableError("a zone is away")
        found = await expand(replacer, stream_slice, *arguments)
        if len(arguments) > 1:  # as when much is waiting to be matched
            StreamSlice.shrink(stream_slice)
        return found

    await world.start_cloud(1)
    async with world.session() as session:
        await replace_by(client := Client(session), [1, 2])
        absent = "FILTER NOT EXISTS { <urn:reading:2> <urn:value> ?other }"
        inbox = await client.subscribe(f"SELECT ?v {{ ?s <urn:value> ?v {absent} }}")
        monkeypatch.setattr(Replacer, "expand", fail_for_matching_once)
        await replace_by(client, [1])
        assert await client.values(inbox, 1) == [1]


@simulated
async def test_an_extension_is_matched_even_if_its_snapshot_has_gone(world, monkeypatch):
    async def gone(*_):
        raise SnapshotGoneError("gone")

    await world.start_cloud(1)
    async with world.session() as session:
        client = Client(session)
        inboxes = [await client.subscribe(READINGS) for _ in range(40)]
        monkeypatch.setattr(QuadReader, "count", gone)
        await client.publish([1, 2], graph=GRAPH)
        assert await client.values(inboxes[-1], 2) == [1, 2]


@simulated
async def test_a_stuck_put_fails_no_later_one(world, monkeypatch):
    append, outcomes = Appender.append, {}

    async def stuck_on_the_first(appender, batch, **options):
        if b"urn:event:0" in batch.data:
            await trio.sleep(30)
            raise UnavailableError("a zone is away")
        return await append(appender, batch, **options)

    async def put(number, after_s):
        await trio.sleep(after_s)
        try:
            await client.store.put(lambda: reading(number))
            outcomes[number] = trio.current_time() - started
        except UnavailableError:
            pass

    await world.start_cloud(1)
    monkeypatch.setattr(Appender, "append", stuck_on_the_first)
    async with world.session() as session:
        client, started = Client(session), trio.current_time()
        async with trio.open_nursery() as tasks:
            for number, after_s in enumerate([0, 0.5, 2]):
                tasks.start_soon(put, number, after_s)
        assert list(outcomes) == [2, 1]
        assert outcomes[2] < 3
        assert await client.quads() == readings([1, 2])


def by_predicate(quads):
    return sorted(quads, key=lambda quad: quad[1], reverse=True)


async def put_half_readings(client):
    """Each of the two queries that look for an absence has one solution in this."""
    halves = [
        ("<urn:a>", "<urn:value>", '"-1"', "<urn:a>"),
        ("<urn:b>", "<urn:unit>", '"-1"', "<urn:b>"),
    ]
    await client.store.put(lambda: halves)


@pytest.mark.parametrize("graph", [None, GRAPH])
@simulated
async def test_no_subscription_sees_half_an_event_of_a_write_in_parts(world, monkeypatch, graph):
    for name in "writing._WHOLE_BYTES", "writing._PART_BYTES":
        monkeypatch.setattr(f"eventcloud.proxies.{name}", 2000)
    monkeypatch.setattr("eventcloud.peers.transactions.actions._STAGED_BYTES", 2000)
    monkeypatch.setattr("eventcloud.peers.transactions.actions._MANY_QUADS", 100)
    await world.start_cloud(3)
    async with world.session() as session:
        client = Client(session)
        absences = [await client.subscribe(each) for each in (WITHOUT_UNIT, WITHOUT_VALUE)]
        await client.store.put(lambda: by_predicate(readings(range(200), graph)))
        assert await client.quads() == readings(range(200), graph)
        assert await client.store.delete((None, None, None, None)) == 400
        await put_half_readings(client)
        assert [await client.values(inbox, 1) for inbox in absences] == [[-1], [-1]]


@simulated
async def test_a_graph_past_the_limit_is_matched_only_where_steps_cannot_mislead(world):
    await world.start_cloud(3)
    async with world.session() as session:
        await admin.settings(session, {"publication_bytes": 10_000})
    await trio.sleep(5)
    async with world.session() as session:
        client = Client(session)
        plain, absence = await client.subscribe(), await client.subscribe(WITHOUT_UNIT)
        await client.store.put(lambda: by_predicate(readings(range(200), GRAPH)))
        values = []
        while len(values) < 200:
            bindings = (await client.listener.next(plain, 60)).to_json()["bindings"]
            values += [int(row["v"]["value"]) for row in bindings]
        assert sorted(values) == list(range(200))
        for inbox in absence, await client.subscribe(WITHOUT_UNIT, since="start"):
            with pytest.raises(MissedError, match="too much of this graph"):
                await client.listener.next(inbox, 60)

        triples = readings(range(200), "<urn:space>")
        with pytest.raises(LimitError, match="a write with a lease"):
            await Spaces(session).write("<urn:space>", lambda: triples, lease_s=60)
        assert await client.store.count((None, None, None, "<urn:space>")) == 0
        assert await Spaces(session).write("<urn:space>", lambda: triples) == 400
        assert await Spaces(session).names() == ["<urn:space>"]


@simulated
async def test_a_small_graph_is_replaced_whole_beside_a_very_large_one(world, monkeypatch):
    monkeypatch.setattr(writing, "_LARGE_GRAPH_QUADS", 100)
    monkeypatch.setattr("eventcloud.peers.transactions.actions._MANY_QUADS", 100)
    await world.start_cloud(3)
    async with world.session() as session:
        client, small = Client(session), "<urn:small>"
        await client.store.put(lambda: readings(range(200), GRAPH) + reading(1, small))
        inbox = await client.subscribe(
            f"SELECT (COUNT(*) AS ?v) {{ GRAPH {small} {{ ?s ?p ?o }} }}"
        )
        await client.store.put(lambda: reading(7, GRAPH) + readings([2, 3], small), [])
        assert await client.values(inbox, 1) == [4]
        assert await client.quads() == sorted(reading(7, GRAPH) + readings([2, 3], small))
