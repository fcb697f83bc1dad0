"""Revoking tokens. The list only grows, and copies of it are merged, so none is ever lost."""

from contextlib import suppress

import trio
from msgspec.structs import replace

from eventcloud.errors import InputError, LimitError
from eventcloud.peers.commands import Configure
from eventcloud.peers.overlay.cargo import region
from eventcloud.peers.overlay.router import Router
from eventcloud.peers.overlay.survey import survey
from eventcloud.wire.cloud import PeerId, Settings
from eventcloud.wire.codec import Request
from eventcloud.wire.handshake import ConnectionLostError
from eventcloud.wire.requests import Revoke
from eventcloud.wire.waiting import task_group

_MOST_REVOKED = 10_000
_LONGEST_ID = 64
_TELLING_S = 1.5


class LearnSettings(Request[None], frozen=True):
    settings: Settings


async def revoke(router: Router, request: Revoke) -> list[str]:
    """Returns once every zone has logged it, and every peer in reach acts on it."""
    for token_id in request.token_ids:
        if not (len(token_id) <= _LONGEST_ID and token_id.isascii() and token_id.isalnum()):
            raise InputError("a token's id is a short run of letters and digits")
    directory = router.directory
    await survey(router)  # learns the latest settings, and where the peers are
    if request.token_ids:
        before = directory.settings
        settings = before.merged(replace(before, revoked=" ".join(request.token_ids)))
        if len(settings.revoked.split()) > _MOST_REVOKED:
            raise LimitError(f"at most {_MOST_REVOKED} tokens can be revoked; make new keys")
        # The peers first: a zone that is down must not keep the token alive.
        directory.learn_settings(settings)
        async with task_group() as tasks:
            for peer in directory.peers:
                tasks.start_soon(_tell, router, peer, settings)
        await router.scatter(region(), lambda *_: Configure(settings))
    return directory.settings.revoked.split()


async def _tell(router: Router, peer: PeerId, settings: Settings) -> None:
    """One that is out of reach hears it by gossip as soon as it is back."""
    with trio.move_on_after(_TELLING_S), suppress(ConnectionLostError):
        await router.links.call(peer, LearnSettings(settings))
