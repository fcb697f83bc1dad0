"""Changes the cloud's settings, one change at a time.

Every zone logs a copy of the settings, and keeps whichever has the later revision, whole. So of two
changes that began from the same revision, one would be lost. They are therefore all sent to one
place, the leader of the zone at the origin of the space, which makes them in turn.
"""

from typing import Any

import trio
from msgspec.structs import replace

from eventcloud.errors import ConflictError
from eventcloud.geometry.boxes import WHOLE_SPACE
from eventcloud.peers.access.rights import ANY_RIGHT
from eventcloud.peers.control.choices import changed_choices, listing
from eventcloud.peers.control.settings import changed_settings
from eventcloud.peers.dispatch import serves
from eventcloud.peers.entry import EntryService
from eventcloud.peers.overlay.payloads import region
from eventcloud.peers.overlay.router import Router
from eventcloud.peers.overlay.survey import survey
from eventcloud.peers.setup.cache import LoadedSetup
from eventcloud.peers.setup.commands import PLACE, StoreSetup
from eventcloud.peers.zones.commands import Configure
from eventcloud.peers.zones.leadership import LeaderService, Leadership
from eventcloud.wire.messages.cloud import Settings
from eventcloud.wire.messages.operating import ChangeSettings, Control, GetContext
from eventcloud.wire.messages.setup import ChangeSetup, digest_of_setup


async def latest_settings(router: Router) -> Settings:
    """The newest settings that any zone in reach has."""
    await survey(router)
    return router.directory.settings


class SettingsEntry(EntryService):
    """Reads the settings, and sends changes to them on to `SettingsService`."""

    @serves(GetContext, rights=ANY_RIGHT)
    async def _context(self, *_: object) -> str:
        return (await latest_settings(self.router)).context

    @serves(ChangeSettings, rights=["admin"])
    async def _change(self, request: ChangeSettings, _: object) -> Settings:
        """Has the changes made, if there are any, and returns the settings."""
        settings = await latest_settings(self.router)
        if request.changes:
            changed = changed_settings(settings, request.changes)  # refused even in an outage
            if request.dry_run:
                return changed
            settings = await self.router.ask(WHOLE_SPACE.low, request)
            self.router.directory.learn_settings(settings)
        return settings

    @serves(Control, rights=["admin"])
    async def _choose(self, request: Control, _: object) -> list[dict[str, Any]]:
        """Has a role's choice changed, if asked to, and lists the roles."""
        chosen = (await latest_settings(self.router)).control
        if request.role is not None:
            changed_choices(chosen, request.role, request.use, request.changes)  # likewise
            if request.use or request.changes:
                await self.router.ask(WHOLE_SPACE.low, request)
                chosen = (await latest_settings(self.router)).control
        return [each for each in listing(chosen) if request.role in (None, each["role"])]


class SettingsService(LeaderService):
    """Makes changes to the settings, and has every zone log them. Runs on a zone's leader."""

    def __init__(self, leadership: Leadership) -> None:
        super().__init__(leadership)
        self._turn = trio.Lock()

    @serves(ChangeSettings)
    async def _change(self, request: ChangeSettings) -> Settings:
        async with self._turn:
            before = await latest_settings(self.router)
            return await self._spread(changed_settings(before, request.changes))

    @serves(Control)
    async def _choose(self, request: Control) -> list[dict[str, Any]]:
        async with self._turn:
            before = await latest_settings(self.router)
            text = changed_choices(before.control, request.role or "", request.use, request.changes)
            return listing(
                (await self._spread(changed_settings(before, {"control": text}))).control
            )

    @serves(ChangeSetup)
    async def _change_setup(self, request: ChangeSetup) -> None:
        """It takes effect with the settings that name it. Bad shapes would stop their sources."""
        loaded = LoadedSetup(digest_of_setup(request.packed), request.packed)
        validated = tuple({p: None for n in loaded.shapes for p in loaded.setup.shapes[n].sources})
        async with self._turn:
            before = await latest_settings(self.router)
            if before.setup not in (request.before, loaded.digest):
                raise ConflictError("someone else has changed the set-up meanwhile; apply it again")
            await self.router.ask_at(PLACE, StoreSetup(request.packed, before.setup))
            await self._spread(replace(before, setup=loaded.digest, validated=validated))

    async def _spread(self, changed: Settings) -> Settings:
        settings = replace(changed, revision=(changed.revision[0] + 1, self.router.directory.me.id))
        await self.router.scatter(region(), lambda *_: Configure(settings))
        self.router.directory.learn_settings(settings)
        return settings
