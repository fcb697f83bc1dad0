"""What the entry peer does with requests about the cloud itself, most of them an operator's."""

from eventcloud.peers.access.revocation import revoke
from eventcloud.peers.access.rights import ANY_RIGHT
from eventcloud.peers.control import health, settings_service
from eventcloud.peers.control.membership import leaving
from eventcloud.peers.control.membership.recovery import Recovery
from eventcloud.peers.dispatch import serves
from eventcloud.peers.entry import EntryService
from eventcloud.peers.overlay.router import Router
from eventcloud.wire.messages.operating import (
    ChangeSettings,
    CheckToken,
    Control,
    GetContext,
    GetStatus,
    Leave,
    Recover,
    Revoke,
)
from eventcloud.wire.security.tokens import Grant
from eventcloud.wire.transport.connection import Connection


class ControlEntry(EntryService):
    """Reports the cloud's status and settings, and starts what an operator asks for."""

    def __init__(self, router: Router, cloud: str, recovery: Recovery) -> None:
        super().__init__(router)
        self._cloud = cloud
        self._recovery = recovery

    @serves(CheckToken, rights=ANY_RIGHT)
    async def _check_token(self, _: CheckToken, connection: Connection) -> Grant | None:
        return connection.grant

    @serves(GetContext, rights=ANY_RIGHT)
    async def _context(self, *_: object) -> str:
        return (await settings_service.latest_settings(self.router)).context

    @serves(GetStatus, rights=["read"])
    async def _status(self, _: GetStatus, connection: Connection) -> object:
        return await health.status(self.router, self._cloud, connection.grant)

    @serves(ChangeSettings, rights=["admin"])
    async def _change_settings(self, request: ChangeSettings, _: Connection) -> object:
        return await settings_service.change_settings(self.router, request)

    @serves(Control, rights=["admin"])
    async def _control(self, request: Control, _: Connection) -> object:
        return await settings_service.control(self.router, request)

    @serves(Revoke, rights=["admin"])
    async def _revoke(self, request: Revoke, _: Connection) -> object:
        return await revoke(self.router, request)

    @serves(Leave, rights=["admin"])
    async def _leave(self, request: Leave, _: Connection) -> None:
        await leaving.leave(self.router, self._cloud, request)

    @serves(Recover, rights=["admin"])
    async def _recover(self, request: Recover, _: Connection) -> object:
        return await self._recovery.recover(request)
