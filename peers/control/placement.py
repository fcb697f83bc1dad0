"""Decides the next step towards the right set of replicas for one zone. It does no I/O."""

from collections import Counter
from dataclasses import dataclass

from eventcloud.peers.consensus.log import Membership
from eventcloud.wire.cloud import PeerId


@dataclass(frozen=True)
class Situation:
    """A zone and its surroundings, as its owner sees them."""

    membership: Membership
    home: PeerId | None
    wanted: int
    in_step: set[PeerId]
    gone: set[PeerId]
    """Members that have stayed away too long."""
    leaving: set[PeerId]
    candidates: list[PeerId]
    """Peers that are up, are staying, and are no members."""
    hosts: dict[PeerId, str]
    loads: Counter[PeerId]
    """How many replicas each peer is known to hold."""

    @property
    def staying(self) -> list[PeerId]:
        return [v for v in self.membership.voters if v not in self.gone and v not in self.leaving]


def next_membership(now: Situation) -> Membership | None:
    """Adds before it removes, so that a move never leaves the zone with fewer copies."""
    voters, learners = now.membership.voters, now.membership.learners
    for learner in learners:
        if learner in now.gone or learner in now.leaving:
            return Membership(voters, _without(learners, learner))
        if learner in now.in_step:
            return Membership((*voters, learner), _without(learners, learner))
    if learners:
        return None
    if newcomer := _newcomer(now):
        return Membership(voters, (newcomer,))
    if surplus := _surplus(now):
        remaining = _without(voters, surplus)
        if 2 * len(now.in_step.intersection(remaining)) > len(remaining):
            return Membership(remaining)
    return None


def _newcomer(now: Situation) -> PeerId | None:
    if now.home in now.candidates:
        return now.home
    hosts = {now.hosts.get(voter) for voter in now.staying}
    best = min(now.candidates, key=lambda p: (now.hosts[p] in hosts, now.loads[p], p), default=None)
    if best is None or len(now.staying) < now.wanted:
        return best
    crowded = len(hosts) < now.wanted == len(now.membership.voters)
    return best if crowded and now.hosts[best] not in hosts else None


def _surplus(now: Situation) -> PeerId | None:
    voters = now.membership.voters
    for voter in voters:
        # One that is merely gone may yet come back, so it keeps a seat that is worth keeping.
        if voter in now.leaving or (voter in now.gone and len(now.staying) >= min(3, now.wanted)):
            return voter
    if len(now.staying) <= now.wanted:
        return None
    sharing = Counter(map(now.hosts.get, voters))
    return max(
        (voter for voter in voters if voter != now.home),
        key=lambda v: (v not in now.in_step, sharing[now.hosts.get(v)], now.loads[v], v),
    )


def _without(peers: tuple[PeerId, ...], peer: PeerId) -> tuple[PeerId, ...]:
    return tuple(each for each in peers if each != peer)
