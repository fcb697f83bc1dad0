"""Large batches over links of 1 Mbit/s: they take their time, but arrive, and are sent once."""

from base64 import b64encode

import pytest
import trio

from eventcloud.proxies.publishing.source import Publication, Source
from eventcloud.simulations.byzantine.world import ByzantineWorld
from eventcloud.simulations.world import World, run_simulation
from tests.peers.simulated import Client

BYTES_PER_S, EVENTS, EVENT_BYTES = 125_000, 200, 7500


@pytest.mark.parametrize(
    ("zones", "thin", "copies"),
    [(None, "client", 1), (None, "peers", 6), (1, "client", 4), (1, "peers", 3), (2, "peers", 8)],
)
def test_a_thin_uplink_carries_a_large_batch_and_a_large_result(zones, thin, copies):
    """`zones` is a Byzantine cloud's. `copies` is how often the busiest link has to carry it."""

    async def run(world):
        if zones:
            world.zones = zones
        hosts = ["client"] if thin == "client" else [f"peer-{n}" for n in range(1, 9)]
        world.network.uplinks = dict.fromkeys(hosts, BYTES_PER_S)
        await world.start_cloud(4 if zones else 3)
        await trio.sleep(2)
        noise = (b64encode(world.random.randbytes(EVENT_BYTES)).decode() for _ in range(EVENTS))
        quads = [(f"<urn:{n}>", "<urn:p>", f'"{o}"', f"<urn:{n}>") for n, o in enumerate(noise)]
        async with world.session(host=world.add_client("client")) as session:
            source, started = Source(session, "source"), trio.current_time()
            for quad in quads:
                await source.submit(Publication.of([quad], [], session.limits))
            await source.flush()
            took_s = trio.current_time() - started
            assert await Client(session).quads() == sorted(quads)
        assert took_s < 1.3 * copies * EVENTS * EVENT_BYTES / BYTES_PER_S

    run_simulation(1, run, kind=ByzantineWorld if zones else World)
