"""Disks that fill up, on the simulator. `tests/peers/test_small_disks.py` has real ones."""

from base64 import b64encode
from random import Random

import pytest
import trio

from eventcloud.errors import StorageError
from eventcloud.limits import MIB
from eventcloud.proxies.admin import operations
from eventcloud.proxies.publishing.source import Publication, Source
from eventcloud.wire.messages.cloud import ExpiryRule, Settings
from eventcloud.wire.messages.subscribing import Acknowledge
from tests.peers.simulated import Client, readings, simulated, stored_rows

NO_ROOM = r"no room for this write: the disk of peer \w+ at peer-\d"


def bulky(number):
    graph = f"<urn:bulk:{number}>"
    noise = (b64encode(Random(f"{number} {n}").randbytes(3000)).decode() for n in range(25))
    return [("<urn:s>", "<urn:text>", f'"{text}"', graph) for text in noise]


async def fill(client, first=0):
    """Returns the number of the put that was refused."""
    for number in range(first, 200):
        try:
            await client.store.put(lambda: bulky(number))  # noqa: B023
        except StorageError:
            return number
    raise AssertionError("no write was refused")


def leave_free(machines, free_bytes):
    for disk in (machine.disk for machine in machines):
        used_bytes = sum(map(len, disk.image().values())) + disk.reserve_bytes
        disk.others_bytes = disk.total_bytes - used_bytes - free_bytes


async def restart(world):
    for machine in world.machines:
        machine.crash()
    for machine in world.machines:
        machine.boot()
    await world.until(lambda: all(machine.peer for machine in world.machines))


async def bulk_count(client):
    return await client.store.count((None, "<urn:text>", None, None))


@pytest.mark.parametrize("peers", [1, 3])
@simulated
async def test_a_cloud_that_fills_its_disks_refuses_additions_until_data_is_deleted(world, peers):
    await world.start_cloud(peers, log_tail_bytes=1000)
    for machine in world.machines:
        machine.disk.total_bytes = 4 * MIB
    await trio.sleep(2)
    async with world.session() as session:
        client = Client(session)
        taken = await fill(client)
        await trio.sleep(5)  # for the logs to be compacted
        taken = await fill(client, taken)
        assert taken >= 4
        await restart(world)
        assert await bulk_count(client) == 25 * taken
        with pytest.raises(StorageError, match=NO_ROOM):
            await client.store.put(lambda: bulky(-1))
        for number in range(taken - 1):
            assert await client.store.delete((None, None, None, f"<urn:bulk:{number}>")) == 25
            if number == 1:  # a deletion takes as much room as the addition did, until it is old
                await operations.settings(session, {"history_s": 1})
            await trio.sleep(5 * (number % 2))
        await trio.sleep(10)
        assert await fill(client) >= 3
    assert not any(machine.error for machine in world.machines)


@simulated
async def test_when_something_else_fills_the_disks_all_but_additions_go_on(world):
    await world.start_cloud(3, Settings(expiry=(ExpiryRule(12, source="passing"),)))
    async with world.session() as session:
        client = Client(session)
        inbox = await client.subscribe(name="alerts")
        await client.publish(range(10))
        await client.publish(range(10, 100), "passing")
        leave_free(world.machines, 0)
        await trio.sleep(1)
        source = Source(session, "source")
        await source.submit(Publication.of(readings([-1]), [], session.limits))
        with pytest.raises(StorageError, match=NO_ROOM):
            await source.flush()
        await restart(world)
        assert await client.values(inbox, 100) == list(range(100))
        [mailbox] = await operations.mailboxes(session)
        await session.call(Acknowledge({mailbox.subscription.id: 100}))
        assert await client.store.delete((None, None, None, "<urn:event:0>")) == 2
        for _ in range(18):  # whatever filled them goes on
            leave_free(world.machines, 0)
            await trio.sleep(1)
        assert await client.quads() == readings(range(1, 10))
        assert await stored_rows(world, "mail") == 0
        for machine in world.machines:
            machine.disk.others_bytes = 0
        await trio.sleep(1)
        await client.publish([300])
        assert await client.values(inbox, 1) == [300]
    assert not any(machine.error for machine in world.machines)


@simulated
async def test_one_full_disk_of_three_refuses_nothing_until_its_peer_is_needed(world):
    await world.start_cloud(3)
    full, other, _ = world.machines
    async with world.session() as session:
        client = Client(session)
        leave_free([full], 0)
        await client.publish(range(100))
        await trio.sleep(1)
        assert "nearly full" in full.peer.replicas.admission.problem()
        assert other.peer.replicas.admission.problem() is None
        other.crash()
        await trio.sleep(5)
        with pytest.raises(StorageError, match=r"peer \w+ at peer-1"):
            await client.store.put(lambda: readings([100]))
        await other.start()
        await world.until_healthy()
        await client.publish([100])
        assert await client.quads() == readings(range(101))
        await trio.sleep(1)
        assert await stored_rows(world, "quads") == 3 * 202


@simulated
async def test_a_publication_too_large_for_the_room_is_refused_and_leaves_no_parts(world):
    await world.start_cloud(1, log_tail_bytes=1000)
    world.machines[0].disk.total_bytes = 24 * MIB
    await trio.sleep(1)
    async with world.session() as session:
        client = Client(session)
        with pytest.raises(StorageError, match=NO_ROOM):
            await client.store.put(lambda: [quad for n in range(50) for quad in bulky(n)])
        assert await stored_rows(world, "history") == 0
        await client.store.put(lambda: bulky(0))
        assert await bulk_count(client) == 25
