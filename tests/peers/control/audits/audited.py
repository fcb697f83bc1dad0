"""A small simulated cloud that is audited often."""

import json

import trio

from eventcloud.simulations.cheats.cheat import Cheat
from eventcloud.wire.cloud import Settings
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
    gang = []
    gang.append(Cheat(machine.peer, gang, world.random))
    world.tasks.start_soon(gang[0].run, kind)


def barred(world):
    return {peer for each in world.machines if each.peer for peer in each.peer.directory.barred}


def fullest(machine):
    return max(machine.peer.replicas.all(), key=lambda each: (each.state.quads, each.state.id))


async def several_rounds():
    """For showing that something does not happen."""
    await trio.sleep(5 * EVERY_S)
