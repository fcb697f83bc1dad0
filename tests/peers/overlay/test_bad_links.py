"""Links are measured, and lookups go round the slow and the silent ones."""

from random import Random

import pytest
import trio

from eventcloud.peers.control.routing import Adaptive
from eventcloud.peers.overlay.link_quality import LinkQualities, LinkQuality
from eventcloud.peers.overlay.locator import Hop, Locate
from eventcloud.proxies.admin import operations as admin
from eventcloud.simulations.studies.routing.mesh import Mesh, ZoneLayout
from eventcloud.wire.messages.cloud import Settings
from tests.peers.overlay.test_routing import random_point, run
from tests.peers.simulated import simulated


def test_stamps_give_the_round_trip_and_the_losses_and_silence_is_noticed():
    async def exchange():
        here, there = LinkQualities(), LinkQualities()
        for beat in range(6):
            stamp = here.stamp_for("there", wants_answer=True)
            await trio.sleep(0.03)
            there.hear("here", stamp)
            await trio.sleep(0.9)
            stamp = there.stamp_for("here", wants_answer=True)
            await trio.sleep(0.31 if beat == 4 else 0.01)
            if beat != 2:
                here.hear("there", stamp)
        assert here.quality("there") == pytest.approx((0.04, 2 / 6, 0))
        here.stamp_for("there", wants_answer=True)
        await trio.sleep(2)
        assert here.quality("there").overdue_s > 0.5

    run(exchange)


@pytest.mark.parametrize(
    ("nearest", "is_kept"),
    [
        (LinkQuality(0.02), True),
        (LinkQuality(), True),
        (LinkQuality(0.3), False),
        (LinkQuality(0.01, loss=0.3), False),
        (LinkQuality(0.01, overdue_s=0.5), False),
    ],
)
def test_the_nearest_hop_gives_way_only_if_its_link_is_much_worse(nearest, is_kept):
    hops = [Hop("nearest", nearest), Hop("other", LinkQuality(0.01))]
    assert Adaptive().order(hops) == (hops if is_kept else hops[::-1])


@pytest.mark.parametrize("component", ["adaptive", "greedy", "off"])
def test_a_lookup_forks_at_a_silent_peer_and_not_before_it(component):
    random = Random(1)
    layout = ZoneLayout(64, random)
    mesh, silent = Mesh(layout), layout.neighbours[layout.neighbours["peer-0"][0]][-1]
    mesh.use(component)
    mesh.transit = lambda _, peer: 3600 if peer == silent else 0.001

    async def look_up(point):
        mesh.lookup_calls = 0
        with trio.fail_after(1.1):
            start = trio.current_time()
            assert (await mesh.routers["peer-0"].find(point)).box.contains(point)
        assert mesh.lookup_calls <= 9  # the diameter, a detour, and the call that hangs
        return trio.current_time() - start > 0.1

    async def count_waits():
        points = [random_point(random) for _ in range(100)]
        return sum([await look_up(p) for p in points if not layout.zones[silent].box.contains(p)])

    assert run(count_waits) > 0


@simulated
async def test_a_cloud_routes_round_a_slow_neighbour_until_that_is_switched_off(world):
    await world.start_cloud(4, Settings(replicas=1), max_shortcuts=0)
    await trio.sleep(2)
    here = world.machines[0]
    router, machines = here.peer.router, {m.peer.directory.me.id: m for m in world.machines}
    (far,) = (m for m in world.machines if not router.directory.find(corner_of(m)))

    async def look_up():
        start = trio.current_time()
        located = await router.locator.locate(Locate(corner_of(far)))
        assert located.confirmed
        return located.visited[1], trio.current_time() - start

    nearest, _ = await look_up()
    world.network.slow_down(machines[nearest].name, 0.1)
    await world.until(lambda: router.qualities.quality(nearest).delay_s > 0.1)
    way, took_s = await look_up()
    assert way != nearest
    assert took_s < 0.05

    async with world.session() as session:
        await admin.control(session, "routing", "off", {})
    await world.until(lambda: "off" in router.directory.settings.control)
    way, took_s = await look_up()
    assert way == nearest
    assert took_s > 0.1

    world.network.partition([here.name], [machines[nearest].name])
    _, took_s = await look_up()
    assert took_s < 1.1


def corner_of(machine):
    (zone,) = machine.peer.directory.hosted.values()
    return zone.box.low
