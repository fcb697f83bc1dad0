"""The placement strategies on the whole stack, with a day of 24 seconds."""

import json
from collections import Counter

import trio

from eventcloud.peers.control.placement.presence import HOURS, chances, hour_at
from eventcloud.proxies.admin import operations
from eventcloud.wire.messages.cloud import Settings
from tests.peers.simulated import Client, readings, simulated

DAY_S = 24


def choosing(use, rebuild_after_s=2, **settings):
    control = {"placement": {"use": use, **settings}, "balancing": {"use": "off"}}
    return Settings(rebuild_after_s=rebuild_after_s, control=json.dumps(control))


def snapshots(world):
    return world.trace.counts["cloud"]["snapshots"]


def zones_seen_by(machine):
    return list(machine.peer.directory.zones.values())


@simulated
async def test_a_returning_peer_fetches_only_what_it_missed_up_to_the_bound(world):
    # Without the strategy's help, a log this short is soon compacted past whoever is away.
    await world.start_cloud(3, choosing("regularity", day_s=DAY_S), log_tail_bytes=256)
    sleeper, other, _ = world.machines
    async with world.session() as session:
        client = Client(session)
        inbox = await client.subscribe()
        await world.until(lambda: all(m.peer.directory.me.presence for m in world.machines))
        before, record = snapshots(world), sleeper.peer.directory.me.presence
        await trio.sleep(1)  # for the record to be saved
        sleeper.crash()
        await client.publish(range(40), pause_s=0.15)
        other.crash()  # so that the log has to come from a member that was following
        await other.start()
        await sleeper.start()
        assert sleeper.peer.directory.me.presence.last_hour >= record.last_hour
        assert len((await world.until_healthy()).zones) == 3
        assert snapshots(world) == before

        await operations.control(session, "placement", None, {"log_bytes": 1024})
        sleeper.crash()
        await client.publish(range(40, 80), pause_s=0.15)
        await sleeper.start()
        await world.until_healthy()
        assert snapshots(world) > before
        assert await client.values(inbox, 80) == list(range(80))
        assert await client.quads() == readings(range(80))


@simulated
async def test_votes_move_ahead_of_a_nightly_absence_and_the_copy_is_reused(world):
    await world.start_cloud(4, choosing("regularity", day_s=DAY_S), log_tail_bytes=256)
    watcher, *_, sleeper = world.machines
    me, clock = sleeper.peer.directory.me.id, world.add_client().environment().wall_clock
    dusk = hour_at(clock(), DAY_S) + 3

    async def until_hour(hour):
        await trio.sleep(hour * DAY_S / HOURS - clock())

    async with world.session(address=watcher.address) as session:
        client = Client(session)
        await until_hour(dusk)
        sleeper.crash()
        await until_hour(dusk + 10)
        await sleeper.start()
        await until_hour(dusk + HOURS + 0.2)
        learnt = chances(watcher.peer.directory.peers[me].presence, dusk + HOURS)
        assert (learnt[(dusk + 5) % HOURS], learnt[(dusk + 15) % HOURS]) == (0, 1)
        assert [zone for zone in zones_seen_by(watcher) if me in zone.replicas] == []

        before = snapshots(world)
        sleeper.crash()
        await client.publish(range(40), pause_s=0.15)
        status = await operations.status(session)
        assert status["healthy"]
        assert [peer["id"] for peer in status["peers"] if not peer["up"]] == [me]
        assert any(me in zone["resting"] for zone in status["zones"])
        await until_hour(dusk + HOURS + 10)
        await sleeper.start()
        await world.until(lambda: any(zone.leader == me for zone in zones_seen_by(watcher)))
        assert snapshots(world) == before
        assert await client.quads() == readings(range(40))

        await operations.control(session, "placement", "neighbours", {})
        zones = (await world.until_healthy()).zones
        assert [len(each.zone.members) for each in zones] == [3] * 4


@simulated
async def test_a_peer_that_is_not_back_in_time_is_replaced_and_a_resting_one_can_leave(world):
    await world.start_cloud(5, choosing("regularity", day_s=DAY_S, patience_days=0.4))
    async with world.session() as session:
        client = Client(session)
        await client.publish(range(20), pause_s=0.2)
        for machine in world.machines[3:]:
            machine.crash()
            await trio.sleep(3)
            if machine is world.machines[3]:
                with trio.fail_after(4):
                    await operations.leave(session, machine.address)
        assert len((await world.until_healthy()).zones) == 3
        assert await client.quads() == readings(range(20))


@simulated
async def test_with_placement_off_replicas_move_only_for_a_join_or_a_leave(world):
    await world.start_cloud(4, choosing("off"))
    watcher, *_, absent = world.machines
    before = {each.zone.id: each.zone.replicas for each in (await world.until_healthy()).zones}
    absent.crash()
    await trio.sleep(6)
    assert {zone.id: zone.members for zone in zones_seen_by(watcher)} == before
    async with world.session() as session:
        await operations.leave(session, absent.address)
    assert [len(each.zone.replicas) for each in (await world.until_healthy()).zones] == [3] * 3


@simulated
async def test_replicas_are_evened_out_after_joins_and_then_stay_put(world):
    def spread():
        counts = Counter(p for zone in zones_seen_by(world.machines[0]) for p in zone.members)
        return max(counts.values()) - min(counts.values())

    await world.start_cloud(6, choosing("neighbours"))
    assert spread() > 2
    async with world.session() as session:
        await operations.control(session, "placement", None, {"calm_s": 1})
    await world.until(lambda: spread() <= 2)
    before = None
    with trio.fail_after(30):
        while before != (before := snapshots(world)):  # noqa: ASYNC110
            await trio.sleep(5)
    await trio.sleep(8)
    assert snapshots(world) == before
    await world.until_healthy()
