"""What subscribers are told when things take long, run out or go wrong, on the simulator."""

from datetime import UTC, datetime

import pytest
import trio

from eventcloud.errors import MissedError, SubscriptionError, UnavailableError
from eventcloud.geometry.points import name_point
from eventcloud.proxies.admin import operations as admin
from eventcloud.proxies.publishing.source import Publication, Source
from eventcloud.proxies.store import Store
from eventcloud.wire.messages.cloud import Settings
from tests.peers.simulated import READINGS, Client, reading, simulated


@simulated
async def test_a_replay_joins_the_live_flow_without_a_gap_or_a_repeat(world):
    await world.start_cloud(4)
    async with world.session() as session, trio.open_nursery() as tasks:
        client = Client(session)
        await client.publish(range(50), graph="<urn:extended>")
        tasks.start_soon(client.publish, range(50, 300), "source", None, 0.004)
        await trio.sleep(0.3)
        inbox = await client.subscribe(name="late", since="start")
        assert await client.values(inbox, 300) == list(range(300))
        assert await client.offsets() == {"late": 300}


@simulated
async def test_a_replay_from_a_time_says_what_history_no_longer_holds(world):
    await world.start_cloud(3, Settings(history_s=30))
    async with world.session() as session:
        client, moments = Client(session), []
        for number, pause_s in enumerate([60, 5, 5]):
            moments.append(datetime.fromtimestamp(session.environment.wall_clock() - 2, UTC))
            await client.publish([number])
            await trio.sleep(pause_s)
        assert await client.values(await client.subscribe(since=moments[2]), 1) == [2]
        inbox = await client.subscribe(since=moments[0])
        with pytest.raises(MissedError, match="no longer kept"):
            await client.values(inbox, 1)
        assert await client.values(inbox, 2) == [1, 2]


@simulated
async def test_a_reader_who_fell_behind_retention_is_told_what_it_missed(world):
    await world.start_cloud(3, Settings(mailbox_s=10))
    async with world.session() as session:
        client = Client(session)
        await client.listener.subscribe(READINGS, name="away")
        await client.publish(range(5))
        await trio.sleep(20)
        await client.publish([5])
        inbox = await client.subscribe(name="away")
        with pytest.raises(MissedError, match="notifications 1 to 5"):
            await client.values(inbox, 1)
        assert await client.values(inbox, 1) == [5]


@simulated
async def test_an_unnamed_subscription_lasts_as_long_as_its_client(world):
    await world.start_cloud(3)
    host = world.add_client()
    async with world.session(timeout_s=600, host=host) as reader, world.session() as other:
        client = Client(reader)
        inbox = await client.subscribe()
        await trio.sleep(100)
        assert len(await admin.subscriptions(other)) == 1
        world.network.partition([host.name], [each.name for each in world.hosts])
        await trio.sleep(40)
        assert await admin.subscriptions(other) == []
        world.network.heal()
        with pytest.raises(SubscriptionError, match="lease"):
            await client.values(inbox, 1)


@simulated
async def test_a_maximum_rate_paces_delivery_and_drops_nothing(world):
    await world.start_cloud(1)
    async with world.session() as session:
        client = Client(session)
        inbox = await client.subscribe(max_rate=10)
        await client.publish(range(51))
        started = trio.current_time()
        assert await client.values(inbox, 51) == list(range(51))
        assert trio.current_time() - started == pytest.approx(5, abs=0.1)


@simulated
async def test_a_runaway_subscription_is_told_and_ended_while_others_go_on(world):
    await world.start_cloud(1)
    async with world.session() as session:
        client, source = Client(session), Source(session, "source")
        product = " ".join(f"?s{n} ?p{n} ?o{n} ." for n in range(6))
        runaway = await client.subscribe(f"SELECT (COUNT(*) AS ?v) {{ {product} }}")
        modest = await client.subscribe()
        for number in range(10):
            filler = [(f"<urn:{n}>", "<urn:p>", '"x"', f"<urn:event:{number}>") for n in range(60)]
            await source.submit(Publication.of(reading(number) + filler, [], session.limits))
        assert await client.values(modest, 10) == list(range(10))
        for _ in range(2):
            with pytest.raises(MissedError, match="budget"):
                await client.values(runaway, 1)
        with pytest.raises(SubscriptionError, match="failed on 3 events"):
            await client.values(runaway, 1)


async def two_zones(world):
    """Names that live in the one zone, names that live in the other, and the other's only peer."""
    await world.start_cloud(2, Settings(replicas=1, rebuild_after_s=600))
    zones = [each.zone for each in (await world.until_healthy()).zones]
    near, far = (
        [name for n in range(99) if zone.box.contains(name_point(name := f"<urn:{n}>"))]
        for zone in zones
    )
    (away,) = [each for each in world.machines if each.peer.directory.me.id == zones[1].leader]
    return near, far, away


@simulated
async def test_an_unreachable_mailbox_holds_up_no_other(world):
    near, far, away = await two_zones(world)
    async with world.session() as session:
        client, source = Client(session), Source(session, near[0])
        here, there = [await client.subscribe(name=names[0]) for names in (near, far)]
        away.crash()
        for number, graph in enumerate(near[:20]):
            await source.submit(Publication.of(reading(number, graph), [], session.limits))
            assert await client.values(here, 1) == [number]
        await away.start()
        assert await client.values(there, 20) == list(range(20))


@simulated
async def test_subscribing_again_under_traffic_skips_nothing_unacknowledged(world):
    await world.start_cloud(3)
    async with world.session() as session, trio.open_nursery() as tasks:
        client = Client(session)
        await client.subscribe(name="durable")
        tasks.start_soon(client.publish, range(300), "source", None, 0.002)
        for _ in range(25):
            assert await client.values(await client.subscribe(name="durable"), 3) == [0, 1, 2]


@simulated
async def test_a_source_that_waits_for_a_dead_zone_keeps_no_other_from_their_shared_graph(world):
    near, far, away = await two_zones(world)
    async with world.session(timeout_s=10) as session:
        client, stuck = Client(session), Source(session, near[0])
        await client.subscribe(name=near[0])
        away.crash()
        await stuck.submit(
            Publication.of(reading(1, near[1]) + reading(1, far[0]), [], session.limits)
        )
        await trio.sleep(2)  # by now it has prepared the near graph, and can get no further
        await client.publish([2], near[2], graph=near[1])
        assert await Store(session).count((None, None, None, near[1])) == len(reading(2))
        with pytest.raises(UnavailableError, match="zone"):
            await stuck.flush()


@simulated
async def test_a_replay_gives_all_that_follows_subscribing_however_short_the_history(world):
    await world.start_cloud(3, Settings(history_s=0))
    async with world.session() as session:
        client = Client(session)
        for number in range(0, 100, 5):
            inbox = await client.subscribe(
                since="start", query=f"SELECT ?v {{ GRAPH <urn:{number}> {{ ?s <urn:value> ?v }} }}"
            )
            await client.publish(range(number, number + 5), graph=f"<urn:{number}>", pause_s=0.05)
            assert await client.values(inbox, 5) == list(range(number, number + 5))
