"""A peer that was asked to leave keeps its data until another has it."""

import trio

from eventcloud.peers.control.membership.leaving import BeginLeaving
from eventcloud.peers.overlay.directory import Directory
from eventcloud.proxies.store import Store
from eventcloud.rdf.terms import ANY_QUAD
from eventcloud.simulations.world import run_simulation
from eventcloud.wire.messages.cloud import Settings

QUADS = [(f"<urn:s{n}>", "<urn:p>", "<urn:o>", f"<urn:g{n}>") for n in range(40)]


def test_one_that_starts_again_with_the_only_copy_of_a_zone_does_not_think_it_has_left(monkeypatch):
    async def scenario(world):
        await world.start_cloud(2, Settings(replicas=1))
        heir, leaver = world.machines
        async with world.session() as session:
            await Store(session).put(QUADS.copy)
        heir.crash()
        await leaver.peer._begin_leaving(BeginLeaving())
        await trio.sleep(2)  # for the mark to be saved
        leaver.crash()
        monkeypatch.setattr(Directory, "naming", lambda *_: [])  # as just after a start
        await leaver.start()
        await trio.sleep(5)
        assert not leaver.has_left
        monkeypatch.undo()
        await heir.start()
        await world.until(lambda: leaver.has_left)
        async with world.session() as session:
            assert await Store(session).count(ANY_QUAD) == len(QUADS)

    run_simulation(1, scenario)
