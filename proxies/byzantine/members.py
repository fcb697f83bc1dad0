"""Finds the members of a Byzantine cloud, and keeps a connection to each.

It believes a `View` of the cloud once f+1 replicas have signed it for this client's own nonce. It
takes a replica's address from that one's signed card, so no peer can hide another.
"""

from collections import defaultdict
from collections.abc import Callable
from math import inf
from typing import Any

import trio

from eventcloud.errors import AuthenticationError, Error, ProtocolError
from eventcloud.waiting import Signal
from eventcloud.wire.byzantine import Cards, Describe, Description, View
from eventcloud.wire.codec import Request, decode
from eventcloud.wire.messages.cloud import Introduce
from eventcloud.wire.security.credentials import Tally
from eventcloud.wire.transport.connection import Connection, Target, dial
from eventcloud.wire.transport.handshake import ConnectionLostError, Hello, MismatchError
from eventcloud.wire.transport.network import Environment

_ASK_AGAIN_S = 0.5
_ANSWER_WITHIN_S = 5.0
_FROM_A_TRACKER = 32


class Members:
    """`changed` is notified when a view or a connection does."""

    def __init__(
        self,
        seeds: list[str],
        environment: Environment,
        tasks: Callable[[], trio.Nursery],
        hear: Callable[[Request[Any]], None],
    ) -> None:
        assert environment.credentials
        self.views: dict[int, View] = {}
        self.heights = [0] * environment.credentials.zones
        """Each zone has come at least this far."""
        self.changed = Signal()
        self._seeds, self._environment, self._tasks, self._hear = seeds, environment, tasks, hear
        self._credentials = environment.credentials
        self._cards = Cards(self._credentials)
        self._introduced: dict[str, list[str]] = {}
        """By tracker, the addresses that it last gave."""
        self._connections: dict[str, Connection] = {}
        self._descriptions: dict[int, dict[str, Description]] = defaultdict(dict)
        """By zone and peer. Peers of different zones cannot vouch together."""
        self._asked_at: dict[str, float] = {}
        """By address. It is infinite while an answer is awaited."""
        self._failures: dict[str, Error] = {}

    def of(self, zone: int) -> tuple[str, ...]:
        return self.views[zone].members if zone in self.views else ()

    def zones_with(self, peers: list[str]) -> list[int]:
        return [zone for zone, view in self.views.items() if set(view.members) & set(peers)]

    def connections(self, zone: int) -> dict[str, Connection]:
        """To those of its members that are connected. It starts to look for any others."""
        members, cards = self.of(zone), self._cards.known
        found = {
            member: connection
            for member in members
            if member in cards and (connection := self._connections.get(cards[member].address))
            if not connection.closed
        }
        if not members or len(found) < len(members):
            self.refresh()
        return found

    def refresh(self) -> None:
        """Asks everyone for the view again, in the background, unless it just has."""
        cards = (card.address for card in self._cards.known.values())
        introduced = (each for some in self._introduced.values() for each in some)
        for address in dict.fromkeys([*self._seeds, *cards, *introduced]):
            if trio.current_time() > self._asked_at.get(address, -inf) + _ASK_AGAIN_S:
                self._asked_at[address] = inf
                self._tasks().start_soon(self._ask, address)

    @property
    def is_asking(self) -> bool:
        return inf in self._asked_at.values()

    def why_unreachable(self) -> Error:
        failures = list(self._failures.values())
        causes = "; ".join(map(str, failures[:3]))
        is_refused = all(isinstance(e, MismatchError | AuthenticationError) for e in failures)
        if failures and is_refused and not self._descriptions:
            return AuthenticationError(f"cannot connect to {causes}")
        enough = f"{self._credentials.faults + 1} of its replicas have to answer alike"
        return ConnectionLostError(f"cannot reach the cloud ({causes or enough})")

    def why_unanswered(self) -> Error:
        """Most requests need every zone."""
        faults, cards, zones = self._credentials.faults, self._cards.known, self._credentials.zones
        connected = {each for zone in range(zones) for each in self.connections(zone)}
        known = (p for p, zone in self._cards.zones.items() if zone not in self.views)
        members = (each for view in self.views.values() for each in view.members)
        away = [each for each in (*members, *known) if each not in connected]
        names = ", ".join(cards[each].address if each in cards else each[:12] for each in away)
        whose = "each zone's" if zones > 1 else "its"
        cause = f"these are out of reach: {names}" if away else "they did not in time"
        return ConnectionLostError(
            f"the cloud is unavailable: {2 * faults + 1} of {whose} {3 * faults + 1} replicas have "
            f"to agree, and {cause}"
        )

    async def _ask(self, address: str) -> None:
        try:
            with trio.move_on_after(_ANSWER_WITHIN_S):
                await self._learn_from(address)
                self._failures.pop(address, None)
        except Error as error:
            self._failures[address] = error
        self._asked_at[address] = trio.current_time()
        self.changed.notify()

    async def _learn_from(self, address: str) -> None:
        connection = self._connections.get(address)
        if connection is None or connection.closed:
            connection = await dial(self._environment.network, address, Hello("client"))
            self._connections[address] = connection
            self._tasks().start_soon(connection.run, self)
            self.changed.notify()
        if connection.remote.role == "tracker":
            peers = (await connection.call(Introduce())).peers if address in self._seeds else []
            self._introduced[address] = [each.address for each in peers[:_FROM_A_TRACKER]]
        else:
            nonce = self._environment.random.randbytes(16)
            vouched = await connection.call(Describe(nonce))
            if not (peer := self._credentials.voucher_of(("describe", nonce), vouched)):
                raise ProtocolError(f"{address}: it is no replica of this cloud")
            description = self._descriptions[peer.zone][peer.id] = decode(vouched.body, Description)
            self._cards.learn(description.cards)
            self._believe(peer.zone)
        self.refresh()

    def _believe(self, zone: int) -> None:
        tally, descriptions = Tally(self._credentials.faults), self._descriptions[zone]
        for peer, each in descriptions.items():
            is_news = each.view.epoch >= self.views.get(zone, each.view).epoch
            if tally.add(peer, each.view) and is_news:
                self.views[zone] = each.view
        heights = sorted((each.height for each in descriptions.values()), reverse=True)
        self.heights[zone] = max(self.heights[zone], *heights[tally.needed - 1 : tally.needed], 0)

    async def answer(self, _: Connection, __: Request[Any], ___: Target | None) -> object:
        raise ProtocolError("a client answers no requests")

    def hear(self, _: Connection, message: Request[Any]) -> None:
        self._hear(message)
