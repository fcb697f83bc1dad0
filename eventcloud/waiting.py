"""Small aids for tasks that wait on one another."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from typing import TypeVar

import trio

from eventcloud.rdf.pacing import Slices

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_ALARMS = trio.lowlevel.RunVar[dict[float, trio.Event] | None]("alarms", None)


class Signal:
    """Wakes whoever waits for some state to change. The state itself lives elsewhere."""

    def __init__(self) -> None:
        self._waiters = trio.lowlevel.ParkingLot()

    def notify(self) -> None:
        self._waiters.unpark_all()

    async def wait(self) -> None:
        await self._waiters.park()

    async def until(self, holds: Callable[[], object]) -> None:
        """Returns at once, without a checkpoint, if the condition already holds."""
        while not holds():
            await self._waiters.park()


async def nap(period_s: float) -> None:
    """Sleeps to the next multiple of the period, so that an idle process's chores wake together.

    The period must be a power of two, or rounding could make the next multiple this very moment.
    """
    deadline = (trio.current_time() // period_s + 1) * period_s
    if (alarms := _ALARMS.get()) is None:
        _ALARMS.set(alarms := {})
    if deadline not in alarms:  # one timer for them all: each connection has such a chore
        alarms[deadline] = trio.Event()
        trio.lowlevel.spawn_system_task(_ring, alarms, deadline)
    await alarms[deadline].wait()


async def _ring(alarms: dict[float, trio.Event], deadline: float) -> None:
    await trio.sleep_until(deadline)
    alarms.pop(deadline).set()


@asynccontextmanager
async def task_group() -> AsyncIterator[trio.Nursery]:
    """A nursery that raises its first failure as itself, so that callers can simply catch it."""
    first: BaseException
    try:
        async with trio.open_nursery() as nursery:
            yield nursery
        return
    except BaseExceptionGroup as group:
        _, failures = group.split(trio.Cancelled)
        first = failures or group
        while isinstance(first, BaseExceptionGroup):
            first = first.exceptions[0]
    raise first


@asynccontextmanager
async def background_tasks() -> AsyncIterator[trio.Nursery]:
    """A task group whose tasks are cancelled when its block ends."""
    async with task_group() as nursery:
        yield nursery
        nursery.cancel_scope.cancel()


def pulled(pages: AsyncIterator[list[_Item]]) -> Iterator[_Item]:
    """For a worker thread. A page is asked for only once the last has been used up."""

    async def next_page() -> list[_Item] | None:
        return await anext(pages, None)

    while (page := trio.from_thread.run(next_page)) is not None:
        yield from page


async def paced(work: Slices[_Result]) -> _Result:
    """Lets the loop run between the slices."""
    while True:
        try:
            next(work)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        # Longer than a checkpoint: another task's errand takes many turns of the loop.
        await trio.sleep(0.001)
