"""Replaces and shared puts, where they are large or something is in their way."""

import trio

from eventcloud.errors import SnapshotGoneError, UnavailableError
from eventcloud.peers.query.reader import QuadReader
from eventcloud.peers.streams.replacing import Replacer
from eventcloud.peers.streams.slices import StreamSlice
from eventcloud.proxies import writing
from eventcloud.proxies.publishing import appender
from tests.peers.simulated import READINGS, Client, reading, readings, simulated

GRAPH = "<urn:g>"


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
    append, outcomes = appender.append, {}

    async def stuck_on_the_first(session, batch, **options):
        if b"urn:event:0" in batch.data:
            await trio.sleep(30)
            raise UnavailableError("a zone is away")
        return await append(session, batch, **options)

    async def put(number, after_s):
        await trio.sleep(after_s)
        try:
            await client.store.put(lambda: reading(number))
            outcomes[number] = trio.current_time() - started
        except UnavailableError:
            pass

    await world.start_cloud(1)
    monkeypatch.setattr(appender, "append", stuck_on_the_first)
    async with world.session() as session:
        client, started = Client(session), trio.current_time()
        async with trio.open_nursery() as tasks:
            for number, after_s in enumerate([0, 0.5, 2]):
                tasks.start_soon(put, number, after_s)
        assert list(outcomes) == [2, 1]
        assert outcomes[2] < 3
        assert await client.quads() == readings([1, 2])
