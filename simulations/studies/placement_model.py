"""A model of replicated zones for the study of placement, which follows a trace minute by minute.

The decisions are those of the production `next_membership`. In place of consensus, a zone takes
writes, copies itself and changes its members only while a majority of its voters is online, and a
copy takes time. A member that is back gets the log if the leader still has it, and otherwise a
snapshot. Zones are never merged or split, and no replica moves merely to even out the counts.
"""

from collections import Counter, deque
from dataclasses import dataclass
from math import ceil
from random import Random

from eventcloud.geometry.boxes import Cut, box_of, default_cut
from eventcloud.limits import MIB
from eventcloud.peers.control.placement.policy import Placement, Situation, next_membership
from eventcloud.peers.control.placement.presence import DAY_S, with_hour
from eventcloud.peers.raft.log import Membership
from eventcloud.simulations.studies.churn import DAY_MINUTES, HOUR_MINUTES
from eventcloud.wire.messages.cloud import PeerId, Presence, Settings

COPY_BYTES_PER_S = 2 * MIB
_REPLICAS = Settings().replicas
_LEADERS_TAIL_BYTES = 16 * MIB
"""What a leader keeps for an absent member under any strategy."""
_KNOWN_STRANGERS = 64


@dataclass
class DayTotals:
    """What all the zones moved in one day, and for how long they were available."""

    snapshots: int = 0
    snapshot_bytes: float = 0.0
    log_bytes: float = 0.0
    zone_minutes: int = 0
    available_minutes: int = 0
    copy_minutes: int = 0
    most_replicas: int = 0
    """On one peer, as the day ends."""


@dataclass
class _Copy:
    """One replica: where its log starts and ends, counted in bytes written to the zone."""

    log_from: float
    held: float


class ChurnModel:
    """A cloud with one zone for each peer of the trace, under one placement strategy."""

    def __init__(
        self, trace: list[bytearray], placement: Placement, zone_bytes: int, daily_bytes: int
    ) -> None:
        self.placement = placement
        self.zone_bytes = zone_bytes
        self.daily_bytes = daily_bytes
        self.totals = DayTotals()
        self.minute = 0
        self.online: set[PeerId] = set()
        self.just_left: set[PeerId] = set()
        """Those that have not yet been away for `rebuild_after_s`."""
        self.loads = Counter[PeerId]()
        self.presence: dict[PeerId, Presence | None] = {}
        self._trace = {f"peer-{number:04}": online for number, online in enumerate(trace)}
        self.hosts = {peer: peer for peer in self._trace}
        self._zones: list[_Zone] = []

    def observe_until(self, minute: int) -> None:
        """Lets the peers record when they are online, before any zone is placed."""
        for self.minute in range(HOUR_MINUTES, minute + 1, HOUR_MINUTES):
            self._record_hour()
        self.online = {peer for peer, online in self._trace.items() if online[minute]}

    def place(self, random: Random) -> None:
        """Every strategy starts alike: each zone on peers that are online, and near if possible."""
        leaves = deque[tuple[Cut, ...]]([()])
        while len(leaves) < len(self._trace):
            cuts = leaves.popleft()
            leaves += (*cuts, default_cut(cuts)), (*cuts, default_cut(cuts).opposite())
        boxes = dict(zip(self._trace, map(box_of, leaves), strict=True))
        for preferred_leader, box in boxes.items():
            neighbours = [peer for peer, other in boxes.items() if other.borders(box)]
            strangers = random.sample(list(boxes), min(len(boxes), _KNOWN_STRANGERS))
            known = list(dict.fromkeys([preferred_leader, *neighbours, *strangers]))
            voters = sorted(known, key=lambda peer: peer not in self.online)[:_REPLICAS]
            self.loads.update(voters)
            membership = Membership(tuple(voters))
            self._zones.append(_Zone(self, preferred_leader, set(neighbours), known, membership))

    def run_day(self) -> DayTotals:
        self.totals = DayTotals()
        for _ in range(DAY_MINUTES):
            self.minute += 1
            online = {peer for peer, trace in self._trace.items() if trace[self.minute]}
            news = (online ^ self.online) | self.just_left
            self.just_left, self.online = self.online - online, online
            if is_new_hour := self.minute % HOUR_MINUTES == 0:
                self._record_hour()
            for zone in self._zones:
                if is_new_hour or zone.is_concerned_by(news):
                    zone.act()
        self.totals.most_replicas = max(self.loads.values())
        return self.totals

    def _record_hour(self) -> None:
        hour = self.minute // HOUR_MINUTES - 1
        for peer, online in self._trace.items():
            if all(online[self.minute - HOUR_MINUTES : self.minute]):
                self.presence[peer] = with_hour(self.presence.get(peer), hour, DAY_S)


@dataclass
class _Zone:
    """One zone's replicas. `known` are the peers that its leader could choose."""

    cloud: ChurnModel
    preferred_leader: PeerId
    neighbours: set[PeerId]
    known: list[PeerId]
    membership: Membership

    def __post_init__(self) -> None:
        cloud, voters = self.cloud, self.membership.voters
        self._leader = voters[0]
        self._copies = {voter: _Copy(0, 0) for voter in voters}
        self._in_step = cloud.online.intersection(voters)
        self._snapshots: dict[PeerId, float] = {}
        """The bytes still to be sent to each member that is getting one."""
        self._written = 0.0
        self._is_available = self._has_majority()
        self._acted_at = self._due_at = cloud.minute

    def is_concerned_by(self, peers: set[PeerId]) -> bool:
        """Whether it has to act now, given the peers that have just come or gone."""
        if self._due_at == self.cloud.minute or self.preferred_leader in peers:
            return True
        return bool(peers) and not peers.isdisjoint(self.membership.members)

    def act(self) -> None:
        """Accounts for the time since it last acted, and then makes every change that is due."""
        cloud = self.cloud
        self._pass_time(cloud.minute - self._acted_at)
        self._acted_at, self._is_available = cloud.minute, self._has_majority()
        self._in_step &= cloud.online
        while self._is_available:
            self._catch_up()
            membership = next_membership(self._situation(), cloud.placement)
            if membership is None:
                break
            cloud.loads.subtract(self.membership.members)
            cloud.loads.update(membership.members)
            self.membership = membership
            self._is_available = self._has_majority()
            self._in_step.intersection_update(membership.members)
            self._copies = {p: copy for p, copy in self._copies.items() if p in membership.members}
        present = cloud.online.intersection(self.membership.members) if self._is_available else ()
        self._snapshots = {peer: rest for peer, rest in self._snapshots.items() if peer in present}
        if self._snapshots:
            soonest_s = min(self._snapshots.values()) / COPY_BYTES_PER_S
            self._due_at = cloud.minute + ceil(soonest_s / 60)

    def _has_majority(self) -> bool:
        voters = self.membership.voters
        return 2 * len(self.cloud.online.intersection(voters)) > len(voters)

    def _pass_time(self, minutes: int) -> None:
        """Accounts for the writes, the log traffic and the snapshots of so many minutes."""
        totals = self.cloud.totals
        totals.zone_minutes += minutes
        totals.copy_minutes += minutes * len(self._copies)
        if not self._is_available:
            return
        totals.available_minutes += minutes
        new_bytes = self.cloud.daily_bytes * minutes / DAY_MINUTES
        self._written += new_bytes
        totals.log_bytes += new_bytes * (len(self._in_step) - 1)
        for peer in self._in_step:
            self._copies[peer].held = self._written
        for peer, rest in list(self._snapshots.items()):
            sent = min(rest, minutes * 60 * COPY_BYTES_PER_S)
            totals.snapshot_bytes += sent
            self._snapshots[peer] -= sent
            if sent == rest:
                del self._snapshots[peer]
                self._copies[peer] = _Copy(self._written, self._written)

    def _catch_up(self) -> None:
        """Elects a leader, and has it send the log or a snapshot to each member that is behind."""
        cloud, voters = self.cloud, self.membership.voters
        self._leader = max(
            (voter for voter in voters if voter in cloud.online),
            key=lambda v: (self._copies[v].held, v == self.preferred_leader, v == self._leader),
        )
        kept_bytes = max(self.membership.kept_bytes, _LEADERS_TAIL_BYTES)
        log_from = max(self._copies[self._leader].log_from, self._written - kept_bytes)
        for peer in self.membership.members:
            if peer not in cloud.online or peer in self._in_step or peer in self._snapshots:
                continue
            if (copy := self._copies.get(peer)) and copy.held >= log_from:
                cloud.totals.log_bytes += self._written - copy.held
                copy.held = self._written
                self._in_step.add(peer)
            else:
                cloud.totals.snapshots += 1
                self._snapshots[peer] = cloud.zone_bytes

    def _situation(self) -> Situation:
        cloud, members, time_s = self.cloud, self.membership.members, 60.0 * self.cloud.minute
        away = set(members) - cloud.online
        overdue = away - cloud.just_left
        gone = {
            p for p in overdue if not cloud.placement.expects_back(cloud.presence.get(p), time_s)
        }
        return Situation(
            membership=self.membership,
            preferred_leader=None if self.preferred_leader in gone else self.preferred_leader,
            wanted=_REPLICAS,
            in_sync=self._in_step,
            gone=gone,
            leaving=set(),
            candidates=[p for p in self.known if p in cloud.online and p not in members],
            hosts=cloud.hosts,
            loads=cloud.loads,
            away=away,
            overdue=overdue,
            neighbours=self.neighbours,
            presence=cloud.presence,
            time_s=time_s,
        )
