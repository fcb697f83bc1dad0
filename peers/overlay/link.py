"""The link to one other peer: a direct connection, or a circuit through relays when that fails.

The direct connection is the fast path. A search for a circuit begins when a dial fails or takes
long, or when the connection falls silent or is slow. Only a live peer can answer that search, which
is how a broken link is told from a dead peer. Searches that fail are repeated with a backoff.

Once there is a circuit, traffic takes it. This is a *detour*. Both paths are pinged meanwhile, and
traffic returns when the direct one does well. Each side decides that for itself.

With shortcuts off, a peer that is no neighbour is *far*: the circuit comes first, and the direct
connection is the last resort.
"""

import logging
from contextlib import suppress
from functools import partial
from math import inf
from typing import Protocol

import trio

from eventcloud.errors import Error
from eventcloud.peers.overlay.directory import Directory
from eventcloud.peers.overlay.relay import MAX_VISITS, Relay
from eventcloud.waiting import Signal, background_tasks
from eventcloud.wire.codec import Request
from eventcloud.wire.messages.cloud import PeerId
from eventcloud.wire.transport.connection import Connection, dial, greet
from eventcloud.wire.transport.handshake import ConnectionLostError, Hello
from eventcloud.wire.transport.network import Network

log = logging.getLogger(__name__)

_REDIAL_AFTER_S = 0.3
_SEARCH_AFTER_DIALLING_S = 0.5
_MAX_WAITING_MESSAGES = 32
_IN_USE_S = 5.0

_QUICK_SEARCHES, _QUICK_VISITS = 2, 12
"""Most failures are crashes, so the first searches are short."""
_MIN_BACKOFF_S, _USUAL_BACKOFF_S = 0.5, 5.0
_VISITS_PER_S = 8
"""How many relays a second one peer may ask, in the long run, in all its failing searches."""

_SLOW_S = 0.3
"""How much longer than two round trips by relay one round trip must take to be slow."""
_RECHECK_SLOW_AFTER_S = 30.0
_PROBE_S, _PROBE_EVERY_S, _PROBE_WHILE_USED_S = 1.0, 0.5, 60.0
_PROBES_TO_BREAK, _PROBES_TO_HEAL = 2, 3


class LinkHost(Protocol):
    """What a link needs of the `PeerLinks` that it belongs to."""

    directory: Directory
    network: Network
    relay: Relay
    tasks: trio.Nursery

    def hello(self, seeks: PeerId = "") -> Hello: ...

    def is_from(self, connection: Connection, peer: PeerId) -> bool: ...

    def unreachable(self) -> tuple[PeerId, ...]: ...

    def on_peer_recovered(self) -> None: ...

    async def serve(self, connection: Connection, dialled: bool = False) -> None: ...

    async def serve_circuit(self, connection: Connection, is_detour: bool) -> None: ...


class PeerLink:
    """The connections to one peer, and the choice among them. They are opened on first use."""

    def __init__(self, peer: PeerId, links: LinkHost) -> None:
        self.direct: list[Connection] = []
        """If both sides dialled at once there are two, and both sides prefer the same one."""
        self.relayed: list[Connection] = []
        self.is_broken = False
        """The direct path has done badly while a circuit worked.

        The cloud's status reports this.
        """
        self.is_on_detour = False
        self.is_dialling = self.is_searching = False
        self.failed_at: float | None = None
        """When the last connection was lost, or a dial failed. None once a direct one is open."""
        self.used_at = self._heard_at = trio.current_time()
        self._peer = peer
        self._links = links
        self._changed = Signal()
        self._waiting: list[tuple[Request[None], bool]] = []
        self._told_at: dict[Connection, float] = {}
        self._has_failed_dial = False
        self._failed_searches = 0
        self._next_search_at = self._recheck_slow_at = -inf
        self._first_relay: PeerId | None = None
        self._avoided: PeerId | None = None
        """The first relay of a circuit that fell silent, which may have been its fault."""

    @property
    def connections(self) -> list[Connection]:
        return self.direct + self.relayed

    @property
    def silence_s(self) -> float:
        """How long ago anything was heard from the peer, over any connection."""
        return trio.current_time() - max([self._heard_at, *(c.heard_at for c in self.connections)])

    @property
    def is_unreachable(self) -> bool:
        """Whether the peer is in demand, and more than one search for it has failed."""
        is_wanted = trio.current_time() - self.used_at < _IN_USE_S
        return is_wanted and self._failed_searches >= _QUICK_SEARCHES and not self.connections

    # Sending

    async def connection(self) -> Connection:
        """The connection to use now. Raises `ConnectionLostError` if there is none to be had.

        It waits for a dial, and for the first search for a far peer, but for no other search.
        """
        while not (connection := self._use()):
            if not self._is_pending():
                await trio.lowlevel.checkpoint()
                raise ConnectionLostError(f"peer {self._peer} cannot be reached")
            await self._changed.wait()
        return connection

    def tell(self, message: Request[None], bulk: bool) -> None:
        """Sends a one-way message. A few are queued during a dial, and otherwise it is dropped."""
        if connection := self._use():
            self._told_at[connection] = self.used_at
            connection.tell(message, bulk=bulk)
        elif self._is_pending() and len(self._waiting) < _MAX_WAITING_MESSAGES:
            self._waiting.append((message, bulk))

    async def direct_connection(self) -> Connection:
        """For relaying.

        It searches for no circuit, or each search for a dead peer would start more.
        """
        if not self.direct:
            self._begin_dial()
            await self._changed.until(lambda: self.direct or not self.is_dialling)
        if not self.direct:
            raise ConnectionLostError(f"peer {self._peer} cannot be dialled")
        return self.direct[0]

    def _use(self) -> Connection | None:
        """The connection to use now, if any.

        It starts a dial or a search if a better one is needed.
        """
        self.used_at = trio.current_time()
        if self._links.directory.is_far(self._peer):
            if not self.relayed:
                self._begin_search(is_detour=False)
                if self._failed_searches and not self.direct:
                    self._begin_dial()
        elif self.is_on_detour and self.relayed:
            pass
        elif not self.direct:
            if self._has_failed_dial:
                self._start_detour()
            self._begin_dial(may_search=True)
        elif self.direct[0].is_silent:
            self._start_detour()
        return self._chosen()

    def _chosen(self) -> Connection | None:
        if self.relayed:
            is_far = self._links.directory.is_far(self._peer)
            if is_far or self.is_on_detour or not self.direct:
                return self.relayed[0]
        return self.direct[0] if self.direct and not self._awaits_circuit() else None

    def _awaits_circuit(self) -> bool:
        is_first_search = self.is_searching and not self._failed_searches
        return is_first_search and self._links.directory.is_far(self._peer)

    def _is_pending(self) -> bool:
        return self.is_dialling or self._awaits_circuit()

    def _on_change(self) -> None:
        self._changed.notify()
        if connection := self._chosen():
            for message, bulk in self._waiting:
                connection.tell(message, bulk=bulk)
        if connection or not self._is_pending():
            self._waiting.clear()

    # Connections that come and go

    def add_direct(self, connection: Connection, is_preferred: bool) -> None:
        self.direct.insert(0 if is_preferred else len(self.direct), connection)
        self.failed_at, self._has_failed_dial = None, False
        connection.on_silence = self._on_silence
        if not self.relayed:
            self._on_healed()
        if not self._links.directory.is_far(self._peer):
            self._on_reached()
        self._on_change()

    def add_relayed(self, connection: Connection, is_detour: bool) -> None:
        self.relayed.append(connection)
        connection.on_silence = partial(self._on_silent_circuit, connection)
        self._on_reached()
        if is_detour:
            self._start_detour()
        self._on_change()

    def _on_reached(self) -> None:
        if self._failed_searches >= _QUICK_SEARCHES:
            self._links.on_peer_recovered()
        self._failed_searches, self._next_search_at = 0, -inf

    def remove(self, connection: Connection) -> bool:
        """Forgets a connection that has ended.

        Returns whether messages may have been lost with it.
        """
        now = trio.current_time()
        self._heard_at = max(self._heard_at, connection.heard_at)
        alike = self.direct if connection in self.direct else self.relayed
        alike.remove(connection)
        if connection.is_silent:
            if alike is self.relayed:
                self._avoided = self._first_relay
            for spare in alike:  # each would take as long again to be found silent
                if now - spare.heard_at > _PROBE_S:
                    spare.close()
        if not self.connections:
            self.failed_at = now - _REDIAL_AFTER_S
        was_in_use = now - self._told_at.pop(connection, -inf) < _IN_USE_S
        self._on_change()
        return was_in_use or not self.connections

    def close(self) -> None:
        for connection in self.connections:
            connection.close()

    def close_spare_circuits(self) -> None:
        """Closes the circuits that are idle and not the chosen path."""
        for connection in self.relayed:
            if connection is not self._chosen() and connection.idle_s > _IN_USE_S:
                connection.close()

    # Dialling

    def _begin_dial(self, *, may_search: bool = False) -> None:
        directory = self._links.directory
        rested = self.failed_at is None or trio.current_time() - self.failed_at >= _REDIAL_AFTER_S
        is_allowed = self._peer in directory.peers and self._peer not in directory.barred
        if rested and is_allowed and not self.is_dialling:
            self.is_dialling = True
            address = directory.peers[self._peer].address
            self._links.tasks.start_soon(self._dial, address, may_search)

    async def _dial(self, address: str, may_search: bool) -> None:
        """Opens a direct connection, and runs it until it ends."""

        async def search_if_slow() -> None:
            await trio.sleep(_SEARCH_AFTER_DIALLING_S)
            if not self.direct:
                self._start_detour()

        links, connection = self._links, None
        with suppress(ConnectionLostError):
            async with background_tasks() as tasks:
                if may_search:
                    tasks.start_soon(search_if_slow)
                connection = await dial(links.network, address, links.hello(self._peer))
        self.is_dialling = False
        if connection and links.is_from(connection, self._peer):
            await links.serve(connection, dialled=True)
            return
        if not self.direct:
            self.failed_at, self._has_failed_dial = trio.current_time(), True
            if may_search:
                self._start_detour()
        self._on_change()
        if connection:  # somebody else has that address now
            await connection.aclose()

    # Finding a circuit

    def report_delay(self, delay_s: float) -> None:
        """Takes the usual round trip. A long one is now and then compared with a circuit's."""
        if delay_s > _SLOW_S and not self.relayed and trio.current_time() > self._recheck_slow_at:
            self._recheck_slow_at = trio.current_time() + _RECHECK_SLOW_AFTER_S
            self._begin_search(is_detour=True, slow_s=delay_s)

    def end_backoff(self) -> None:
        self._next_search_at = -inf

    def _on_silence(self) -> None:
        if self.direct and self.direct[0].is_silent:
            self._start_detour()

    def _on_silent_circuit(self, circuit: Connection) -> None:
        """Gives the circuit up if the direct path has been heard from since."""
        if any(each.heard_at > circuit.heard_at and not each.is_silent for each in self.direct):
            circuit.close()

    def _start_detour(self) -> None:
        """Moves the traffic to a circuit, or searches for one first."""
        if not self.relayed:
            self._begin_search(is_detour=True)
        elif not self.is_on_detour:
            self.is_on_detour = True
            self._links.tasks.start_soon(self._watch_detour)
            for connection in self.direct:
                if connection.is_silent:
                    connection.close()  # so that the calls on it are made again

    def _begin_search(self, *, is_detour: bool, slow_s: float = 0) -> None:
        directory = self._links.directory
        is_allowed = self._peer in directory.keys and self._peer not in directory.barred
        if is_allowed and not self.is_searching and trio.current_time() >= self._next_search_at:
            self.is_searching = True
            self._links.tasks.start_soon(self._search, is_detour, slow_s)

    async def _search(self, is_detour: bool, slow_s: float) -> None:
        """Looks for a circuit and, if it is still needed, runs it until it ends.

        `slow_s` is the direct path's round trip, if that is why the search was begun.
        """
        links, began, connection = self._links, trio.current_time(), None
        is_quick = is_detour and self._failed_searches < _QUICK_SEARCHES
        max_visits = _QUICK_VISITS if is_quick else MAX_VISITS
        circuit, visited = await links.relay.open(
            self._peer, is_detour=is_detour, max_visits=max_visits, avoided=self._avoided
        )
        is_needless = is_detour and bool(self.direct) and not self.direct[0].is_silent
        if circuit and is_needless and slow_s < 2 * (trio.current_time() - began) + _SLOW_S:
            circuit.close()
        elif circuit:
            self._first_relay = visited[0]
            try:
                connection = await greet(circuit, links.hello(self._peer))
            except Error:
                self._avoided = self._first_relay
        self.is_searching = False
        if connection and links.is_from(connection, self._peer):
            await links.serve_circuit(connection, is_detour)
            return
        if not is_needless and not self.relayed:
            self._back_off(began, len(visited))
        self._on_change()
        if connection:
            await connection.aclose()

    def _back_off(self, began: float, visits: int) -> None:
        """Puts off the next search: longer the more peers this one asked, and the more are
        sought."""
        self._failed_searches += 1
        backoff_s = _MIN_BACKOFF_S
        if self._failed_searches >= _QUICK_SEARCHES:
            self.is_broken = False
            budget_s = visits * len(self._links.unreachable()) / _VISITS_PER_S
            backoff_s = max(min(backoff_s * max(1, visits), _USUAL_BACKOFF_S), budget_s)
        self._next_search_at = began + backoff_s
        if self._links.directory.is_far(self._peer) and not self.direct:
            self._begin_dial()

    # Comparing the two paths

    async def _watch_detour(self) -> None:
        """Probes the direct path while the detour is in use, and ends the detour when it is
        good."""
        good = bad = 0
        while self.relayed and good < (_PROBES_TO_HEAL if self.is_broken else 1):
            if good or bad or trio.current_time() - self.used_at > _PROBE_WHILE_USED_S:
                await trio.sleep(_PROBE_EVERY_S)
            if self.relayed and trio.current_time() - self.used_at <= _PROBE_WHILE_USED_S:
                with suppress(ConnectionLostError):
                    is_good = await self._is_direct_good(self.relayed[0])
                    good, bad = (good + 1, 0) if is_good else (0, bad + 1)
            if bad >= _PROBES_TO_BREAK and not self.is_broken:
                self.is_broken = True
                log.warning("the link to %s is broken or slow; other peers relay it", self._name())
        self.is_on_detour = False
        if self.direct:
            self._on_healed()

    async def _is_direct_good(self, relayed: Connection) -> bool:
        """Pings over both paths, and compares them. Raises if the circuit is lost.

        The peer answers over the circuit, so a slow peer is not mistaken for a slow link.
        """
        trips_s: list[float] = []

        async def ping(connection: Connection) -> None:
            with suppress(ConnectionLostError):
                trips_s.append(await connection.ping())
            waiting.cancel()

        with trio.move_on_after(_PROBE_S), suppress(ConnectionLostError):
            await self.direct_connection()
        direct = self.direct[0] if self.direct else None
        if direct is None:
            await relayed.ping()
            return False
        async with background_tasks() as tasks:
            waiting = trio.move_on_after(_PROBE_S)
            tasks.start_soon(ping, direct)
            relayed_s = await relayed.ping()
            with waiting:
                await trio.sleep_forever()
            if not trips_s:
                await relayed.ping()
        if not trips_s:
            direct.close()
        return bool(trips_s) and trips_s[0] < 2 * relayed_s + _SLOW_S / 2

    def _on_healed(self) -> None:
        if self.is_broken:
            self.is_broken = False
            log.info("the link to %s has healed", self._name())

    def _name(self) -> str:
        return str(self._links.directory.peers.get(self._peer, f"peer {self._peer}"))
