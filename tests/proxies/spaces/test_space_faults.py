"""Takes, transactions and leases through silence, failovers and reshaping, on the simulator."""

import pytest
import trio

from eventcloud.errors import AbortedError
from eventcloud.peers.query.reader import QuadReader
from eventcloud.proxies.admin import operations as admin
from eventcloud.proxies.admin.backup import backup, restore
from eventcloud.proxies.spaces.core import Spaces
from eventcloud.simulations.world import run_simulation
from eventcloud.wire.messages.spaces import SILENCE_S, KeepTakes, Take
from tests.peers.simulated import simulated, stored_rows

TASKS, RESULTS = "<urn:tasks>", "<urn:results>"
ANY_TASK, ANY_RESULT = (None, "<urn:todo>", None, TASKS), (None, None, None, RESULTS)


def tasks(*numbers):
    return lambda: [(f"<urn:task:{n}>", "<urn:todo>", f'"{n}"') for n in numbers]


def watch(session, unheard=()):
    """The requests that the session makes from now on. Those of some kinds get lost."""
    requests, call = [], session.call

    async def watched(request):
        requests.append(request)
        return None if isinstance(request, unheard) else await call(request)

    session.call = watched
    return requests


@simulated
async def test_a_living_client_keeps_its_take_and_a_silent_one_loses_it_to_a_waiter(world):
    await world.start_cloud(1)
    async with world.session() as holding, world.session() as waiting:
        slow, waiter = Spaces(holding), Spaces(waiting)
        await slow.write(TASKS, tasks(1))
        transaction = slow.begin()
        triple = await transaction.take(ANY_TASK)
        transaction.write(RESULTS, [triple])
        requests = watch(waiting)
        assert await waiter.take(ANY_TASK, 2 * SILENCE_S) is None
        assert sum(isinstance(each, Take) for each in requests) == 2  # it did not poll
        watch(holding, unheard=KeepTakes)
        assert await waiter.take(ANY_TASK, SILENCE_S + 1) == triple
        with pytest.raises(AbortedError, match="silent"):
            await transaction.commit()
        assert await waiter.read(ANY_RESULT) is None


@simulated
async def test_a_triple_that_is_written_again_can_be_taken_again_at_once(world):
    await world.start_cloud(1)
    async with world.session() as session:
        spaces, (token,) = Spaces(session), tasks(1)()
        for _ in range(2):
            await spaces.write(TASKS, lambda: [token])
            transaction = spaces.begin()
            transaction.write(TASKS, [await transaction.take(ANY_TASK)])
            await transaction.commit()
            assert [await spaces.take(ANY_TASK) for _ in range(2)] == [token, None]


@simulated
async def test_tasks_are_committed_once_through_splits_a_crash_and_a_merge(world):
    await world.start_cloud(3)
    done = []

    async def work():
        async with world.session() as session:
            spaces = Spaces(session)
            while triple := await (transaction := spaces.begin()).take(ANY_TASK):
                transaction.write(RESULTS, [triple])
                await trio.sleep(0.8)
                await transaction.commit()
                done.append(triple)

    async with world.session() as session:
        spaces = Spaces(session)
        await spaces.write(TASKS, tasks(*range(30)))
        async with trio.open_nursery() as workers:
            for _ in range(3):
                workers.start_soon(work)
            await world.add_peer()
            world.machines[0].crash()
            await trio.sleep(1)
            await world.machines[0].start()
            await admin.leave(session, world.machines[1].address)
        assert sorted(done) == sorted(tasks(*range(30))())
        assert [await spaces.store.count(each) for each in (ANY_TASK, ANY_RESULT)] == [0, 30]
        assert await spaces.names() == [RESULTS, TASKS]


@simulated
async def test_takes_do_not_read_again_what_others_hold(world, monkeypatch):
    await world.start_cloud(1)
    rows, versions = [], QuadReader.versions

    async def counting(*arguments):
        rows.append(len((page := await versions(*arguments))[0]))
        return page

    monkeypatch.setattr(QuadReader, "versions", counting)
    async with world.session() as session:
        spaces = Spaces(session)
        await spaces.write(TASKS, tasks(*range(2000)))
        transaction = spaces.begin()
        assert len({await transaction.take(ANY_TASK) for _ in range(128)}) == 128
        assert sum(rows) == 2 * 128
        await transaction.commit()
        await trio.sleep(SILENCE_S + 1)
        assert await stored_rows(world, "spaces WHERE kind = 'claim'") == 0


def test_leases_end_with_no_client_even_in_a_restored_cloud(tmp_path):
    async def before(world):
        await world.start_cloud(1)
        async with world.session() as session:
            spaces = Spaces(session)
            await spaces.write(TASKS, tasks(1, 2, 3), lease_s=2)
            await spaces.write(TASKS, tasks(2), lease_s=10)
            await spaces.write(TASKS, tasks(3))
        await trio.sleep(3)
        async with world.session() as session:
            assert sorted(await Spaces(session).begin().scan(ANY_TASK)) == tasks(2, 3)()
            await backup(session, tmp_path, lambda *_: None)

    async def after(world):
        await world.start_cloud(2)
        async with world.session() as session:
            await restore(session, tmp_path, lambda *_: None)
            await trio.sleep(12)
            assert await Spaces(session).begin().scan(ANY_TASK) == tasks(3)()
            assert await Spaces(session).names() == [TASKS]

    run_simulation(1, before)
    run_simulation(1, after)
