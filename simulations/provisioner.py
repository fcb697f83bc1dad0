"""A provisioner for the elasticity policy, whose peers are machines of the virtual world."""

from typing import Any

import trio

from eventcloud.peers.control.elasticity.provisioner import Fleet, Provisioner
from eventcloud.simulations.machines import Machine
from eventcloud.simulations.virtual.scheduler import current_process
from eventcloud.simulations.world import World
from eventcloud.wire.messages.cloud import Settings

_BOOT_S = 2.0


class VirtualFleet:
    """An elastic cloud in a world: each of its peers has a provisioner that can add machines."""

    def __init__(self, world: World, min_peers: int, max_peers: int, **peer_config: Any) -> None:
        self._world = world
        self._bounds = min_peers, max_peers
        self._peer_config = peer_config | {"trackers": [world.tracker.address]}

    async def start_cloud(self, settings: Settings) -> None:
        """Starts a tracker and the fewest peers allowed, and returns once they are healthy."""
        self._world.tracker.boot()
        await self._add(create=True, settings=settings).start()
        while len(self._world.members) < self._bounds[0]:
            await self._add().start()
        await self._world.until_healthy()

    def order(self) -> None:
        """Adds a machine now, whose peer starts a little later."""
        self._world.tasks.start_soon(self._boot, self._add())

    def _add(self, **founding: Any) -> Machine:
        fleet = Fleet(_VirtualProvisioner(self, self._world), *self._bounds)
        return self._world.add_machine(fleet=fleet, **self._peer_config, **founding)

    async def _boot(self, machine: Machine) -> None:
        current_process.set("")  # no longer the work of the peer that ordered it
        await trio.sleep(_BOOT_S)
        machine.boot()


class _VirtualProvisioner(Provisioner):
    """That of the next machine to be added. The newest member is the one to be released."""

    def __init__(self, fleet: VirtualFleet, world: World) -> None:
        self._fleet, self._world, self._number = fleet, world, len(world.machines)

    async def size(self) -> int:
        return len(self._world.members)

    async def grow(self, seen: int, size: int) -> bool:
        if len(self._world.members) != seen:
            return False
        for _ in range(size - seen):
            self._fleet.order()
        return True

    async def may_release(self, seen: int) -> bool:
        members = self._world.members
        return len(members) == seen and members[-1] is self._world.machines[self._number]
