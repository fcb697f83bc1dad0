"""Keeps a zone's replicas on the right peers, and its leadership with its preferred leader.

It runs on the zone's leader. Like a Kubernetes controller it keeps no plan: again and again it
looks at how things are, and takes one step towards how they should be. So a new leader simply
carries on. Which peers are right is decided by `policy`.
"""

import logging
from collections import Counter

import trio
from msgspec.structs import replace

from eventcloud.errors import InputError
from eventcloud.geometry.points import AXES, SIDE, coordinate
from eventcloud.peers.control.placement.policy import Placement, Situation, next_membership
from eventcloud.peers.dispatch import serves
from eventcloud.peers.quads.tables.scans import count_all
from eventcloud.peers.storage.zone_file import check_room
from eventcloud.peers.zones.commands import ClaimZone, Configure, Survey, Vacate
from eventcloud.peers.zones.leadership import LeaderService, Leadership
from eventcloud.waiting import nap
from eventcloud.wire.messages.cloud import PeerId
from eventcloud.wire.messages.operating import ZoneStatus

log = logging.getLogger(__name__)

_CALM_S = 0.5
_BUSY_S = 1 / 32
_SPLIT_COPIES = 3
_LEARNER_TIMEOUT_S = 10.0


class ReplicaReconciler(LeaderService):
    """Changes the zone's Raft membership and leader. It also answers surveys and claims."""

    serves_frozen_zones = True

    def __init__(self, leadership: Leadership) -> None:
        super().__init__(leadership)
        self._loads = Counter[PeerId]()
        self._calm_since = trio.current_time()

    async def run(self) -> None:
        while True:
            busy = await self.leadership.retry_forever(self._step)
            await nap(_BUSY_S if busy else _CALM_S)

    async def _step(self) -> bool:
        """Takes one step, if any is needed. Returns whether more are likely to follow."""
        leadership, directory = self.leadership, self.router.directory
        zone, zone_log, me = leadership.zone, leadership.replica.log, directory.me.id
        if len(zone.replicas) > directory.settings.most_copies:
            directory.learn_settings(replace(directory.settings, most_copies=len(zone.replicas)))
        preferred, settings = zone.preferred_leader, leadership.settings
        if not zone.frozen:
            if settings.merged(directory.settings) != settings:
                await leadership.commit(Configure(directory.settings))
            if preferred and (self._is_gone(preferred) or self._is_leaving(preferred)):
                await leadership.commit(Vacate(preferred))
                return True
        now, placement = self._situation(), Placement.current(directory)
        membership = next_membership(now, placement)
        schedule = placement.schedule(now) if placement else None
        ready = now.in_sync.intersection(now.membership.voters)
        may_lead = preferred in ready and (not schedule or preferred in schedule.voters)
        if preferred and preferred != me and may_lead:
            zone_log.transfer_leadership(preferred)
        elif membership and me not in membership.voters:  # only a follower can be removed
            successors = ready.intersection(membership.voters)
            zone_log.transfer_leadership(min(successors, key=lambda p: (p in now.leaving, p)))
        elif membership:
            zone_log.change_membership(membership)
        else:
            return any(map(self.router.links.is_up, set(now.membership.members) - now.in_sync))
        return True

    def _situation(self) -> Situation:
        """Gathers what the placement policy needs to know, from the log and the directory."""
        directory, links, zone = self.router.directory, self.router.links, self.leadership.zone
        zone_log = self.leadership.replica.log
        membership, members = zone_log.membership, zone_log.membership.members
        stalled = {
            peer
            for peer in membership.learners
            if links.silence_s(peer) > _LEARNER_TIMEOUT_S and not self._is_expected_back(peer)
        }
        neighbours = (each for each in directory.nearby() if each.box.borders(zone.box))
        loads = Counter(peer for each in directory.zones.values() for peer in each.members)
        # What all members understand may have been logged, so a new one must understand it too.
        logged_schema = min(directory.peers[p].log_schema for p in members if p in directory.peers)
        return Situation(
            membership=membership,
            preferred_leader=zone.preferred_leader,
            wanted=self.leadership.settings.replicas,
            in_sync=zone_log.in_sync(),
            gone=set(filter(self._is_gone, members)) | stalled,
            leaving=set(filter(self._is_leaving, members)),
            candidates=[
                peer.id
                for peer in directory.peers.values()
                if peer.id not in members and not peer.leaving and links.is_up(peer.id)
                if peer.log_schema >= logged_schema
            ],
            hosts={peer.id: peer.host for peer in directory.peers.values()},
            loads=loads,
            away={peer for peer in members if not links.is_up(peer)},
            overdue=set(filter(self._is_overdue, members)),
            neighbours={each.preferred_leader for each in neighbours if each.preferred_leader},
            presence={peer.id: peer.presence for peer in directory.peers.values()},
            time_s=self.leadership.environment.wall_clock(),
            calm_s=self._calm_s(loads),
        )

    def _calm_s(self, loads: Counter[PeerId]) -> float:
        """For how long no replica has moved, slowed by a factor that differs by zone and by time.

        Leaders that pick the same peer at once would both undo it, and at equal paces they would do
        so for ever.
        """
        if loads != self._loads:
            self._loads, self._calm_since = loads, trio.current_time()
        slowness = 1 + coordinate(f"{self.leadership.zone.id} {self._calm_since}") / SIDE
        return (trio.current_time() - self._calm_since) / slowness

    def _is_leaving(self, peer: PeerId) -> bool:
        """Whether a peer is leaving or barred, or has come back under a new id with an empty
        disk."""
        links, peers = self.router.links, self.router.directory.peers
        known = peers.get(peer)
        if peer in self.router.directory.barred:
            return True
        if known is None or links.is_up(peer):
            return known is not None and known.leaving
        successors = (each for each in peers.values() if each.address == known.address)
        return known.leaving or any(links.is_up(each.id) for each in successors)

    def _is_gone(self, peer: PeerId) -> bool:
        """Whether a peer has been away for so long that its replica is to be rebuilt elsewhere."""
        is_on = Placement.current(self.router.directory) is not None
        return is_on and self._is_overdue(peer) and not self._is_expected_back(peer)

    def _is_expected_back(self, peer: PeerId) -> bool:
        directory = self.router.directory
        placement, known = Placement.current(directory), directory.peers.get(peer)
        time_s = self.leadership.environment.wall_clock()
        return bool(placement and known and placement.expects_back(known.presence, time_s))

    def _is_overdue(self, peer: PeerId) -> bool:
        links = self.router.links
        away_s = 0 if links.is_up(peer) else links.silence_s(peer)
        return away_s > self.leadership.settings.rebuild_after_s

    @serves(ClaimZone)
    async def _claim(self, claim: ClaimZone) -> bool:
        """Logs a peer's claim to this zone, or to part of it, if that can be carried out."""
        # Once logged, a split has to be carried out on every replica. A stale claim splits nothing.
        if claim.preferred_leader and claim.epoch == self.leadership.epoch:
            box, cut = self.leadership.zone.box, claim.cut
            if cut.axis not in AXES or not box.low[cut.axis] < cut.position < box.high[cut.axis]:
                raise InputError(f"{cut} does not divide zone {self.leadership.zone.id}")
            file = self.leadership.replica.file
            await check_room(file.disk, _SPLIT_COPIES * await file.size_bytes(), "splitting a zone")
        return await self.leadership.commit(claim)

    @serves(Survey)
    async def _survey(self, _: Survey) -> ZoneStatus:
        """The zone's status. It is settled when the reconciler has nothing left to do."""
        await self.leadership.read_barrier()
        zone, now = self.leadership.zone, self._situation()
        placement = Placement.current(self.router.directory)
        resting = zone.learners if placement and placement.schedule(now) else ()
        settled = (
            (zone.leader == zone.preferred_leader or zone.preferred_leader in resting)
            and not zone.frozen
            and (now.membership.voters, now.membership.learners) == (zone.replicas, resting)
            and set(now.staying) == set(zone.replicas)
            and now.in_sync == {*zone.replicas, *(p for p in resting if p not in now.away)}
            and next_membership(now, placement) is None
        )
        peers = self.router.directory.news([zone]).peers
        quads = await self.leadership.replica.finish(await self.leadership.read_local(count_all))
        return ZoneStatus(zone, quads, settled, peers, self.leadership.settings, resting=resting)
