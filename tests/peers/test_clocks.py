"""That a peer's wrong clock does no harm, and is named. On the simulator."""

import pytest
import trio
from msgspec.structs import replace as with_fields

from eventcloud.options import StoredOptions
from eventcloud.proxies.admin import operations as admin
from eventcloud.proxies.publishing.source import Publication, Source
from eventcloud.simulations.virtual.host import START_OF_TIME_S
from eventcloud.simulations.virtual.trace import Trace
from eventcloud.simulations.world import run_simulation
from eventcloud.wire.messages.cloud import ClockStep, ExpiryRule, Settings
from tests.peers.simulated import Client, reading, readings, replicas_of, simulated, timing_of

DAY_S = 24 * 3600
WEEKLY = Settings(
    expiry=(ExpiryRule(7 * DAY_S, graph_prefix="urn:event:"), ExpiryRule(8, "nobody"))
)
"""The second rule only has clean-up run every 2 s."""
BY_2_S = StoredOptions(timing_of({"window": "2s"}))
COUNT = "SELECT (COUNT(*) AS ?v) { ?s <urn:value> ?n }"


async def publish_from_many(client, numbers):
    """So that every zone has a stream."""
    for number in numbers:
        await client.publish([number], f"source-{number}")


async def assert_all_is_kept(client, numbers):
    assert await client.quads() == readings(numbers)
    replay = await client.subscribe(since="start")
    assert sorted(await client.values(replay, len(numbers))) == list(numbers)
    for n in range(6):
        mailbox = await client.subscribe(name=f"absent-{n}")
        assert sorted(await client.values(mailbox, len(numbers))) == list(numbers)


async def subscribe_and_stay_away(world):
    async with world.session() as session:
        for n in range(6):
            await Client(session).listener.subscribe(
                "SELECT ?v { ?s <urn:value> ?v }", name=f"absent-{n}"
            )


@pytest.mark.parametrize(("peers", "wrong"), [(1, 0), (2, 0), (3, 0), (3, 2)])
@pytest.mark.parametrize("days", [8, -8])
@simulated
async def test_one_wrong_clock_deletes_nothing(world, peers, wrong, days):
    await world.start_cloud(peers, WEEKLY)
    await subscribe_and_stay_away(world)
    async with world.session() as session:
        client = Client(session)
        await publish_from_many(client, range(8))
        world.machines[wrong].skew_s = days * DAY_S
        await publish_from_many(client, range(8, 16))
        await trio.sleep(6)
        world.machines[wrong].skew_s = 0
        await trio.sleep(6)
        await assert_all_is_kept(client, range(16))


@pytest.mark.parametrize("days", [8, -8])
@simulated
async def test_nor_does_one_that_is_wrong_from_its_start_while_another_peer_is_down(world, days):
    await world.start_cloud(3, Settings(expiry=WEEKLY.expiry, rebuild_after_s=600))
    await subscribe_and_stay_away(world)
    async with world.session() as session:
        await publish_from_many(Client(session), range(8))
    for machine in world.machines:
        machine.crash()
    world.machines[0].skew_s = days * DAY_S
    await world.machines[0].start()
    await trio.sleep(5)
    await world.machines[1].start()
    async with world.session() as session:
        client = Client(session)
        await publish_from_many(client, range(8, 16))
        await trio.sleep(6)
        await world.machines[2].start()
        await trio.sleep(10)
        await assert_all_is_kept(client, range(16))


@simulated
async def test_a_lone_peer_remembers_through_a_restart_that_its_clock_was_behind(world):
    await world.start_cloud(1, WEEKLY)
    (machine,) = world.machines
    machine.skew_s = -8 * DAY_S
    async with world.session() as session:
        await Client(session).publish(range(4))
        machine.skew_s = 0
        await trio.sleep(5)
        machine.crash()
        await machine.start()
        await trio.sleep(6)
        assert await Client(session).quads() == readings(range(4))


@simulated
async def test_a_lone_peer_that_starts_with_a_fast_clock_deletes_nothing(world):
    await world.start_cloud(1, WEEKLY)
    await subscribe_and_stay_away(world)
    (machine,) = world.machines
    async with world.session() as session:
        await Client(session).publish(range(4))
        machine.crash()
        machine.skew_s = 8 * DAY_S
        await machine.start()
        await trio.sleep(10)
        machine.skew_s = 0
        await trio.sleep(6)
    async with world.session() as session:
        await assert_all_is_kept(Client(session), range(4))


@pytest.mark.parametrize(("peers", "days"), [(3, 8), (3, -8), (1, 8)])
@simulated
async def test_what_is_old_still_goes_on_time(world, peers, days):
    await world.start_cloud(peers, Settings(expiry=(ExpiryRule(20, graph_prefix="urn:event:"),)))
    async with world.session() as session:
        client = Client(session)
        await publish_from_many(client, range(8))
        world.machines[0].skew_s = days * DAY_S
        await publish_from_many(client, range(8, 16))
        await trio.sleep(15)
        assert await client.quads() == readings(range(16))
        await trio.sleep(15)
        assert await client.quads() == []


@simulated
async def test_a_time_that_most_clocks_agree_on_is_believed(world):
    await world.start_cloud(3, WEEKLY)
    async with world.session() as session:
        client = Client(session)
        await publish_from_many(client, range(8))
        for machine in world.machines[:2]:
            machine.skew_s = 8 * DAY_S
        await trio.sleep(10)
        assert await client.quads() == []


def test_the_status_and_the_log_name_a_wrong_clock_until_it_is_put_right():
    async def main(world):
        await world.start_cloud(3)
        machine = world.machines[1]
        peer = machine.peer.directory.me.id
        async with world.session() as session:
            machine.skew_s = 8 * DAY_S
            await trio.sleep(5)
            status = await admin.status(session)
            assert not status["healthy"]
            (problem,) = status["problems"]
            assert (problem["kind"], problem["peers"]) == ("clock", [peer])
            assert f"{machine.address} is 8d ahead" in problem["message"]
            offsets = {each["id"]: round(each["clock_offset_s"]) for each in status["peers"]}
            assert offsets.pop(peer) == 8 * DAY_S
            assert set(offsets.values()) == {0}
            machine.skew_s = 0
            await trio.sleep(5)
            assert (await admin.status(session))["healthy"]
        return problem["message"]

    lines = []
    message = run_simulation(1, main, trace=Trace(lines.append))
    assert sum(message in line for line in lines) == 3  # once by each peer


@simulated
async def test_stamps_and_windows_recover_when_a_lone_clock_is_put_right(world):
    await world.start_cloud(1)
    async with world.session() as session:
        client, source = Client(session), Source(session, "station")

        async def publish(number):
            await source.submit(Publication.of(reading(number), [], session.limits))
            await source.flush()

        world.machines[0].skew_s = 3600
        await publish(0)
        world.machines[0].skew_s = 0
        plain, windows = await client.subscribe(), await client.subscribe(COUNT, options=BY_2_S)
        for number in range(1, 4):
            await publish(number)
        await client.publish(range(4, 7), "other")
        stamp_s = (await client.listener.next(plain, 5)).time.timestamp()
        assert abs(stamp_s - START_OF_TIME_S - trio.current_time()) < 1
        counted = 0
        while counted < 6:
            counted += sum(await client.values(windows, 1))
        assert counted == 6


@simulated
async def test_a_step_that_only_a_lost_peer_saw_does_not_hold_up_expiry(world):
    await world.start_cloud(3)
    peer, month_ms = world.machines[0].peer, 30 * 86_400_000
    directory = peer.router.directory
    clock = next(r.leadership for r in replicas_of(world) if r.leadership).clock
    step = ClockStep(1, int(1000 * clock.now_s()) + month_ms, month_ms)
    directory.learn_settings(with_fields(directory.settings, clock_steps=(step,)))
    await trio.sleep(60)
    assert 1000 * clock.now_s() - clock.cutoff_ms(10) < 11_000


@simulated
async def test_a_peer_that_has_not_heard_of_its_neighbours_does_not_think_it_is_alone(world):
    await world.start_cloud(3, Settings(replicas=1))
    peer = world.machines[2].peer
    peer.directory.nearby = lambda: list(peer.directory.hosted.values())  # as after a start
    world.machines[2].skew_s = -8 * DAY_S
    await peer.clock.compare()
    assert abs(peer.clock.now_s() - START_OF_TIME_S - trio.current_time()) < 1
