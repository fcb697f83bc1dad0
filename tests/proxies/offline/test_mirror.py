"""Mirrors: under faults on the simulator, and once with real processes."""

from contextlib import asynccontextmanager, closing

import pytest
import trio

import eventcloud
from eventcloud.proxies.offline.copy import LocalCopy
from eventcloud.proxies.offline.syncing import Syncer
from eventcloud.proxies.querying.past import version_pages
from eventcloud.proxies.store import Store
from eventcloud.wire.messages.cloud import Settings
from tests.peers.simulated import simulated

SPACE = "<urn:space>"
ALL = None, None, None, SPACE


def quad(number):
    return f"<urn:s:{number}>", "<urn:p>", f'"{number}"', SPACE


async def put(store, numbers):
    await store.put(lambda: map(quad, numbers))


async def in_cloud(store):
    return sorted([int(q[2][1:-1]) async for page in store.pages(ALL) for q in page])


def in_copy(copy):
    return sorted(int(triple[2][1:-1]) for page in copy.pages(ALL) for triple in page)


@asynccontextmanager
async def mirrored(world, folder):
    copy = LocalCopy(folder, SPACE)
    with closing(copy.folder):
        async with world.session() as session:
            with closing(Syncer(session, copy)) as syncer:
                yield copy, syncer


@simulated
async def test_the_change_that_arrives_last_wins_and_only_changes_travel(world, tmp_path):
    await world.start_cloud(3)
    async with world.session() as session, mirrored(world, tmp_path) as (copy, syncer):
        store = Store(session)
        await put(store, range(100))
        assert await syncer.sync() == (0, 100)

        copy.write([quad(1), quad(200), quad(201)])
        copy.remove(quad(2))
        copy.remove(quad(201))  # never sent, so it must not undo the other's write
        for number in 1, 3, 4:
            await store.delete(quad(number))
        await put(store, [2, 4, 201])
        staged, stage = [], copy.stage
        copy.stage = lambda quads, held: (staged.extend(quads), stage(quads, held=held))
        assert await syncer.sync() == (3, 2)
        assert in_copy(copy) == await in_cloud(store) == [0, 1, *range(4, 100), 200, 201]
        assert sorted(staged) == sorted(map(quad, [1, 2, 3, 4, 200, 201]))
        assert await syncer.sync() == (0, 0)


@simulated
async def test_a_sync_cut_short_anywhere_sends_each_change_once(world, tmp_path):
    await world.start_cloud(3)
    async with world.session() as session:
        store, rounds, cut_short = Store(session), range(20), 0
        for number in rounds:
            await put(store, [100 + number])
            async with mirrored(world, tmp_path) as (copy, syncer):
                copy.write([quad(number)])
                with trio.move_on_after(0.003 * number) as crash:
                    await syncer.sync()
                cut_short += crash.cancelled_caught
            async with mirrored(world, tmp_path) as (copy, syncer):
                await syncer.sync()
                assert in_copy(copy) == await in_cloud(store)
        assert cut_short > 5
        assert await in_cloud(store) == [*rounds, *(100 + number for number in rounds)]
        assert sum([len(page) async for page in version_pages(session, SPACE)]) == 2 * len(rounds)


@simulated
async def test_a_mirror_older_than_retention_is_fetched_whole(world, tmp_path):
    await world.start_cloud(1, Settings(history_s=1))
    async with world.session() as session, mirrored(world, tmp_path) as (copy, syncer):
        store = Store(session)
        await put(store, [1, 2])
        await syncer.sync()
        await store.delete(quad(1))
        await put(store, [3])
        while (await anext(version_pages(session, SPACE)))[0].number < 3:  # noqa: ASYNC110
            await trio.sleep(5)
        copy.write([quad(4)])
        await syncer.sync()
        assert in_copy(copy) == [2, 3, 4]


def test_a_mirror_written_with_no_cloud_syncs_on_return(cli, shared_cloud, dead_address, tmp_path):
    space, store = f"urn:{cli.name}:space", shared_cloud.putget()
    with eventcloud.connect(dead_address, offline=True) as cloud:
        mirror = cloud.space(space).mirror(tmp_path / "copy", sync_every=None)
        assert mirror.write("<urn:a> <urn:p> 1, 2, 007 .", "turtle") == 3
        assert mirror.remove(object="2") == 1
        with pytest.raises(eventcloud.ParseError):
            mirror.write("<urn:a> <urn:p> 3 . <urn:a> oops", "turtle")
        with pytest.raises(eventcloud.UnsupportedError, match="exactly one taker"):
            mirror.take()
        assert (mirror.count(), mirror.unsent, mirror.read("urn:b")) == (2, 2, None)
    store.put("<urn:b> <urn:p> 5 .", "turtle", graph=space)
    assert "sent 2 changes, received 1" in cli("mirror", "sync", "copy").stderr
    with shared_cloud.mirror(tmp_path / "copy") as mirror:
        assert sorted(str(o) for _, _, o in mirror.scan()) == ["007", "1", "5"]
        mirror.remove(mirror.read("urn:b"))
    assert store.count(graph=space) == 2
