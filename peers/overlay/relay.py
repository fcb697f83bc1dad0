"""Builds circuits through other peers, and forwards the chunks of circuits that pass through here.

A request to open a circuit is routed greedily: it goes to the peer nearest the destination's zone.
At a dead end it is handed back with the list of peers visited, so that the next best hop is tried
and no peer is asked twice. It uses only direct connections, so circuits never nest.

Each connection on the path carries one *leg* of the circuit, and a relay keeps nothing but which
two legs belong together.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import IntEnum, auto
from functools import partial
from itertools import count
from random import Random
from typing import Protocol

import trio
from msgspec.structs import replace

from eventcloud.errors import AuthenticationError, Error, UnavailableError
from eventcloud.geometry.points import Point
from eventcloud.peers.overlay.circuits import Chunk, Circuit, KeyExchange, KeyShare
from eventcloud.peers.overlay.directory import Directory, peers_of
from eventcloud.waiting import background_tasks
from eventcloud.wire.codec import Message, Request
from eventcloud.wire.messages.cloud import PeerId
from eventcloud.wire.transport.connection import Connection

MAX_VISITS = 64
_MAX_LEGS = 4096
"""On one connection."""
_PING_AFTER_S = 0.25
_PING_S = 0.75
_LONGEST_HOP_S = 3.0
_LONGEST_SEARCH_S = 5.0


class CircuitSpec(Message, frozen=True):
    """The part of a request for a circuit that stays the same along the way."""

    origin: PeerId
    origin_key: bytes
    """Counts only if the destination has never seen that peer."""
    origin_location: Point | None
    destination: PeerId
    location: Point | None
    """A point in the destination's zone."""
    offer: KeyShare
    is_detour: bool
    """The origin would take the direct link, if that worked well."""
    max_visits: int


class Opened(Message, frozen=True):
    """The answer to `OpenCircuit`: the destination's half of the key exchange, or a dead end."""

    visited: list[PeerId]
    answer: KeyShare | None = None
    """None at a dead end."""


class OpenCircuit(Request[Opened], frozen=True):
    """Asks a peer to extend a circuit towards its destination, or to accept it as that."""

    tag = "OpenCircuit"
    leg: int
    spec: CircuitSpec
    visited: list[PeerId]


class Rank(IntEnum):
    """How good a next hop a peer is, the best first."""

    LIKELY = auto()
    """It is connected, or is a neighbour."""
    FAR = auto()
    """It is connected, but shortcuts are off."""
    UNTRIED = auto()
    UNLIKELY = auto()
    """It could not be dialled a while ago."""


class RelayHost(Protocol):
    """What a relay needs of the `PeerLinks` that it belongs to."""

    async def direct(self, peer: PeerId) -> Connection:
        """A direct connection to the peer. Dials if need be, and raises if that fails."""

    def rank(self, peer: PeerId, destination: PeerId) -> Rank | None:
        """None if that peer is not worth asking."""

    def accept_circuit(self, circuit: Circuit, spec: CircuitSpec) -> None:
        """Takes a circuit that another peer has opened to this one."""


class _Leg:
    """This peer's end of one hop of a circuit."""

    def __init__(self, connection: Connection, number: int, legs: dict[int, "_Leg"]) -> None:
        self.number = number
        self.onward: Callable[[Chunk], None] = lambda _: None
        """Takes what arrives: the circuit's end, or its next leg."""
        self._connection = connection
        self._legs = legs
        legs[number] = self

    @property
    def is_open(self) -> bool:
        return self._legs.get(self.number) is self

    def send(self, chunk: Chunk) -> None:
        if not self.is_open:
            return
        if chunk.is_last or self._connection.is_congested:
            self._connection.tell_surely(Chunk(self.number, is_last=True))
            self.receive(Chunk(self.number, is_last=True))
        else:
            self._connection.tell_surely(replace(chunk, leg=self.number))

    def receive(self, chunk: Chunk) -> None:
        if chunk.is_last:
            del self._legs[self.number]
        self.onward(chunk)

    def abandon(self) -> None:
        """Ends this leg alone."""
        self.onward = lambda _: None
        self.send(Chunk(self.number, is_last=True))

    def forget(self) -> None:
        """For a leg that the other side knows to lead nowhere."""
        self._legs.pop(self.number, None)


class Relay:
    """One peer's part in circuits: as their origin, their destination, or a hop between."""

    def __init__(
        self, cloud: str, secret: bytes, directory: Directory, host: RelayHost, random: Random
    ) -> None:
        self._exchange = partial(KeyExchange, cloud, secret, random=random)
        self._directory = directory
        self._host = host
        self._legs: dict[Connection, dict[int, _Leg]] = {}
        self._numbers = count()

    async def open(
        self, peer: PeerId, *, is_detour: bool, max_visits: int, avoided: PeerId | None = None
    ) -> tuple[Circuit | None, list[PeerId]]:
        """Searches for a circuit to the peer. The `avoided` relay is tried last.

        Returns the circuit with its first relay, or else None with all who were asked in vain.
        """
        me, locations = self._directory.me, self._directory.locations
        exchange, key = self._exchange((me.id, peer)), self._directory.keys.get(peer, b"")
        ends = me.id, me.key, locations.get(me.id), peer, locations.get(peer)
        spec = CircuitSpec(*ends, exchange.offer(), is_detour, max_visits)
        visited = [me.id]
        deadline = trio.current_time() + _LONGEST_SEARCH_S
        for hop in self._next_hops(spec, visited, avoided):
            if trio.current_time() > deadline:
                break
            circuit = Circuit()
            if found := await self._ask(hop, spec, visited, circuit.take):
                leg, answer = found
                with suppress(AuthenticationError):
                    circuit.start(exchange.finish(answer, key), leg.send)
                    return circuit, [hop]
                leg.abandon()
        return None, visited[1:]

    async def answer(self, connection: Connection, request: OpenCircuit) -> Opened:
        """Accepts a circuit that ends here, or extends one by a hop."""
        spec, me = request.spec, self._directory.me.id
        if not self._directory.barred.keys().isdisjoint([spec.origin, spec.destination]):
            raise UnavailableError("the cloud has barred an end of this circuit")
        legs = self._legs.setdefault(connection, {})
        if me in request.visited or request.leg in legs or len(legs) >= _MAX_LEGS:
            return Opened([*request.visited, me])
        back, visited, answer = _Leg(connection, request.leg, legs), [*request.visited, me], None
        try:
            if spec.destination == me:
                answer = self._accept(back, spec)
            else:
                answer = await self._pass_on(back, spec, visited)
        finally:
            if answer is None:
                back.forget()
        return Opened([] if answer else visited, answer)

    def hear(self, connection: Connection, chunk: Chunk) -> None:
        """Forwards a chunk along its circuit.

        If the leg is unknown, the sender is told to end it.
        """
        if leg := self._legs.get(connection, {}).get(chunk.leg):
            leg.receive(chunk)
        elif not chunk.is_last:
            connection.tell(Chunk(chunk.leg, is_last=True))

    def forget(self, connection: Connection) -> None:
        """Ends the circuits that a lost connection carried."""
        legs = self._legs.pop(connection, {})
        while legs:
            leg = next(iter(legs.values()))
            leg.receive(Chunk(leg.number, is_last=True))

    def _accept(self, back: _Leg, spec: CircuitSpec) -> KeyShare:
        key = self._directory.keys.get(spec.origin, spec.origin_key)
        exchange = self._exchange((spec.origin, spec.destination))
        answer, keys = exchange.accept(spec.offer, key)
        circuit = Circuit()
        circuit.start(keys, back.send)
        back.onward = circuit.take
        self._host.accept_circuit(circuit, spec)
        return answer

    async def _pass_on(
        self, back: _Leg, spec: CircuitSpec, visited: list[PeerId]
    ) -> KeyShare | None:
        for hop in self._next_hops(spec, visited):
            if found := await self._ask(hop, spec, visited, back.send):
                leg, answer = found
                back.onward = leg.send
                if not back.is_open:
                    leg.abandon()
                return answer
        return None

    async def _ask(
        self, peer: PeerId, spec: CircuitSpec, visited: list[PeerId], take: Callable[[Chunk], None]
    ) -> tuple[_Leg, KeyShare] | None:
        """Asks one peer to be the next hop, and adds whoever was asked to `visited`.

        The leg is set up before the call, since chunks can overtake the answer.
        """
        before, leg = list(visited), None
        if peer != spec.destination:
            visited.append(peer)
        try:
            with trio.move_on_after(_PING_AFTER_S + _PING_S) as hop, suppress(Error):
                connection = await self._host.direct(peer)
                # The two sides of a connection number their legs apart.
                number = 2 * next(self._numbers) + (self._directory.me.id < peer)
                leg = _Leg(connection, number, self._legs.setdefault(connection, {}))
                # The end of a leg that leads nowhere must not end the search.
                leg.onward = lambda chunk: None if chunk.is_last else take(chunk)
                async with background_tasks() as tasks:
                    tasks.start_soon(_extend_if_it_answers, connection, hop)
                    opened = await connection.call(OpenCircuit(number, spec, before))
                if opened.answer and leg.is_open:
                    leg.onward, found, leg = take, leg, None
                    return found, opened.answer
                if not opened.answer:
                    leg.forget()
                known = {*visited, spec.destination}
                visited += [each for each in opened.visited[:MAX_VISITS] if each not in known]
        finally:
            if leg:
                leg.abandon()
        return None

    def _next_hops(
        self, spec: CircuitSpec, visited: list[PeerId], avoided: PeerId | None = None
    ) -> Iterator[PeerId]:
        """The surest peers first, and among those the nearest to the destination."""
        directory, destination = self._directory, spec.destination
        zones = directory.towards(spec.location) if spec.location else directory.nearby()
        peers = dict.fromkeys([destination, *peers_of(zones), *directory.peers])
        ranks = {peer: self._host.rank(peer, destination) for peer in peers}
        is_origin = spec.origin == directory.me.id
        if is_origin:
            ranks[destination] = None
        # If relays dialled strangers too, a search for a dead peer would connect all to all.
        worst = Rank.UNLIKELY if is_origin else Rank.FAR
        usable = {peer: rank for peer, rank in ranks.items() if rank and rank <= worst}
        for peer in sorted(usable, key=lambda each: (each == avoided, usable[each])):
            may_visit = len(visited) < min(spec.max_visits, MAX_VISITS)
            is_open = peer == destination or (may_visit and peer not in visited)
            if is_open and self._host.rank(peer, destination) is not None:  # by now
                yield peer


async def _extend_if_it_answers(connection: Connection, hop: trio.CancelScope) -> None:
    """A hop that answers a ping is waiting for others, and gets longer than a silent one."""
    await trio.sleep(_PING_AFTER_S)
    await connection.ping()
    hop.deadline = trio.current_time() + _LONGEST_HOP_S
