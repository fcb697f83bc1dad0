"""Jobs that one process at a time must do, such as calling a webhook or running a bridge.

A lease borrows the epoch of an unnamed source, which `OpenSource` raises by compare-and-swap. The
holder raises it every second. The others take over once they have seen it stand still for five
seconds, each on its own clock, and the holder stops working four seconds after its last renewal. So
no two clocks need to agree on the time.
"""

from collections.abc import Awaitable, Callable, Collection, Hashable
from contextlib import suppress
from typing import Generic, NoReturn, TypeVar

import trio

from eventcloud.errors import Error
from eventcloud.proxies.connection.session import Session
from eventcloud.waiting import task_group
from eventcloud.wire.messages.fields import UNNAMED
from eventcloud.wire.messages.publishing import OpenSource, SourceState

_RENEW_EVERY_S = 1.0
_HELD_FOR_S = 4.0
_ABANDONED_AFTER_S = 5.0
_GIVING_UP_S = 1.0
_NOBODY = ""

_Key = TypeVar("_Key", bound=Hashable)


class TaskPerKey(Generic[_Key]):
    """Keeps one task for each key that is wanted."""

    def __init__(self, tasks: trio.Nursery, work: Callable[[_Key], Awaitable[None]]) -> None:
        self._tasks = tasks
        self._work = work
        self._scopes: dict[_Key, trio.CancelScope] = {}

    def keep(self, wanted: Collection[_Key]) -> None:
        for key in self._scopes.keys() - wanted:
            self._scopes.pop(key).cancel()
        for key in wanted:
            if key not in self._scopes:
                self._scopes[key] = trio.CancelScope()
                self._tasks.start_soon(self._run, key, self._scopes[key])

    async def _run(self, key: _Key, scope: trio.CancelScope) -> None:
        with scope:
            await self._work(key)


class JobLease:
    """One process's candidacy for one job."""

    def __init__(self, session: Session, job: str) -> None:
        self._session = session
        self._id = session.environment.new_id(64)
        self._seen = SourceState(UNNAMED + job, epoch=-1)
        self._seen_since = float("inf")

    async def run(self, work: Callable[[], Awaitable[object]]) -> NoReturn:
        """Runs `work` whenever the lease is ours, and cancels it whenever that is in doubt."""
        while True:
            with suppress(Error):
                await self._read()
                still_s = trio.current_time() - self._seen_since
                if self._seen.publisher == _NOBODY or still_s >= _ABANDONED_AFTER_S:
                    await self._hold(work)
            await trio.sleep(_RENEW_EVERY_S)

    async def _hold(self, work: Callable[[], Awaitable[object]]) -> None:
        if not (until := await self._claim()):
            return
        try:
            async with task_group() as tasks:
                tasks.start_soon(work)
                while until:
                    tasks.cancel_scope.deadline = until
                    await trio.sleep(_RENEW_EVERY_S)
                    until = await self._claim()
                tasks.cancel_scope.cancel()
        finally:
            with trio.move_on_after(_GIVING_UP_S, shield=True), suppress(Error):
                await self._read()  # a renewal may have been under way
                if self._seen.publisher.startswith(self._id):
                    await self._open(_NOBODY, self._seen.epoch)

    async def _claim(self) -> float | None:
        """Takes or renews the lease. Returns until when it is ours, if it is."""
        asked_at, token = trio.current_time(), f"{self._id} {self._seen.epoch}"
        await self._open(token, self._seen.epoch)
        until = asked_at + _HELD_FOR_S
        return until if self._seen.publisher == token and trio.current_time() < until else None

    async def _read(self) -> None:
        await self._open(_NOBODY, epoch=-1)

    async def _open(self, holder: str, epoch: int) -> None:
        state = await self._session.call(OpenSource(self._seen.name, holder, epoch))
        if state.epoch != self._seen.epoch:
            self._seen_since = trio.current_time()
        self._seen = state
