"""A cloud's overlay alone: the production directories, routers and gossip, joined by bare links.

The links take as long as they are told to, and never break, so this serves to time lookups.
"""

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from random import Random
from typing import Any, TypeAlias, cast

import trio
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec.structs import replace

from eventcloud.geometry.boxes import Cut, box_of, default_cut
from eventcloud.peers.config import PeerConfig
from eventcloud.peers.control.routing import Routing
from eventcloud.peers.overlay.directory import Directory
from eventcloud.peers.overlay.gossip import Gossip, GossipMessage
from eventcloud.peers.overlay.links import PeerLinks
from eventcloud.peers.overlay.locator import Locate
from eventcloud.peers.overlay.router import Router
from eventcloud.peers.overlay.zone_index import ZoneIndex
from eventcloud.peers.zones.commands import Survey
from eventcloud.wire.codec import Request
from eventcloud.wire.messages.cloud import News, PeerId, PeerInfo, Settings, ZoneId, ZoneInfo
from eventcloud.wire.messages.operating import ZoneStatus
from eventcloud.wire.transport.connection import Target

Transit: TypeAlias = Callable[[PeerId, PeerId], float]
"""How long the next message from one peer to another takes."""


class ZoneLayout:
    """The zones that so many joins leave in an empty cloud. Each is named after its leader."""

    def __init__(self, peers: int, random: Random) -> None:
        tiling: list[tuple[Cut, ...]] = [()]
        while len(tiling) < peers:  # a newcomer halves one of the largest zones
            depth = len(tiling[0])
            cuts = tiling.pop(random.randrange(sum(len(each) == depth for each in tiling)))
            cut = default_cut(cuts)
            tiling += (*cuts, cut.opposite()), (*cuts, cut)
        self.zones: dict[ZoneId, ZoneInfo] = {}
        index = ZoneIndex()
        for number, cuts in enumerate(tiling):
            name = f"peer-{number}"
            zone = ZoneInfo(name, box_of(cuts), cuts, len(cuts) + 1, 1, 1, name, name, (name,))
            self.zones[name] = zone
            index.add(zone)
        self.neighbours = {
            name: sorted({each.id for side in zone.box.shell() for each in index.overlapping(side)})
            for name, zone in self.zones.items()
        }

    def replicated(self, replicas: int) -> dict[ZoneId, ZoneInfo]:
        """Each zone is copied to those of its neighbours that hold least."""
        zones, held = {}, Counter[PeerId]()
        for name, zone in self.zones.items():
            others = sorted(self.neighbours[name], key=held.__getitem__)[: replicas - 1]
            held.update(others)
            zones[name] = replace(zone, replicas=(name, *others))
        return zones

    def directories(self, replicas: int, max_shortcuts: int) -> dict[PeerId, Directory]:
        """Each has what gossip settles on: the zones that it holds, and their neighbours."""
        zones = self.replicated(replicas)
        peers = {name: PeerInfo(name, f"{name}:1", 1, key=_key_of(name)) for name in zones}
        directories = {name: Directory(peer, max_shortcuts) for name, peer in peers.items()}
        for name, zone in zones.items():
            around = [zone, *(zones[each] for each in self.neighbours[name])]
            news = News(around, [peers[peer] for each in around for peer in each.replicas])
            for peer_id in zone.replicas:
                directories[peer_id].host(zone)
                directories[peer_id].learn(news)
        return directories


def secret_of(peer: PeerId) -> bytes:
    """A peer's private key, made from its name."""
    return sha256(peer.encode()).digest()


def _key_of(peer: PeerId) -> bytes:
    return Ed25519PrivateKey.from_private_bytes(secret_of(peer)).public_key().public_bytes_raw()


class Mesh:
    """The routers of a layout, which call one another after the delay that `transit` gives."""

    def __init__(self, layout: ZoneLayout, *, replicas: int = 1, max_shortcuts: int = 0) -> None:
        self.lookup_calls = 0
        self.contacted: set[PeerId] = set()
        self.transit: Transit = lambda *_: 0.0
        self.routers: dict[PeerId, Router] = {}
        self.gossips: dict[PeerId, Gossip] = {}
        self.tasks: trio.Nursery | None = None
        for name, directory in layout.directories(replicas, max_shortcuts).items():
            router = self.routers[name] = Router(directory, cast(PeerLinks, _BareLinks(self, name)))
            router.locator.routing_policy = partial(Routing.current, directory)

    def newcomer(self, name: PeerId, introduced: PeerId) -> Router:
        """A peer without a zone, which a tracker has told of one other."""
        directory = Directory(PeerInfo(name, f"{name}:1", 1), PeerConfig().max_shortcuts)
        directory.learn_peer(self.routers[introduced].directory.me)
        return Router(directory, cast(PeerLinks, _BareLinks(self, name)))

    def use(self, component: str) -> None:
        """Chooses the routing component, as `eventcloud control` would."""
        control = json.dumps({Routing.role: {"use": component}})
        for router in self.routers.values():
            router.directory.settings = Settings(control=control)

    def start_gossip(self, tasks: trio.Nursery, random: Random) -> None:
        self.tasks = tasks
        self.gossips = {name: Gossip(router, random) for name, router in self.routers.items()}
        for gossip in self.gossips.values():
            tasks.start_soon(gossip.run)


@dataclass(eq=False)
class _BareLinks:
    """Stands in for `PeerLinks` where connections never break."""

    mesh: Mesh
    me: PeerId

    async def call(self, peer: PeerId, request: Request[Any], _: Target | None = None) -> object:
        if peer == self.me:
            return None
        self.mesh.contacted.add(peer)
        self.mesh.lookup_calls += isinstance(request, Locate)
        await trio.sleep(self.mesh.transit(self.me, peer))
        router, reply = self.mesh.routers[peer], cast(object, None)
        if isinstance(request, Locate):
            reply = await router.locator.locate(request)
        elif isinstance(request, Survey):
            news = router.directory.news([router.directory.hosted[peer]])
            reply = ZoneStatus(news.zones[0], 0, True, news.peers, router.directory.settings)
        await trio.sleep(self.mesh.transit(peer, self.me))
        return reply

    def tell(self, peer: PeerId, message: Request[None]) -> None:
        async def carry(message: GossipMessage) -> None:
            await trio.sleep(self.mesh.transit(self.me, peer))
            self.mesh.gossips[peer].hear(self.me, message)

        if self.mesh.tasks and isinstance(message, GossipMessage):
            self.mesh.tasks.start_soon(carry, message)

    def is_up(self, _: PeerId) -> bool:
        return True

    def is_suspect(self, _: PeerId) -> bool:
        return False

    def unreachable(self) -> tuple[PeerId, ...]:
        return ()

    def on_gossip(self, *_: object) -> None:
        pass

    def close_idle(self, _: float) -> None:
        pass
