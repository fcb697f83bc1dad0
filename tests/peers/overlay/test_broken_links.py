"""With links cut between live peers, everything goes on through the others."""

from contextlib import suppress
from itertools import combinations, pairwise

import pytest
import trio

from eventcloud.peers.overlay.locator import Ping
from eventcloud.waiting import task_group
from eventcloud.wire.messages.cloud import Settings
from eventcloud.wire.messages.operating import GetStatus
from eventcloud.wire.transport.connection import dial
from eventcloud.wire.transport.handshake import ConnectionLostError
from tests.peers.control.audits.audited import barred, cheat, id_of, several_rounds, start_audited
from tests.peers.simulated import Client, readings, simulated

MOST_DELAY_S = 10


def cut(world, pairs, one_way=False):
    for one, other in pairs:
        world.network.partition([one.name], [other.name], one_way=one_way)


def broken_links(world):
    names = {id_of(each): each.name for each in world.machines if each.peer}
    running = (each for each in world.machines if each.peer)
    return {frozenset((m.name, names[p])) for m in running for p in m.peer.router.links.broken()}


def names_of(pairs):
    return {frozenset((one.name, other.name)) for one, other in pairs}


def leadership(world):
    zones = (zone for each in world.machines for zone in each.peer.directory.hosted.values())
    return {(zone.id, zone.term, zone.leader, zone.replicas) for zone in zones}


async def use_every_peer(world, first, rounds=2):
    """Through each peer at once: subscribes, publishes, is notified and queries, all in time."""

    async def use(machine, numbers):
        async with world.session(address=machine.address) as session:
            client = Client(session)
            with trio.fail_after(MOST_DELAY_S):
                inbox = await client.subscribe(
                    f"SELECT ?v {{ ?s <urn:value> ?v FILTER (?v IN ({listed(numbers)})) }}"
                )
                for number in numbers:
                    await client.publish([number], source=f"source-{number}")
                    assert await client.values(inbox, 1) == [number]
                assert set(readings(numbers)) <= set(await client.quads())
                status = await session.call(GetStatus())
                assert all(is_up for _, is_up in status.peers)
                assert all(zone.quads is not None for zone in status.zones)
            assert session.failed_at < 0  # which would have taken it to another entry peer

    async with task_group() as tasks:
        for place, machine in enumerate(each for each in world.machines if each.peer):
            tasks.start_soon(
                use, machine, range(first + place * rounds, first + (place + 1) * rounds)
            )


def listed(numbers):
    return ", ".join(f'"{number}"' for number in numbers)


def one_link(machines):
    return [machines[:2]]


def all_but_a_chain(machines):
    return [pair for pair in combinations(machines, 2) if pair not in pairwise(machines)]


def all_but_a_star(machines):
    return list(combinations(machines[1:], 2))


@pytest.mark.parametrize(
    ("links", "one_way", "shortcuts"),
    [
        (one_link, False, 4096),
        (one_link, True, 4096),
        (all_but_a_star, True, 4096),
        (all_but_a_chain, False, 4096),
        (all_but_a_chain, False, 0),
    ],
)
@simulated
async def test_work_goes_on_through_other_peers_and_returns_when_the_links_heal(
    world, links, one_way, shortcuts
):
    await world.start_cloud(5, Settings(rebuild_after_s=8), max_shortcuts=shortcuts)
    await trio.sleep(2)
    members = {(zone, replicas) for zone, _, _, replicas in leadership(world)}
    cut(world, pairs := links(world.machines), one_way)
    await use_every_peer(world, 0)
    await world.until(lambda: broken_links(world) == names_of(pairs), 5)

    await world.until(lambda: len(leadership(world)) == 5, 5)
    await trio.sleep(2)
    settled = leadership(world)
    await trio.sleep(8)
    await use_every_peer(world, 100, rounds=1)
    assert leadership(world) == settled
    assert {(zone, replicas) for zone, _, _, replicas in settled} == members

    world.network.heal()
    await world.until(lambda: not broken_links(world), MOST_DELAY_S)
    await use_every_peer(world, 200, rounds=1)
    assert not any(each.peer.directory.barred for each in world.machines)


@simulated
async def test_a_newcomer_that_reaches_just_one_peer_joins_and_is_sent_its_zones(world):
    await world.start_cloud(4, log_tail_bytes=1024)
    async with world.session() as session:
        await Client(session).publish(range(1000, 1100))
    newcomer = world.add_machine()
    cut(world, pairs := [(newcomer, each) for each in world.machines[:3]])
    with trio.fail_after(MOST_DELAY_S):
        await newcomer.start()
    await use_every_peer(world, 0, rounds=1)
    await world.until(lambda: broken_links(world) == names_of(pairs), MOST_DELAY_S)


@simulated
async def test_another_peer_relays_when_the_relay_dies(world):
    await world.start_cloud(5)
    one, other, first, second, third = world.machines
    cut(world, [(one, other), (one, third)])
    barrier = world.network.partition([one.name], [second.name])
    await world.until(lambda: len(one.peer.router.links.broken()) == 3, MOST_DELAY_S)
    world.network.heal(barrier)
    first.crash(silently=True)
    await trio.sleep(MOST_DELAY_S)
    assert one.peer.router.links.broken() == sorted([id_of(other), id_of(third)])
    with trio.fail_after(0.1):
        await one.peer.router.links.call(id_of(other), Ping())


async def seconds_to_reach(one, other):
    began = trio.current_time()
    while True:
        with suppress(ConnectionLostError):
            await one.peer.router.links.call(id_of(other), Ping())
            return trio.current_time() - began
        await trio.sleep(0.05)


@simulated
async def test_a_circuit_that_falls_silent_gives_way_to_a_link_that_has_just_healed(world):
    await world.start_cloud(3)
    one, other, relay = world.machines
    cut(world, [(one, other)])
    await world.until(lambda: broken_links(world), MOST_DELAY_S)
    world.network.heal()
    cut(world, [(one, relay)])
    assert await seconds_to_reach(one, other) < 3.5


@simulated
async def test_two_connections_over_one_cut_link_are_given_up_together(world):
    await world.start_cloud(3)
    other, one, relay = sorted(world.machines, key=id_of)  # what the later id dials is the spare
    links = one.peer.router.links
    await trio.sleep(2)
    spare = await dial(links.network, other.address, links.hello(id_of(other)))
    links.tasks.start_soon(links.serve, spare, True)
    await trio.sleep(1)
    cut(world, [(one, other), (relay, other)])
    with pytest.raises(ConnectionLostError):
        await links.call(id_of(other), Ping())
    await trio.sleep(0.1)
    assert spare.closed


@simulated
async def test_a_slow_link_is_gone_round_but_a_slow_peer_is_not(world):
    await world.start_cloud(4)
    one, other, _, slow = world.machines

    async def round_trip_s():
        began = trio.current_time()
        await one.peer.router.links.call(id_of(other), Ping())
        return trio.current_time() - began

    world.network.slow_link(one.name, other.name, 0.3)
    world.network.slow_down(slow.name, 0.2)
    await trio.sleep(2 * MOST_DELAY_S)
    assert await round_trip_s() < 0.05
    assert broken_links(world) == names_of([(one, other)])

    world.network.slow_link(one.name, other.name, 0)
    await world.until(lambda: not broken_links(world), MOST_DELAY_S)


@simulated
async def test_a_cheat_behind_a_broken_link_is_still_caught_and_nobody_else_is(world):
    await start_audited(world)
    observer, _, suspect = world.machines
    cut(world, [(observer, suspect)])
    await world.until(lambda: broken_links(world), MOST_DELAY_S)
    await several_rounds()
    assert not world.trace.counts["cloud"]["accusations"]

    cheat(world, suspect, "drops requests")
    suspect_id = id_of(suspect)
    await world.until(lambda: suspect_id in observer.peer.directory.barred)
    assert barred(world) == {suspect_id}
    await trio.sleep(3)
    assert not observer.peer.router.links.is_up(suspect_id)
