"""The placement policy: decides the next change to one zone's set of replicas. It does no I/O.

A strategy only says which peers it would like. `next_membership` takes the steps, whatever the
strategy. Each changes one member, adds before it removes, and leaves a majority that is in sync. A
new replica joins as a learner, and becomes a voter once it has caught up.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Annotated, ClassVar

from msgspec import Meta

from eventcloud.peers.control.components import Component
from eventcloud.peers.raft.log import Membership
from eventcloud.wire.messages.cloud import PeerId, Presence

_STRANGER_COST = 1.5
"""By how many replicas a neighbour must be busier than a stranger for the stranger to be chosen."""


@dataclass(frozen=True)
class Situation:
    """What a zone's leader knows of its replicas and of the other peers, for one decision."""

    membership: Membership
    preferred_leader: PeerId | None
    wanted: int
    """How many voters the zone should have."""
    in_sync: set[PeerId]
    """Members that answer and have nearly the whole log."""
    gone: set[PeerId]
    """Members that have stayed away too long."""
    leaving: set[PeerId]
    candidates: list[PeerId]
    """Peers that are up, are staying, and are no members."""
    hosts: dict[PeerId, str]
    """The host of each peer. Replicas are spread over hosts where that is possible."""
    loads: Counter[PeerId]
    """How many replicas each peer is known to hold."""
    away: Collection[PeerId] = ()
    """Members that are not up."""
    overdue: Collection[PeerId] = ()
    """Those of them that have been away for `rebuild_after_s`, even if they are expected back."""
    neighbours: Collection[PeerId] = ()
    """The preferred leaders of the zones that border this one."""
    presence: Mapping[PeerId, Presence | None] = field(default_factory=dict)
    time_s: float = 0.0
    calm_s: float = 0.0
    """For how long no replica is known to have moved."""

    @property
    def staying(self) -> list[PeerId]:
        """The voters that are neither gone nor leaving."""
        return [v for v in self.membership.voters if v not in self.gone and v not in self.leaving]

    def other_replicas(self, peer: PeerId) -> int:
        """How many replicas the peer holds of other zones."""
        return self.loads[peer] - (peer in self.membership.members)


@dataclass(frozen=True)
class AvailabilitySchedule:
    """Who should keep a copy, and which of them should vote for now. The rest are learners."""

    members: list[PeerId]
    voters: list[PeerId]
    kept_bytes: int
    """How much of the log to keep for a member that is away."""


class Placement(Component, frozen=True):
    """Chooses the peers that hold each zone's replicas. While it is off, replicas move only to let
    a peer join or leave, so those of a peer that stays away are not rebuilt."""

    role: ClassVar[str] = "placement"
    default: ClassVar[str] = "neighbours"

    def cost(self, now: Situation, peer: PeerId) -> float:
        """The cheapest peers get the replicas. A saving of 1 is worth moving one."""
        return now.other_replicas(peer)

    def may_improve(self, now: Situation) -> bool:
        """Whether this is a time to move a sound replica to a cheaper peer."""
        return False

    def expects_back(self, presence: Presence | None, time_s: float) -> bool:
        """Whether a peer that is away keeps its zone and its copies."""
        return False

    def schedule(self, now: Situation) -> AvailabilitySchedule | None:
        """For a strategy that keeps more copies than votes. It takes the place of `cost`."""
        return None


class Neighbours(Placement, frozen=True):
    """Keeps a zone on its preferred leader and on overlay neighbours that hold few replicas, and
    evens out their numbers whenever nothing has moved for `calm_s`."""

    name: ClassVar[str] = "neighbours"
    calm_s: Annotated[float, Meta(ge=1, le=1e9)] = 120.0

    def cost(self, now: Situation, peer: PeerId) -> float:
        return now.other_replicas(peer) + _STRANGER_COST * (peer not in now.neighbours)

    def may_improve(self, now: Situation) -> bool:
        return now.calm_s >= self.calm_s


_DEFAULT = Neighbours()


def next_membership(now: Situation, placement: Placement | None = _DEFAULT) -> Membership | None:
    """The zone's next membership, or None if there is nothing to do, or nothing safe yet."""
    if placement and (schedule := placement.schedule(now)):
        return _towards(schedule, now)
    voters, learners = now.membership.voters, now.membership.learners
    for learner in learners:
        if learner in now.gone or learner in now.leaving:
            return Membership(voters, _without(learners, learner))
        if learner in now.in_sync:
            return Membership((*voters, learner), _without(learners, learner))
    if learners:
        return None
    if newcomer := _newcomer(now, placement):
        return Membership(voters, (newcomer,))
    if (surplus := _surplus(now, placement or _DEFAULT)) and _can_spare(now, surplus):
        return Membership(_without(voters, surplus))
    return Membership(voters) if now.membership.kept_bytes else None


def _newcomer(now: Situation, placement: Placement | None) -> PeerId | None:
    """The peer to add as a learner, if the zone lacks a voter or could have a better one."""
    if now.preferred_leader in now.candidates:
        return now.preferred_leader
    hosts, cost = {now.hosts.get(voter) for voter in now.staying}, (placement or _DEFAULT).cost
    best = min(now.candidates, key=lambda p: (now.hosts[p] in hosts, cost(now, p), p), default=None)
    if best is None or len(now.staying) < now.wanted:
        return best
    if placement is None or len(now.membership.voters) != now.wanted:
        return None
    if len(hosts) < now.wanted and now.hosts[best] not in hosts:
        return best
    return _cheaper(now, placement) if placement.may_improve(now) else None


def _cheaper(now: Situation, placement: Placement) -> PeerId | None:
    """A peer worth adding because of the voter that would then be let go."""
    voters = now.membership.voters
    if not now.in_sync.issuperset(voters):
        return None
    for peer in sorted(now.candidates, key=lambda p: (placement.cost(now, p), p)):
        costliest = _costliest(now, placement, (*voters, peer), now.in_sync | {peer})
        if placement.cost(now, costliest) - placement.cost(now, peer) >= 1:
            return peer
    return None


def _surplus(now: Situation, placement: Placement) -> PeerId | None:
    """The voter to remove, if one is gone or leaving, or there are too many."""
    voters = now.membership.voters
    for voter in voters:
        if voter not in now.staying and not _keeps_vote(now, voter):
            return voter
    if len(now.staying) > now.wanted:
        return _costliest(now, placement, voters, now.in_sync)
    return None


def _costliest(
    now: Situation, placement: Placement, voters: tuple[PeerId, ...], in_sync: set[PeerId]
) -> PeerId:
    """The voter that would be missed least. It is never the preferred leader."""
    sharing = Counter(map(now.hosts.get, voters))
    return max(
        (voter for voter in voters if voter != now.preferred_leader),
        key=lambda v: (v not in in_sync, sharing[now.hosts.get(v)], placement.cost(now, v), v),
    )


def _towards(schedule: AvailabilitySchedule, now: Situation) -> Membership | None:
    """The next step towards a schedule. A voter that is to go first becomes a learner."""
    voters, learners = now.membership.voters, now.membership.learners
    kept_bytes = schedule.kept_bytes
    if len(voters) > len(schedule.voters):
        for voter in sorted(voters, key=lambda v: v in now.in_sync):
            is_wanted = voter in schedule.voters or _keeps_vote(now, voter)
            if not is_wanted and _can_spare(now, voter):
                return Membership(_without(voters, voter), (*learners, voter), kept_bytes)
    for learner in learners:
        if learner in schedule.voters and learner in now.in_sync:
            return Membership((*voters, learner), _without(learners, learner), kept_bytes)
    for peer in schedule.members:
        if peer not in now.membership.members:
            return Membership(voters, (*learners, peer), kept_bytes)
    for learner in learners:
        if learner not in schedule.members:
            return Membership(voters, _without(learners, learner), kept_bytes)
    same = Membership(voters, learners, kept_bytes)
    return None if same == now.membership else same


def _keeps_vote(now: Situation, voter: PeerId) -> bool:
    """Whether a voter that is gone stays a voter, because too few others do and it may return."""
    return voter in now.gone - now.leaving and len(now.staying) < min(3, now.wanted)


def _can_spare(now: Situation, voter: PeerId) -> bool:
    """Whether a majority of the other voters is in sync."""
    remaining = _without(now.membership.voters, voter)
    return 2 * len(now.in_sync.intersection(remaining)) > len(remaining)


def _without(peers: tuple[PeerId, ...], peer: PeerId) -> tuple[PeerId, ...]:
    return tuple(each for each in peers if each != peer)
