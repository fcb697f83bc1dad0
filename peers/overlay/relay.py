"""Opens circuits greedily, from neighbour to neighbour, and passes on the chunks of others'.

The request to open one goes to the peer nearest its destination's zone. A dead end hands it back
with the peers visited, so that the next best way is tried and no peer is asked twice. It uses only
direct connections, so circuits never nest. Each connection on the way carries one *leg* of the
circuit, and a relay keeps nothing but which two legs belong together.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import IntEnum, auto
from functools import partial
from itertools import count
from random import Random
from typing import NamedTuple, Protocol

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


class Opening(Message, frozen=True):
    """The part of a request for a circuit that stays the same along the way."""

    origin: PeerId
    origin_key: bytes
    """Counts only if the destination has never seen that peer."""
    origin_place: Point | None
    destination: PeerId
    place: Point | None
    """A point in the destination's zone."""
    offer: KeyShare
    is_detour: bool
    """The origin would take the direct link, if that worked well."""
    most_visits: int


class Opened(Message, frozen=True):
    visited: list[PeerId]
    answer: KeyShare | None = None
    """None at a dead end."""


class OpenCircuit(Request[Opened], frozen=True):
    tag = "OpenCircuit"
    leg: int
    opening: Opening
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


class Neighbours(Protocol):
    async def direct(self, peer: PeerId) -> Connection:
        """Dials if need be, and raises if that fails."""

    def rank(self, peer: PeerId, destination: PeerId) -> Rank | None:
        """None if that peer is not worth asking."""

    def welcome(self, circuit: Circuit, opening: Opening) -> None:
        """Takes a circuit that another peer has opened to this one."""


class Outcome(NamedTuple):
    circuit: Circuit | None
    visited: list[PeerId]
    """The circuit's first relay, or else all who were asked in vain."""


class _Leg:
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
    def __init__(
        self,
        cloud: str,
        secret: bytes,
        directory: Directory,
        neighbours: Neighbours,
        random: Random,
    ) -> None:
        self._exchange = partial(KeyExchange, cloud, secret, random=random)
        self._directory = directory
        self._neighbours = neighbours
        self._legs: dict[Connection, dict[int, _Leg]] = {}
        self._numbers = count()

    async def open(
        self, peer: PeerId, *, is_detour: bool, most_visits: int, shunned: PeerId | None = None
    ) -> Outcome:
        """Tries the shunned peer last, and the direct link not at all."""
        me, places = self._directory.me, self._directory.places
        exchange, key = self._exchange((me.id, peer)), self._directory.keys.get(peer, b"")
        ends = me.id, me.key, places.get(me.id), peer, places.get(peer)
        opening = Opening(*ends, exchange.offer(), is_detour, most_visits)
        visited = [me.id]
        deadline = trio.current_time() + _LONGEST_SEARCH_S
        for hop in self._next_hops(opening, visited, shunned):
            if trio.current_time() > deadline:
                break
            circuit = Circuit()
            if found := await self._ask(hop, opening, visited, circuit.take):
                leg, answer = found
                with suppress(AuthenticationError):
                    circuit.start(exchange.finish(answer, key), leg.send)
                    return Outcome(circuit, [hop])
                leg.abandon()
        return Outcome(None, visited[1:])

    async def answer(self, connection: Connection, request: OpenCircuit) -> Opened:
        opening, me = request.opening, self._directory.me.id
        if not self._directory.barred.keys().isdisjoint([opening.origin, opening.destination]):
            raise UnavailableError("the cloud has barred an end of this circuit")
        legs = self._legs.setdefault(connection, {})
        if me in request.visited or request.leg in legs or len(legs) >= _MAX_LEGS:
            return Opened([*request.visited, me])
        back, visited, answer = _Leg(connection, request.leg, legs), [*request.visited, me], None
        try:
            if opening.destination == me:
                answer = self._accept(back, opening)
            else:
                answer = await self._pass_on(back, opening, visited)
        finally:
            if answer is None:
                back.forget()
        return Opened([] if answer else visited, answer)

    def hear(self, connection: Connection, chunk: Chunk) -> None:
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

    def _accept(self, back: _Leg, opening: Opening) -> KeyShare:
        key = self._directory.keys.get(opening.origin, opening.origin_key)
        exchange = self._exchange((opening.origin, opening.destination))
        answer, keys = exchange.accept(opening.offer, key)
        circuit = Circuit()
        circuit.start(keys, back.send)
        back.onward = circuit.take
        self._neighbours.welcome(circuit, opening)
        return answer

    async def _pass_on(
        self, back: _Leg, opening: Opening, visited: list[PeerId]
    ) -> KeyShare | None:
        for hop in self._next_hops(opening, visited):
            if found := await self._ask(hop, opening, visited, back.send):
                leg, answer = found
                back.onward = leg.send
                if not back.is_open:
                    leg.abandon()
                return answer
        return None

    async def _ask(
        self, peer: PeerId, opening: Opening, visited: list[PeerId], take: Callable[[Chunk], None]
    ) -> tuple[_Leg, KeyShare] | None:
        """Adds to `visited`. The leg is in place first, since chunks can overtake the answer."""
        before, leg = list(visited), None
        if peer != opening.destination:
            visited.append(peer)
        try:
            with trio.move_on_after(_PING_AFTER_S + _PING_S) as hop, suppress(Error):
                connection = await self._neighbours.direct(peer)
                # The two sides of a connection number their legs apart.
                number = 2 * next(self._numbers) + (self._directory.me.id < peer)
                leg = _Leg(connection, number, self._legs.setdefault(connection, {}))
                # The end of a leg that leads nowhere must not end the search.
                leg.onward = lambda chunk: None if chunk.is_last else take(chunk)
                async with background_tasks() as tasks:
                    tasks.start_soon(_extend_if_it_answers, connection, hop)
                    opened = await connection.call(OpenCircuit(number, opening, before))
                if opened.answer and leg.is_open:
                    leg.onward, found, leg = take, leg, None
                    return found, opened.answer
                if not opened.answer:
                    leg.forget()
                known = {*visited, opening.destination}
                visited += [each for each in opened.visited[:MAX_VISITS] if each not in known]
        finally:
            if leg:
                leg.abandon()
        return None

    def _next_hops(
        self, opening: Opening, visited: list[PeerId], shunned: PeerId | None = None
    ) -> Iterator[PeerId]:
        """The surest peers first, and among those the nearest to the destination."""
        directory, destination = self._directory, opening.destination
        zones = directory.towards(opening.place) if opening.place else directory.nearby()
        peers = dict.fromkeys([destination, *peers_of(zones), *directory.peers])
        ranks = {peer: self._neighbours.rank(peer, destination) for peer in peers}
        is_origin = opening.origin == directory.me.id
        if is_origin:
            ranks[destination] = None
        # If relays dialled strangers too, a search for a dead peer would connect all to all.
        worst = Rank.UNLIKELY if is_origin else Rank.FAR
        usable = {peer: rank for peer, rank in ranks.items() if rank and rank <= worst}
        for peer in sorted(usable, key=lambda each: (each == shunned, usable[each])):
            may_visit = len(visited) < min(opening.most_visits, MAX_VISITS)
            is_open = peer == destination or (may_visit and peer not in visited)
            if is_open and self._neighbours.rank(peer, destination) is not None:  # by now
                yield peer


async def _extend_if_it_answers(connection: Connection, hop: trio.CancelScope) -> None:
    """A hop that answers a ping is waiting for others, and gets longer than a silent one."""
    await trio.sleep(_PING_AFTER_S)
    await connection.ping()
    hop.deadline = trio.current_time() + _LONGEST_HOP_S
