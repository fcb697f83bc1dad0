"""What overlaps a backup, a stream of leases or a take's first attempt, on the simulator."""

from contextlib import suppress

import pytest
import trio

from eventcloud.errors import UnavailableError
from eventcloud.peers.spaces.claims import ClaimManager
from eventcloud.peers.spaces.tables import transactions
from eventcloud.peers.storage.zone_file import LoggedCommand
from eventcloud.proxies.admin.backup import backup, restore
from eventcloud.proxies.spaces.core import Spaces
from eventcloud.simulations.world import run_simulation
from eventcloud.wire.messages.append import Append, Transactional
from eventcloud.wire.messages.records import ExportRecords
from eventcloud.wire.messages.spaces import SILENCE_S, Take
from tests.peers.simulated import simulated
from tests.proxies.spaces.test_space_faults import ANY_TASK, TASKS, tasks, watch


async def a_lease_falls_due(spaces):
    await trio.sleep(3)


async def leases_are_written(spaces):
    for number, writer in enumerate("zyx", 3):  # a restore numbers them in another order
        await spaces.written_by(writer).write(TASKS, tasks(number), lease_s=5)
    await trio.sleep(1)


async def a_task_is_taken(spaces):
    await spaces.take(("<urn:task:1>", None, None, TASKS))


@pytest.mark.parametrize(
    ("kind", "meanwhile"),
    [
        ("spaces", a_lease_falls_due),
        ("history", leases_are_written),
        ("spaces", leases_are_written),
        ("spaces", a_task_is_taken),
    ],
)
def test_no_lease_or_take_outlasts_a_backup_that_it_overlaps(tmp_path, kind, meanwhile):
    async def before(world):
        await world.start_cloud(1)
        async with world.session() as session, world.session() as copier:
            spaces, call = Spaces(session, "writer"), copier.call

            async def interrupted(request):
                if request == ExportRecords(kind):
                    await meanwhile(spaces)
                return await call(request)

            await spaces.write(TASKS, tasks(1))
            await spaces.write(TASKS, tasks(2), lease_s=2)
            copier.call = interrupted
            await backup(copier, tmp_path, lambda *_: None)
            await trio.sleep(7)
            assert await spaces.begin().scan(ANY_TASK) in ([], tasks(1)())

    async def after(world):
        await world.start_cloud(1)
        async with world.session() as session:
            await restore(session, tmp_path, lambda *_: None)
            await trio.sleep(SILENCE_S + 3)
            assert [await Spaces(session).take(ANY_TASK) for _ in range(2)] == [*tasks(1)(), None]

    run_simulation(1, before)
    run_simulation(1, after)


@simulated
async def test_a_lease_ends_while_new_ones_keep_coming(world, monkeypatch):
    await world.start_cloud(1)
    async with world.session() as session:
        spaces, new_leases, seen = Spaces(session), transactions.new_leases, []

        def never_none(tables):
            seen.extend(new_leases(tables))
            return seen[-1:]

        monkeypatch.setattr(transactions, "new_leases", never_none)
        await spaces.write(TASKS, tasks(1), lease_s=0.5)
        await trio.sleep(1.5)
        assert seen
        assert await spaces.read(ANY_TASK) is None


@simulated
async def test_a_retried_take_gets_what_its_first_attempt_claims_meanwhile(world, monkeypatch):
    await world.start_cloud(1)
    async with world.session() as session:
        await Spaces(session).write(TASKS, tasks(1))
        take, next_candidate = Take(TASKS, ANY_TASK[:3], "writer", "0" * 32, 1), ClaimManager._next

        async def overtaken(*arguments):
            monkeypatch.setattr(ClaimManager, "_next", next_candidate)
            await session.call(take)
            return await next_candidate(*arguments)

        monkeypatch.setattr(ClaimManager, "_next", overtaken)
        assert [(await session.call(take)).triple] == tasks(1)()


@simulated
async def test_a_first_attempt_claims_nothing_once_its_retry_has_found_nothing(world, monkeypatch):
    await world.start_cloud(1)
    async with world.session() as session:
        spaces = Spaces(session)
        await spaces.create(TASKS)
        take, next_candidate = Take(TASKS, ANY_TASK[:3], "writer", "0" * 32, 1), ClaimManager._next

        async def overtaken(*arguments):
            monkeypatch.setattr(ClaimManager, "_next", next_candidate)
            assert (await session.call(take)).triple is None
            await spaces.write(TASKS, tasks(1))
            return await next_candidate(*arguments)

        monkeypatch.setattr(ClaimManager, "_next", overtaken)
        with suppress(UnavailableError):
            await session.call_once(take)
        assert [await spaces.take(ANY_TASK)] == tasks(1)()


@simulated
async def test_a_transaction_gets_what_an_attempt_that_arrived_late_has_claimed(world):
    await world.start_cloud(1)
    async with world.session() as session:
        spaces, requests = Spaces(session), watch(session)
        transaction = spaces.begin()
        assert await transaction.take(ANY_TASK) is None
        (late,) = (each for each in requests if isinstance(each, Take))
        await spaces.write(TASKS, tasks(1, 2))
        await session.call(late)
        assert {await transaction.take(ANY_TASK) for _ in range(3)} == {*tasks(1, 2)(), None}


@simulated
async def test_a_transaction_gets_what_a_take_that_was_cancelled_has_claimed(world):
    await world.start_cloud(1)
    async with world.session() as session:
        spaces, call = Spaces(session), session.call
        await spaces.write(TASKS, tasks(1))
        transaction = spaces.begin()

        async def cancelled(request):
            await call(request)
            await trio.sleep_forever()

        session.call = cancelled
        with trio.move_on_after(1):
            await transaction.take(ANY_TASK)
        session.call = call
        assert [await transaction.take(ANY_TASK)] == tasks(1)()


@simulated
async def test_a_take_whose_commit_is_in_doubt_names_its_triple(world):
    await world.start_cloud(1)
    async with world.session() as session:
        spaces, call = Spaces(session), session.call
        await spaces.write(TASKS, tasks(1))

        async def answer_lost(request):
            answer = await call(request)
            if isinstance(request, Append):
                raise UnavailableError("cut off")
            return answer

        session.call = answer_lost
        with pytest.raises(UnavailableError, match='<urn:task:1> <urn:todo> "1"'):
            await spaces.take(ANY_TASK)


@pytest.mark.parametrize("parts", [0, 3])
def test_a_commit_with_leading_parts_is_not_routine(parts):
    commit = Append("writer", Transactional("0" * 32, [], None), b"", parts, 1)
    assert LoggedCommand(0, 0, commit).is_inline == (not parts)
