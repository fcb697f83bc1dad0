"""What the entry peer does with requests for the set-up, and for the documents in it."""

from collections.abc import Collection
from contextlib import suppress
from difflib import get_close_matches
from hashlib import blake2b
from typing import Any

import trio
from msgspec.structs import replace

from eventcloud.errors import (
    InputError,
    QueryError,
    StorageError,
    UnavailableError,
    UnsupportedError,
)
from eventcloud.geometry.boxes import WHOLE_SPACE
from eventcloud.peers.access.rights import ANY_RIGHT
from eventcloud.peers.dispatch import serves
from eventcloud.peers.entry import EntryService
from eventcloud.peers.overlay.router import Router
from eventcloud.peers.query.fetching import fetch
from eventcloud.peers.setup.cache import setup_of
from eventcloud.peers.setup.commands import PLACE, SetupInForce
from eventcloud.rdf.faults import excerpt
from eventcloud.sparql.steps import Fetch
from eventcloud.wire.codec import Request
from eventcloud.wire.messages import setup as messages
from eventcloud.wire.messages.setup import GetDocument, GetSetup, StoredSetup
from eventcloud.wire.transport.connection import Connection

_ASKING_S = 2.0
_FETCHED_FOR_S = 600.0
_FETCHED_BYTES = messages.MOST_SETUP_BYTES
_ACCEPTED = "application/ld+json, application/json"


class SetupEntry(EntryService):
    def __init__(self, router: Router, allowed_hosts: Collection[str]) -> None:
        super().__init__(router)
        self._allowed_hosts = allowed_hosts
        self._fetched: dict[str, tuple[float, str]] = {}
        """By URL, each with the time until which it is kept."""
        self._away_until = 0.0

    async def _in_force(self) -> str:
        """While the set-up's zone is away, nobody can change it, and gossip has told the last."""
        if trio.current_time() >= self._away_until:
            with trio.move_on_after(_ASKING_S), suppress(UnavailableError):
                return await self.router.ask_at(PLACE, SetupInForce())
            self._away_until = trio.current_time() + 2 * _ASKING_S
        return self.router.directory.settings.setup

    @serves(GetSetup, rights=["admin"])
    async def _get(self, request: GetSetup, _: Connection) -> StoredSetup:
        digest = await self._in_force()
        if digest == request.known:
            return StoredSetup(digest, None)
        try:
            loaded = await setup_of(self.router, digest)
        except StorageError:
            return StoredSetup(digest, None)
        return StoredSetup(loaded.digest, loaded.packed)

    @serves(messages.ChangeSetup, rights=["admin"])
    @serves(messages.ReportBridges, rights=["admin"])
    @serves(messages.GetBridgeReports, rights=["admin"])
    async def _to_the_origin(self, request: Request[Any], _: Connection) -> object:
        return await self.router.ask(WHOLE_SPACE.low, request)

    @serves(GetDocument, rights=ANY_RIGHT)
    async def _document(self, request: GetDocument, _: Connection) -> tuple[str, str | None]:
        setup = (await setup_of(self.router, await self._in_force())).setup
        if request.kind == "context":
            stored = {url.rstrip("/"): text for url, text in setup.contexts.items()}
            text = stored.get(request.name.rstrip("/")) or await self._fetch(request.name)
        elif not (text := setup.templates.get(request.name, "")):
            meant = get_close_matches(request.name[:300], setup.templates, 1)
            advice = f"did you mean {meant[0]!r}?" if meant else "`eventcloud apply` stores them"
            raise InputError(f"the cloud has no template '{excerpt(request.name)}'; {advice}")
        digest = blake2b(text.encode(), digest_size=16).hexdigest()
        return digest, None if digest == request.known else text

    async def _fetch(self, url: str) -> str:
        until, text = self._fetched.get(url, (0.0, ""))
        if text and trio.current_time() < until:
            return text
        limits = replace(self.router.directory.settings.limits, publication_bytes=_FETCHED_BYTES)
        try:
            fetched = await fetch(Fetch(url, accept=_ACCEPTED), self._allowed_hosts, limits)
            text = fetched.body.decode("utf-8-sig")
        except (QueryError, UnicodeError) as error:
            raise UnsupportedError(
                f"the cloud does not store it, and {excerpt(str(error), 400)}"
            ) from None
        if sum(len(each) for _, each in self._fetched.values()) > _FETCHED_BYTES:
            self._fetched.clear()
        self._fetched[url] = trio.current_time() + _FETCHED_FOR_S, text
        return text
