"""Decides how far a timed subscription's time has come. It does no I/O.

Publication time has come as far as every stream has delivered. Event time has come as far as the
slowest source that still counts. A source stops counting when its publisher has closed, or when it
has been idle; and where none counts, time follows the newest event of all.
"""

from eventcloud.peers.commands import Settled
from eventcloud.timing import DAWN_MS, Timing
from eventcloud.wire.timeline import Front, Timeline

_LIVE_LAG_MS = range(-1000, 5000)
"""A source is live if its events are published this soon after their time."""
_LIVE_GRACE_MS = 1000
_CLOSED_IDLE_MS = 10_000


class Outlook:
    """The sources of one subscription, at a moment up to which all have delivered.

    Silence is measured from `since_ms` at the earliest: nobody could publish while we were down.
    """

    def __init__(self, timing: Timing, timeline: Timeline, settled: Settled, since_ms: int) -> None:
        self._timing = timing
        self._fronts = timeline.fronts
        self._is_history = timeline.is_history
        self._settled = settled
        self._since_ms = since_ms

    def watermark_ms(self) -> int:
        timing = self._timing
        if not timing.time_property:
            return timing.closed_by(self._settled.time_ms - timing.lateness_ms)
        counting = [self._time_of(front) for s, front in self._fronts.items() if self._counts(s)]
        newest_ms = max(map(self._time_of, self._fronts.values()), default=DAWN_MS)
        return timing.closed_by(min(counting, default=newest_ms) - timing.lateness_ms)

    def end_of_input_ms(self) -> int | None:
        """If the input was history and is over, a time by which all of it has been notified."""
        if not self._is_history or not all(map(self._is_over, self._fronts)):
            return None
        newest_ms = max(front.time_ms for front in self._fronts.values())
        if self._timing.kind != "window":
            return newest_ms
        return self._timing.closed_by(newest_ms + self._timing.size)

    def retired(self) -> dict[str, Front]:
        """The fronts that can go. The newest stays, since time follows it."""
        newest = max(self._fronts, key=lambda s: self._time_of(self._fronts[s]), default=None)
        idle = (s for s in self._fronts if self._quiet_ms(self._fronts[s]) >= self._timing.idle_ms)
        return {source: self._fronts[source] for source in idle if source != newest}

    def _counts(self, source: str) -> bool:
        is_idle = self._quiet_ms(self._fronts[source]) >= self._timing.idle_ms
        return not is_idle and source not in self._settled.closed

    def _is_over(self, source: str) -> bool:
        patience_ms = self._timing.idle_ms
        if source in self._settled.closed:  # the next file may be on its way
            patience_ms = min(patience_ms, _CLOSED_IDLE_MS)
        return self._quiet_ms(self._fronts[source]) >= patience_ms

    def _time_of(self, front: Front) -> int:
        """A source's time runs on with the clock: soon if it is live, and else once it is idle."""
        is_live = front.published_ms - front.time_ms in _LIVE_LAG_MS
        grace_ms = min(_LIVE_GRACE_MS, self._timing.idle_ms) if is_live else self._timing.idle_ms
        return front.time_ms + max(0, self._quiet_ms(front) - grace_ms)

    def _quiet_ms(self, front: Front) -> int:
        return self._settled.time_ms - max(front.published_ms, self._since_ms)
