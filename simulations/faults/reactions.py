"""Counts the splits, merges and elections of a run, to show what a seed exercised.

It checks nothing. It polls the peers a few times a second, so it can miss a very short-lived
leader.
"""

from collections.abc import Iterator
from typing import NoReturn

import trio

from eventcloud.simulations.world import World

_POLL_S = 0.2


async def count_reactions(world: World) -> NoReturn:
    """Adds to the trace each split, merge and election that happens from now on."""
    seen = {key for key, _, _ in _sightings(world)}
    while True:
        await trio.sleep(_POLL_S)
        for key, kind, detail in _sightings(world):
            if key not in seen:
                seen.add(key)
                world.trace.count("cloud", kind, detail)


def _sightings(world: World) -> Iterator[tuple[object, str, str]]:
    """The zones, merges and terms that the replicas show: a key for each, its kind and a detail."""
    for machine in world.machines:
        for replica in machine.peer.replicas.all() if machine.peer else ():
            zone = replica.info
            yield zone.id, "splits", f"zone {zone.id}, for peer {zone.preferred_leader}"
            for gone in sorted(replica.state.absorbed):
                yield (gone, "absorbed"), "merges", f"zone {gone} into {zone.id}"
            if replica.leadership:
                yield (zone.id, zone.term), "elections", f"{machine.name} leads zone {zone.id}"
