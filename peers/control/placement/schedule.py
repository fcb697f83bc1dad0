"""The planner of the `regularity` strategy: chooses a zone's members, and who votes this hour.

It looks for peers whose daily patterns together cover the day. A set's *shortfall* is the number of
replica-hours a day by which it is expected to miss the wanted number online. A peer counts with the
square of its chance, so one that keeps regular hours is worth more than two that come at random. It
takes much more to join the set than to stay in it, so that the set is stable.
"""

from collections import Counter
from functools import lru_cache

from eventcloud.peers.control.placement.policy import Situation
from eventcloud.peers.control.placement.presence import HOURS, chances, hour_at
from eventcloud.wire.messages.cloud import PeerId, Presence

_WORTH_A_COPY_HOURS = 2.0
_WORTH_KEEPING_HOURS = 0.1
_VOTER_BONUS = 0.1
_PREFERRED_LEADER_BONUS = 0.25


class Planner:
    """Makes one decision for one zone, which may keep up to `copies` replicas."""

    def __init__(self, now: Situation, day_s: float, copies: int) -> None:
        self._now = now
        self._day_s = day_s
        self._copies = copies
        self._hour = hour_at(now.time_s, day_s)

    def members(self) -> list[PeerId]:
        """The current members that are staying, with at most one more or one fewer."""
        now = self._now
        kept = [p for p in now.membership.members if p not in now.gone and p not in now.leaving]
        if now.preferred_leader and now.preferred_leader in now.candidates:
            return [*kept, now.preferred_leader]
        voters = now.membership.voters
        at_hand = [p for p in kept if p not in (now.overdue if p in voters else now.away)]
        if len(at_hand) < now.wanted:
            return kept + self._by_merit(kept, now.candidates)[:1]
        if not now.in_sync.issuperset(at_hand):
            return kept
        if recruit := self._recruit(kept):
            return [*kept, recruit]
        spare = self._spare(kept) if len(kept) > now.wanted else None
        return [peer for peer in kept if peer != spare]

    def voters(self, members: list[PeerId]) -> list[PeerId]:
        """The members that are ready, on different hosts, and likeliest to stay for the next
        hour."""
        now, chosen = self._now, list[PeerId]()
        outlooks = {peer: self._outlook(peer) for peer in members}
        ready = now.in_sync.union(v for v in now.membership.voters if v not in now.away)

        def rank(peer: PeerId) -> tuple[bool, bool, bool, float]:
            is_new_host = now.hosts.get(peer) not in map(now.hosts.get, chosen)
            return peer in ready, peer not in now.away, is_new_host, outlooks[peer]

        while outlooks and len(chosen) < now.wanted:
            chosen.append(max(outlooks, key=rank))
            del outlooks[chosen[-1]]
        return chosen

    def _outlook(self, peer: PeerId) -> float:
        """A peer's chance of being online this hour and the next, with a bonus for staying put."""
        by_hour = chances(self._record(peer), self._hour)
        chance = (by_hour[self._hour % HOURS] + by_hour[(self._hour + 1) % HOURS]) / 2
        chance += _VOTER_BONUS * (peer in self._now.membership.voters)
        return chance + _PREFERRED_LEADER_BONUS * (peer == self._now.preferred_leader)

    def _recruit(self, kept: list[PeerId]) -> PeerId | None:
        """A peer to add: for its host, or for the hours that it covers.

        A full set swaps a member.
        """
        now, hosts = self._now, set(map(self._now.hosts.get, kept))
        if len(kept) > self._copies:
            return None
        on_new_hosts = [peer for peer in now.candidates if now.hosts[peer] not in hosts]
        if len(hosts) < now.wanted and on_new_hosts:
            return self._by_merit(kept, on_new_hosts)[0]
        shortfall = self._shortfall(kept)
        if shortfall < _WORTH_A_COPY_HOURS:
            return None
        known = [p for p in now.candidates if (seen := self._record(p)) and seen.hours >= HOURS]
        for best in self._by_merit(kept, known)[:1]:
            then = [*kept, best]
            if len(then) > self._copies:
                then.remove(self._least_missed(then))
            if shortfall - self._shortfall(then) >= _WORTH_A_COPY_HOURS:
                return best
        return None

    def _spare(self, kept: list[PeerId]) -> PeerId | None:
        """A member to drop, if there are too many or it covers hardly any hours."""
        spare = self._least_missed(kept)
        others = [peer for peer in kept if peer != spare]
        if len(self._now.in_sync.intersection(others)) < self._now.wanted:
            return None
        if len(kept) > self._copies:
            return spare
        loss = self._shortfall(others) - self._shortfall(kept)
        return spare if loss < _WORTH_KEEPING_HOURS and spare not in self.voters(kept) else None

    def _least_missed(self, peers: list[PeerId]) -> PeerId:
        now, lacking = self._now, self._lacking(peers)
        sharing = Counter(map(now.hosts.get, peers))

        def loss(peer: PeerId) -> tuple[bool, float, bool]:
            is_needed_host = len(sharing) <= now.wanted and sharing[now.hosts.get(peer)] == 1
            pairs = zip(lacking, self._worth(peer), strict=True)
            hours = sum(lack + worth for lack, worth in pairs if lack + worth > 0)
            return is_needed_host, round(hours, 6), peer in now.membership.voters

        return min((peer for peer in peers if peer != now.preferred_leader), key=loss)

    def _by_merit(self, kept: list[PeerId], peers: list[PeerId]) -> list[PeerId]:
        """The peers by the hours that they would add, discounted for the replicas that they
        hold."""
        now, lacking = self._now, [max(0.0, each) for each in self._lacking(kept)]

        def merit(peer: PeerId) -> tuple[float, PeerId]:
            gain = sum(map(min, lacking, self._worth(peer)))
            return (1 + gain) / (self._copies + now.loads[peer]), peer

        return sorted(peers, key=merit, reverse=True)

    def _shortfall(self, peers: list[PeerId]) -> float:
        return sum(each for each in self._lacking(peers) if each > 0)

    def _lacking(self, peers: list[PeerId]) -> list[float]:
        """For each hour, how many fewer than wanted are expected. It may be negative."""
        by_hour = zip([0.0] * HOURS, *map(self._worth, peers), strict=True)
        return [self._now.wanted - sum(worths) for worths in by_hour]

    def _worth(self, peer: PeerId) -> tuple[float, ...]:
        return _squared_chances(self._record(peer), self._hour)

    def _record(self, peer: PeerId) -> Presence | None:
        presence = self._now.presence.get(peer)
        return presence if presence and presence.day_s == self._day_s else None


@lru_cache(maxsize=2048)
def _squared_chances(presence: Presence | None, hour: int) -> tuple[float, ...]:
    return tuple(chance * chance for chance in chances(presence, hour))
