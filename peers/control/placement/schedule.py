"""Chooses the peers whose daily patterns together cover a zone's day, and who votes this hour.

A set's *shortfall* is the number of replica-hours a day by which it is expected to miss the wanted
number online. A peer counts with the square of its chance, so one that keeps regular hours is worth
more than two that come at random. It takes much more to join the set than to stay in it.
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
    """Makes one decision."""

    def __init__(self, now: Situation, day_s: float, copies: int) -> None:
        self._now = now
        self._day_s = day_s
        self._copies = copies
        self._hour = hour_at(now.time_s, day_s)

    def members(self) -> list[PeerId]:
        """The present ones that are staying, with at most one more or one fewer."""
        now = self._now
        kept = [p for p in now.membership.members if p not in now.gone and p not in now.leaving]
        if now.preferred_leader and now.preferred_leader in now.candidates:
            return [*kept, now.preferred_leader]
        at_hand = [
            peer
            for peer in kept
            if peer not in (now.overdue if peer in now.membership.voters else now.away)
        ]
        if len(at_hand) < now.wanted:
            return kept + self._by_merit(kept, now.candidates)[:1]
        if not now.in_sync.issuperset(at_hand):
            return kept
        if recruit := self._recruit(kept):
            return [*kept, recruit]
        spare = self._spare(kept) if len(kept) > now.wanted else None
        return [peer for peer in kept if peer != spare]

    def voters(self, members: list[PeerId]) -> list[PeerId]:
        """Those that are ready, on different hosts, and likeliest to see the next hour out."""
        now, chosen = self._now, list[PeerId]()
        outlooks = {peer: self._outlook(peer) for peer in members}
        ready = now.in_sync.union(v for v in now.membership.voters if v not in now.away)
        while outlooks and len(chosen) < now.wanted:
            hosts = set(map(now.hosts.get, chosen))
            best = max(
                outlooks,
                key=lambda p: (
                    p in ready,
                    p not in now.away,
                    now.hosts.get(p) not in hosts,
                    outlooks[p],
                ),
            )
            chosen.append(best)
            del outlooks[best]
        return chosen

    def _outlook(self, peer: PeerId) -> float:
        by_hour = chances(self._record(peer), self._hour)
        chance = (by_hour[self._hour % HOURS] + by_hour[(self._hour + 1) % HOURS]) / 2
        is_voter, is_preferred_leader = (
            peer in self._now.membership.voters,
            peer == self._now.preferred_leader,
        )
        return chance + _VOTER_BONUS * is_voter + _PREFERRED_LEADER_BONUS * is_preferred_leader

    def _recruit(self, kept: list[PeerId]) -> PeerId | None:
        """One that adds a host to too few, or else enough hours. A full set swaps a member."""
        now, hosts = self._now, set(map(self._now.hosts.get, kept))
        if len(kept) > self._copies:
            return None
        if len(hosts) < now.wanted and (
            new := [p for p in now.candidates if now.hosts[p] not in hosts]
        ):
            return self._by_merit(kept, new)[0]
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
        """Hours gained count for less on a peer that holds many replicas already."""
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
