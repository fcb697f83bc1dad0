"""Primitives for trio tasks that wait for one another.

They rely on trio's cooperative scheduling: between two `await`s no other task runs, so checking a
condition and starting to wait for it is one atomic step, with no lock. Except for `pulled`, they
must be used only from the thread that runs trio. Each one's docstring names its hazards.
"""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from math import frexp
from typing import TypeVar

import trio

from eventcloud.rdf.pacing import Pausable

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_ALARMS = trio.lowlevel.RunVar[dict[float, trio.Event] | None]("alarms", None)


class Signal:
    """A condition variable without a lock: wakes the tasks that wait for some state to change.

    The state lives elsewhere. Whoever changes it calls `notify`, and whoever needs it calls
    `until`:

        queue.append(item)            await changed.until(lambda: queue)
        changed.notify()              item = queue.pop()

    Unlike a `trio.Event`, a signal can be used again and again, and it remembers nothing. That
    brings three hazards:

    - Lost wake-ups. A `notify` while nobody waits does nothing. A task that checks the state,
      awaits anything else and then calls `wait` may have missed the change, and sleep for ever.
      `until` cannot, so prefer it.
    - Stale wake-ups. `notify` wakes every waiter, and other tasks may run before any one of them
      does. So being woken does not prove that the state is still as it was. `until` checks again.
    - A forgotten `notify`. Nothing polls. Every change that can make a waiter's condition true must
      be followed by one, and a condition that reads the clock needs a timeout around it.
    """

    def __init__(self) -> None:
        self._waiters = trio.lowlevel.ParkingLot()

    def notify(self) -> None:
        """Wakes the tasks that are waiting now. They run later, so this is no checkpoint."""
        self._waiters.unpark_all()

    async def wait(self) -> None:
        """Waits for the next `notify`, and misses all earlier ones.

        It is safe only if there is no `await` between looking at the state and this call, or if
        something else, such as a timeout, makes up for a lost wake-up.
        """
        await self._waiters.park()

    async def until(self, holds: Callable[[], object]) -> None:
        """Waits until `holds()` is true. It still is when the caller resumes, up to its next
        `await`.

        If the condition already holds, this returns without a checkpoint, unlike trio's own
        functions. A loop that awaits nothing else can therefore starve other tasks, and cannot be
        cancelled.
        """
        while not holds():
            await self._waiters.park()


async def nap(period_s: float) -> None:
    """Sleeps to the next multiple of the period, so that an idle process's chores wake together.

    The sleep may be as short as an instant, so this paces a loop, and is no way to wait for a set
    time. The period must be a power of two, such as 0.25 or 2. With any other, rounding could make
    the next multiple this very moment, and the loop would spin.
    """
    assert frexp(period_s)[0] == 0.5, "the period must be a power of two"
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
    """A nursery that raises its first failure as itself, so that callers can simply catch it.

    A plain nursery raises an `ExceptionGroup`, which `except SomeError` does not match. The price
    is that if several tasks fail at once, the other failures are dropped.
    """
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
    """A task group whose tasks are cancelled when its block ends.

    They are not waited for: each stops at its next checkpoint, even one that has only just been
    started. Work that must finish belongs in a `task_group`.
    """
    async with task_group() as nursery:
        yield nursery
        nursery.cancel_scope.cancel()


def pulled(pages: AsyncIterator[list[_Item]]) -> Iterator[_Item]:
    """Lets a worker thread iterate over the items of pages that the trio loop produces.

    Use it only in a thread started by `trio.to_thread.run_sync`. The thread blocks while a page is
    fetched, and asks for one only when the last is used up, so memory stays bounded. It does not
    close `pages`: a caller that stops early must do that.
    """

    async def next_page() -> list[_Item] | None:
        return await anext(pages, None)

    while (page := trio.from_thread.run(next_page)) is not None:
        yield from page


async def paced(work: Pausable[_Result]) -> _Result:
    """Runs a long computation on the loop, and lets other tasks run wherever it yields.

    Those tasks may change whatever the computation reads, and a cancellation leaves it half done.
    """
    while True:
        try:
            next(work)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        # Longer than a checkpoint: another task's request takes many turns of the loop.
        await trio.sleep(0.001)
