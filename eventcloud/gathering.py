"""Lets concurrent callers share a round trip, so that batches grow with load and nobody idles."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import trio

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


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

    async def submit(
        self,
        item: _Item,
        send: Callable[[list[_Item]], Awaitable[Sequence[_Result | None]]],
        size: int = 1,
    ) -> _Result | None:
        """`send` gives a result for each item. Only the sender of a round sees what it raises."""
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
            finally:
                self._open = None if self._open is own else self._open
            own.results = await send(own.items)
            return own.results[0]
        finally:
            own.over.set()
            self._last = None if self._last is own else self._last
