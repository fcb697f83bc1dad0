"""The disks of a cloud that has grown to its size and holds data, for many trials to start from."""

import json
from functools import lru_cache

from eventcloud.proxies.store import Store
from eventcloud.rdf.terms import Quad
from eventcloud.simulations.virtual.disk import Image
from eventcloud.simulations.world import World, run_simulation
from eventcloud.wire.messages.cloud import Settings

_QUADS_PER_PEER = 40
_PATIENCE = 3


def stock(peers: int) -> list[Quad]:
    """Its terms are spread over every axis, so that each zone gets some."""
    return [
        (f"<urn:s:{n % 499}>", f"<urn:p:{n % 211}>", f'"{n}"', f"<urn:stock:{n % 307}>")
        for n in range(_QUADS_PER_PEER * peers)
    ]


@lru_cache(maxsize=1)
def disks(seed: int, peers: int, every_s: float) -> list[Image]:
    async def grow(world: World) -> list[Image]:
        await world.start_cloud(
            peers,
            Settings(control=json.dumps({"audit": {"every_s": every_s, "patience": _PATIENCE}})),
        )
        async with world.session() as session:
            await Store(session).put(lambda: stock(peers))
        await world.until_healthy()
        return [machine.disk.image() for machine in world.machines]

    return run_simulation(seed, grow)
