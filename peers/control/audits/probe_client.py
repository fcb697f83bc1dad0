"""The client with which an auditor calls another peer, and the test for a dropped request.

No timeout decides that a request was dropped. It counts as dropped once the peer has answered
several later ones, each made after the last was answered and needing as much of it. Whatever slows
the peer, or the way to it, slows those too.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, NoReturn, TypeVar

import trio

from eventcloud.errors import ProtocolError, UnavailableError
from eventcloud.peers.overlay.links import PeerLinks
from eventcloud.waiting import Signal, background_tasks
from eventcloud.wire.codec import Request
from eventcloud.wire.messages.cloud import PeerInfo
from eventcloud.wire.messages.subscribing import PushNotifications
from eventcloud.wire.transport.connection import Connection

_Result = TypeVar("_Result")

_PAUSE_S = 1.0


class DroppedError(Exception):
    """A peer has answered several later requests, and not this one."""


class ProbeClient:
    """A client's connection to the peer that is being audited."""

    def __init__(self, connection: Connection, patience: int) -> None:
        self.call = connection.call
        self._patience = patience
        self._pushed: PushNotifications | None = None
        self._arrived = Signal()

    async def pushed(self) -> PushNotifications:
        """Waits until the peer has pushed notifications, and returns the latest message of them."""
        while self._pushed is None:
            await self._arrived.wait()
        return self._pushed

    async def unless_dropped(
        self, wait: Callable[[], Awaitable[_Result]], later: Callable[[], Awaitable[object]]
    ) -> _Result:
        """What `wait` gives. Raises `DroppedError` if `patience` calls of `later` finish first."""

        async def overtake() -> NoReturn:
            for _ in range(self._patience):
                await trio.sleep(_PAUSE_S)
                await later()
            raise DroppedError

        async with background_tasks() as tasks:
            tasks.start_soon(overtake)
            return await wait()

    async def answer(self, *_: object) -> NoReturn:
        raise ProtocolError("a client answers no requests")

    def hear(self, _: Connection, message: Request[Any]) -> None:
        if isinstance(message, PushNotifications):
            self._pushed = message
            self._arrived.notify()


@asynccontextmanager
async def open_client(
    links: PeerLinks, peer: PeerInfo, patience: int
) -> AsyncIterator[ProbeClient]:
    """Connects to the peer as a client, for as long as the block lasts."""
    connection = await links.connect_as_client(peer)
    async with background_tasks() as tasks:
        tasks.start_soon(connection.run, client := ProbeClient(connection, patience))
        if not connection.remote.peer or connection.remote.peer.id != peer.id:
            raise UnavailableError(f"peer {peer.id} is no longer at {peer.address}")
        yield client
