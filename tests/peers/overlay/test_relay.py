"""What relays may and may not do, and what they cost."""

from itertools import permutations
from random import Random

import pytest
import trio
from msgspec.structs import replace

from eventcloud.errors import AuthenticationError
from eventcloud.limits import MIB
from eventcloud.peers.overlay.circuits import WINDOW_BYTES, Chunk, KeyExchange
from eventcloud.peers.overlay.locator import Ping
from eventcloud.peers.overlay.relay import MAX_VISITS, CircuitSpec, OpenCircuit, Opened, Relay
from eventcloud.simulations.studies.routing.mesh import ZoneLayout
from eventcloud.simulations.studies.routing.traffic import payload
from eventcloud.simulations.studies.routing.wired import wire_up
from eventcloud.wire.messages.verdicts import Verdict
from eventcloud.wire.transport.connection import Connection
from eventcloud.wire.transport.handshake import ConnectionLostError
from tests.peers.control.audits.audited import id_of
from tests.peers.overlay.test_broken_links import broken_links, cut
from tests.peers.overlay.test_routing import run
from tests.peers.simulated import simulated


async def in_a_row(world):
    """Three peers, of which the first and last reach each other only through the middle one."""
    await world.start_cloud(3)
    one, relay, other = world.machines
    cut(world, [(one, other)])
    await world.until(lambda: one.peer.router.links.broken() and other.peer.router.links.broken())
    return one, relay, other


def on_chunks(machine, edit):
    relay, hear = machine.peer.router.links.relay, machine.peer.router.links.relay.hear
    relay.hear = lambda connection, chunk: hear(connection, edit(chunk))


@simulated
async def test_a_relay_sees_no_payload_and_holds_one_window_of_it(world, monkeypatch):
    one, relay, other = await in_a_row(world)
    seen, queued, tell = [], [], Connection.tell_surely

    def measuring(connection, message, **options):
        tell(connection, message, **options)
        if isinstance(message, Chunk) and connection.remote.peer.id == id_of(other):
            queued.append(connection._writer.queued_bytes)

    monkeypatch.setattr(Connection, "tell_surely", measuring)
    on_chunks(relay, lambda chunk: seen.append(chunk.data) or chunk)
    world.network.slow_link(relay.name, other.name, 0.05)
    await one.peer.router.links.call(id_of(other), Ping(b"a secret" * MIB))
    assert sum(map(len, seen)) > 8 * MIB
    assert not any(b"a secret" in each for each in seen)
    assert max(queued) < 1.1 * WINDOW_BYTES


@simulated
async def test_what_a_relay_alters_is_not_taken(world):
    one, relay, other = await in_a_row(world)

    def altered(chunk):
        data = chunk.data
        return (
            replace(chunk, data=data[:500] + bytes(4) + data[504:]) if len(data) > 9000 else chunk
        )

    on_chunks(relay, altered)
    with pytest.raises(ConnectionLostError):
        await one.peer.router.links.call(id_of(other), Ping(b"x" * 10_000))


@simulated
async def test_a_relay_can_pose_as_neither_end(world):
    one, relay, other = await in_a_row(world)
    ends, links, secret = (
        (id_of(one), id_of(other)),
        relay.peer.router.links,
        relay.peer._identity.secret,
    )
    exchange = KeyExchange(relay.peer.cloud, secret, ends, Random(1))
    key = relay.peer.directory.me.key
    spec = CircuitSpec(ends[0], key, None, ends[1], None, exchange.offer(), True, 9)
    with pytest.raises(AuthenticationError):
        await links.call(id_of(other), OpenCircuit(1_000_000, spec, [ends[0]]))

    async def answer_itself(_, request):
        answer, _ = exchange.accept(request.spec.offer, one.peer.directory.me.key)
        return Opened([], answer)

    links.relay.answer = answer_itself
    circuit, _ = await one.peer.router.links.relay.open(ends[1], is_detour=True, max_visits=9)
    assert circuit is None


@pytest.mark.parametrize("who_knows", ["the relay", "the destination"])
@simulated
async def test_a_barred_peer_gets_no_way_back_in(world, who_knows):
    one, relay, other = await in_a_row(world)
    judge = relay if who_knows == "the relay" else other
    judge.peer.directory.bar(Verdict(id_of(one), "", "", (0, 0, 0, 0), ()))
    judge.peer.router.links.disconnect(id_of(one))
    circuit, _ = await one.peer.router.links.relay.open(id_of(other), is_detour=True, max_visits=9)
    assert circuit is None


@pytest.mark.parametrize("silently", [False, True])
@simulated
async def test_a_dead_peer_is_no_broken_link_and_the_search_for_it_dies_down(
    world, monkeypatch, silently
):
    await world.start_cloud(6)
    asked, answer = [], Relay.answer
    monkeypatch.setattr(Relay, "answer", lambda *given: asked.append(1) or answer(*given))
    await trio.sleep(3)
    await world.machines[0].peer.router.links.call(id_of(world.machines[1]), Ping())
    assert not asked

    world.machines[-1].crash(silently=silently)
    for _ in range(10):
        await trio.sleep(1)
        assert not broken_links(world)
    assert 0 < len(asked) <= 5 * 4 * 3  # each survivor asks the others, thrice at most
    asked.clear()
    await trio.sleep(10)
    assert not asked


def test_a_search_in_vain_makes_no_relay_dial_a_stranger():
    async def scenario():
        random = Random(1)
        layout = ZoneLayout(32, random)
        async with wire_up(layout, payload(), random) as cloud:
            routers = cloud.routers
            for one, other in permutations(routers.values(), 2):
                one.directory.learn_peer(other.directory.me)
            origin, *relays = routers
            relay = routers[origin].links.relay
            circuit, visited = await relay.open("dead", is_detour=True, max_visits=MAX_VISITS)
            assert (circuit, set(visited)) == (None, set(relays))
            for name in relays:
                connected = {each for each in relays if routers[name].links.is_up(each)}
                assert connected <= {name, *layout.neighbours[name]}

    run(scenario)
