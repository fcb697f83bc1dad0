"""Finds the zone that holds a point by greedy routing, from neighbour to neighbour.

Each peer passes the lookup to a zone nearer the point: the nearest, unless its `RoutingPolicy`
prefers another. It skips dead peers. At a dead end the lookup is handed back with the list of peers
visited, so that the next best hop is tried.

A hop that is slow to answer is pinged. Only if the ping goes unanswered too is the next hop tried
in parallel, so a lookup forks at the bad link, and not at every peer that waits behind it. A hop
that answers pings but never the lookup is also passed over, only later.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import count
from math import inf
from typing import NamedTuple, Protocol

import trio

from eventcloud.errors import Error
from eventcloud.geometry.points import Point
from eventcloud.peers.dispatch import serves
from eventcloud.peers.overlay.directory import Directory, peers_of
from eventcloud.peers.overlay.link_quality import LinkQualities, LinkQuality
from eventcloud.peers.overlay.links import PeerLinks
from eventcloud.waiting import task_group
from eventcloud.wire.codec import Message, Request
from eventcloud.wire.messages.cloud import News, PeerId, ZoneInfo

PLAIN_PATIENCE_S = 0.5
_LONGEST_HOP_S = 3.0
_LONGEST_SEARCH_S = 20.0
_MAX_VISITS = 64
_MAX_VISITS_IN_VAIN = 12
_MAX_CHOICES = 16


class Located(Message, frozen=True):
    """The answer to a lookup."""

    news: News
    """The zone, or else the best description of it that was met on the way, if any."""
    confirmed: bool
    """It comes from a replica that is in touch with the zone's leader."""
    visited: list[PeerId]

    @property
    def zone(self) -> ZoneInfo | None:
        return self.news.zones[0] if self.news.zones else None


class Locate(Request[Located], frozen=True):
    """A lookup: asks which zone contains a point. The `visited` peers are not asked again."""

    tag = "Locate"
    point: Point
    visited: Sequence[PeerId] = ()


class Ping(Request[None], frozen=True):
    """Asks whether a peer is there. It is answered at once."""

    tag = "Ping"
    padding: bytes = b""
    """Ignored. It lets a peer measure the speed of a link."""


class Hop(NamedTuple):
    """A peer that a lookup could be passed to, and how the link to it is doing."""

    peer: PeerId
    link: LinkQuality


class RoutingPolicy(Protocol):
    """Chooses among next hops. The control layer's `Routing` components implement it."""

    def order(self, hops: list[Hop]) -> list[Hop]:
        """The order in which to try the hops. All bring the lookup nearer, the first the most."""

    def patience_s(self, link: LinkQuality) -> float:
        """How long to wait for a hop before it is pinged."""


class _Search:
    """The state of one lookup at one peer."""

    def __init__(self, point: Point, visited: list[PeerId]) -> None:
        self.point = point
        self.visited = dict.fromkeys(visited)
        self.heard = News([], [])
        self.found: Located | None = None
        self.scope = trio.move_on_after(_LONGEST_SEARCH_S)


class Locator:
    """Answers lookups, for this peer and for others."""

    def __init__(self, directory: Directory, links: PeerLinks, qualities: LinkQualities) -> None:
        self.routing_policy: Callable[[], RoutingPolicy | None] = lambda: None
        """Asked afresh for each lookup. None is plain greedy routing."""
        self._directory = directory
        self._links = links
        self._qualities = qualities

    @serves(Ping)
    async def answer_ping(self, _: Ping) -> None:
        pass

    @serves(Locate)
    async def locate(self, request: Locate) -> Located:
        """Answers for a hosted zone that has a leader, and otherwise passes the lookup on."""
        directory, point = self._directory, request.point
        visited = [*request.visited, directory.me.id]
        for zone in directory.hosted.values():
            if zone.box.contains(point) and zone.leader and directory.find(point) == zone:
                return Located(directory.news([zone]), True, visited)
        search = _Search(point, visited)
        with search.scope:
            await self._try_each_hop(search, self.routing_policy())
        if search.found:
            return search.found
        known = directory.find(point)
        news = directory.news([known]) if known else search.heard
        return Located(news, False, list(search.visited))

    async def _try_each_hop(self, search: _Search, routing_policy: RoutingPolicy | None) -> None:
        """Asks one peer after another, each when the last has answered or fallen silent."""
        async with task_group() as tasks:
            for peer in self._next_hops(search, routing_policy):
                if len(search.visited) >= self._max_visits(search):
                    break
                if not self._may_ask(search, peer):
                    continue
                link = self._qualities.quality(peer)
                patience_s = routing_policy.patience_s(link) if routing_policy else PLAIN_PATIENCE_S
                lookup = Locate(search.point, list(search.visited))
                search.visited[peer] = None
                with trio.move_on_after(max(_LONGEST_HOP_S, 2 * patience_s)) as waiting:
                    tasks.start_soon(self._ask, peer, lookup, search, waiting)
                    await self._until_silent(peer, patience_s)

    def _max_visits(self, search: _Search) -> int:
        """A zone whose replicas were all asked is most likely electing, and a tour cannot help."""
        zone = self._directory.find(search.point)
        is_in_vain = zone and not any(self._may_ask(search, peer) for peer in zone.replicas)
        return _MAX_VISITS_IN_VAIN if is_in_vain else _MAX_VISITS

    async def _ask(
        self, peer: PeerId, lookup: Locate, search: _Search, waiting: trio.CancelScope
    ) -> None:
        """Passes the lookup to one peer, learns from its answer, and ends the wait for it."""
        try:
            located = await self._links.call(peer, lookup)
        except Error:
            self._qualities.record_loss(peer)
        else:
            self._directory.learn(located.news)
            # Nobody's word keeps us from asking the leader, or a cheat could end any search.
            leader = known.leader if (known := self._directory.find(search.point)) else None
            search.visited |= dict.fromkeys(each for each in located.visited if each != leader)
            if located.zone:
                search.heard = located.news
            if located.confirmed:
                search.found = located
                search.scope.cancel()
        waiting.cancel()

    async def _until_silent(self, peer: PeerId, patience_s: float) -> None:
        """Pings the peer at growing intervals, and returns when a ping goes unanswered."""
        for pings in count():
            await trio.sleep(patience_s * 2**pings)
            asked_at = trio.current_time()
            with trio.move_on_after(patience_s) as scope, suppress(Error):
                await self._links.call(peer, Ping())
                self._qualities.record_round_trip(peer, trio.current_time() - asked_at)
            if scope.cancelled_caught:
                self._qualities.record_loss(peer)
                return

    def _may_ask(self, search: _Search, peer: PeerId) -> bool:
        return peer not in search.visited and not self._links.is_suspect(peer)

    def _next_hops(self, search: _Search, routing_policy: RoutingPolicy | None) -> Iterator[PeerId]:
        """The peers to ask, the best first. May name a peer more than once."""

        def distance(zone: ZoneInfo) -> int:
            return zone.box.distance_squared(search.point)

        zones = self._directory.towards(search.point)
        if routing_policy:
            here = min(map(distance, self._directory.hosted.values()), default=inf)
            nearer = peers_of(zone for zone in zones[:_MAX_CHOICES] if distance(zone) < here)
            usable = (peer for peer in dict.fromkeys(nearer) if self._may_ask(search, peer))
            hops = [Hop(peer, self._qualities.quality(peer)) for peer in usable]
            yield from (hop.peer for hop in routing_policy.order(hops))
        yield from peers_of(zones)
        # A newcomer knows peers before it knows any zone.
        yield from list(self._directory.peers)
