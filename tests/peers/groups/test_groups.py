"""Consumer groups, and merged and paced replay, on the simulator."""

from collections import defaultdict
from contextvars import Context

import pytest
import trio

from eventcloud.errors import InputError, MissedError, SubscriptionError, TakenOverError
from eventcloud.geometry.points import name_point
from eventcloud.options import StoredOptions
from eventcloud.peers.subscriptions import replay
from eventcloud.proxies.admin import backup
from eventcloud.proxies.admin import operations as admin
from eventcloud.proxies.connection.session import open_session
from eventcloud.simulations.world import run_simulation
from eventcloud.wire.messages.cloud import Settings
from tests.peers.simulated import READINGS, Client, replicas_of, simulated, stored_rows

GROUP = {"name": "crew", "options": StoredOptions(group=True)}


def value(notification):
    return int(notification.rows[0][0].strip('"'))


async def work(client, inbox, done, pause_s=0):
    while True:
        notification = await client.listener.next(inbox)
        await trio.sleep(pause_s)
        done.append((inbox.key, notification.source, value(notification)))
        await client.listener.ack(inbox, notification.offset)


async def finish(client, inbox, count):
    notifications = [await client.listener.next(inbox, 60) for _ in range(count)]
    for notification in notifications:
        await client.listener.ack(inbox, notification.offset)
    with pytest.raises(TimeoutError):
        await client.listener.next(inbox, 2)
    return sorted(map(value, notifications))


async def backlog(session):
    (found,) = await admin.subscriptions(session)
    return found["lag"], found["bytes"] > 0


def leader_of(world, name):
    def owns(machine):
        zones = machine.peer.directory.hosted.values() if machine.peer else ()
        me = machine.peer and machine.peer.directory.me.id
        return any(z.leader == me and z.box.contains(name_point(name)) for z in zones)

    return next(filter(owns, world.machines))


@simulated
async def test_work_spreads_to_workers_that_come_later_and_keeps_each_sources_order(world):
    await world.start_cloud(1)
    async with world.session() as session, trio.open_nursery() as tasks:
        client, done = Client(session), []
        first = await client.subscribe(**GROUP)
        for source in "abcdef":
            await client.publish(range(20), source, f"<urn:{source}>")
        tasks.start_soon(work, client, first, done, 0.1)
        await trio.sleep(1)
        for _ in range(2):
            tasks.start_soon(work, client, await client.subscribe(**GROUP), done, 0.1)
        await world.until(lambda: len(done) == 120)
        await trio.sleep(1)
        tasks.cancel_scope.cancel()
    by_source, by_worker = defaultdict(list), defaultdict(int)
    for worker, source, number in done:
        by_source[source].append(number)
        by_worker[worker] += 1
    assert by_source == {source: list(range(20)) for source in "abcdef"}
    assert len(by_worker) == 3
    assert min(by_worker.values()) >= 20
    assert [await stored_rows(world, table) for table in ("mail", "work")] == [0, 0]


@simulated
async def test_a_stuck_worker_keeps_only_its_source_even_through_a_failover(world):
    await world.start_cloud(3)
    async with world.session() as session:
        client = Client(session)
        stuck = await client.subscribe(**GROUP)
        await client.publish(range(3), "a")
        await client.publish(range(3, 6), "b")
        held = await client.listener.next(stuck)
        other = await client.subscribe(**GROUP)
        assert await finish(client, other, 3) == [3, 4, 5]
        assert await backlog(session) == (3, True)
        leader_of(world, "crew").crash()
        with pytest.raises(TimeoutError):
            await client.listener.next(other, 15)
        await client.listener.ack(stuck, held.offset)
        await client.listener.release(stuck)
        assert await finish(client, other, 2) == [1, 2]
        assert await backlog(session) == (0, False)


@simulated
async def test_a_silent_worker_loses_its_share_and_can_neither_acknowledge_nor_run_ahead(world):
    await world.start_cloud(1)
    host, outcome = world.add_client(), []

    async def freeze(environment):
        async with open_session(world.addresses, 30, environment) as session:
            client = Client(session)
            inbox = await client.subscribe(**GROUP)
            await client.publish(range(3))
            notification = await client.listener.next(inbox)
            outcome.append(trio.current_time())
            Context().run(host.pause, 14)
            await trio.lowlevel.checkpoint()
            assert client.listener.take(inbox) is None
            with pytest.raises(TakenOverError):
                await client.listener.ack(inbox, notification.offset)
            outcome.append("refused")

    host.launch(freeze)
    await world.until(lambda: outcome)
    async with world.session() as session:
        client = Client(session)
        assert await client.values(await client.subscribe(**GROUP), 3) == [0, 1, 2]
        assert 10 <= trio.current_time() - outcome[0] <= 12
        await world.until(lambda: "refused" in outcome)
        assert await backlog(session) == (3, True)


@simulated
async def test_shares_and_acknowledgements_outlast_splits_and_merges(world):
    await world.start_cloud(1)
    async with world.session() as session:
        client, names = Client(session), [f"crew-{n}" for n in range(4)]
        inboxes = [await client.subscribe(**GROUP | {"name": name}) for name in names]
        await client.publish([0, 1], "a")
        await client.publish([2, 3], "b")
        for inbox in inboxes:
            assert await client.values(inbox, 4) == [0, 1, 2, 3]
            await client.listener.ack(inbox, 3)
        newcomer = await world.add_peer()
        await world.until_healthy()
        await admin.leave(session, newcomer.address)
        await world.until(lambda: [each.state.cuts for each in replicas_of(world)] == [()])
        for name, inbox in zip(names, inboxes, strict=True):
            await client.listener.ack(inbox, 1)
            await client.listener.release(inbox)
            assert await finish(client, await client.subscribe(**GROUP | {"name": name}), 2) == [
                1,
                3,
            ]
        assert {(s["lag"], s["bytes"]) for s in await admin.subscriptions(session)} == {(0, 0)}


def test_a_restored_group_has_just_what_was_unacknowledged(tmp_path):
    async def save(world):
        await world.start_cloud(1)
        async with world.session() as session:
            client = Client(session)
            inbox = await client.subscribe(**GROUP)
            await client.publish([0, 1], "a")
            await client.publish([2, 3], "b")
            await client.values(inbox, 4)
            await client.listener.ack(inbox, 3)
            await backup.backup(session, tmp_path, lambda *_: None)

    async def load(world):
        await world.start_cloud(2)
        async with world.session() as session:
            await backup.restore(session, tmp_path, lambda *_: None)
            client = Client(session)
            assert await backlog(session) == (3, True)
            assert await finish(client, await client.subscribe(**GROUP), 3) == [0, 1, 3]
            assert await backlog(session) == (0, False)

    run_simulation(1, save)
    run_simulation(2, load)


@simulated
async def test_a_group_is_told_of_retention_and_of_its_quota(world):
    await world.start_cloud(1, Settings(mailbox_s=4, mailbox_bytes=1000))
    async with world.session() as session:
        client = Client(session)
        inbox = await client.subscribe(**GROUP)
        await client.publish(range(5))
        await trio.sleep(8)
        with pytest.raises(MissedError, match=r"publication 5 .* retention"):
            await client.values(inbox, 1)
        await trio.sleep(2)
        assert await backlog(session) == (0, False)
        await client.publish(range(5, 100))
        with pytest.raises(SubscriptionError, match="mailbox_bytes"):
            await work(client, inbox, done := [])
        assert [number for *_, number in done] == list(range(5, 5 + len(done))) != []


@simulated
async def test_what_makes_no_sense_is_refused(world):
    await world.start_cloud(1)
    async with world.session() as session:
        for options, cause in [
            (GROUP | {"name": None}, "needs `name`"),
            (GROUP | {"speed": 2}, "cannot be combined"),
            ({"speed": 2}, "needs `since`"),
            ({"speed": float("nan"), "since": "start"}, "above zero"),
        ]:
            with pytest.raises(InputError, match=cause):
                await Client(session).listener.subscribe(READINGS, **options)


@simulated
async def test_a_replay_merges_sources_by_time_through_a_failover(world, monkeypatch):
    monkeypatch.setattr(replay, "_PAGE_BATCHES", 3)
    await world.start_cloud(3)
    async with world.session() as session:
        client = Client(session)
        for number in range(40):
            await client.publish([number], f"source-{number * number % 11}")
        inbox = await client.subscribe(name="late", since="start")
        first = await client.values(inbox, 2)
        assert (await admin.subscriptions(session))[0]["state"] == "replaying"
        leader_of(world, "late").crash()
        await client.publish(range(40, 45), "source-1")
        assert first + await client.values(inbox, 43) == list(range(45))
        assert await client.offsets() == {"late": 45}


@simulated
async def test_a_paced_replay_keeps_the_spacing_without_drift_and_then_is_live(world):
    await world.start_cloud(1)
    async with world.session() as session:
        client, offsets_s = Client(session), []
        await client.publish(range(10), pause_s=1)
        inbox = await client.subscribe(since="start", speed=4)
        for _ in range(10):
            notification = await client.listener.next(inbox)
            offsets_s.append(trio.current_time() - notification.time.timestamp() / 4)
            await trio.sleep(0.1)
        assert max(offsets_s) - min(offsets_s) < 0.002
        slow = await client.subscribe(since="start", speed=0.001)
        await client.publish([10])
        assert value(await client.listener.next(inbox, 0.1)) == 10
        assert await client.values(slow, 1) == [0]
        with pytest.raises(TimeoutError):
            await client.listener.next(slow, 2)
