"""The owner's duty to keep its zone on the right peers, and in the hands of its home."""

import logging
from collections import Counter

from eventcloud.peers.commands import Claim, Configure, Survey, Vacate
from eventcloud.peers.consensus.log import Membership
from eventcloud.peers.control.placement import Situation, next_membership
from eventcloud.peers.storage.zone_file import check_room
from eventcloud.peers.zones.tenure import Duty, Handlers
from eventcloud.wire.cloud import PeerId
from eventcloud.wire.requests import ZoneStatus
from eventcloud.wire.waiting import nap

log = logging.getLogger(__name__)

_CALM_S = 0.5
_BUSY_S = 1 / 32
_SPLIT_COPIES = 3
_LEARNER_PATIENCE_S = 10.0


class Steward(Duty):
    serves_frozen_zones = True

    def handlers(self) -> Handlers:
        return {Survey: self._survey, Claim: self._claim}

    async def run(self) -> None:
        while True:
            busy = await self.tenure.persist(self._step)
            await nap(_BUSY_S if busy else _CALM_S)

    async def _step(self) -> bool:
        """Takes one step, if any is needed. Returns whether more are likely to follow."""
        tenure, directory = self.tenure, self.router.directory
        zone, zone_log, me = tenure.zone, tenure.replica.log, directory.me.id
        if not zone.frozen and tenure.settings.merged(directory.settings) != tenure.settings:
            await tenure.commit(Configure(directory.settings))
        if (
            not zone.frozen
            and zone.home
            and (self._is_gone(zone.home) or self._is_leaving(zone.home))
        ):
            await tenure.commit(Vacate(zone.home))
            return True
        now = self._situation()
        membership, ready = next_membership(now), now.in_step.intersection(now.membership.voters)
        if zone.home and zone.home != me and zone.home in ready:
            zone_log.hand_over(zone.home)
        elif membership and me not in membership.voters:  # only a follower can be removed
            heirs = ready.intersection(membership.voters)
            zone_log.hand_over(min(heirs, key=lambda peer: (peer in now.leaving, peer)))
        elif membership:
            zone_log.change_membership(membership)
        else:
            return any(map(self.router.links.is_up, set(now.membership.members) - now.in_step))
        return True

    def _situation(self) -> Situation:
        directory, links, zone_log = (
            self.router.directory,
            self.router.links,
            self.tenure.replica.log,
        )
        membership: Membership = zone_log.membership[1]
        members = membership.members
        stalled = {p for p in membership.learners if links.silence_s(p) > _LEARNER_PATIENCE_S}
        return Situation(
            membership=membership,
            home=self.tenure.zone.home,
            wanted=self.tenure.settings.replicas,
            in_step=zone_log.in_step(),
            gone=set(filter(self._is_gone, members)) | stalled,
            leaving=set(filter(self._is_leaving, members)),
            candidates=[
                peer.id
                for peer in directory.peers.values()
                if peer.id not in members and not peer.leaving and links.is_up(peer.id)
            ],
            hosts={peer.id: peer.host for peer in directory.peers.values()},
            loads=Counter(peer for zone in directory.zones.values() for peer in zone.members),
        )

    def _is_leaving(self, peer: PeerId) -> bool:
        """One that lost its disk comes back under a new id, so its old self is as good as left."""
        links, peers = self.router.links, self.router.directory.peers
        known = peers.get(peer)
        if known is None or links.is_up(peer):
            return known is not None and known.leaving
        successors = (each for each in peers.values() if each.address == known.address)
        return known.leaving or any(links.is_up(each.id) for each in successors)

    def _is_gone(self, peer: PeerId) -> bool:
        links = self.router.links
        away_s = 0 if links.is_up(peer) else links.silence_s(peer)
        return away_s > self.tenure.settings.rebuild_after_s

    async def _claim(self, claim: Claim) -> bool:
        if claim.home:  # once logged, a split has to be carried out on every replica
            file = self.tenure.replica.file
            await check_room(file.disk, _SPLIT_COPIES * await file.size_bytes(), "splitting a zone")
        return await self.tenure.commit(claim)

    async def _survey(self, _: Survey) -> ZoneStatus:
        await self.tenure.confirm()
        zone, now = self.tenure.zone, self._situation()
        settled = (
            zone.owner == zone.home
            and not zone.frozen
            and now.membership == Membership(zone.replicas)
            and now.in_step == set(now.staying) == set(zone.replicas)
            and next_membership(now) is None
        )
        peers = self.router.directory.news([zone]).peers
        return ZoneStatus(
            zone, self.tenure.replica.state.quads, settled, peers, self.tenure.settings
        )
