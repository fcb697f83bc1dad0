"""Lets concurrent callers share a round trip, so that batches grow with load."""

from collections.abc import Awaitable, Callable, Sequence, Sized
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import trio

from eventcloud.waiting import Signal

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_MANY = 4
_LONGEST_WAIT_S = 0.03


class ExpectedCallers:
    """Callers who each wait for one answer come straight back with their next item.

    If they are many, the next round waits for them, for as long as the last one took. Otherwise
    they would drift apart into small rounds, each of which costs nearly as much as one for all.
    """

    def __init__(self) -> None:
        self._count, self._until = 0, 0.0

    def note(self, count: int, started: float) -> None:
        """So many were answered or waiting at the end of the round that started then."""
        now = trio.current_time()
        self._count, self._until = count, now + min(now - started, _LONGEST_WAIT_S)

    async def wait(
        self, present: Sized, arrived: Signal, is_full: Callable[[], bool] = lambda: False
    ) -> None:
        if self._count >= _MANY and len(present) < self._count:
            with trio.move_on_at(self._until):
                await arrived.until(lambda: len(present) >= self._count or is_full())


@dataclass(eq=False)
class _Round(Generic[_Item, _Result]):
    items: list[_Item]
    size: int
    results: Sequence[_Result | None] = ()
    over: trio.Event = field(default_factory=trio.Event)


class Gathering(Generic[_Item, _Result]):
    """Items that come while one round is under way go together in the next.

    The first caller of a round sends it, in its own task. If that fails or is cancelled, the others
    get None, and each must try by itself: the cause may have nothing to do with them.
    """

    def __init__(self, most_size: int, patience_s: float) -> None:
        """A round waits for the one before it for `patience_s` at most, as that may be stuck."""
        self._most_size = most_size
        self._patience_s = patience_s
        self._open: _Round[_Item, _Result] | None = None
        self._last: _Round[_Item, _Result] | None = None
        self._expected = ExpectedCallers()
        self._arrived = Signal()

    async def submit(
        self,
        item: _Item,
        send: Callable[[list[_Item]], Awaitable[Sequence[_Result | None]]],
        size: int = 1,
    ) -> _Result | None:
        """`send` gives a result for each item. Only the sender of a round sees what it raises."""
        self._arrived.notify()
        if (joined := self._open) and joined.size + size <= self._most_size:
            place, joined.size = len(joined.items), joined.size + size
            joined.items.append(item)
            await joined.over.wait()
            return joined.results[place] if joined.results else None
        own = self._open = _Round([item], size)
        before, self._last = self._last, own
        try:
            try:
                if before and not before.over.is_set():
                    with trio.move_on_after(self._patience_s):
                        await before.over.wait()
                await self._expected.wait(own.items, self._arrived, lambda: self._open is not own)
            finally:
                self._open = None if self._open is own else self._open
            started = trio.current_time()
            own.results = await send(own.items)
            self._expected.note(
                len(own.items) + len(self._open.items if self._open else ()), started
            )
            return own.results[0]
        finally:
            own.over.set()
            self._last = None if self._last is own else self._last
