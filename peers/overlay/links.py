"""Connections to other peers, by id, dialled when first needed. A peer may also call itself.

One that is barred has no link: it is down for good, whatever it sends.
"""

from collections.abc import Callable
from random import Random
from typing import Any, Protocol, cast

import trio

from eventcloud.peers.overlay.directory import Directory
from eventcloud.wire.cloud import PeerId, PeerInfo
from eventcloud.wire.codec import Reply, Request
from eventcloud.wire.connection import Connection, Handler, Target, dial
from eventcloud.wire.handshake import ConnectionLostError, Hello
from eventcloud.wire.transport import Network

_REDIAL_AFTER_S = 0.3
_UP_WITHIN_S = 3.5
_MAX_WAITING_MESSAGES = 32


class PeerHandler(Handler, Protocol):
    async def answer_peer(self, request: Request[Any], target: Target | None) -> object: ...

    def hear_peer(self, sender: PeerId, message: Request[Any]) -> None: ...


class _Link:
    def __init__(self) -> None:
        self.connections: list[Connection] = []
        """If both sides dialled at once there are two, and both sides prefer the same one."""
        self.dialling: trio.Event | None = None
        self.waiting: list[tuple[Request[None], bool]] = []
        self.failed_at: float | None = None
        self.is_broken = False
        self.used_at = self.heard_at = trio.current_time()

    @property
    def silence_s(self) -> float:
        return trio.current_time() - max([self.heard_at, *(c.heard_at for c in self.connections)])


class Links:
    def __init__(
        self,
        cloud: str,
        directory: Directory,
        network: Network,
        tasks: trio.Nursery,
        handler: PeerHandler,
        secret: bytes = b"",
        random: Random | None = None,
    ) -> None:
        self.on_lost: Callable[[PeerId], None] = lambda _: None
        self._cloud = cloud
        self._directory = directory
        self._network = network
        self._tasks = tasks
        self._handler = handler
        self._links: dict[PeerId, _Link] = {}

    def hello(self, seeks: PeerId = "") -> Hello:
        return Hello("peer", self._cloud, self._directory.me, seeks=seeks)

    async def call(
        self, peer: PeerId, request: Request[Reply], target: Target | None = None
    ) -> Reply:
        if peer == self._directory.me.id:
            return cast(Reply, await self._handler.answer_peer(request, target))
        link = self._use(peer)
        if not link.connections and link.dialling is not None:
            await link.dialling.wait()
        if not link.connections:
            await trio.lowlevel.checkpoint()
            raise ConnectionLostError(f"peer {peer} cannot be reached")
        return await link.connections[0].call(request, target)

    def tell(self, peer: PeerId, message: Request[None], *, bulk: bool = False) -> None:
        if peer == self._directory.me.id:
            self._handler.hear_peer(peer, message)
            return
        link = self._use(peer)
        if link.connections:
            link.connections[0].tell(message, bulk=bulk)
        elif link.dialling is not None and len(link.waiting) < _MAX_WAITING_MESSAGES:
            link.waiting.append((message, bulk))

    def is_up(self, peer: PeerId) -> bool:
        link = self._links.get(peer)
        if link is None:
            return peer == self._directory.me.id
        return bool(link.connections) and link.silence_s < _UP_WITHIN_S

    def is_suspect(self, peer: PeerId) -> bool:
        """Whether the last try to reach it failed."""
        link = self._links.get(peer)
        has_failed = link is not None and not link.connections and link.failed_at is not None
        return has_failed or peer in self._directory.barred

    def silence_s(self, peer: PeerId) -> float:
        """How long it has not been heard from, counting from when it was first wanted."""
        link = self._links.get(peer)
        return link.silence_s if link else 0.0

    def broken(self) -> list[PeerId]:
        """The live peers that this one reaches only through others."""
        return sorted(peer for peer, link in self._links.items() if link.is_broken)

    def cut(self, peer: PeerId) -> None:
        for connection in self._links[peer].connections if peer in self._links else ():
            connection.close()

    def close_idle(self, idle_s: float) -> None:
        for peer, link in list(self._links.items()):
            unused = trio.current_time() - link.used_at > idle_s
            if unused and link.silence_s > idle_s and link.dialling is None:
                del self._links[peer]
                for connection in link.connections:
                    connection.close()

    async def serve(self, connection: Connection, dialled: bool = False) -> None:
        """Runs a connection until it ends. One to a peer of this cloud becomes a link."""
        peer = connection.remote.peer
        if peer is None or peer.id in self._directory.barred:
            await connection.run(self._handler)
            return
        remote, me = connection.remote, self._directory.me.id
        if remote.cloud != self._cloud or peer.id == me or remote.seeks not in ("", me):
            await connection.aclose()
            return
        self._directory.learn_peer(peer)
        link = self._links.setdefault(peer.id, _Link())
        preferred = dialled == (me < peer.id)
        link.connections.insert(0 if preferred else len(link.connections), connection)
        link.failed_at = None
        for message, bulk in link.waiting:
            connection.tell(message, bulk=bulk)
        link.waiting.clear()
        try:
            await connection.run(self._handler)
        finally:
            link.heard_at = max(link.heard_at, connection.heard_at)
            link.connections.remove(connection)
        if not link.connections:
            link.failed_at = trio.current_time() - _REDIAL_AFTER_S
            self.on_lost(peer.id)

    def _use(self, peer: PeerId) -> _Link:
        link = self._links.get(peer) or self._links.setdefault(peer, _Link())
        now = link.used_at = trio.current_time()
        rested = link.failed_at is None or now - link.failed_at >= _REDIAL_AFTER_S
        if (
            not link.connections
            and link.dialling is None
            and rested
            and peer in self._directory.peers
            and peer not in self._directory.barred
        ):
            link.dialling = trio.Event()
            self._tasks.start_soon(self._dial, self._directory.peers[peer], link, link.dialling)
        return link

    async def _dial(self, peer: PeerInfo, link: _Link, done: trio.Event) -> None:
        try:
            connection = await dial(self._network, peer.address, self.hello(peer.id))
        except ConnectionLostError:
            connection = None
        # Callers run only at our next checkpoint, by when `serve` has listed the connection.
        link.dialling = None
        done.set()
        found = connection and connection.remote.cloud == self._cloud and connection.remote.peer
        if connection and found and found.id == peer.id and peer.id not in self._directory.barred:
            await self.serve(connection, dialled=True)
            return
        link.failed_at = trio.current_time()
        link.waiting.clear()
        if connection:  # somebody else has that address now
            await connection.aclose()
