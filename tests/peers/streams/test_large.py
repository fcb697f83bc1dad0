"""Events too large for one message."""

import zlib

import pytest

from eventcloud.errors import InputError, LimitError
from eventcloud.limits import MIB
from eventcloud.proxies.publishing.source import Publication, Source
from eventcloud.rdf.batch import Batch, changes_of, pack, packing, within_length
from eventcloud.rdf.pacing import TURN_ITEMS
from eventcloud.wire.messages.append import AppendPart, UploadPart
from tests.peers.simulated import Client, simulated

LONG = [("<urn:s>", "<urn:p>", f'"{str(n) * MIB}é"', "<urn:g>") for n in range(3)]
MANY = [(f"<urn:s{n}>", "<urn:value>", f'"{n}"', "<urn:g>") for n in range(TURN_ITEMS + 9)]


def test_a_large_batch_is_packed_with_pauses_and_comes_back_the_same():
    changes = changes_of(MANY + LONG + MANY)
    assert len(list(packing(changes))) > 5
    assert not list(packing(changes_of(MANY[:100])))
    assert Batch(pack(changes)).changes() == changes == changes_of(MANY + LONG)


def test_long_literals_are_indexed_apart():
    runs = list(within_length(changes_of(MANY[:9] + LONG), MIB))
    assert [t for run in runs for c in run for t in c.added] == [q[:3] for q in MANY[:9] + LONG]
    assert [sum(change.size for change in run) for run in runs[-3:]] == [1, 1, 1]


@simulated
async def test_parts_are_deflated_and_a_broken_connection_costs_one(world):
    await world.start_cloud(1)
    async with world.session() as session:
        sent, call = [], session._call_entry

        async def breaking(request):
            if isinstance(request, AppendPart):
                sent.append(request)
                if len(sent) == 3:
                    world.tasks.start_soon(break_off, await session.entry())
            return await call(request)

        async def break_off(connection):
            connection.close()

        session._call_entry = breaking
        source = Source(session, "camera")
        await source.submit(Publication.of(LONG, [], session.limits))
        await source.flush()
        assert [each.part for each in sent] == [0, 1, 2, 2, 3]
        assert sum(len(each.data) for each in sent) < MIB / 10
        assert await Client(session).quads() == LONG


@simulated
async def test_a_large_event_is_matched_whole(world):
    await world.start_cloud(1)
    async with world.session() as session:
        client, last = Client(session), len(MANY) - 1
        inbox = await client.subscribe(
            f"SELECT ?v {{ <urn:s0> <urn:value> ?first . <urn:s{last}> <urn:value> ?v }}"
        )
        await client.store.put(MANY.copy)
        assert await client.values(inbox, 1) == [last]


@simulated
async def test_bombs_and_damaged_parts_are_refused(world):
    await world.start_cloud(1)
    good = zlib.compress(b"x" * 1000)
    async with world.session() as session:
        for part, data, error, cause in [
            (0, zlib.compress(bytes(8 * MIB)), LimitError, "inflates to more"),
            (128, good, LimitError, "publication_bytes"),
            (0, good[:-1] + b"?", InputError, "damaged"),
            (0, good[:-4], InputError, "damaged"),
        ]:
            with pytest.raises(error, match=cause):
                await session.call(UploadPart("camera", 1, part, data, deflated=True))
