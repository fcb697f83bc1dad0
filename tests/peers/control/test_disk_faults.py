"""Disks that fill up, fail, rot or are lost, on the simulator."""

import pytest
import trio

from eventcloud.errors import InputError
from eventcloud.proxies.admin import operations
from eventcloud.wire.messages.cloud import Settings
from tests.peers.simulated import Client, readings, replicas_of, simulated, stored_rows


@pytest.mark.parametrize("fault", ["full", "fails_next_sync"])
@simulated
async def test_a_failing_disk_stops_its_peer_and_the_others_rebuild(world, fault):
    await world.start_cloud(4, Settings(rebuild_after_s=5))
    async with world.session() as session:
        client, victim = Client(session), world.machines[0]
        setattr(victim.disk, fault, True)
        await client.publish(range(50))
        await world.until(lambda: victim.error)
        assert "cannot use" in str(victim.error)
        await world.until_healthy()
        assert await client.quads() == readings(range(50))


@pytest.mark.parametrize("loss", ["zone", "journal", "everything", "recent"])
@simulated
async def test_a_peer_with_a_damaged_empty_or_old_disk_is_rebuilt(world, loss):
    await world.start_cloud(3)
    async with world.session() as session:
        client, victim = Client(session), world.machines[1]
        old = victim.disk.image()
        await client.publish(range(300))
        victim.crash()
        if loss == "recent":
            victim.disk.restore(old)
        elif loss == "everything":
            victim.disk.wipe()
        for name in [name for name in victim.disk.image() if name.startswith(loss)] * 30:
            victim.disk.damage(name)
        await victim.start()
        await world.until_healthy()
        # With another gone, the rebuilt peer is needed for every majority.
        world.machines[0].crash()
        await client.publish(range(300, 310))
        assert await client.quads() == readings(range(310))
        await world.machines[0].start()
        await world.until_healthy()
        assert await stored_rows(world, "quads") == 3 * 620


async def recover_all(session, **options):
    for zone in (await operations.status(session))["zones"]:
        if zone["owner"] is None:
            await operations.recover(session, zone["id"], **options)


@simulated
async def test_a_lone_survivor_is_recovered_and_the_lost_peers_give_way(world):
    await world.start_cloud(3, Settings(rebuild_after_s=5))
    async with world.session() as session:
        client, (survivor, *lost) = Client(session), world.machines
        inbox = await client.subscribe(name="durable")
        await client.publish(range(20))
        assert await client.values(inbox, 20) == list(range(20))
        await world.until(lambda: len({(r.info.id, r.log.last) for r in replicas_of(world)}) == 3)
        for machine in lost:  # which leaves a survivor that has everything
            machine.crash()
        await recover_all(session)
        await client.publish(range(20, 30))
        assert await client.values(inbox, 10) == list(range(20, 30))
        for machine in lost:
            await machine.start()
        await world.until_healthy()
        survivor.crash()
        assert await client.quads() == readings(range(30))


@pytest.mark.parametrize("victim", range(3))
@simulated
async def test_after_a_zone_is_given_up_new_writes_are_never_taken_for_old_ones(world, victim):
    await world.start_cloud(3, Settings(replicas=1, rebuild_after_s=5))
    async with world.session() as session:
        client, names = Client(session), [f"name{n}" for n in range(8)]
        for name in names:
            await client.listener.subscribe("SELECT ?v { ?s <urn:value> ?v }", name=name)
            await client.publish(range(5), name, graph=f"<urn:{name}>")
        before = await client.quads()
        world.machines[victim].crash()
        with pytest.raises(InputError, match="--empty"):
            await recover_all(session)
        await recover_all(session, empty=True)
        await world.until_healthy()
        assert set(await client.quads()) < set(before)

        offsets = await client.offsets()
        for name in names:
            await client.store.delete((None, None, None, f"<urn:{name}>"))
            await client.publish([7], name, graph=f"<urn:{name}>")
        assert await client.quads() == sorted(q for n in names for q in readings([7], f"<urn:{n}>"))
        assert await client.offsets() == {name: last + 8 for name, last in offsets.items()}


@simulated
async def test_a_new_leader_sends_the_snapshot_that_its_first_commit_depends_on(world):
    await world.start_cloud(3, Settings(rebuild_after_s=600), log_tail_bytes=100)
    async with world.session() as session:
        client, (survivor, lagging, lost) = Client(session), world.machines
        lagging.crash()
        await client.publish(range(50), pause_s=0.1)
        lost.crash()
        await world.until(lambda: not any(each.leadership for each in survivor.peer.replicas.all()))
        await lagging.start()
        assert await client.quads() == readings(range(50))


@pytest.mark.parametrize("age_s", [0, 2])
@simulated
async def test_a_disk_from_when_its_peer_was_alone_does_not_start_a_second_cloud(world, age_s):
    await world.start_cloud(1)
    await trio.sleep(age_s)
    founder = world.machines[0]
    old = founder.disk.image()
    for _ in range(2):
        await world.add_peer()
    await world.until_healthy()
    async with world.session() as session:
        await Client(session).publish(range(20))
    founder.crash()
    founder.disk.restore(old)
    founder.boot(new_address=True)
    async with world.session(address=founder.address) as session:
        assert await Client(session).quads() == readings(range(20))
    await world.until_healthy()


@simulated
async def test_the_last_recovery_repairs_though_a_recovered_zone_is_silent_for_now(world):
    await world.start_cloud(3)
    survivor, *lost = world.machines
    for machine in lost:
        machine.crash()
    async with world.session(address=survivor.address) as session:
        *earlier, last = [zone["id"] for zone in (await operations.status(session))["zones"]]
        for zone in earlier:
            assert "go on with zone" in await operations.recover(session, zone)
        serve, until = survivor.peer.replicas.serve, trio.current_time() + 5

        async def slowly(request, target):
            await trio.sleep_until(0 if target[0] == last else until)
            return await serve(request, target)

        survivor.peer.replicas.serve = slowly
        assert "go on" not in await operations.recover(session, last)
