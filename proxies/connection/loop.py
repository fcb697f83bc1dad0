"""The trio loop on which a client runs, and how other callers reach it.

All client code is written for trio. A trio program runs it on its own loop. A blocking program or
an asyncio program gets a loop on a background thread, and hands each piece of work over to it.
"""

import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, ParamSpec, TypeVar

import trio

from eventcloud.errors import Error

P = ParamSpec("P")
Result = TypeVar("Result")


class Loop:
    """A handle on the trio run in which it was made. Work is started in the nursery `tasks`."""

    def __init__(self, tasks: trio.Nursery) -> None:
        self.tasks = tasks
        self.now = trio.lowlevel.current_clock().current_time
        self._token = trio.lowlevel.current_trio_token()
        self._thread = threading.current_thread()

    @property
    def is_here(self) -> bool:
        """Whether the caller is on the loop's own thread."""
        return threading.current_thread() is self._thread

    def soon(self, function: Callable[[], object]) -> None:
        """Has the loop call `function`. Any thread may ask."""
        if self.is_here:
            function()
        else:
            with suppress(trio.RunFinishedError):
                self._token.run_sync_soon(function)

    def stop(self) -> None:
        self.soon(self.tasks.cancel_scope.cancel)

    async def run(
        self, work: Callable[P, Awaitable[Result]], /, *args: P.args, **kwargs: P.kwargs
    ) -> Result:
        """Awaits `work` on this loop, from trio or from asyncio."""
        if self.is_here:
            return await work(*args, **kwargs)
        import asyncio

        future, cancel = self._submit(partial(work, *args, **kwargs))
        try:
            return await asyncio.wrap_future(future)
        finally:
            cancel()

    async def run_blocking(
        self, work: Callable[P, Awaitable[Result]], /, *args: P.args, **kwargs: P.kwargs
    ) -> Result:
        """`block`, with the signature of `run`. It never suspends; see styles.py."""
        return self.block(work, *args, **kwargs)

    def block(
        self, work: Callable[P, Awaitable[Result]], /, *args: P.args, **kwargs: P.kwargs
    ) -> Result:
        """Waits for `work` from another thread. An interrupt cancels it."""
        if self.is_here:
            raise Error("a blocking call was made from the connection's own thread")
        future, cancel = self._submit(partial(work, *args, **kwargs))
        try:
            return future.result()
        finally:
            cancel()

    def _submit(
        self, work: Callable[[], Awaitable[Result]]
    ) -> tuple[Future[Result], Callable[[], None]]:
        """Starts `work` on the loop. Returns its future, and a function that cancels it."""
        future: Future[Result] = Future()
        future.set_running_or_notify_cancel()
        scope = trio.CancelScope()

        async def run() -> None:
            try:
                with scope:
                    future.set_result(await work())
            except Exception as error:
                future.set_exception(error)
            finally:
                if not future.done():
                    future.set_exception(closed_error())

        def start() -> None:
            try:
                self.tasks.start_soon(run)
            except RuntimeError:
                future.set_exception(closed_error())

        try:
            self._token.run_sync_soon(start)
        except trio.RunFinishedError:
            raise closed_error() from None
        return future, lambda: None if future.done() else self.soon(scope.cancel)


def closed_error() -> Error:
    return Error("the connection to the cloud has been closed")


def start_loop_thread() -> Loop:
    """A loop on a new thread, which runs until it is stopped."""
    started: Future[Any] = Future()

    async def main() -> None:
        async with trio.open_nursery() as tasks:
            started.set_result(Loop(tasks))
            await trio.sleep_forever()

    threading.Thread(target=trio.run, args=[main], name="eventcloud", daemon=True).start()
    loop: Loop = started.result()
    return loop
