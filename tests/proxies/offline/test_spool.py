"""Spools: under faults on the simulator, and once with real processes."""

import sqlite3
from contextlib import asynccontextmanager, closing

import pytest
import trio

import eventcloud
from eventcloud.errors import InputError, LimitError, StorageError, TakenOverError, UnavailableError
from eventcloud.limits import DEFAULT_LIMITS, Limits
from eventcloud.proxies.connection.session import open_session
from eventcloud.proxies.offline.spool import Spool
from eventcloud.proxies.offline.spooled import open_spooled
from eventcloud.proxies.publishing.source import Publication
from eventcloud.simulations.world import run_simulation
from eventcloud.wire.messages.cloud import Settings
from tests.cli.processes import wait_until
from tests.peers.simulated import Client, reading, simulated

EVENT = "<urn:s> <urn:p> {} ."


@asynccontextmanager
async def spooled(world, folder, host=None, most_bytes=None):
    """Leaving the block is a crash: nothing more is sent."""
    environment = (host or world.add_client()).environment()
    async with open_session(world.addresses, 5, environment, offline=True) as session:
        with closing(open_spooled(session, folder, "station", most_bytes)) as source:
            await source.open()
            yield source


def offer(source, numbers):
    for number in numbers:
        assert source.offer(Publication.of(reading(number), [], DEFAULT_LIMITS))


def cut_off(world, host):
    return world.network.partition([host.name], [each.name for each in world.hosts])


def test_events_arrive_once_and_in_order_through_crashes_and_outages(tmp_path):
    async def main(world):
        await world.start_cloud(3)
        async with world.session() as session:
            client, sent = Client(session), 0
            inbox = await client.subscribe()
            for _ in range(12):
                host = world.add_client()
                if world.random.random() < 0.2:
                    cut_off(world, host)
                async with spooled(world, tmp_path, host) as source:
                    assert source.sequence == sent
                    for _ in range(3):
                        offer(source, range(sent, sent := sent + 2))
                        await trio.sleep(world.random.uniform(0, 0.01))
                        if world.random.random() < 0.3:
                            world.network.break_connections(host.name)
                world.network.heal()
            async with spooled(world, tmp_path) as source:
                await source.flush()
            assert await client.publish([-1], "station") == sent + 1
            assert await client.values(inbox, sent + 1) == [*range(sent), -1]

    run_simulation(1, main)


@pytest.mark.parametrize("has_landed", [True, False])
@simulated
async def test_a_lost_acknowledgement_is_settled_after_another_publisher(
    world, tmp_path, has_landed
):
    await world.start_cloud(1)
    async with world.session() as session:
        client, host = Client(session), world.add_client()
        inbox = await client.subscribe()
        async with spooled(world, tmp_path, host) as source:
            ends = [each.name for each in world.machines], [host.name]
            world.network.partition(*(ends if has_landed else ends[::-1]), one_way=True)
            offer(source, [1, 2])
            await trio.sleep(0.5)
            assert source.durable == 0
        await client.publish([10, 11, 12], "station", pause_s=0.1)
        world.network.heal()
        async with spooled(world, tmp_path) as source:
            offer(source, [3])
            await source.flush()
        expected = [1, 2, 10, 11, 12, 3] if has_landed else [10, 11, 12, 1, 2, 3]
        assert await client.values(inbox, 6) == expected


@simulated
async def test_a_source_is_taken_back_after_an_outage_but_not_from_a_live_successor(
    world, tmp_path
):
    await world.start_cloud(1)
    host = world.add_client()
    async with world.session() as session, spooled(world, tmp_path, host) as source:
        client = Client(session)
        inbox = await client.subscribe()
        cut_off(world, host)
        offer(source, [1])
        with pytest.raises(UnavailableError, match="1 undelivered"):
            await source.flush()
        await client.publish([10], "station")
        world.network.heal()
        await source.flush()
        assert await client.values(inbox, 2) == [10, 1]

        await client.publish([11], "station")
        offer(source, [2])
        with pytest.raises(TakenOverError, match="1 undelivered"):
            await source.flush()


@simulated
async def test_a_refused_event_stays_and_is_reported(world, tmp_path):
    await world.start_cloud(1, Settings(limits=Limits(publication_bytes=1000)))
    async with spooled(world, tmp_path) as source:
        offer(source, [1, 2])
        source.offer(Publication.of(reading("3" * 1000), [], DEFAULT_LIMITS))
        offer(source, [4])
        with pytest.raises(LimitError, match="publication 3 is refused"):
            await source.finish()
    spool = Spool.open(tmp_path)
    with closing(spool.folder):
        assert (spool.backlog, "publication_bytes" in spool.state.trouble) == (2, True)
        spool.drop(3)
    async with spooled(world, tmp_path) as source, world.session() as session:
        await source.flush()
        assert len(await Client(session).quads()) == 6


@simulated
async def test_a_full_spool_waits_while_it_drains_and_refuses_while_offline(world, tmp_path):
    await world.start_cloud(1)
    host = world.add_client()
    async with spooled(world, tmp_path, host, most_bytes=500) as source:

        async def publish_ten():
            for number in range(10):
                while not source.offer(Publication.of(reading(number), [], DEFAULT_LIMITS)):
                    await source.wait_for_room()

        await publish_ten()
        await source.flush()
        cut_off(world, host)
        with pytest.raises(StorageError, match="is full"):
            await publish_ten()
        fitting = 500 // Publication.of(reading(0), [], DEFAULT_LIMITS).size_bytes
        assert (source.durable, source.sequence) == (10, 10 + fitting)


def test_a_backlog_is_not_sent_to_another_cloud(tmp_path):
    async def first(world):
        await world.start_cloud(1)
        async with spooled(world, tmp_path) as source:
            cut_off(world, world.machines[0])
            offer(source, [1])

    async def second(world):
        await world.start_cloud(1)
        with pytest.raises(InputError, match="is for cloud"):
            async with spooled(world, tmp_path):
                pass

    run_simulation(1, first)
    run_simulation(2, second)


def test_a_spool_refuses_what_it_cannot_keep(dead_address, tmp_path):
    with eventcloud.connect(dead_address, offline=True, timeout=0.1) as cloud:
        publisher = cloud.publisher("a", spool=tmp_path, spool_bytes=200)
        publisher.publish(EVENT.format(1), "turtle")
        publisher.sync()
        with pytest.raises(StorageError, match="is full"):
            publisher.publish(EVENT.format(f'"{"x" * 200}"'), "turtle")
        with pytest.raises(StorageError, match="in use"):
            cloud.publisher("a", spool=tmp_path)
        assert publisher.backlog == 1
        publisher.close()
        with pytest.raises(InputError, match="belongs to source 'a'"):
            cloud.publisher("b", spool=tmp_path)
        with closing(sqlite3.connect(tmp_path / "spool.sqlite")) as db:
            db.execute("PRAGMA user_version = 99")
        with pytest.raises(StorageError, match="format 99"):
            cloud.publisher("a", spool=tmp_path)
        (tmp_path / "spool.sqlite").write_text("no database " * 100)
        with pytest.raises(StorageError, match="damaged"):
            cloud.publisher("a", spool=tmp_path)


def test_a_killed_offline_publisher_loses_nothing(cli, shared_cloud, dead_address, tmp_path):
    def backlog():
        try:
            spool = Spool.open(tmp_path / "outbox", "inspect")
        except eventcloud.Error:
            return 0
        spool.folder.close()
        return spool.backlog

    with shared_cloud.subscriber() as subscriber:
        subscription = subscriber.subscribe(cli.values_query)
        spooling = "--source", cli.name, "--spool", "outbox", "--cloud", dead_address
        process = cli.start("publish", "-", *spooling)
        process.stdin.write(cli.events(range(50)))
        process.stdin.flush()
        wait_until(lambda: backlog() == 50)
        process.kill()
        process.wait()
        assert "delivered 50 events" in cli("spool", "drain", "outbox").stderr
        notifications = [subscription.receive(timeout=30) for _ in range(50)]
    assert [
        int(notification.to_json()["bindings"][0]["v"]["value"]) for notification in notifications
    ] == list(range(50))
    assert backlog() == 0
