"""What an operator asks of the cloud as a whole: its status, and a peer's leave."""

from contextlib import suppress

import trio
from msgspec.structs import replace

from eventcloud.errors import InputError, ProtocolError, UnavailableError
from eventcloud.peers.access.graphs import Prefixes, prefixes_of
from eventcloud.peers.access.rights import is_operator
from eventcloud.peers.commands import CountZone
from eventcloud.peers.control.load import AskLoad
from eventcloud.peers.overlay.cargo import region
from eventcloud.peers.overlay.router import Router
from eventcloud.peers.overlay.survey import survey
from eventcloud.rdf.terms import ANY_QUAD
from eventcloud.space.boxes import Box
from eventcloud.wire.cloud import PeerId, PeerInfo
from eventcloud.wire.codec import Request
from eventcloud.wire.handshake import ConnectionLostError
from eventcloud.wire.load import LoadReport
from eventcloud.wire.requests import CloudStatus, Leave, ZoneStatus
from eventcloud.wire.tokens import Grant
from eventcloud.wire.waiting import task_group

_PROBE_S = 1.5
LOOK_EVERY_S = 0.2


class BeginLeaving(Request[None], frozen=True):
    pass


async def status(router: Router, cloud: str, grant: Grant | None = None) -> CloudStatus:
    zones = await survey(router)
    if not is_operator(grant):  # expiry rules name graphs and sources
        zones = [replace(z, settings=replace(z.settings, expiry=(), revoked="")) for z in zones]
    if prefixes := prefixes_of(grant):
        zones = await _counted_under(router, zones, prefixes)
    named = {peer for each in zones for peer in each.zone.peers}
    known = dict(router.directory.peers)
    up = await _probe(router, list(known))
    peers = [(known[peer], peer in up) for peer in known if peer in named or peer in up]
    homes = [each.zone.home for each in zones]
    enough = min(router.directory.settings.replicas, len(peers))
    needed = {peer for each in zones for peer in each.zone.members if peer not in each.resting}
    healthy = all(each.settled and len(each.zone.replicas) == enough for each in zones) and all(
        (is_up or peer.id not in needed) and not peer.leaving and homes.count(peer.id) == 1
        for peer, is_up in peers
    )
    peers.sort(key=lambda each: each[0].address)
    loads = () if prefixes else tuple(filter(None, up.values()))  # they count every graph's quads
    return CloudStatus(cloud, healthy, zones, peers, loads, tuple(router.directory.barred.values()))


async def _counted_under(
    router: Router, zones: list[ZoneStatus], prefixes: Prefixes
) -> list[ZoneStatus]:
    counts: dict[Box, int] = {}
    with suppress(UnavailableError):
        await router.scatter(
            region(*(each.zone.box for each in zones if each.quads is not None)),
            lambda *_: CountZone([ANY_QUAD], None, [None], graph_prefixes=prefixes),
            lambda zone, _, found: counts.update({zone.box: found[0]}),
        )
    return [replace(each, quads=counts.get(each.zone.box)) for each in zones]


async def _probe(router: Router, peers: list[PeerId]) -> dict[PeerId, LoadReport | None]:
    """Those that are up, each with its load if it tells it."""
    up: dict[PeerId, LoadReport | None] = {}

    async def probe(peer: PeerId) -> None:
        with trio.move_on_after(_PROBE_S), suppress(ConnectionLostError):
            try:
                up[peer] = await router.links.call(peer, AskLoad())
            except ProtocolError:  # an earlier release
                up[peer] = None

    async with task_group() as tasks:
        for peer in peers:
            tasks.start_soon(probe, peer)
    return up


async def leave(router: Router, cloud: str, request: Leave) -> None:
    """Marks the peer as leaving, even if it is down, and waits until no zone names it."""
    peers = (await status(router, cloud)).peers
    leaver = next((peer for peer, _ in peers if peer.id == request.peer), None)
    if leaver is None:
        return
    if not any(is_up and not peer.leaving for peer, is_up in peers if peer is not leaver):
        raise InputError(f"peer {leaver.id} cannot leave: no other peer could take its data")
    while True:
        # Each time round, since a peer that restarts meanwhile may not have saved the mark.
        await _mark_leaving(router, router.directory.peers.get(leaver.id, leaver))
        if not await is_named(router, leaver.id):
            return
        await trio.sleep(LOOK_EVERY_S)


async def _mark_leaving(router: Router, peer: PeerInfo) -> None:
    try:
        await router.links.call(peer.id, BeginLeaving())
    except ConnectionLostError:
        if not peer.leaving:
            router.directory.learn_peer(replace(peer, revision=peer.revision + 1, leaving=True))


async def is_named(router: Router, peer: PeerId) -> bool:
    """Whether some zone still has the peer as a member, or as its home."""
    naming = [each for each in await survey(router) if peer in each.zone.peers]
    for each in naming:
        if each.quads is None:
            raise UnavailableError(f"zone {each.zone.id} has no majority to release {peer}")
    return bool(naming)
