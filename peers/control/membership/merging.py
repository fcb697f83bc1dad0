"""Merging: brings the cloud back to one zone for each peer, after a peer has left or moved.

A zone without a preferred leader is *spare*. If its sibling in the k-d tree is a leaf, the two
merge. Otherwise two leaves inside the sibling merge, which frees a peer; having no zone, that peer
then claims the spare one like any newcomer.

In a merge the upper zone freezes, and sends its records through the lower zone's log, so the two
need no replica in common. The lower one then absorbs them in one command, or refuses if it has
changed meanwhile, and the upper one thaws.
"""

import logging
from functools import partial

import trio

from eventcloud.geometry.boxes import Box, box_of
from eventcloud.peers.overlay.locator import Locate
from eventcloud.peers.overlay.router import keep_trying
from eventcloud.peers.storage import records
from eventcloud.peers.storage.commands import Export
from eventcloud.peers.zones.commands import Absorb, Freeze, StageRecords, Survey, Thaw
from eventcloud.peers.zones.leadership import LeaderService
from eventcloud.waiting import nap
from eventcloud.wire.messages.cloud import ZoneInfo
from eventcloud.wire.messages.records import MERGED

log = logging.getLogger(__name__)

_POLL_S = 0.5
_GRACE_S = 1.5
"""How long a spare zone waits for a peer without one to claim it."""
_RETRY_AFTER_S = 4.0


class MergeService(LeaderService):
    """Starts a merge when its zone is spare, and sends the records of one that is frozen."""

    serves_frozen_zones = True

    async def run(self) -> None:
        if self.leadership.zone.frozen:
            await self.leadership.retry_forever(self._be_absorbed)
            return
        while self.leadership.zone.cuts:
            await nap(_POLL_S)
            if self.leadership.zone.preferred_leader is None:
                await trio.sleep(_GRACE_S)
                if await self.leadership.retry_forever(self._start_merge):
                    await trio.sleep(_RETRY_AFTER_S)

    async def _start_merge(self) -> bool:
        """Asks the upper zone of a suitable pair to freeze.

        Returns whether there was such a pair.
        """
        found = await self.router.gather(lambda _: Survey(), _sibling_box(self.leadership.zone))
        mine, others = self.leadership.zone, [status.zone for status in found]
        if mine.preferred_leader or any(zone.frozen for zone in others):
            return False
        if len(others) == 1:
            lower, upper = (others[0], mine) if mine.cuts[-1].upper else (mine, others[0])
        elif all(zone.preferred_leader for zone in others):
            # The deepest zone's sibling is bound to be a leaf.
            upper = max(others, key=lambda zone: (len(zone.cuts), zone.cuts[-1].upper, zone.id))
            lower = next(zone for zone in others if zone.box.contains(_sibling_box(upper).low))
        else:
            return False  # the spare zones in there go first
        if not upper.cuts or lower.box != _sibling_box(upper):
            return False  # the survey saw a zone from before or after another merge
        freeze = Freeze(lower.epoch, upper.epoch, release_preferred_leader=len(others) > 1)
        await self.router.ask(upper.box.low, freeze)
        return True

    async def _be_absorbed(self) -> None:
        zone, state = self.leadership.zone, self.leadership.replica.state
        point, epoch = _sibling_box(zone).low, state.frozen_for_epoch
        assert epoch is not None
        pages = await self._stage(_sibling_box(zone), epoch)
        absorb = Absorb(epoch, zone, pages, state.settings, state.pins, state.absorbed, state.times)
        if await self.router.ask(point, absorb, keep_trying):
            log.info("zone %s was merged into its sibling", zone.id)
            while True:  # until the news of the merged zone has made this replica obsolete
                await self.router.locator.locate(Locate(point))
                await trio.sleep(_POLL_S)
        await self.leadership.commit(Thaw())

    async def _stage(self, sibling: Box, epoch: int) -> int:
        """Sends all the records to the sibling, and returns how many pages it took.

        Every replica cuts the same pages, so after a failover it does not matter who sent which.
        """
        page = 0
        for kind in MERGED:
            export: Export | None = Export(kind)
            while export:
                found = await self.leadership.read_local(partial(records.export, request=export))
                stage = StageRecords(epoch, page, kind, found.records)
                if not await self.router.ask(sibling.low, stage, keep_trying):
                    return page
                export = Export(kind, found.key) if found.key else None
                page += 1
        return page


def _sibling_box(zone: ZoneInfo) -> Box:
    return box_of((*zone.cuts[:-1], zone.cuts[-1].opposite()))
