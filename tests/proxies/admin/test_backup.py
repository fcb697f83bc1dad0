"""Backups of a cloud that is being written to, on the simulator."""

from functools import cache

import pytest
import trio

from eventcloud.errors import InputError
from eventcloud.proxies.admin.backup import backup, restore
from eventcloud.proxies.publishing.source import Source
from eventcloud.simulations.world import run_simulation
from tests.peers.simulated import READINGS, Client, readings

GRAPH = "<urn:extended>"


def quietly(*_):
    pass


def back_up(seed, folder):
    async def main(world):
        await world.start_cloud(4)
        async with world.session() as session, trio.open_nursery() as tasks:
            client = Client(session)
            inbox = await client.subscribe(name="durable")
            await client.subscribe()
            await client.publish(range(-20, 0), "deleted")
            await client.store.delete((None, None, None, None))
            await client.listener.ack(inbox, 15)
            tasks.start_soon(client.publish, range(400), "events", None, 0.003)
            tasks.start_soon(client.publish, range(1000, 1400), "extensions", GRAPH, 0.003)
            await trio.sleep(0.4)
            await backup(session, folder, quietly)

    run_simulation(seed, main)


@pytest.fixture(scope="module")
def backups(tmp_path_factory):
    """Gives each seed's backup, which is made once and must not be changed."""

    @cache
    def made(seed):
        folder = tmp_path_factory.mktemp("backup")
        back_up(seed, folder)
        return folder

    return made


@pytest.mark.parametrize(
    ("seed", "peers"), [(1, 1), pytest.param(2, 3, marks=pytest.mark.long), (3, 6)]
)
def test_a_backup_under_traffic_holds_whole_events_each_notified_once(backups, seed, peers):
    folder = backups(seed)

    async def main(world):
        await world.start_cloud(peers)
        async with world.session() as session:
            await restore(session, folder, quietly)
            client, sources = (
                Client(session),
                [Source(session, n) for n in ("events", "extensions")],
            )
            for source in sources:
                await source.open()
            events, extensions = range(sources[0].sequence), range(1000, 1000 + sources[1].sequence)
            assert 50 < len(events) < 400
            assert await client.quads() == sorted(readings(events) + readings(extensions, GRAPH))

            await client.publish([5000], "events")
            assert await client.offsets() == {"durable": 20 + len(events) + len(extensions) + 1}
            inbox = await client.subscribe(READINGS, name="durable")
            values = await client.values(inbox, 5 + len(events) + len(extensions) + 1)
            assert [n for n in values if n < 1000] == [*range(-5, 0), *events]
            assert [n for n in values if n >= 1000] == [*extensions, 5000]
            with pytest.raises(InputError, match="only into a new cloud"):
                await restore(session, folder, quietly)

    run_simulation(seed, main)


def test_a_damaged_backup_is_refused_before_anything_is_sent(backups, tmp_path):
    (file,) = backups(1).iterdir()
    content = file.read_bytes()
    (tmp_path / file.name).write_bytes(content[:-6000] + bytes(100) + content[-5900:])

    async def main(world):
        await world.start_cloud(1)
        async with world.session() as session:
            with pytest.raises(InputError, match="damaged"):
                await restore(session, tmp_path, quietly)
            assert await Client(session).quads() == []

    run_simulation(1, main)
