"""The entry peer: the one that a client is connected to, which routes its requests to the zones.

Any peer can be one. It keeps nothing that a client could not do without, so a client that loses it
simply connects to another. Each feature has an `EntryService`, in its own `entry.py`, that says how
its requests are routed.
"""

from collections.abc import Awaitable
from itertools import chain
from typing import Any, TypeVar

from eventcloud.errors import ProtocolError
from eventcloud.peers.access.sizes import check_sizes
from eventcloud.peers.dispatch import RULES, handlers_of
from eventcloud.peers.overlay.router import Router
from eventcloud.wire.codec import Request
from eventcloud.wire.transport.connection import Connection

_Item = TypeVar("_Item")


class EntryService:
    """One feature's handlers at the entry peer.

    Each is marked with `serves`, and takes the request and the client's connection. A handler for a
    base class, such as `StreamRequest`, gets every such request that has no handler of its own.
    """

    def __init__(self, router: Router) -> None:
        self.router = router

    def forget(self, connection: Connection) -> None:
        """Drops whatever was kept for a connection that has closed."""

    async def ask_all(self, request: Request[list[_Item]]) -> list[_Item]:
        """Sends the request to every zone, and joins their answers."""
        return list(chain.from_iterable(await self.router.gather(lambda _: request)))


class EntryPoint:
    """Passes each request that the gate has let in to the service that routes it."""

    def __init__(self, *services: EntryService) -> None:
        self._services = services
        self._handlers = handlers_of(*services)

    def answer(self, connection: Connection, request: Request[Any]) -> Awaitable[object]:
        check_sizes(request)
        for kind in type(request).__mro__ if type(request) in RULES else ():
            if kind in self._handlers:
                return self._handlers[kind](request, connection)
        raise ProtocolError(f"a client may not ask for {type(request).__name__}")

    def forget(self, connection: Connection) -> None:
        for service in self._services:
            service.forget(connection)
