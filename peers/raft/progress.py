"""A leader's view of one follower: how much of the log it has, and how fast to send it more.

         accepts a probe
PROBE ----------------------> REPLICATE
 ^  ^                            |
 |  +----------------------------+  rejects, or its connection breaks
 |
 | has been sent a snapshot
SNAPSHOT <--- from either, when it reports that it has no state machine
"""

from collections import deque
from enum import Enum, auto

from eventcloud.limits import MIB

_WINDOW_BYTES = 4 * MIB
_CHECK_AFTER_TICKS = 8


class ProgressState(Enum):
    """How the leader sends entries to a follower."""

    PROBE = auto()
    """`next_index` is a guess, so only one AppendEntries is in flight at a time."""
    REPLICATE = auto()
    """The logs are known to match. Entries are pipelined, up to a window of bytes."""
    SNAPSHOT = auto()
    """The follower has no state machine to apply entries to, so it is sent none."""


# Looking a member up on its enum is slow, and these are compared for every entry sent.
PROBE, REPLICATE, SNAPSHOT = ProgressState


class Progress:
    """The paper's nextIndex and matchIndex for one member, with flow control and liveness."""

    def __init__(self, next_index: int) -> None:
        self.state = PROBE
        self.match_index = 0
        """Its log is known to be synced, and to equal the leader's, up to here.

        Unlike in the paper this can fall, when a member comes back with less than it had.
        """
        self.next_index = next_index
        """The next entry to send. Invariant: match_index < next_index."""
        self.last_timely_index = 0
        """The latest entry that it accepted before that was committed. Quick members have the
        highest."""
        self.heartbeat_round = 0
        """The latest that it has answered."""
        self.silent_ticks = 0
        self._in_flight: deque[tuple[int, int]] = deque()
        """The last index and the size of each unanswered AppendEntries, oldest first."""
        self._in_flight_bytes = 0
        self._stalled_ticks = 0
        """For how long something has been in flight while nothing was accepted."""
        self._recent_commits: deque[int] = deque(maxlen=3)

    @property
    def promptness(self) -> tuple[bool, int]:
        """Higher for a member that is likely to accept the next entry sooner."""
        return self.state is REPLICATE, self.last_timely_index

    @property
    def _last_sent(self) -> int | None:
        return self._in_flight[-1][0] if self._in_flight else None

    def may_send(self, last_index: int) -> bool:
        """Whether to send it another AppendEntries now, from a log that ends at `last_index`."""
        if self.state is REPLICATE:
            return self.next_index <= last_index and self._in_flight_bytes < _WINDOW_BYTES
        return self.state is PROBE and not self._in_flight

    def sent(self, last_index: int, size_bytes: int) -> None:
        assert self.state is not SNAPSHOT
        assert self.match_index < self.next_index
        self._in_flight.append((last_index, size_bytes))
        self._in_flight_bytes += size_bytes
        if self.state is REPLICATE:
            self.next_index = last_index + 1

    def accepted(self, index: int) -> None:
        self.match_index = max(self.match_index, index)
        self.next_index = max(self.next_index, index + 1)
        if self.state is PROBE:
            self.state = REPLICATE
        self._stalled_ticks = 0
        while self._in_flight and self._in_flight[0][0] <= index:
            self._in_flight_bytes -= self._in_flight.popleft()[1]

    def rejected(self, previous_index: int, hint: int) -> None:
        # A pipeline draws many rejections for one gap; while probing, only the probe's counts.
        is_of_probe = previous_index in (self.next_index - 1, self._last_sent)
        if self.state is REPLICATE or (self.state is PROBE and is_of_probe):
            self.become(PROBE, hint + 1)

    def become(self, state: ProgressState, next_index: int) -> None:
        """Gives up what is in flight, and starts again from `next_index`."""
        assert state is not REPLICATE, "only an accepted probe leads there"
        self.state, self.next_index = state, next_index
        self.match_index = min(self.match_index, next_index - 1)
        self._in_flight.clear()
        self._in_flight_bytes = self._stalled_ticks = 0

    def is_caught_up(self, commit_index: int) -> bool:
        """Whether it has what was committed a few ticks ago. Under load it always trails a bit."""
        needed = max(1, min(self._recent_commits, default=commit_index))
        return self.state is not SNAPSHOT and self.match_index >= needed

    def tick(self, commit_index: int) -> None:
        self._recent_commits.append(commit_index)
        self.silent_ticks += 1
        self._stalled_ticks = self._stalled_ticks + 1 if self._in_flight else 0

    def take_overdue(self) -> int | None:
        """The last index in flight, each time that it has accepted nothing for a while."""
        if self._stalled_ticks < _CHECK_AFTER_TICKS:
            return None
        self._stalled_ticks = 0
        return self._last_sent

    def resend(self) -> None:
        """Takes everything in flight as lost."""
        if self.state is REPLICATE:
            self.become(PROBE, self.match_index + 1)
        else:
            self.become(self.state, self.next_index)
