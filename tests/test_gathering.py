import pytest
import trio

from eventcloud.gathering import Gathering


async def submit_all(gathering, items, send):
    results = {}

    async def submit(item):
        try:
            results[item] = await gathering.submit(item, send)
        except ValueError:
            results[item] = "raised"

    async with trio.open_nursery() as tasks:
        for item in items:
            tasks.start_soon(submit, item)
            await trio.sleep(0.001)
    return results


async def test_what_comes_during_a_round_goes_in_the_next_up_to_its_size(autojump_clock):
    rounds = []

    async def send(items):
        rounds.append(list(items))
        await trio.sleep(1)
        return [2 * item for item in items]

    assert await submit_all(Gathering(3, 60), range(6), send) == {n: 2 * n for n in range(6)}
    assert rounds == [[0], [1, 2, 3], [4, 5]]


async def test_many_callers_who_come_back_fall_into_step(autojump_clock):
    gathering, sizes = Gathering(99, 1), []

    async def send(items):
        sizes.append(len(items))
        await trio.sleep(0.02)
        return items

    async def call(number):
        for _ in range(5):
            await trio.sleep(0.001 * number)
            await gathering.submit(number, send)

    async with trio.open_nursery() as tasks:
        for number in range(1, 9):
            tasks.start_soon(call, number)
    assert sizes == [1, 8, 8, 8, 8, 7]


async def test_only_the_sender_of_a_failed_round_sees_its_error(autojump_clock):
    async def send(items):
        await trio.sleep(1)
        if len(items) > 1:
            raise ValueError
        return items

    results = await submit_all(Gathering(9, 60), range(4), send)
    assert results == {0: 0, 1: "raised", 2: None, 3: None}


async def test_a_stuck_round_holds_up_the_next_only_for_a_while(autojump_clock):
    sent_at = {}

    async def send(items):
        sent_at[items[0]] = trio.current_time()
        await trio.sleep(1000 if items == [0] else 0)
        return items

    await submit_all(Gathering(9, 2), range(2), send)
    assert sent_at[1] - sent_at[0] == pytest.approx(2, abs=0.01)
