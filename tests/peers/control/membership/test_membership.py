"""Peers that come, go and fail, on the simulator."""

import networkx as nx
import pytest
import trio

from eventcloud.errors import InputError, UnavailableError
from eventcloud.peers.query import reader
from eventcloud.peers.tracker import run_tracker
from eventcloud.proxies.admin import operations
from eventcloud.rdf.terms import ANY_QUAD
from eventcloud.wire.messages.cloud import Settings
from tests.geometry.tilings import share_a_face
from tests.peers.simulated import Client, readings, simulated


@simulated
async def test_many_peers_join_at_once_under_traffic_and_know_their_neighbours(world):
    await world.start_cloud(1, max_shortcuts=0)
    async with world.session() as session, trio.open_nursery() as tasks:
        client = Client(session)
        inbox = await client.subscribe()
        for _ in range(11):
            tasks.start_soon(world.add_peer)
        await client.publish(range(200), pause_s=0.05)
        zones = [each.zone for each in (await world.until_healthy()).zones]
        assert await client.values(inbox, 200) == list(range(200))
        assert await client.quads() == readings(range(200))
    await trio.sleep(3)  # a few rounds of gossip
    true, known = nx.Graph(), nx.DiGraph()
    true.add_edges_from((a.id, b.id) for a in zones for b in zones if share_a_face(a.box, b.box))
    for directory in (machine.peer.directory for machine in world.machines):
        (own,) = [zone for zone in zones if zone.leader == directory.me.id]
        known.add_edges_from(
            (own.id, z.id) for z in directory.zones.values() if z.box.borders(own.box)
        )
    assert len(true) == 12
    assert nx.is_connected(true)
    assert nx.utils.graphs_equal(known, true.to_directed())


@simulated
async def test_several_peers_leave_at_once_down_to_one(world):
    await world.start_cloud(7)
    async with world.session() as session:
        client = Client(session)
        inbox = await client.subscribe(name="durable")
        async with trio.open_nursery() as tasks:
            for machine in world.machines[:-1]:
                tasks.start_soon(operations.leave, session, machine.address)
            await client.publish(range(100), pause_s=0.05)
        await world.until(lambda: sum(machine.has_left for machine in world.machines) == 6)
        assert len((await world.until_healthy()).zones) == 1
        assert await client.values(inbox, 100) == list(range(100))
        assert await client.quads() == readings(range(100))
        with pytest.raises(InputError, match="no other peer"):
            await operations.leave(session, world.machines[-1].address)


@pytest.mark.parametrize("victim", range(5))
@simulated
async def test_a_peer_that_stays_away_is_replaced_and_may_come_back(world, victim):
    await world.start_cloud(5, Settings(rebuild_after_s=5))
    async with world.session() as session:
        client = Client(session)
        await client.publish(range(50))
        world.machines[victim].crash(silently=True)
        assert len((await world.until_healthy()).zones) == 4
        await client.publish(range(50, 100))
        await world.machines[victim].start(new_address=True)
        assert len((await world.until_healthy()).zones) == 5
        assert await client.quads() == readings(range(100))


@simulated
async def test_a_dead_peer_can_be_made_to_leave(world):
    await world.start_cloud(3)
    world.machines[1].crash()
    async with world.session() as session:
        await operations.leave(session, world.machines[1].address)
    assert [len(each.zone.replicas) for each in (await world.until_healthy()).zones] == [2, 2]


@simulated
async def test_the_replica_count_changes_while_running(world):
    await world.start_cloud(5)
    async with world.session() as session:
        client = Client(session)
        await client.publish(range(40))
        for replicas in 5, 1, 3:
            await operations.settings(session, {"replicas": replicas})
            assert {len(s.zone.replicas) for s in (await world.until_healthy()).zones} == {replicas}
            assert await client.quads() == readings(range(40))


@simulated
async def test_a_zone_without_a_majority_fails_calls_by_name_and_then_resumes(world):
    await world.start_cloud(3)
    async with world.session(timeout_s=10) as session:
        client = Client(session)
        await client.publish(range(20))
        zones = "|".join(zone["id"] for zone in (await operations.status(session))["zones"])
        for machine in world.machines[:2]:
            machine.crash()
        with pytest.raises(UnavailableError, match=f"zone ({zones}) is unavailable"):
            await client.store.count(ANY_QUAD)
        status = await operations.status(session)
        assert (status["healthy"], status["quads"]) == (False, None)
        await world.machines[0].start()
        assert await client.quads() == readings(range(20))


@simulated
async def test_a_cloud_restarts_without_a_tracker_and_a_newcomer_uses_another(world):
    await world.start_cloud(4)
    async with world.session() as session:
        client = Client(session)
        await client.publish(range(20))
        world.tracker.crash()
        for machine in world.machines:
            machine.crash(silently=True)
            machine.config.trackers.append("second:7600")
        for machine in world.machines:
            await machine.start()
        assert await client.quads() == readings(range(20))
    world.add_client("second").launch(lambda environment: run_tracker("second:7600", environment))
    await world.add_peer()
    assert len((await world.until_healthy()).zones) == 5


@simulated
async def test_an_empty_tracker_starts_no_cloud_and_a_known_cloud_is_not_founded_twice(world):
    world.tracker.boot()
    waiting = world.add_machine(trackers=[world.tracker.address])
    waiting.boot()
    await trio.sleep(20)
    assert waiting.peer is None
    for _ in range(2):
        await world.add_peer(trackers=[world.tracker.address], create=True)
    await world.until_healthy()
    assert len({machine.peer.cloud for machine in world.machines}) == 1


@simulated
async def test_a_client_needs_to_reach_only_its_entry_peer(world):
    await world.start_cloud(5)
    host, (entry, *others) = world.add_client(), world.machines
    world.network.partition([host.name], [world.tracker.name, *(each.name for each in others)])
    async with world.session(address=entry.address, host=host) as session:
        client = Client(session)
        inbox = await client.subscribe()
        await client.publish(range(30))
        assert await client.values(inbox, 30) == list(range(30))
        assert await client.quads() == readings(range(30))


@pytest.mark.parametrize("starts_after_s", [0, 2.2])
@simulated
async def test_a_long_scan_sees_each_quad_once_across_a_merge_and_a_split(
    world, starts_after_s, monkeypatch
):
    monkeypatch.setattr(reader, "PAGE_QUADS", 10)
    await world.start_cloud(2)
    async with world.session() as session, trio.open_nursery() as tasks:
        client, seen = Client(session), []
        await client.publish(range(200))
        tasks.start_soon(operations.leave, session, world.machines[1].address)
        await trio.sleep(starts_after_s)
        async for page in client.store.pages(ANY_QUAD):
            seen += page
            await trio.sleep(0.5)
        assert sorted(seen) == readings(range(200))
        assert len((await world.until_healthy()).zones) == 1

        seen.clear()
        tasks.start_soon(world.add_peer)
        async for page in client.store.pages(ANY_QUAD):
            seen += page
            await trio.sleep(0.2)
        assert sorted(seen) == readings(range(200))


@simulated
async def test_a_zone_is_not_split_on_a_disk_that_has_no_room_for_it(world):
    await world.start_cloud(1)
    world.machines[0].disk.free_bytes = 1000
    newcomer = world.add_machine()
    newcomer.boot()
    await trio.sleep(20)
    assert newcomer.peer is None
    world.machines[0].disk.free_bytes = 1 << 40
    assert len((await world.until_healthy()).zones) == 2
