"""Some seeds of `simulate byzantine` pass, and its checks catch bugs that are planted.

Which seed shows a bug changes with the code, so each of those tests searches a range of them. Every
fifth has the same number of zones.
"""

import pytest
import trio

from eventcloud.errors import DiskFullError
from eventcloud.peers.byzantine.agreement.roster import Roster
from eventcloud.peers.byzantine.machine import exchange
from eventcloud.rdf.batch import changes_of, pack
from eventcloud.simulations.byzantine.scenario import run_seed
from eventcloud.simulations.byzantine.world import ByzantineWorld, replica_on
from eventcloud.simulations.world import run_simulation
from eventcloud.wire.messages.append import Append, Sequenced
from eventcloud.wire.messages.operating import GetStatus
from eventcloud.wire.messages.publishing import OpenSource
from eventcloud.wire.messages.reading import SparqlText
from eventcloud.wire.security.credentials import Tally
from tests.peers.simulated import Client, readings


@pytest.mark.parametrize("seed", [2, 3])  # of two zones, and of one
def test_every_promise_holds(seed):
    result = run_seed(seed)
    assert result.failure is None
    assert result.counts["workload"]["notifications"]


def test_a_peer_that_has_lost_its_disk_counts_as_down_until_it_can_vote():
    async def scenario(world):
        await world.start_cloud()
        other, _, _, wiped = world.machines
        wiped.crash()
        wiped.disk.wipe()
        await wiped.start()
        chain = replica_on(wiped).chain
        chain.announce = lambda _: None  # as while it takes a large checkpoint
        await trio.sleep(5)
        async with world.session() as session:
            assert not (await session.call(GetStatus())).settled
            del chain.announce
            await world.until_healthy()
            other.crash()
            assert await session.call(GetStatus())

    run_simulation(1, scenario, kind=ByzantineWorld)


def test_a_decision_that_only_one_replica_made_and_then_forgot_is_made_again():
    async def scenario(world):
        await world.start_cloud()
        silent, *honest, ahead = world.machines
        silent.crash()
        await trio.sleep(10)
        for machine in honest:
            replica_on(machine).chain.core._decide = lambda _: None
        chain, execution = replica_on(ahead).chain, replica_on(ahead).execution
        height, write = chain.roster.height, chain.journal.write

        async def write_only_votes(roster, *rest):
            await trio.sleep(0 if roster.height == height else 1000)
            await write(roster, *rest)

        chain.journal.write = write_only_votes
        await world.until(lambda: execution.height > height)
        await execution.file.sync()
        for machine in *honest, ahead:
            machine.crash()
            machine.boot()
        await world.until(lambda: world.rosters[0].height > height + 1, 60)

    run_simulation(1, scenario, kind=ByzantineWorld)


def test_additions_are_refused_while_two_disks_are_nearly_full():
    async def set_free(machines, free_bytes):
        for machine in machines:
            machine.disk.free_bytes = free_bytes
        await trio.sleep(2)

    async def scenario(world):
        await world.start_cloud()
        async with world.session() as session:
            client = Client(session)
            await set_free(world.machines[:1], 100 << 20)
            await client.publish([1, 2])
            source = await session.call(OpenSource("again", "publisher", 0))
            batch = pack(changes_of(readings([2])), by_place=True)
            await session.call(stored := Append("again", Sequenced(source.epoch, 1, 1), batch))
            await set_free(world.machines[1:2], 100 << 20)
            assert not (await session.call(stored)).is_new
            insertion = SparqlText("INSERT DATA { <urn:a> <urn:b> 1 }", "update")
            for write in client.publish([3]), client.store.update(insertion):
                with pytest.raises(DiskFullError, match=r"disk of peer .* is nearly full"):
                    await write
            await client.store.delete((None, None, None, "<urn:event:1>"))
            assert await client.quads() == readings([2])
            assert [p.kind for p in (await session.call(GetStatus())).problems] == ["disk"] * 2
            await set_free(world.machines, 1 << 40)
            await client.publish([4])
            assert await client.quads() == readings([2, 4])

    run_simulation(1, scenario, kind=ByzantineWorld)


def lower_the_quorum(patch):
    patch.setattr(Roster, "quorum", property(lambda roster: roster.faults + 1))


def believe_one_replica(patch):
    make = Tally.__init__
    patch.setattr(Tally, "__init__", lambda tally, _: make(tally, 0))


def store_without_the_other_zones_promises(patch):
    def end_block(step, honest=exchange.end_block):
        for channel in step.state.others.values():
            channel.promised_by = step.clock
        honest(step)

    patch.setattr(exchange, "end_block", end_block)


@pytest.mark.parametrize(
    ("plant", "first_seed", "promises"),
    [
        (lower_the_quorum, 61, ("agreement",)),
        (believe_one_replica, 6, ("exactly once", "durable", "read your writes")),
        (store_without_the_other_zones_promises, 2, ("whole", "atomic", "one meaning")),
    ],
)
def test_a_planted_bug_is_caught(plant, first_seed, promises, monkeypatch):
    plant(monkeypatch)
    failures = (run_seed(seed).failure or "" for seed in range(first_seed, 200, 5))
    assert any(each.startswith(promises) for each in failures)
