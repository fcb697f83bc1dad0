"""The waiting primitives behave as their docstrings warn."""

import pytest
import trio
from trio.testing import MockClock, wait_all_tasks_blocked

from eventcloud.waiting import Signal, background_tasks, nap, task_group


def run(scenario):
    return trio.run(scenario, clock=MockClock(autojump_threshold=0))


def test_wait_misses_an_earlier_notification_and_until_does_not():
    async def scenario():
        changed, queue = Signal(), ["item"]
        changed.notify()
        with trio.fail_after(1):
            await changed.until(lambda: queue)
        with pytest.raises(trio.TooSlowError), trio.fail_after(1):
            await changed.wait()

    run(scenario)


def test_until_waits_again_when_another_task_got_there_first():
    async def scenario():
        changed, queue, taken = Signal(), [], []

        async def take():
            await changed.until(lambda: queue)
            taken.append(queue.pop())

        async with task_group() as tasks:
            tasks.start_soon(take)
            tasks.start_soon(take)
            for item in "ab":
                await wait_all_tasks_blocked()
                queue.append(item)
                changed.notify()
        return taken

    assert run(scenario) == ["a", "b"]


def test_a_nap_ends_at_a_multiple_of_its_period_which_must_be_a_power_of_two():
    async def scenario():
        await trio.sleep(0.4)
        await nap(0.5)
        assert trio.current_time() == 0.5
        with pytest.raises(AssertionError, match="power of two"):
            await nap(0.1)

    run(scenario)


def test_a_background_task_that_fails_raises_its_own_error():
    async def fail():
        raise KeyError

    async def scenario():
        async with background_tasks() as tasks:
            tasks.start_soon(fail)
            await trio.sleep_forever()

    with pytest.raises(KeyError):
        run(scenario)
