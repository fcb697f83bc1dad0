"""The cloud that trials start from: disk images of peers that have joined and hold some data.

Growing a cloud takes longer than a trial, so many seeds share one.
"""

import json
from functools import lru_cache

from eventcloud.proxies.store import Store
from eventcloud.rdf.terms import Quad
from eventcloud.simulations.virtual.disk import Image
from eventcloud.simulations.world import World, run_simulation
from eventcloud.wire.messages.cloud import Settings

_QUADS_PER_PEER = 40
_PATIENCE = 3


def quads(peers: int) -> list[Quad]:
    """The data to store. Its terms are spread over every axis, so that each zone gets some."""
    return [
        (f"<urn:s:{n % 499}>", f"<urn:p:{n % 211}>", f'"{n}"', f"<urn:stock:{n % 307}>")
        for n in range(_QUADS_PER_PEER * peers)
    ]


@lru_cache(maxsize=1)
def disks(seed: int, peers: int, every_s: float) -> list[Image]:
    """Each peer's disk, in a cloud that audits every `every_s`."""

    async def grow(world: World) -> list[Image]:
        control = {"audit": {"every_s": every_s, "patience": _PATIENCE}}
        await world.start_cloud(peers, Settings(control=json.dumps(control)))
        async with world.session() as session:
            await Store(session).put(lambda: quads(peers))
        await world.until_healthy()
        return [machine.disk.image() for machine in world.machines]

    return run_simulation(seed, grow)
