"""A peer's part in keeping revoked certificates, and those of evicted peers, out of the cloud.

The TLS layer does the refusing. Here it is told what the cloud's settings list.
"""

import logging
from contextlib import suppress
from typing import NoReturn

import trio

from eventcloud.errors import AuthenticationError, UnavailableError
from eventcloud.peers.access.revocation import add_revocations, peers_of
from eventcloud.peers.overlay.directory import Directory
from eventcloud.peers.overlay.router import Router
from eventcloud.peers.overlay.survey import survey
from eventcloud.waiting import task_group
from eventcloud.wire.messages.cloud import PeerInfo
from eventcloud.wire.security.revocations import RevokedCertificates, keeping_entry
from eventcloud.wire.security.tls import revocations_of
from eventcloud.wire.transport.network import Environment

log = logging.getLogger(__name__)

_RETRY_AFTER_S = 0.5


def check_admitted(me: PeerInfo, revoked: RevokedCertificates) -> None:
    """Raises if this peer's own certificate is revoked."""
    if refusal := revoked.refusal(me.certificate, me.id):
        raise AuthenticationError(
            f"this peer's {refusal}\n"
            "Renew it with `eventcloud keys peer DIR --keys CA --replace`, and start it again."
        )


async def shut_out_revoked(router: Router, environment: Environment) -> None:
    """Keeps the TLS layer's list up to date. Raises once this very peer is on it."""
    directory, revocations = router.directory, revocations_of(environment.network)
    if not directory.me.certificate:
        return
    revocations.evicted = directory.barred
    async with task_group() as tasks:
        tasks.start_soon(_follow_settings, directory, revocations)
        tasks.start_soon(_revoke_for_evictions, router, revocations)
        await revocations.changed.until(
            lambda: revocations.refusal(directory.me.certificate, directory.me.id)
        )
        check_admitted(directory.me, revocations)


async def _follow_settings(directory: Directory, revoked: RevokedCertificates) -> NoReturn:
    while True:
        listed = directory.settings.revoked
        revoked.learn(listed.split())
        await directory.changed.until(lambda: directory.settings.revoked != listed)  # noqa: B023


async def _revoke_for_evictions(router: Router, revoked: RevokedCertificates) -> NoReturn:
    """Revokes the certificates of evicted peers.

    Each peer that signed the verdict does this, so that it is done even if one of them fails.
    """
    directory, done = router.directory, set[str]()

    def due() -> list[PeerInfo]:
        return [
            directory.peers[accused]
            for accused, verdict in directory.barred.items()
            if accused in directory.peers and accused not in done
            if any(each.accuser == directory.me.id for each in verdict.findings)
        ]

    while True:
        await directory.changed.until(due)
        for evicted in due():
            with suppress(UnavailableError):
                if evicted.certificate and not revoked.refusal(evicted.certificate):
                    await add_revocations(router, await _entries_against(router, evicted))
                done.add(evicted.id)
        await trio.sleep(_RETRY_AFTER_S)


async def _entries_against(router: Router, evicted: PeerInfo) -> list[str]:
    """What to add to the list of revocations, to keep the evicted peer out.

    Revoking a shared certificate could end the cloud, so the other peers that use it may keep it.
    """
    zones = await survey(router)
    if any(each.quads is None for each in zones):
        raise UnavailableError("not every zone has said which peers it has")
    sharing = [
        peer
        for peer, known in peers_of(router.directory, zones).items()
        # One that has not said which certificate it has may have this one.
        if known is None or known.certificate in ("", evicted.certificate)
        if peer not in router.directory.barred
    ]
    if sharing:
        log.warning(
            "evicted peer %s shares certificate %s with others, so that admits no new peer; "
            "give each server a new certificate, and then revoke it",
            evicted.id,
            evicted.certificate,
        )
    return [keeping_entry(evicted.certificate, peer) for peer in sharing] or [evicted.certificate]
