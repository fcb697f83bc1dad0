"""Revoking tokens and certificates, by adding their ids to a list in the cloud's settings.

The list only grows, and copies of it are merged, so no revocation is ever lost.
"""

from collections.abc import Collection
from contextlib import suppress

import trio
from msgspec.structs import replace

from eventcloud.errors import InputError, LimitError
from eventcloud.peers.overlay.directory import Directory
from eventcloud.peers.overlay.payloads import region
from eventcloud.peers.overlay.router import Router
from eventcloud.peers.overlay.survey import survey
from eventcloud.peers.zones.commands import Configure
from eventcloud.waiting import task_group
from eventcloud.wire.codec import Request
from eventcloud.wire.messages.cloud import PeerId, PeerInfo, Settings
from eventcloud.wire.messages.operating import Revoke, ZoneStatus
from eventcloud.wire.transport.handshake import ConnectionLostError

_MOST_REVOKED = 10_000
_LONGEST_ID = 64
_TELLING_S = 1.5


class LearnSettings(Request[None], frozen=True):
    """Tells a peer of new settings at once, ahead of gossip."""

    tag = "LearnSettings"
    settings: Settings


async def revoke(router: Router, request: Revoke) -> list[str]:
    """Returns all revoked ids, once every zone has logged these and every peer in reach knows."""
    for id_ in request.ids:
        if not (len(id_) <= _LONGEST_ID and id_.isascii() and id_.isalnum()):
            raise InputError("the id of a token or a certificate is a run of letters and digits")
    directory = router.directory
    zones = await survey(router)  # learns the latest settings, and where the peers are
    if ids := set(request.ids):
        if len(ids.union(directory.settings.revoked.split())) > _MOST_REVOKED:
            raise LimitError(f"at most {_MOST_REVOKED} ids can be revoked; make new keys")
        _check_survival(directory, zones, ids, request.force)
        await add_revocations(router, ids)
    # Leaves out `CERTIFICATE/PEER` entries, which mean nothing where a backup is restored.
    return [entry for entry in directory.settings.revoked.split() if entry.isalnum()]


async def add_revocations(router: Router, entries: Collection[str]) -> None:
    """Tells every known peer of the entries, and then has every zone log them."""
    directory, before = router.directory, router.directory.settings
    settings = before.merged(replace(before, revoked=" ".join(entries)))
    peers = list(directory.peers.values())
    # The peers first: a zone that is down must not keep a token alive. Those that it shuts out
    # come after the others, since this peer may be among them and would stop at once.
    for is_shut_out in False, True:
        async with task_group() as tasks:
            for peer in peers:
                if (peer.certificate in entries) == is_shut_out:
                    tasks.start_soon(_tell, router, peer.id, settings)
    await router.scatter(region(), lambda *_: Configure(settings))


def peers_of(directory: Directory, zones: list[ZoneStatus]) -> dict[PeerId, PeerInfo | None]:
    """The peers that the zones name, each with what is known of it."""
    return {peer: directory.peers.get(peer) for each in zones for peer in each.zone.peers}


def _check_survival(
    directory: Directory, zones: list[ZoneStatus], ids: set[str], force: bool
) -> None:
    """Refuses a revocation that would stop the cloud, since nothing undoes one."""
    peers = peers_of(directory, zones)

    def holders(certificates: set[str]) -> set[PeerId]:
        return {id_ for id_, peer in peers.items() if peer and peer.certificate in certificates}

    gone = holders(set(directory.settings.revoked.split()))
    lost = holders(ids) - gone
    remedy = (
        "Give them new certificates with `eventcloud keys peer DIR --keys CA --replace`, "
        "restart them one at a time, and then revoke the old one"
    )
    if lost and lost | gone == peers.keys():
        raise InputError(f"every peer of the cloud uses that certificate\n{remedy}.")
    for zone in () if force else (each.zone for each in zones if each.quads is not None):
        voters = set(zone.replicas)
        if voters & lost and 2 * len(voters - lost - gone) <= len(voters):
            raise InputError(
                f"zone {zone.id} has no majority without the peers that use that certificate: "
                f"{', '.join(sorted(voters & lost))}\n{remedy}. "
                "Or give --force, and then `recover` the zone."
            )


async def _tell(router: Router, peer: PeerId, settings: Settings) -> None:
    """Tells one peer. If it is out of reach, it hears by gossip as soon as it is back."""
    with trio.move_on_after(_TELLING_S), suppress(ConnectionLostError):
        await router.links.call(peer, LearnSettings(settings))
