"""Counts the splits, merges and elections of a run, to show what a seed exercised.

It checks nothing. It polls the peers a few times a second, so it can miss a very short-lived
leader.
"""

from typing import NoReturn

import trio

from eventcloud.simulations.world import World
from eventcloud.wire.messages.cloud import ZoneId

_POLL_S = 0.2


class ReactionCounter:
    """Adds to the trace each split, merge and election that happens after it is made."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._zones: set[ZoneId] = set()
        self._absorbed: set[ZoneId] = set()
        self._terms: set[tuple[ZoneId, int]] = set()
        self._poll(counting=False)

    async def run(self) -> NoReturn:
        while True:
            await trio.sleep(_POLL_S)
            self._poll(counting=True)

    def _poll(self, *, counting: bool) -> None:
        """Looks at every replica for zones, merges and terms that it has not seen before."""
        changes = []
        for machine in self._world.machines:
            for replica in machine.peer.replicas.all() if machine.peer else ():
                zone = replica.info
                if zone.id not in self._zones:
                    changes.append(("splits", f"zone {zone.id}, for peer {zone.preferred_leader}"))
                    self._zones.add(zone.id)
                for gone in sorted(set(replica.state.absorbed) - self._absorbed):
                    changes.append(("merges", f"zone {gone} into {zone.id}"))
                    self._absorbed.add(gone)
                if replica.leadership and (zone.id, zone.term) not in self._terms:
                    changes.append(("elections", f"{machine.name} leads zone {zone.id}"))
                    self._terms.add((zone.id, zone.term))
        for kind, detail in changes if counting else ():
            self._world.trace.count("cloud", kind, detail)
