"""A cloud's overlay with its production links and relays, on the virtual network.

It counts what arrives over each direct connection, so a payload's hops are the times that its
bytes crossed the network. A zone checks that it is the one meant, and does nothing.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from random import Random
from typing import Any

import trio

from eventcloud.peers.control.routing import Routing
from eventcloud.peers.overlay.circuits import Chunk
from eventcloud.peers.overlay.links import PeerLinks
from eventcloud.peers.overlay.locator import Locate
from eventcloud.peers.overlay.router import Router
from eventcloud.peers.quads.commands import Index
from eventcloud.simulations.studies.routing.mesh import ZoneLayout, secret_of
from eventcloud.simulations.virtual.network import VirtualNetwork
from eventcloud.simulations.virtual.trace import Trace
from eventcloud.waiting import background_tasks
from eventcloud.wire.codec import Request
from eventcloud.wire.messages.cloud import PeerId, RedirectError
from eventcloud.wire.transport.connection import Connection, Target, accept_all


@dataclass(eq=False)
class WiredOverlay:
    """The routers of a layout, and the counts of what has passed between them."""

    payload: Index
    """It must be longer than anything else that a circuit carries, and fit one chunk."""
    routers: dict[PeerId, Router] = field(default_factory=dict)
    payload_hops: int = 0
    messages: int = 0


@asynccontextmanager
async def wire_up(
    layout: ZoneLayout, payload: Index, random: Random, *, replicas: int = 1, max_shortcuts: int = 0
) -> AsyncIterator[WiredOverlay]:
    """Runs the overlay of a layout while the block lasts."""
    wired, network = WiredOverlay(payload), VirtualNetwork(random, Trace())
    network.delay_s = 0
    async with background_tasks() as tasks:
        for name, directory in layout.directories(replicas, max_shortcuts).items():
            interface, peer = network.attach(name), _Peer(wired, name)
            links = _CountingLinks(
                "study", directory, interface, tasks, peer, secret_of(name), random
            )
            links.wired = wired
            router = wired.routers[name] = Router(directory, links)
            router.locator.routing_policy = partial(Routing.current, directory)
            _, listener = await interface.listen(directory.me.address)
            tasks.start_soon(accept_all, listener, links.hello, links.serve)
        yield wired


class _CountingLinks(PeerLinks):
    wired: WiredOverlay

    async def answer(
        self, connection: Connection, request: Request[Any], target: Target | None
    ) -> object:
        self.wired.messages += 2
        self.wired.payload_hops += isinstance(request, Index)
        return await super().answer(connection, request, target)

    def hear(self, connection: Connection, message: Request[Any]) -> None:
        self.wired.messages += 1
        if isinstance(message, Chunk):
            self.wired.payload_hops += len(message.data) >= len(self.wired.payload.batch)
        super().hear(connection, message)


@dataclass(eq=False)
class _Peer:
    """Answers lookups, and accepts the payload if it is meant for this peer's zone."""

    wired: WiredOverlay
    name: PeerId

    async def answer(self, _: Connection, request: Request[Any], target: Target | None) -> object:
        return await self.answer_peer(request, target)

    async def answer_peer(self, request: Request[Any], target: Target | None) -> object:
        await trio.lowlevel.checkpoint()
        if isinstance(request, Locate):
            return await self.wired.routers[self.name].locator.locate(request)
        if request != self.wired.payload or not target or target[0] != self.name:
            raise RedirectError
        return None

    def hear(self, *_: object) -> None:
        pass

    def hear_peer(self, *_: object) -> None:
        pass
