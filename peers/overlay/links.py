"""Calls and one-way messages to other peers, addressed by id, over whichever path works.

This is the layer that the rest of a peer sends through. It keeps a `PeerLink` for each peer in use,
gives incoming connections to the right one, and is the failure detector: see `is_up`. A peer may
also call itself, which skips the network.

A barred peer has no link: it is down for good, whatever it sends and whoever relays it.
"""

from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import InitVar, dataclass
from random import Random
from typing import Any, Protocol, cast

import trio

from eventcloud.errors import Error
from eventcloud.peers.overlay.circuits import Chunk, Circuit
from eventcloud.peers.overlay.directory import Directory
from eventcloud.peers.overlay.link import PeerLink
from eventcloud.peers.overlay.relay import MAX_VISITS, CircuitSpec, OpenCircuit, Rank, Relay
from eventcloud.wire.codec import Reply, Request
from eventcloud.wire.messages.cloud import PeerId, PeerInfo
from eventcloud.wire.transport.connection import Connection, Handler, Target, dial, greet
from eventcloud.wire.transport.handshake import ConnectionLostError, Hello
from eventcloud.wire.transport.network import Network

_UP_WITHIN_S = 3.5
_RELAY_REDIALS_AFTER_S = 5.0


class PeerHandler(Handler, Protocol):
    """Takes what arrives for this peer: over a connection, or from the peer itself."""

    async def answer_peer(self, request: Request[Any], target: Target | None) -> object: ...

    def hear_peer(self, sender: PeerId, message: Request[Any]) -> None: ...


@dataclass(eq=False)
class PeerLinks:
    """One peer's links to all the others."""

    cloud: str
    directory: Directory
    network: Network
    tasks: trio.Nursery
    handler: PeerHandler
    secret: InitVar[bytes]
    random: InitVar[Random]

    def __post_init__(self, secret: bytes, random: Random) -> None:
        self.on_lost: Callable[[PeerId], None] = lambda _: None
        """Told when one-way messages to or from a peer may have been lost."""
        self.serve_client: Callable[[Connection], Awaitable[None]] = self.serve
        """Runs the connection of a peer that comes through relays, as a client."""
        self.relay = Relay(self.cloud, secret, self.directory, self, random)
        self._links: dict[PeerId, PeerLink] = {}
        self._unreachable_from: dict[PeerId, tuple[Collection[PeerId], float]] = {}
        """Whom each peer cannot reach, by its own gossip, and when it said so."""

    def hello(self, seeks: PeerId = "") -> Hello:
        """This peer's half of a handshake.

        `seeks` names the peer that should be at the other end.
        """
        return Hello("peer", self.cloud, self.directory.me, seeks=seeks)

    async def call(
        self, peer: PeerId, request: Request[Reply], target: Target | None = None
    ) -> Reply:
        """Makes one attempt at a request.

        `target` is the zone and the epoch that it is meant for.
        """
        if peer == self.directory.me.id:
            return cast(Reply, await self.handler.answer_peer(request, target))
        return await (await self._link(peer).connection()).call(request, target)

    def tell(self, peer: PeerId, message: Request[None], *, bulk: bool = False) -> None:
        """Sends a one-way message, which may be lost. Others may overtake a `bulk` one."""
        if peer == self.directory.me.id:
            self.handler.hear_peer(peer, message)
        else:
            self._link(peer).tell(message, bulk)

    async def connect_as_client(self, peer: PeerInfo) -> Connection:
        """A connection of its own, through relays if the link is broken. The caller must run it."""
        if not self._link(peer.id).is_on_detour:
            return await dial(self.network, peer.address, Hello("client"))
        circuit, _ = await self.relay.open(peer.id, is_detour=False, max_visits=MAX_VISITS)
        if circuit is None:
            raise ConnectionLostError(f"peer {peer.id} cannot be reached")
        return await greet(circuit, Hello("client"))

    def _link(self, peer: PeerId) -> PeerLink:
        return self._links.get(peer) or self._links.setdefault(peer, PeerLink(peer, self))

    # What is known of the other peers

    def is_up(self, peer: PeerId) -> bool:
        """Whether the peer is connected, and has been heard from in the last few seconds."""
        link = self._links.get(peer)
        if link is None:
            return peer == self.directory.me.id
        return bool(link.direct or link.relayed) and link.silence_s < _UP_WITHIN_S

    def others_up(self) -> list[PeerId]:
        """The known peers that are up, apart from this one."""
        return [p for p in self.directory.peers if p != self.directory.me.id and self.is_up(p)]

    def is_suspect(self, peer: PeerId) -> bool:
        """Whether the last try to reach it failed."""
        link = self._links.get(peer)
        has_failed = link is not None and link.failed_at is not None and not link.connections
        return has_failed or peer in self.directory.barred

    def silence_s(self, peer: PeerId) -> float:
        """How long it has not been heard from, counting from when it was first wanted."""
        link = self._links.get(peer)
        return link.silence_s if link else 0.0

    def broken(self) -> list[PeerId]:
        """The live peers that this one reaches through others, as the direct link is bad."""
        links = self._links.items()
        return sorted(p for p, link in links if link.is_broken and link.relayed and self.is_up(p))

    def unreachable(self) -> tuple[PeerId, ...]:
        """The peers for which searches keep failing.

        Others need not ask this one to relay there.
        """
        return tuple(peer for peer, link in self._links.items() if link.is_unreachable)

    def on_peer_recovered(self) -> None:
        """Retries failed searches soon: a peer is back, and may be able to relay to others."""
        for link in self._links.values():
            link.end_backoff()

    def on_gossip(
        self, peer: PeerId, delay_s: float | None, unreachable: Collection[PeerId]
    ) -> None:
        """Takes from a peer's gossip the round trip to it, and whom it cannot reach."""
        if link := self._links.get(peer):
            self._unreachable_from[peer] = unreachable, trio.current_time()
            link.report_delay(delay_s or 0)

    # Connections

    def disconnect(self, peer: PeerId) -> None:
        if link := self._links.get(peer):
            link.close()

    def close_idle(self, idle_s: float) -> None:
        for peer, link in list(self._links.items()):
            link.close_spare_circuits()
            unused = trio.current_time() - link.used_at > idle_s
            if unused and link.silence_s > idle_s and not (link.is_dialling or link.is_searching):
                del self._links[peer]
                self._unreachable_from.pop(peer, None)
                link.close()

    def is_from(self, connection: Connection, peer: PeerId) -> bool:
        """Whether the other side is that peer of this cloud, meant to reach this one, and may."""
        remote, me = connection.remote, self.directory.me.id
        is_it = remote.cloud == self.cloud and remote.peer is not None and remote.peer.id == peer
        is_allowed = peer != me and peer not in self.directory.barred
        return is_it and is_allowed and remote.seeks in ("", me)

    async def serve(self, connection: Connection, dialled: bool = False) -> None:
        """Runs a connection until it ends. One to a peer of this cloud becomes a link."""
        peer = connection.remote.peer
        if peer is None or peer.id in self.directory.barred:
            await connection.run(self.handler)
        elif not self.is_from(connection, peer.id):
            await connection.aclose()
        else:
            self.directory.learn_peer(peer)
            is_preferred = dialled == (self.directory.me.id < peer.id)
            self._link(peer.id).add_direct(connection, is_preferred)
            await self._run(peer.id, connection, self)

    async def serve_circuit(self, connection: Connection, is_detour: bool) -> None:
        """Runs a connection that goes over a circuit, as part of a link, until it ends."""
        peer = connection.remote.peer
        assert peer
        self.directory.learn_peer(peer)
        self._link(peer.id).add_relayed(connection, is_detour)
        await self._run(peer.id, connection, self.handler)

    async def _run(self, peer: PeerId, connection: Connection, handler: Handler) -> None:
        link = self._link(peer)
        try:
            await connection.run(handler)
        finally:
            is_loss = link.remove(connection)
            self.relay.forget(connection)
        if is_loss:
            self.on_lost(peer)

    # What comes over a direct connection is for the relay, or else for the peer

    async def answer(
        self, connection: Connection, request: Request[Any], target: Target | None
    ) -> object:
        if isinstance(request, OpenCircuit):
            return await self.relay.answer(connection, request)
        return await self.handler.answer(connection, request, target)

    def hear(self, connection: Connection, message: Request[Any]) -> None:
        if isinstance(message, Chunk):
            self.relay.hear(connection, message)
        else:
            self.handler.hear(connection, message)

    # What the relay needs

    async def direct(self, peer: PeerId) -> Connection:
        return await self._link(peer).direct_connection()

    def rank(self, peer: PeerId, destination: PeerId) -> Rank | None:
        """How good a next hop `peer` is for a circuit to `destination`. None rules it out."""
        directory, link, now = self.directory, self._links.get(peer), trio.current_time()
        if peer == directory.me.id or peer in directory.barred or peer not in directory.peers:
            return None
        unreachable, said_at = self._unreachable_from.get(peer, ((), now))
        if destination in unreachable and now - said_at < _UP_WITHIN_S:
            return None
        if link and link.is_on_detour:
            return None
        if link and link.direct:
            if link.direct[0].is_silent:
                return None
            return Rank.FAR if directory.is_far(peer) else Rank.LIKELY
        if link and link.failed_at is not None:
            is_due = now - link.failed_at > _RELAY_REDIALS_AFTER_S and not link.is_dialling
            return Rank.UNLIKELY if is_due else None
        is_untried_neighbour = directory.is_neighbour(peer) and not (link and link.is_dialling)
        return Rank.LIKELY if is_untried_neighbour else Rank.UNTRIED

    def accept_circuit(self, circuit: Circuit, spec: CircuitSpec) -> None:
        self.tasks.start_soon(self._serve_inbound, circuit, spec)

    async def _serve_inbound(self, circuit: Circuit, spec: CircuitSpec) -> None:
        with suppress(Error):
            connection = await greet(circuit, self.hello(spec.origin))
            if connection.remote.peer is None:
                await self.serve_client(connection)
            elif self.is_from(connection, spec.origin):
                if spec.origin_location:
                    self.directory.locations.setdefault(spec.origin, spec.origin_location)
                await self.serve_circuit(connection, spec.is_detour)
            else:
                await connection.aclose()
