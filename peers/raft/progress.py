"""What a leader knows about each member, and how fast it may send to it."""

from collections import deque

from eventcloud.limits import MIB

_WINDOW_BYTES = 4 * MIB
_RESEND_AFTER_TICKS = 8


class Progress:
    def __init__(self, next_index: int) -> None:
        self.match = 0
        """Its log is known to be synced, and to equal ours, up to here."""
        self.next = next_index
        self.in_time_for = 0
        """The latest entry that it accepted before that was committed."""
        self.round = 0
        """The latest heartbeat that it answered."""
        self.silent_ticks = 0
        self.has_state = True
        self._probing = True
        """While `next` is a guess, only one message is in flight."""
        self._in_flight: deque[tuple[int, int]] = deque()
        self._in_flight_bytes = 0
        self._stalled_ticks = 0
        self._recent_commits: deque[int] = deque(maxlen=3)

    @property
    def flows(self) -> bool:
        return not self._probing

    @property
    def promptness(self) -> tuple[bool, int]:
        """Higher for a member that is likely to accept the next entry sooner."""
        return self.flows and self.has_state, self.in_time_for

    def wants(self, last_index: int) -> bool:
        if self._probing:
            return not self._in_flight
        return self.next <= last_index and self._in_flight_bytes < _WINDOW_BYTES

    def sent(self, last_index: int, size_bytes: int) -> None:
        self._in_flight.append((last_index, size_bytes))
        self._in_flight_bytes += size_bytes
        if not self._probing:
            self.next = last_index + 1

    def accepted(self, index: int) -> None:
        self.match = max(self.match, index)
        self.next = max(self.next, index + 1)
        self._probing = False
        self._stalled_ticks = 0
        while self._in_flight and self._in_flight[0][0] <= index:
            self._in_flight_bytes -= self._in_flight.popleft()[1]

    def rejected(self, previous_index: int, hint: int) -> None:
        # A pipeline draws many rejections for one gap; while probing, only the probe's counts.
        if not self._probing or previous_index == self.next - 1:
            self.probe_from(hint + 1)

    def probe_from(self, index: int) -> None:
        # `match` falls only for a member that came back with less than it had.
        self.match = min(self.match, index - 1)
        self.next = index
        self._probing = True
        self._in_flight.clear()
        self._in_flight_bytes = self._stalled_ticks = 0

    def keeps_up(self, commit: int) -> bool:
        """Under load it always trails a little; having the recent commits is enough."""
        return self.has_state and self.match >= max(1, min(self._recent_commits, default=commit))

    def tick(self, commit: int) -> None:
        self._recent_commits.append(commit)
        self.silent_ticks += 1
        self._stalled_ticks = self._stalled_ticks + 1 if self._in_flight else 0

    def resend_if_stalled(self) -> None:
        """Called when it answers a heartbeat: it is there, so what it has not accepted was lost."""
        if self._stalled_ticks >= _RESEND_AFTER_TICKS:
            self.resend()

    def resend(self) -> None:
        self.probe_from(self.next if self._probing else self.match + 1)
