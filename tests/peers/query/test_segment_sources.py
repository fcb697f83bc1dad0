"""Queries that read segments at their entry peer: its own replicas', and copies of the others."""

import pytest
import trio

from eventcloud.errors import UnavailableError
from eventcloud.peers.query import copies
from eventcloud.wire.messages.reading import SparqlText
from tests.peers.simulated import READINGS, Client, simulated

JOIN = SparqlText("SELECT ?v { ?s <urn:value> ?v ; <urn:unit> ?unit }")
POINT = SparqlText("SELECT ?v { <urn:reading:7> <urn:value> ?v }")


async def values(client, query=JOIN):
    return sorted(int(v.strip('"')) for (v,) in (await client.store.query_whole(query))[1])


async def traffic(client, query=JOIN):
    return "\n".join(await client.store.explain(query))


@pytest.fixture
def copied(monkeypatch):
    """The rows of each segment that has been copied."""
    found, init = [], copies._CopiedParts.__init__

    def noting(self, summary, parts):
        found.append(summary.rows)
        init(self, summary, parts)

    monkeypatch.setattr(copies._CopiedParts, "__init__", noting)
    return found


@pytest.mark.parametrize("in_files", [False, True])
@simulated
async def test_a_heavy_query_copies_each_segment_once_and_is_never_stale(
    world, copied, in_files, monkeypatch
):
    if in_files:
        monkeypatch.setattr(copies, "_IN_MEMORY_BYTES", 0)
        monkeypatch.setattr(copies, "_FIRST_ROUND_BYTES", 0)
    world.segment_rows = 64
    await world.start_cloud(6)
    async with world.session(address=world.machines[5].address) as session:
        client = Client(session)
        await client.publish(range(600))
        await trio.sleep(5)
        assert await values(client, POINT) == [7]
        assert "zones asked" in await traffic(client, POINT)
        assert not copied
        assert await values(client) == [*range(600)]
        at_first = sum(copied)
        assert "copies of other zones' segments" in await traffic(client)
        assert 0 < at_first <= sum(copied) < at_first + 20  # the audits' probes are new

        await client.publish(range(600, 610))
        await client.store.delete(("<urn:reading:0>", None, None, None))
        assert await values(client) == [*range(1, 610)]
        await world.add_peer()
        await client.publish(range(610, 620))
        assert await values(client) == [*range(1, 620)]


@simulated
async def test_a_cloud_too_large_to_copy_is_read_as_text(world, monkeypatch):
    monkeypatch.setattr(copies, "MOST_BYTES", 1000)
    monkeypatch.setattr(copies, "_FIRST_ROUND_BYTES", 0)
    await world.start_cloud(6)
    async with world.session() as session:
        client = Client(session)
        await client.publish(range(600))
        assert await values(client) == [*range(600)]
        assert "zones asked" in await traffic(client)


@simulated
async def test_a_replica_that_is_cut_off_gives_no_stale_answer(world):
    await world.start_cloud(3)
    cut_off, query = world.machines[2], SparqlText(READINGS)
    async with (
        world.session(address=world.machines[0].address) as writing,
        world.session(5, address=cut_off.address) as reading,
    ):
        writer, reader = Client(writing), Client(reading)
        for number in range(20):
            await writer.publish([number])
            assert await values(reader, query) == [*range(number + 1)]
        assert "zones read at the entry peer: 3" in await traffic(reader, query)
        others = {each.name for each in world.machines[:2]}
        world.network.partition({cut_off.name}, others)
        await writer.publish([20])
        try:
            assert await values(reader, query) == [*range(21)]  # through another entry peer
        except UnavailableError:
            world.network.heal()
            await world.until_healthy()
            assert await values(reader, query) == [*range(21)]
