"""Leaving: takes a peer out of the cloud, when an operator asks for that.

The peer is only marked as leaving. Gossip spreads the mark, and each zone's `ReplicaReconciler`
then moves that peer's replica elsewhere. Only its own zones are asked whether they are done.
"""

import trio
from msgspec.structs import replace

from eventcloud.errors import InputError, UnavailableError
from eventcloud.geometry.boxes import WHOLE_SPACE, Box
from eventcloud.peers.control.health import probe, status
from eventcloud.peers.overlay.router import Router
from eventcloud.peers.overlay.survey import survey
from eventcloud.wire.codec import Request
from eventcloud.wire.messages.cloud import PeerId, PeerInfo
from eventcloud.wire.messages.operating import Leave
from eventcloud.wire.transport.handshake import ConnectionLostError

LOOK_EVERY_S = 0.2
_HEIRS_ASKED = 8


class BeginLeaving(Request[list[Box]], frozen=True):
    """Tells a peer to mark itself as leaving. Returns the boxes of the zones that name it."""

    tag = "BeginLeaving"


async def find_peer(router: Router, name: str) -> PeerInfo:
    """By its id or its address. Only for one that is not known here are all zones asked."""
    address, directory = name.replace("localhost:", "127.0.0.1:"), router.directory
    known = [each.id for each in directory.peers.values() if address in (each.id, each.address)]
    for peer in await probe(router, known):
        if directory.naming(peer):
            return directory.peers[peer]
    for each, _ in sorted((await status(router)).peers, key=lambda each: not each[1]):
        if address in (each.id, each.address):
            return each
    raise InputError(f"there is no peer {name!r}; `eventcloud status` lists them")


async def leave(router: Router, request: Leave) -> None:
    """Marks the peer as leaving, even if it is down, and waits until no zone names it."""
    directory, leaver = router.directory, request.peer
    boxes = None if leaver in directory.peers else await boxes_naming(router, leaver, [WHOLE_SPACE])
    if boxes == []:
        return
    others = [
        each.id for each in directory.peers.values() if not each.leaving and each.id != leaver
    ]
    if not await probe(router, sorted(others, key=router.links.is_up)[-_HEIRS_ASKED:]):
        raise InputError(f"peer {leaver} cannot leave: no other peer could take its data")
    while True:
        # Each time round, since a peer that restarts meanwhile may not have saved the mark.
        if (own := await _mark_leaving(router, leaver)) is not None:
            boxes = [*(boxes or ()), *own]
        elif boxes is None:  # it is down, and nobody else knows all its zones
            boxes = [WHOLE_SPACE]
        if not (boxes := await boxes_naming(router, leaver, boxes)):
            return
        await trio.sleep(LOOK_EVERY_S)


async def _mark_leaving(router: Router, leaver: PeerId) -> list[Box] | None:
    try:
        return await router.links.call(leaver, BeginLeaving())
    except ConnectionLostError:
        if (peer := router.directory.peers.get(leaver)) and not peer.leaving:
            router.directory.learn_peer(replace(peer, revision=peer.revision + 1, leaving=True))
        return None


async def boxes_naming(router: Router, peer: PeerId, boxes: list[Box]) -> list[Box]:
    """Of the zones that still name the peer, in those boxes or wherever the directory says."""
    known = (zone.box for zone in router.directory.naming(peer))
    naming = [each for each in await survey(router, [*boxes, *known]) if peer in each.zone.peers]
    for each in naming:
        if each.quads is None:
            raise UnavailableError(f"zone {each.zone.id} has no majority to release {peer}")
    return [each.zone.box for each in naming]
