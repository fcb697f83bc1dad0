"""Calling on a peer as a client would, and telling a dropped request from a slow one.

No clock decides that. A request counts as dropped once the peer has answered several later ones,
each made after the last was answered and needing as much of it. Whatever slows the peer, or the
way to it, slows those too.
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
    pass


class Visit:
    def __init__(self, connection: Connection) -> None:
        self.call = connection.call
        self._mail: PushNotifications | None = None
        self._arrived = Signal()

    async def mail(self) -> PushNotifications:
        while self._mail is None:
            await self._arrived.wait()
        return self._mail

    async def answer(self, *_: object) -> NoReturn:
        raise ProtocolError("a client answers no requests")

    def hear(self, _: Connection, message: Request[Any]) -> None:
        if isinstance(message, PushNotifications):
            self._mail = message
            self._arrived.notify()


@asynccontextmanager
async def visiting(links: PeerLinks, peer: PeerInfo) -> AsyncIterator[Visit]:
    connection = await links.connect_as_client(peer)
    async with background_tasks() as tasks:
        tasks.start_soon(connection.run, visit := Visit(connection))
        if not connection.remote.peer or connection.remote.peer.id != peer.id:
            raise UnavailableError(f"peer {peer.id} is no longer at {peer.address}")
        yield visit


async def unless_dropped(
    wait: Callable[[], Awaitable[_Result]], later: Callable[[], Awaitable[object]], patience: int
) -> _Result:
    async def overtake() -> NoReturn:
        for _ in range(patience):
            await trio.sleep(_PAUSE_S)
            await later()
        raise DroppedError

    async with background_tasks() as tasks:
        tasks.start_soon(overtake)
        return await wait()
