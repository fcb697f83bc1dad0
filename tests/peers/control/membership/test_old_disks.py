"""A zone's only replica comes back with an old copy of its disk, on the simulator."""

import pytest
import trio

from eventcloud.errors import UnavailableError
from eventcloud.proxies.admin import operations
from eventcloud.wire.messages.cloud import Settings
from tests.peers.simulated import Client, readings, simulated


async def publish(world, numbers):
    async with world.session() as session:
        await Client(session).publish(numbers)
    await trio.sleep(2)


async def quads_through(world, machine):
    await trio.sleep(0.5)
    async with world.session(10, address=machine.address) as session:
        return await Client(session).quads()


def roll_back(machine, image, **options):
    machine.crash()
    machine.disk.restore(image)
    machine.boot(**options)


@pytest.mark.parametrize("new_address", [False, True])
@simulated
async def test_a_founders_old_disk_is_not_served_while_no_tracker_answers(world, new_address):
    await world.start_cloud(1)
    await publish(world, range(5))
    founder = world.machines[0]
    old = founder.disk.image()
    for _ in range(2):
        await world.add_peer()
    await world.until_healthy()
    await publish(world, range(5, 10))
    world.tracker.crash()
    roll_back(founder, old, new_address=new_address)
    if new_address:  # where the others cannot find it
        with pytest.raises(UnavailableError):
            await quads_through(world, founder)
        world.tracker.boot()
    assert await quads_through(world, founder) == readings(range(10))
    world.tracker.is_running or world.tracker.boot()
    await world.until_healthy()


@pytest.mark.parametrize("others_restart", [False, True])
@simulated
async def test_an_old_copy_of_the_only_replica_waits_for_recover(world, others_restart):
    await world.start_cloud(2, Settings(replicas=1))
    await publish(world, range(10))
    victim, other = world.machines
    old = victim.disk.image()
    if others_restart:  # they forget how far the log had come, and remember its term
        victim.crash()
        await victim.start()
    await publish(world, range(10, 20))
    if others_restart:
        other.crash()
        await other.start()
    world.tracker.crash()
    roll_back(victim, old)
    with pytest.raises(UnavailableError):
        await quads_through(world, victim)
    async with world.session() as session:
        [zone] = [
            z["id"] for z in (await operations.status(session))["zones"] if z["quads"] is None
        ]
        assert "recovered from its replica" in await operations.recover(session, zone)
    await publish(world, [20])
    assert set(await quads_through(world, victim)) >= {*readings([*range(10), 20])}


@pytest.mark.parametrize(("peers", "tracker"), [(1, "late"), (1, "none"), (3, "late"), (3, "down")])
@simulated
async def test_a_cloud_of_lone_replicas_restarts_by_itself(world, peers, tracker):
    await world.start_cloud(peers, Settings(replicas=1))
    await publish(world, range(10))
    for host in world.tracker, *world.machines:
        host.crash()
    if tracker == "none":
        world.machines[0].config.trackers.clear()
    for machine in world.machines:
        machine.boot()
        await trio.sleep(3)
    if tracker == "late":
        world.tracker.boot()
    assert await quads_through(world, world.machines[0]) == readings(range(10))
