"""A Byzantine peer's connections to all the others, and what it measures on them.

It learns where a peer listens only from a card that this peer has signed, so nobody can divert
another's traffic. A tracker just gives it addresses at which to ask for cards.
"""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from statistics import median_low
from typing import NoReturn

import trio

from eventcloud.errors import Error
from eventcloud.peers.byzantine.agreement.messages import Link
from eventcloud.peers.byzantine.commands import ChainPosition, Probe
from eventcloud.peers.tracker import INTRODUCED_PEERS
from eventcloud.waiting import Signal, background_tasks, nap
from eventcloud.wire.byzantine import Card, Cards
from eventcloud.wire.codec import Reply, Request, encode
from eventcloud.wire.messages.cloud import Introduce, PeerId, PeerInfo
from eventcloud.wire.security.credentials import Tally, Vouched
from eventcloud.wire.security.tls import certificate_of
from eventcloud.wire.transport.connection import Connection, dial
from eventcloud.wire.transport.handshake import ConnectionLostError, Hello
from eventcloud.wire.transport.network import Environment

_PROBE_EVERY_S, _PROBE_OTHERS_EVERY_S = 0.5, 4.0
_PROBE_WITHIN_S = 5.0
_REDIAL_AFTER_S = 0.25
_CARDS_EVERY = 8
_PADDED_EVERY, _PADDING_BYTES = 32, 48 * 1024
_ANNOUNCE_EVERY_S = 4.0
_SLOWEST_BYTES_PER_S, _FASTEST_BYTES_PER_S = 2e4, 2e7


@dataclass(eq=False)
class ReplicaLink:
    """What is known of one other peer."""

    zone: int
    heard_at: float
    connection: Connection | None = None
    position: ChainPosition = field(default_factory=ChainPosition)
    clock_offset_ms: int = 0
    round_trips_s: deque[float] = field(default_factory=lambda: deque(maxlen=12))
    rates: deque[float] = field(default_factory=lambda: deque(maxlen=3))

    @property
    def is_up(self) -> bool:
        return bool(self.connection and not self.connection.closed and self.round_trips_s)

    @property
    def is_transferring(self) -> bool:
        return bool(self.connection and self.connection.is_transferring)

    @property
    def round_trip_s(self) -> float:
        return median_low(self.round_trips_s)

    @property
    def bytes_per_s(self) -> float:
        return max(self.rates, default=_FASTEST_BYTES_PER_S / 20)

    @property
    def measured(self) -> Link:
        return Link(round(500 * min(self.round_trips_s)), round(self.bytes_per_s / 1000))


class Links:
    """`changed` is notified when a link comes or goes, and when a peer has told its position."""

    def __init__(
        self,
        cloud: str,
        address: str,
        saved: list[Vouched],
        environment: Environment,
        tasks: trio.Nursery,
    ) -> None:
        assert environment.credentials
        self.peers: dict[PeerId, ReplicaLink] = {}
        self.changed = Signal()
        self.started_at = trio.current_time()
        self.is_wanted: Callable[[PeerId], bool] = lambda _: True
        self.cards = Cards(environment.credentials)
        self._environment, self._tasks = environment, tasks
        self._credentials, self.zone = environment.credentials, environment.credentials.grant.zone
        self._me = me = environment.credentials.grant.id
        self.cards.learn(saved)
        # The clock, in case the disk was lost with the last revision.
        revision = max(environment.now_ms(), self.cards.known.get(me, Card("", 0)).revision + 1)
        self._card = environment.credentials.vouch(("card",), encode(Card(address, revision)))
        self.cards.learn([self._card])
        info = PeerInfo(me, address, revision, certificate=certificate_of(environment.network))
        self.hello = Hello("peer", cloud, info)
        self.learn([])

    def learn(self, cards: list[Vouched]) -> None:
        self.cards.learn(cards)
        for peer in self.cards.known:
            if peer != self._me and peer not in self.peers:
                self.peers[peer] = ReplicaLink(self.cards.zones[peer], trio.current_time())
                self._tasks.start_soon(self._keep, peer, self.peers[peer])

    def up(self, zone: int | None = None) -> dict[PeerId, ReplicaLink]:
        """Those to the peers of a zone, by default this peer's own."""
        zone = self.zone if zone is None else zone
        return {peer: link for peer, link in self.peers.items() if link.zone == zone and link.is_up}

    def tell(self, peer: PeerId, message: Request[None], *, bulk: bool = False) -> None:
        if (link := self.peers.get(peer)) and link.connection:
            link.connection.tell(message, bulk=bulk)

    async def call(self, peer: PeerId, request: Request[Reply]) -> Reply:
        if not (connection := self.peers[peer].connection):
            raise ConnectionLostError(f"peer {peer} is out of reach")
        return await connection.call(request)

    async def agreed(
        self, zone: int, request: Request[Vouched], topic: tuple[object, ...], patience_s: float
    ) -> bytes | None:
        """Asks that zone's peers. Gives the answer that f+1 have signed on that topic, if any.

        Raises `TooSlowError` after `patience_s` in which no honest one was surely answering.
        """
        tally, peers = Tally(self._credentials.faults), list(self.up(zone))
        agreed, unanswered, changed = list[bytes](), set(peers), Signal()

        async def ask(peer: PeerId) -> None:
            with suppress(Error):
                vouched = await self.call(peer, request)
                voucher = self._credentials.voucher_of(topic, vouched)
                if voucher and voucher.id == peer and tally.add(peer, vouched.body):
                    agreed.append(vouched.body)
            unanswered.remove(peer)
            changed.notify()

        def is_open() -> bool:
            return not agreed and len(unanswered) >= tally.lacking

        async with background_tasks() as tasks:
            for peer in peers:
                tasks.start_soon(ask, peer)
            deadline = trio.current_time() + patience_s
            while is_open() and trio.current_time() < deadline:
                with trio.move_on_after(_PROBE_EVERY_S):
                    await changed.wait()
                if sum(self.peers[p].is_transferring for p in unanswered) >= tally.needed:
                    deadline = trio.current_time() + patience_s
                for peer in (each for each in self.up(zone) if each not in peers):
                    peers.append(peer)
                    unanswered.add(peer)
                    tasks.start_soon(ask, peer)
        if is_open():
            raise trio.TooSlowError
        return agreed[0] if agreed else None

    async def _keep(self, peer: PeerId, link: ReplicaLink) -> None:
        while self.is_wanted(peer):
            with suppress(Error):
                address = self.cards.known[peer].address
                connection = await dial(self._environment.network, address, self.hello)
                async with background_tasks() as tasks:
                    tasks.start_soon(connection.run)
                    if caller_of(connection) == peer:
                        link.connection = connection
                        tasks.start_soon(self._probe, peer, link, connection)
                        await connection.wait_closed()
            link.connection = None
            self.changed.notify()
            await trio.sleep(_REDIAL_AFTER_S * (1 + min(trio.current_time() - link.heard_at, 10)))

    async def _probe(self, peer: PeerId, link: ReplicaLink, connection: Connection) -> None:
        is_own = link.zone == self.zone
        with suppress(Error, trio.TooSlowError):
            for turn in count():
                padding = bytes(_PADDING_BYTES * (turn % _PADDED_EVERY == 2 and is_own))
                asked_at = trio.current_time()
                with trio.fail_after(_PROBE_WITHIN_S + len(padding) / _SLOWEST_BYTES_PER_S):
                    answer = await connection.call(
                        Probe(self._card, not turn % _CARDS_EVERY, padding)
                    )
                link.heard_at, link.position = trio.current_time(), answer.position
                took_s = link.heard_at - asked_at
                if padding:
                    rate = len(padding) / max(took_s - min(link.round_trips_s), 1e-6)
                    link.rates.append(min(max(rate, _SLOWEST_BYTES_PER_S), _FASTEST_BYTES_PER_S))
                else:
                    link.round_trips_s.append(took_s)
                    link.clock_offset_ms = answer.time_ms - self._environment.now_ms()
                self.learn(answer.cards)
                self.changed.notify()
                if not self.is_wanted(peer):
                    break
                await nap(_PROBE_EVERY_S if is_own else _PROBE_OTHERS_EVERY_S)
        connection.close()

    async def stay_announced(self, tracker: str) -> NoReturn:
        """Keeps this peer known to a tracker, and asks for the cards of peers that that names."""
        while True:
            with suppress(Error):
                connection = await dial(self._environment.network, tracker, self.hello)
                async with background_tasks() as tasks:
                    tasks.start_soon(connection.run)
                    while True:
                        for each in (await connection.call(Introduce())).peers[:INTRODUCED_PEERS]:
                            link = self.peers.get(each.id)
                            if each.id != self._me and not (link and link.is_up):
                                tasks.start_soon(self._ask_for_cards, each.address)
                        await trio.sleep(_ANNOUNCE_EVERY_S)
            await trio.sleep(1)

    async def _ask_for_cards(self, address: str) -> None:
        with suppress(Error), trio.move_on_after(_PROBE_WITHIN_S):
            connection = await dial(self._environment.network, address, self.hello)
            async with background_tasks() as tasks:
                tasks.start_soon(connection.run)
                self.learn((await connection.call(Probe(self._card, True))).cards)


def caller_of(connection: Connection) -> PeerId | None:
    """The peer at its other end. A peer's id is that of its certificate, which TLS has checked."""
    peer = connection.remote.peer
    is_peer = peer and connection.grant is None and peer.certificate in ("", peer.id)
    return peer.id if peer and is_peer else None
