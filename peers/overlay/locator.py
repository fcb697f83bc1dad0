"""Finds the zone that holds a point by greedy routing, from neighbour to neighbour.

Each peer passes the question to the zone nearest the point. It skips dead peers, and a dead end
hands the question back with the peers visited, so that the next best way is tried.
"""

from collections.abc import Iterator, Sequence

from eventcloud.errors import Error
from eventcloud.peers.overlay.directory import Directory
from eventcloud.peers.overlay.links import Links
from eventcloud.space.greedy import distance_squared
from eventcloud.space.points import Point
from eventcloud.wire.cloud import News, PeerId, ZoneInfo
from eventcloud.wire.codec import Message, Request

_MAX_VISITS = 64


class Located(Message, frozen=True):
    news: News
    """The zone, or else the best account of it that was met on the way, if any."""
    confirmed: bool
    """It comes from a replica that is in touch with the zone's owner."""
    visited: list[PeerId]

    @property
    def zone(self) -> ZoneInfo | None:
        return self.news.zones[0] if self.news.zones else None


class Locate(Request[Located], frozen=True):
    point: Point
    visited: Sequence[PeerId] = ()


class Locator:
    def __init__(self, directory: Directory, links: Links) -> None:
        self._directory = directory
        self._links = links

    async def locate(self, request: Locate) -> Located:
        directory, point = self._directory, request.point
        visited = [*request.visited, directory.me.id]
        for zone in directory.hosted.values():
            if zone.box.contains(point) and zone.owner and directory.find(point) == zone:
                return Located(directory.news([zone]), True, visited)
        heard = News([], [])
        for peer in self._next_hops(point):
            if peer in visited or self._links.is_suspect(peer) or len(visited) >= _MAX_VISITS:
                continue
            try:
                located = await self._links.call(peer, Locate(point, visited))
            except Error:
                visited.append(peer)
                continue
            directory.learn(located.news)
            if located.confirmed:
                return located
            visited, heard = located.visited, located.news if located.zone else heard
        known = directory.find(point)
        return Located(directory.news([known]) if known else heard, False, visited)

    def _next_hops(self, point: Point) -> Iterator[PeerId]:
        zones = sorted(self._directory.zones.values(), key=lambda z: distance_squared(z.box, point))
        for zone in zones:
            if zone.owner:
                yield zone.owner
            yield from zone.replicas
        # A newcomer knows peers before it knows any zone.
        yield from list(self._directory.peers)
