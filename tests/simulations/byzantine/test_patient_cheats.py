"""Cheats that break no rule that a signature could prove, and only try to slow the cloud down."""

from collections import deque
from contextlib import suppress
from itertools import count

import pytest
import trio
from msgspec.structs import replace

from eventcloud.errors import UnavailableError
from eventcloud.peers.byzantine.agreement.messages import Continue, Proposal, RelayedRequest
from eventcloud.peers.byzantine.commands import FetchBlocks, Probe
from eventcloud.simulations.byzantine.world import ByzantineWorld, replica_on
from eventcloud.simulations.world import run_simulation
from eventcloud.wire.byzantine import SignedRequest
from eventcloud.wire.messages.operating import GetStatus


async def keep_asking(world):
    while True:
        with suppress(UnavailableError):
            async with world.session() as session:
                while True:
                    await session.call(GetStatus())


@pytest.mark.parametrize("lets_one_through_every_s", [0.7, 1000])
def test_a_leader_that_fills_its_blocks_with_its_own_requests_falls(lets_one_through_every_s):
    """It sends those round well before, so that they do not look new."""

    async def scenario(world):
        await world.start_cloud()
        name = world.rosters[0].leaders[0]
        cheat = next(replica_on(each) for each in world.machines if each.name == name)
        core, fillers, numbers = cheat.chain.core, deque(), count(1)
        propose, due = core._propose_if_due, {"block": 0, "client": 0}

        def add_filler():
            place = b"filler", next(numbers), 0, 0
            fillers.append(SignedRequest.of(world.credentials_of(name), place, Continue()))
            for member in world.rosters[0].leaders:
                cheat.links.tell(member, RelayedRequest(fillers[-1]))

        def first_block():
            due["block"] = (now := trio.current_time()) + 0.1
            if now > due["client"] and core.pool.oldest:
                due["client"] = now + lets_one_through_every_s
                return [core.pool.oldest.request]
            add_filler()
            return [fillers.popleft()]

        for _ in range(12):
            add_filler()
        core.pool.first_block, core.tick = first_block, lambda: None
        core._propose_if_due = lambda: trio.current_time() > due["block"] and propose()
        for _ in range(6):
            world.tasks.start_soon(keep_asking, world)
        await world.until(lambda: cheat.chain._wake() or world.rosters[0].leaders[0] != name, 15)
        assert world.rosters[0].leaders[-1] == name

    run_simulation(1, scenario, kind=ByzantineWorld)


@pytest.mark.parametrize("seed", [1, 2])
def test_a_peer_that_promises_blocks_and_gives_none_holds_nobody_up(seed):
    async def scenario(world):
        await world.start_cloud()
        cheat, _, _, victim = map(replica_on, world.machines)
        answer, hear = cheat.answer, victim.chain.hear

        async def answer_badly(connection, request, target):
            if isinstance(request, FetchBlocks):
                await trio.sleep_forever()
            await trio.sleep(2.5 * bool(getattr(request, "padding", None)))
            true = await answer(connection, request, target)
            is_probe = isinstance(request, Probe)
            return (
                replace(true, position=replace(true.position, height=10**9)) if is_probe else true
            )

        cheat.answer = answer_badly
        await trio.sleep(50)  # until its link has been measured as very slow
        victim.chain.hear = lambda sender, m: isinstance(m, Proposal) or hear(sender, m)
        for _ in range(3):
            height = world.rosters[0].height + 1
            await world.until(lambda height=height: world.rosters[0].height >= height)
            await world.until(lambda height=height: victim.chain.roster.height >= height, 2)

    run_simulation(seed, scenario, kind=ByzantineWorld)
