"""A peer's routing table: the zones and peers that it knows of, and the cloud's settings.

It always holds the *hosted* zones, which have a replica here, and their neighbours, because greedy
routing needs those. Any other zone that it hears of is a *shortcut*: a cache entry that saves a
lookup. Shortcuts are bounded, and the least recently used goes first.

Any of it may be out of date, which costs time but never correctness: a zone refuses a request that
was meant for another epoch. The zones listed never overlap. Of two that do, the higher epoch wins.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from eventcloud.geometry.boxes import Box, uncovered
from eventcloud.geometry.points import Point
from eventcloud.peers.overlay.zone_index import ZoneIndex
from eventcloud.waiting import Signal
from eventcloud.wire.messages.cloud import News, PeerId, PeerInfo, Settings, ZoneId, ZoneInfo
from eventcloud.wire.messages.verdicts import Verdict

_MAX_BARRED = 256


class Directory:
    """What one peer knows of the cloud. `changed` is notified whenever `revision` rises."""

    def __init__(self, me: PeerInfo, max_shortcuts: int) -> None:
        self.me = me
        self.settings = Settings()
        self.peers: dict[PeerId, PeerInfo] = {me.id: me}
        self.keys: dict[PeerId, bytes] = {me.id: me.key}
        """Each peer's public key.

        It is the first that was seen, so that gossip cannot replace it.
        """
        self.locations: dict[PeerId, Point] = {}
        """For each peer, a point in a zone that it holds. Circuits to it head there."""
        self.barred: dict[PeerId, Verdict] = {}
        """The peers that were evicted for cheating, each with the evidence."""
        self.zones: dict[ZoneId, ZoneInfo] = {}
        self.hosted: dict[ZoneId, ZoneInfo] = {}
        """The zones that have a replica here, each as that replica sees it."""
        self.revision = 0
        self.changed = Signal()
        self.on_zone: Callable[[ZoneInfo], None] = lambda _: None
        """Called with each newer description of a zone that is learned."""
        self._max_shortcuts = max_shortcuts
        self._index = ZoneIndex()
        self._shortcuts: OrderedDict[ZoneId, None] = OrderedDict()
        self._neighbours: set[PeerId] | None = None

    def find(self, point: Point) -> ZoneInfo | None:
        """The known zone that contains the point."""
        zone = self._index.at(point)
        if zone and zone.id in self._shortcuts:
            self._shortcuts.move_to_end(zone.id)
        return zone

    def overlapping(self, box: Box) -> list[ZoneInfo]:
        return list(self._index.overlapping(box))

    def nearby(self) -> list[ZoneInfo]:
        """The hosted zones and their neighbours."""
        return [zone for zone in self.zones.values() if zone.id not in self._shortcuts]

    def naming(self, peer: PeerId) -> list[ZoneInfo]:
        """The known zones that have the peer as a member, or as their preferred leader."""
        return [
            zone for zone in (*self.hosted.values(), *self.zones.values()) if peer in zone.peers
        ]

    def towards(self, point: Point) -> list[ZoneInfo]:
        """All the known zones, the nearest to the point first."""
        return sorted(self.zones.values(), key=lambda zone: zone.box.distance_squared(point))

    def is_neighbour(self, peer: PeerId) -> bool:
        """Whether a hosted zone, or one beside it, names the peer."""
        if self._neighbours is None:
            zones = *self.nearby(), *self.hosted.values()
            self._neighbours = {each for zone in zones for each in zone.peers}
        return peer in self._neighbours

    def is_far(self, peer: PeerId) -> bool:
        """Whether the peer should be reached through neighbours, because shortcuts are off."""
        if self._max_shortcuts or not self.hosted:
            return False
        return peer in self.locations and not self.is_neighbour(peer)

    def holes(self) -> list[Box]:
        """The parts of the hosted zones' borders beyond which no neighbour is known."""
        shells = [part for zone in self.hosted.values() for part in zone.box.shell()]
        return uncovered(shells, (zone.box for zone in self.nearby()))

    def news(self, zones: Iterable[ZoneInfo]) -> News:
        """The zones as they are told to others, with the addresses of their peers and of this
        one."""
        zones = list(zones)
        named = dict.fromkeys([self.me.id, *(peer for zone in zones for peer in zone.peers)])
        return News(zones, [self.peers[peer] for peer in named if peer in self.peers])

    def learn(self, news: News | None) -> None:
        """Merges in whatever is newer than what is known."""
        if news:
            for peer in news.peers:
                self.learn_peer(peer)
            for zone in news.zones:
                self._learn_zone(zone)

    def learn_peer(self, peer: PeerInfo) -> None:
        known = self.peers.get(peer.id)
        if peer.key:
            self.keys.setdefault(peer.id, peer.key)
        if peer.id == self.me.id:
            # Others can hold a record that outranks ours if we came back with an old disk.
            if peer.revision >= self.me.revision and peer != self.me:
                self.announce(replace(self.me, revision=peer.revision))
        elif known is None or peer.revision > known.revision:
            self.peers[peer.id] = peer
            self._on_change()

    def learn_settings(self, settings: Settings) -> None:
        if (merged := self.settings.merged(settings)) != self.settings:
            self.settings = merged
            self._on_change()

    def bar(self, verdict: Verdict) -> None:
        """Records that a peer is barred. Only the latest verdicts are kept."""
        self.barred[verdict.accused] = verdict
        if len(self.barred) > _MAX_BARRED:
            del self.barred[min(self.barred.values(), key=lambda each: each.time_ms).accused]
        self._on_change()

    def announce(self, me: PeerInfo) -> None:
        """Changes this peer's own record, under a higher revision so that gossip spreads it."""
        self.me = self.peers[me.id] = replace(me, revision=me.revision + 1)
        self._on_change()

    def host(self, zone: ZoneInfo) -> None:
        """Records that a zone has a replica here, or that the replica's view of it has changed."""
        before, self.hosted[zone.id] = self.hosted.get(zone.id), zone
        if before is None or before.box != zone.box:
            self._classify(self.zones.values())
        self._learn_zone(zone)
        self._on_change()

    def unhost(self, zone: ZoneId) -> None:
        self.hosted.pop(zone, None)
        self._classify(self.zones.values())
        self._on_change()

    def forget_peers(self, unless: Callable[[PeerId], bool]) -> None:
        """Forgets the peers that no known zone names."""
        named = {self.me.id, *(peer for zone in self.zones.values() for peer in zone.peers)}
        self.peers = {id_: peer for id_, peer in self.peers.items() if id_ in named or unless(id_)}
        self.keys = {id_: key for id_, key in self.keys.items() if id_ in self.peers}
        self.locations = {id_: place for id_, place in self.locations.items() if id_ in self.peers}

    def _learn_zone(self, zone: ZoneInfo) -> None:
        """Takes a zone's description unless a newer one is known, and drops what it replaces."""
        known = self.zones.get(zone.id)
        if known and not zone.is_newer_than(known):
            return
        if not known or known.epoch != zone.epoch:
            others = [other for other in self._index.overlapping(zone.box) if other is not known]
            if any(other.epoch >= zone.epoch for other in others):
                return
            for other in others:
                self._drop(other)
        if known:
            self._index.remove(known)
        centre = zone.box.centre
        for peer in zone.peers:
            if peer == zone.preferred_leader or peer not in self.locations:
                self.locations[peer] = centre
        if self._max_shortcuts or known or self._is_nearby(zone.box):
            self.zones[zone.id] = zone
            self._index.add(zone)
            self._classify([zone])
        if zone.id in self.zones:
            self._on_change()
        self.on_zone(zone)

    def _drop(self, zone: ZoneInfo) -> None:
        del self.zones[zone.id]
        self._shortcuts.pop(zone.id, None)
        self._index.remove(zone)
        self._neighbours = None

    def _classify(self, zones: Iterable[ZoneInfo]) -> None:
        """Records which of the zones are mere shortcuts, and keeps those within their bound."""
        for zone in zones:
            if self._is_nearby(zone.box):
                self._shortcuts.pop(zone.id, None)
            else:
                self._shortcuts[zone.id] = None
        while len(self._shortcuts) > self._max_shortcuts:
            self._drop(self.zones[next(iter(self._shortcuts))])

    def _is_nearby(self, box: Box) -> bool:
        return any(own.box.overlaps(box) or own.box.borders(box) for own in self.hosted.values())

    def _on_change(self) -> None:
        self.revision += 1
        self._neighbours = None
        self.changed.notify()


def peers_of(zones: Iterable[ZoneInfo]) -> Iterator[PeerId]:
    """Each zone's leader, then its replicas. May name a peer more than once."""
    for zone in zones:
        if zone.leader:
            yield zone.leader
        yield from zone.replicas
