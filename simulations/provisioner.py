"""A provisioner whose peers are machines of the virtual world."""

from typing import Any

import trio

from eventcloud.peers.control.elasticity.provisioner import Fleet, Provisioner
from eventcloud.simulations.machines import Machine
from eventcloud.simulations.virtual.scheduler import current_process
from eventcloud.simulations.world import World
from eventcloud.wire.messages.cloud import Settings

_BOOT_S = 2.0


class VirtualFleet:
    def __init__(self, world: World, min_peers: int, max_peers: int, **peer_config: Any) -> None:
        self._world = world
        self._bounds = min_peers, max_peers
        self._peer_config = peer_config

    @property
    def machines(self) -> list[Machine]:
        return [machine for machine in self._world.machines if not machine.has_left]

    async def start_cloud(self, settings: Settings) -> None:
        self._world.tracker.boot()
        await self._add(create=True, settings=settings).start()
        while len(self.machines) < self._bounds[0]:
            await self._add().start()
        await self._world.until_healthy()

    def order(self) -> None:
        self._world.tasks.start_soon(self._boot, self._add())

    def _add(self, **founding: Any) -> Machine:
        fleet = Fleet(_Place(self, len(self._world.machines)), *self._bounds)
        trackers = [self._world.tracker.address]
        return self._world.add_machine(
            fleet=fleet, trackers=trackers, **self._peer_config, **founding
        )

    async def _boot(self, machine: Machine) -> None:
        current_process.set("")  # no longer the work of the peer that ordered it
        await trio.sleep(_BOOT_S)
        machine.boot()

    def is_last(self, number: int) -> bool:
        return self.machines[-1] is self._world.machines[number]


class _Place(Provisioner):
    def __init__(self, fleet: VirtualFleet, number: int) -> None:
        self._fleet, self._number = fleet, number

    async def size(self) -> int:
        return len(self._fleet.machines)

    async def grow(self, seen: int, size: int) -> bool:
        if len(self._fleet.machines) != seen:
            return False
        for _ in range(size - seen):
            self._fleet.order()
        return True

    async def may_release(self, seen: int) -> bool:
        return len(self._fleet.machines) == seen and self._fleet.is_last(self._number)
