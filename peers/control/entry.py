"""What the entry peer does with requests about the cloud itself, most of them an operator's.

Those about its settings are in `settings_service`.
"""

from eventcloud.peers.access.revocation import revoke
from eventcloud.peers.access.rights import ANY_RIGHT
from eventcloud.peers.control import health
from eventcloud.peers.control.membership import leaving
from eventcloud.peers.control.membership.recovery import Recovery
from eventcloud.peers.dispatch import serves
from eventcloud.peers.entry import EntryService
from eventcloud.peers.overlay.router import Router
from eventcloud.wire.messages.operating import (
    CheckToken,
    FindPeer,
    GetStatus,
    Leave,
    Recover,
    Revoke,
)
from eventcloud.wire.security.tokens import Grant
from eventcloud.wire.transport.connection import Connection


class ControlEntry(EntryService):
    """Reports the cloud's status, and starts what an operator asks for."""

    def __init__(self, router: Router, recovery: Recovery) -> None:
        super().__init__(router)
        self._recovery = recovery

    @serves(CheckToken, rights=ANY_RIGHT)
    async def _check_token(self, _: CheckToken, connection: Connection) -> Grant | None:
        return connection.grant

    @serves(GetStatus, rights=["read"])
    async def _status(self, _: GetStatus, connection: Connection) -> object:
        return await health.status(self.router, connection.grant)

    @serves(Revoke, rights=["admin"])
    async def _revoke(self, request: Revoke, _: Connection) -> object:
        return await revoke(self.router, request)

    @serves(FindPeer, rights=["admin"])
    async def _find_peer(self, request: FindPeer, _: Connection) -> object:
        return await leaving.find_peer(self.router, request.name)

    @serves(Leave, rights=["admin"])
    async def _leave(self, request: Leave, _: Connection) -> None:
        await leaving.leave(self.router, request)

    @serves(Recover, rights=["admin"])
    async def _recover(self, request: Recover, _: Connection) -> object:
        return await self._recovery.recover(request)
