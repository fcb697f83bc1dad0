"""A provisioner for the elasticity policy, whose peers are machines of the virtual world."""

from dataclasses import dataclass

import trio

from eventcloud.peers.control.elasticity.provisioner import Provisioner
from eventcloud.simulations.machines import Machine
from eventcloud.simulations.virtual.scheduler import current_host, current_process
from eventcloud.simulations.world import World

_BOOT_S = 2.0


@dataclass(eq=False)
class VirtualProvisioner(Provisioner):
    """Adds machines to a world, and releases the newest. One serves all the world's peers."""

    world: World

    async def size(self) -> int:
        return len(self.world.members)

    async def grow(self, seen: int, size: int) -> bool:
        if len(self.world.members) != seen:
            return False
        for _ in range(size - seen):
            self.world.tasks.start_soon(_boot, self.world.add_machine())
        return True

    async def may_release(self, seen: int) -> bool:
        members = self.world.members
        return len(members) == seen and members[-1].name == current_host()


async def _boot(machine: Machine) -> None:
    current_process.set("")  # no longer the work of the peer that ordered it
    await trio.sleep(_BOOT_S)
    machine.boot()
