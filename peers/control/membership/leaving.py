"""Leaving: takes a peer out of the cloud, when an operator asks for that.

The peer is only marked as leaving. Gossip spreads the mark, and each zone's `ReplicaReconciler`
then moves that peer's replica elsewhere.
"""

import trio
from msgspec.structs import replace

from eventcloud.errors import InputError, UnavailableError
from eventcloud.peers.control.health import status
from eventcloud.peers.overlay.router import Router
from eventcloud.peers.overlay.survey import survey
from eventcloud.wire.codec import Request
from eventcloud.wire.messages.cloud import PeerId, PeerInfo
from eventcloud.wire.messages.operating import Leave
from eventcloud.wire.transport.handshake import ConnectionLostError

LOOK_EVERY_S = 0.2


class BeginLeaving(Request[None], frozen=True):
    """Tells a peer to mark itself as leaving."""

    tag = "BeginLeaving"


async def leave(router: Router, request: Leave) -> None:
    """Marks the peer as leaving, even if it is down, and waits until no zone names it."""
    peers = (await status(router)).peers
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
    """Whether some zone still has the peer as a member, or as its preferred leader."""
    naming = [each for each in await survey(router) if peer in each.zone.peers]
    for each in naming:
        if each.quads is None:
            raise UnavailableError(f"zone {each.zone.id} has no majority to release {peer}")
    return bool(naming)
