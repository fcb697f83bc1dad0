"""A live query in a program's hands, blocking or asynchronous."""

from functools import partial
from typing import Self

from eventcloud.errors import Error
from eventcloud.proxies.connection.arguments import check_timeout
from eventcloud.proxies.connection.loop import Loop
from eventcloud.proxies.subscribing.difference import Difference
from eventcloud.proxies.subscribing.follower import Follower

__all__ = ["AsyncLiveQuery", "Difference", "LiveQuery"]


class _LiveQuery:
    def __init__(self, follower: Follower, loop: Loop) -> None:
        self._follower = follower
        self._loop = loop


class LiveQuery(_LiveQuery):
    """Iterating gives its differences until it is closed."""

    def receive(self, timeout: float | None = None) -> Difference:
        """The whole result the first time, and then how it has changed; or `TimeoutError`."""
        check_timeout(timeout)
        while not (difference := self._follower.take()):
            self._loop.block(partial(self._follower.wait, timeout))
        return difference

    def close(self) -> None:
        if not self._follower.closed:
            self._loop.block(self._follower.close)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Difference:
        try:
            return self.receive()
        except Error:
            if self._follower.closed:
                raise StopIteration from None
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncLiveQuery(_LiveQuery):
    """`LiveQuery`, to be awaited."""

    async def receive(self, timeout: float | None = None) -> Difference:
        check_timeout(timeout)
        while not (difference := self._follower.take()):
            await self._loop.run(partial(self._follower.wait, timeout))
        return difference

    async def close(self) -> None:
        if not self._follower.closed:
            await self._loop.run(self._follower.close)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Difference:
        try:
            return await self.receive()
        except Error:
            if self._follower.closed:
                raise StopAsyncIteration from None
            raise

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
