"""With links cut between live peers, everything goes on through the others."""

from itertools import combinations, pairwise

import pytest
import trio

from eventcloud.wire.cloud import Settings
from eventcloud.wire.requests import GetStatus
from eventcloud.wire.waiting import task_group
from tests.peers.simulated import Client, readings, simulated

MOST_DELAY_S = 10


def id_of(machine):
    return machine.peer.directory.me.id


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
    return {(zone.id, zone.term, zone.owner, zone.replicas) for zone in zones}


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
