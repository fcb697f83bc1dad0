"""How long a replica waits for a leader, and when it calls one slow.

Both go by the links as they were measured, and not by how quick the leader has been. Otherwise a
leader could slow down little by little, and never be replaced.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import median

from eventcloud.wire.messages.cloud import PeerId

_LEAST_PATIENCE_S = 1.0
_ROUND_TRIPS = 8
_MOST_DOUBLINGS = 5
_LOST_LEADER_S = 0.05
_SLOW_AFTER_S = 0.15
_LEAST_SAMPLES = 3


@dataclass(eq=False)
class Pace:
    """The replica's clocks, and what it knows of its links. Its driver keeps those up to date."""

    now: Callable[[], float]
    time_ms: Callable[[], int]
    """The cloud's time of day."""
    round_trip_s: float = 0.0
    """To the furthest member that a quorum needs."""
    bytes_per_s: float = 1e6
    lost: set[PeerId] = field(default_factory=set)
    """The members that cannot be reached."""
    _doublings: int = 0
    _excess_s: dict[PeerId, list[float]] = field(default_factory=dict)

    def expected_s(self, size_bytes: int, members: int) -> float:
        """For a block of that size to reach the members."""
        return self.round_trip_s + members * size_bytes / self.bytes_per_s

    def patience_s(self, size_bytes: int, members: int) -> float:
        """For a first round, with so much to agree on."""
        usual_s = _ROUND_TRIPS * self.round_trip_s + 2 * self.expected_s(size_bytes, members)
        return (_LEAST_PATIENCE_S + usual_s) * (1 << self._doublings)

    def timeout_s(self, round: int, leader: PeerId, size_bytes: int, members: int) -> float:
        """Each turn of all members doubles it, so some honest leader gets time enough."""
        if leader in self.lost and round < members:
            return _LOST_LEADER_S
        return self.patience_s(size_bytes, members) * (1 << min(2 * round // members, 10))

    def note_decision(self, round: int, took_s: float, members: int) -> None:
        """More than f leaders have failed only if the patience was too short."""
        if round > members // 3:
            self._doublings = min(self._doublings + 1, _MOST_DOUBLINGS)
        elif self._doublings and took_s < self.patience_s(0, members) / 4:
            self._doublings -= 1

    def note_proposal(self, leader: PeerId, waited_s: float, size_bytes: int, members: int) -> None:
        excess_s = waited_s - 3 * self.expected_s(size_bytes, members)
        self._excess_s.setdefault(leader, []).append(excess_s)

    def take_slowness(self, leader: PeerId) -> bool:
        """Whether most of its proposals since the last verdict came late."""
        if len(samples := self._excess_s.get(leader, [])) < _LEAST_SAMPLES:
            return False
        self._excess_s.clear()
        return median(samples) > _SLOW_AFTER_S
