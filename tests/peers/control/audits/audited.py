"""A small simulated cloud that is audited often."""

import json

import trio

from eventcloud.simulations.cheats.cheat import Cheat
from eventcloud.wire.messages.cloud import Settings
from tests.peers.simulated import Client

EVERY_S = 2


async def start_audited(world, peers=3, events=20, **settings):
    control = json.dumps({"audit": {"every_s": EVERY_S, "patience": 3}})
    await world.start_cloud(peers, Settings(control=control, **settings))
    async with world.session() as session:
        await Client(session).publish(range(events))
    replicas = [each for machine in world.machines for each in machine.peer.replicas.all()]
    await world.until(lambda: not any(each.copied_from for each in replicas))


def id_of(machine):
    return machine.peer.directory.me.id


def cheat(world, machine, kind):
    accomplices = []
    accomplices.append(Cheat(machine.peer, accomplices, world.random))
    world.tasks.start_soon(accomplices[0].run, kind)


def barred(world):
    return {peer for each in world.machines if each.peer for peer in each.peer.directory.barred}


async def first_zone(world):
    """The replicas of the first machine's zone, by machine, once all have caught up."""
    (zone,) = (each.info.id for each in world.machines[0].peer.replicas.all() if each.leadership)
    replicas = {machine: machine.peer.replicas.get(zone) for machine in world.machines}
    await world.until(lambda: len({each.state.applied for each in replicas.values()}) == 1)
    return replicas


async def several_rounds():
    """For showing that something does not happen."""
    await trio.sleep(5 * EVERY_S)
