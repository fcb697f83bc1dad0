"""Changes to the cloud's settings, made one at a time by the owner of the space's origin.

Zones keep whichever settings have the later revision, whole. So of two changes that began from the
same revision, one would be lost.
"""

from typing import Any

import trio
from msgspec.structs import replace

from eventcloud.geometry.boxes import WHOLE_SPACE
from eventcloud.peers.control.choices import chosen_anew, listing
from eventcloud.peers.control.settings import changed_settings
from eventcloud.peers.dispatch import serves
from eventcloud.peers.overlay.payloads import region
from eventcloud.peers.overlay.router import Router
from eventcloud.peers.overlay.survey import survey
from eventcloud.peers.zones.commands import Configure
from eventcloud.peers.zones.leadership import LeaderService, Leadership
from eventcloud.wire.messages.cloud import Settings
from eventcloud.wire.messages.operating import ChangeSettings, Control


async def latest_settings(router: Router) -> Settings:
    await survey(router)
    return router.directory.settings


async def change_settings(router: Router, request: ChangeSettings) -> Settings:
    settings = await latest_settings(router)
    if request.changes:
        changed_settings(settings, request.changes)  # a bad one is refused even in an outage
        router.directory.learn_settings(settings := await router.ask(WHOLE_SPACE.low, request))
    return settings


async def control(router: Router, request: Control) -> list[dict[str, Any]]:
    chosen = (await latest_settings(router)).control
    if request.role is not None:
        chosen_anew(chosen, request.role, request.use, request.changes)  # likewise
        if request.use or request.changes:
            await router.ask(WHOLE_SPACE.low, request)
            chosen = (await latest_settings(router)).control
    return [each for each in listing(chosen) if request.role in (None, each["role"])]


class SettingsService(LeaderService):
    def __init__(self, leadership: Leadership) -> None:
        super().__init__(leadership)
        self._turn = trio.Lock()

    @serves(ChangeSettings)
    async def _change(self, request: ChangeSettings) -> Settings:
        async with self._turn:
            return await self._spread(await latest_settings(self.router), request.changes)

    @serves(Control)
    async def _choose(self, request: Control) -> list[dict[str, Any]]:
        async with self._turn:
            before = await latest_settings(self.router)
            anew = chosen_anew(before.control, request.role or "", request.use, request.changes)
            return listing((await self._spread(before, {"control": anew})).control)

    async def _spread(self, before: Settings, changes: dict[str, Any]) -> Settings:
        revision = before.revision[0] + 1, self.router.directory.me.id
        settings = replace(changed_settings(before, changes), revision=revision)
        await self.router.scatter(region(), lambda *_: Configure(settings))
        self.router.directory.learn_settings(settings)
        return settings
