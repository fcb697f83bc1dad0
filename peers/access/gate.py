"""The gate: checks the token of each client request, for as long as the request runs.

A connection's token was verified when the connection was made, but it may be revoked or expire at
any moment. Revocations are part of the settings, which every zone logs and every peer hears.
"""

from collections.abc import Awaitable, Callable
from functools import lru_cache
from math import inf
from typing import Any, NoReturn

import trio
from msgspec.structs import replace

from eventcloud.errors import AuthenticationError
from eventcloud.peers.access.rights import check_rights
from eventcloud.peers.overlay.router import Router
from eventcloud.peers.overlay.survey import sample
from eventcloud.wire.codec import Request
from eventcloud.wire.security.tokens import Grant
from eventcloud.wire.transport.network import Environment

_Answer = Callable[[Request[Any]], Awaitable[object]]


class Gate:
    """Admits clients' requests, and cancels those whose token is revoked or expires."""

    def __init__(self, router: Router, environment: Environment) -> None:
        self._router = router
        self._environment = environment
        self._calls: dict[trio.CancelScope, Grant] = {}
        self._is_informed = False
        self._informing = trio.Lock()

    async def run(self) -> NoReturn:
        """Cancels the calls under way whose token is revoked."""
        directory = self._router.directory
        while True:
            listed = directory.settings.revoked
            await directory.changed.until(lambda: directory.settings.revoked != listed)  # noqa: B023
            for scope, grant in self._calls.items():
                if self._is_revoked(grant):
                    scope.cancel()

    async def admit(self, grant: Grant | None, request: Request[Any], answer: _Answer) -> object:
        """Checks the request, and runs `answer` on it for as long as the token is valid.

        Zones trust a request's `grant`, so whatever the client put there is overwritten.
        """
        if getattr(request, "grant", grant) is not grant:
            request = replace(request, grant=grant)
        if grant is None:
            return await answer(request)
        if not self._is_informed:
            await self._catch_up()
        if not self.is_invalid(grant):
            check_rights(grant, request)
            with trio.move_on_after(max(0, self._left_s(grant))) as scope:
                self._calls[scope] = grant
                try:
                    return await answer(request)
                finally:
                    del self._calls[scope]
        raise AuthenticationError(grant.rejection_text(self._is_revoked(grant)))

    def is_invalid(self, grant: Grant | None) -> bool:
        """Whether the token has been revoked, or has expired."""
        return grant is not None and (self._is_revoked(grant) or self._left_s(grant) <= 0)

    def _left_s(self, grant: Grant) -> float:
        end_ms = inf if grant.expires_ms is None else grant.expires_ms
        return (end_ms - self._environment.now_ms()) / 1000

    def _is_revoked(self, grant: Grant) -> bool:
        return grant.id in _ids_in(self._router.directory.settings.revoked)

    async def _catch_up(self) -> None:
        """A peer that has just started may have missed a revocation, so it asks some zones."""
        async with self._informing:
            if not self._is_informed:
                zones = await sample(self._router, self._environment.random)
                self._is_informed = any(each.quads is not None for each in zones)


@lru_cache(maxsize=4)
def _ids_in(listed: str) -> frozenset[str]:
    return frozenset(listed.split())
