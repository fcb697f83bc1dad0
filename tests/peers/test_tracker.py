import trio

from eventcloud.wire.messages.cloud import Introduce
from eventcloud.wire.transport.connection import call_once
from tests.peers.simulated import simulated


@simulated
async def test_a_tracker_stops_naming_a_peer_that_has_lost_power(world):
    async def named():
        async with world.session() as session:
            network = session.environment.network
            return len((await call_once(network, world.tracker.address, Introduce())).peers)

    await world.start_cloud(3)
    assert await named() == 3
    world.machines[2].crash(silently=True)
    await trio.sleep(30)
    assert await named() == 2
