"""Keeps a live query's result up to date, and queues its differences.

A subscription in mode "changes" tells that some quad has changed. The runner then asks which have,
between the snapshot of its result and the present one, and asks again for the solutions that those
could touch, in that same snapshot. So each difference leads from one whole state to another.
"""

from collections import deque
from contextlib import suppress
from weakref import WeakKeyDictionary

import trio
from msgspec.structs import replace

from eventcloud.errors import (
    Error,
    MissedError,
    SubscriptionError,
    UnavailableError,
)
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.store import Store
from eventcloud.proxies.subscribing.difference import Difference
from eventcloud.proxies.subscribing.inbox import Inbox
from eventcloud.proxies.subscribing.listener import shared_listener
from eventcloud.rdf.terms import Term
from eventcloud.waiting import Signal
from eventcloud.wire.messages.reading import ListChanges, SparqlText, split_quads

_QUEUED_DIFFERENCES = 64
_QUEUED_ROWS = 10_000
_LEAVING_S = 3.0
_CLOCK_EVERY_S = 1.0
_CLOCK_SHARE = 0.1
"""A query that calls NOW() is run again every second, but for no more than this of the time."""
_QUERIES_AT_ONCE = 32
"""A peer allows a connection 64 unfinished queries, and the session may have others."""

_slots_by_session: WeakKeyDictionary[Session, trio.Semaphore] = WeakKeyDictionary()


async def follow(
    session: Session,
    query: str,
    name: str = "live query",
    dataset: tuple[list[Term], list[Term]] | None = None,
) -> "LiveQueryRunner":
    """Starts a live query, and returns once its present result is there to be taken."""
    runner = LiveQueryRunner(session, SparqlText(query, name, dataset=dataset))
    await runner.open()
    return runner


class LiveQueryRunner:
    """The task behind one live query, and the queue of differences that it fills."""

    def __init__(self, session: Session, query: SparqlText) -> None:
        from eventcloud.sparql.continuous.live import plan_live
        from eventcloud.sparql.continuous.live_result import LiveResult

        self.closed = False
        self.size_bytes = 0
        """About what the solutions reported so far take."""
        self._session = session
        self._query = query
        self._plan = plan_live(query.text, name=query.name, limits=session.limits)
        self._result = LiveResult(self._plan, session.limits.query_memory_bytes)
        self._listener = shared_listener(session)
        self._query_slots = _slots_by_session.setdefault(session, trio.Semaphore(_QUERIES_AT_ONCE))
        self._inbox: Inbox | None = None
        self._sequence = 0
        self._snapshot: int | None = None
        """The time of the state that the result shows."""
        self._stale_at = float("inf")
        """For a query that calls NOW(), when it has to be run again although nothing changed."""
        self._queue: deque[Difference] = deque()
        self._failure: Error | None = None
        self._changed = Signal()
        self._scope = trio.CancelScope()

    async def open(self) -> None:
        try:
            await self._subscribe()
            await self._refresh()
        except BaseException:
            await self.close()
            raise
        self._session.loop.tasks.start_soon(self._run)

    async def next(self, timeout_s: float | None = None) -> Difference:
        while not (difference := self.take()):
            await self.wait(timeout_s)
        return difference

    def take(self) -> Difference | None:
        """The next difference, if there is one. For any thread."""
        failure = self._failure
        try:
            difference = self._queue.popleft()
        except IndexError:
            if failure:
                raise type(failure)(str(failure)) from None
            return None
        self._session.loop.soon(self._changed.notify)
        return difference

    async def wait(self, timeout_s: float | None) -> None:
        """Returns when `take` will succeed. It takes nothing, so cancelling it loses nothing."""
        with trio.move_on_after(float("inf") if timeout_s is None else max(0, timeout_s)):
            await self._changed.until(lambda: self._queue or self._failure)
            return
        raise TimeoutError("the result did not change in time")

    async def close(self) -> None:
        self.closed = True
        self._queue.clear()
        self._scope.cancel()
        await self._end(SubscriptionError("the live query has been closed"))

    async def _end(self, cause: Error) -> None:
        self._failure = self._failure or cause
        self._changed.notify()
        inbox, self._inbox = self._inbox, None
        if inbox and not inbox.closed:
            with trio.CancelScope(shield=True, relative_deadline=_LEAVING_S), suppress(Error):
                await self._listener.release(inbox)

    async def _run(self) -> None:
        with self._scope:
            try:
                while True:
                    await self._changed.until(self._has_room)
                    await trio.lowlevel.checkpoint_if_cancelled()  # closing takes the inbox away
                    await self._wait_for_change()
                    await self._refresh()
            except Error as error:
                await self._end(error)

    def _has_room(self) -> bool:
        rows = sum(difference.size for difference in list(self._queue))
        return len(self._queue) < _QUEUED_DIFFERENCES and rows < _QUEUED_ROWS

    async def _subscribe(self) -> None:
        """Changes are heard of from now on, so whatever is read next misses none."""
        self._inbox = await self._listener.subscribe_to_changes(self._query.text)
        self._listener.listen(self._inbox)

    async def _wait_for_change(self) -> None:
        inbox = self._inbox
        assert inbox is not None
        try:
            with suppress(MissedError, UnavailableError, TimeoutError):
                if trio.current_time() < self._stale_at:
                    await self._listener.wait(inbox, self._stale_at)
                while self._listener.take(inbox):
                    pass
        except SubscriptionError:
            if inbox.closed:
                raise
            await self._listener.release(inbox)  # it outlived its lease or its quota
            await self._subscribe()

    async def _refresh(self) -> None:
        """Asks again for the parts of the result that may have changed. Queues the difference."""
        started, store, result = trio.current_time(), Store(self._session), self._result
        since = self._snapshot if started < self._stale_at else None
        changes = await self._session.call(ListChanges(self._plan.patterns, since))
        keys = self._plan.keys_of(None if changes.quads is None else split_quads(changes.quads))
        self._snapshot = changes.snapshot
        for key, seeds in keys.items():
            async with self._query_slots:
                query = replace(self._query, seeds=(key, seeds), snapshot=changes.snapshot)
                _, rows = await store.query_whole(query, result.size_of, result.check_size)
                result.replace(key, seeds, rows)
        if () in keys and self._plan.reads_the_clock:
            took_s = trio.current_time() - started
            self._stale_at = started + max(_CLOCK_EVERY_S, took_s / _CLOCK_SHARE)
        added, removed = result.report()
        self.size_bytes += sum(map(result.size_of, added)) - sum(map(result.size_of, removed))
        if added or removed or not self._sequence:
            self._queue.append(Difference(self._sequence, self._plan.variables, added, removed))
            self._sequence += 1
            self._changed.notify()
