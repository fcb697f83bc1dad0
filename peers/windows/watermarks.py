"""Decides how far a timed subscription's time has come. It does no I/O.

Publication time has come as far as every stream has delivered. Event time has come as far as the
slowest source that still counts. A source stops counting when its publisher has closed, or when it
has been idle; and where none counts, time follows the newest event of all.

Where each key has its own time and the events are not a recording, no source waits for a slower
one: the watermark then only says how far the cloud's clock has come.
"""

from eventcloud.peers.streams.commands import LowWatermark
from eventcloud.timing import LIVE_LAG_MS, MIN_TIME_MS, Timing
from eventcloud.wire.messages.timeline import Front, Timeline

_LIVE_GRACE_MS = 1000
_CLOSED_IDLE_MS = 10_000
_GAIN_MS = 10_000


class Laggards:
    """Finds the sources whose clocks are far behind. A recording gains on the clock."""

    def __init__(self) -> None:
        self._gains: dict[str, tuple[int, int]] = {}
        """Each source's lag when it had last gained, and when that was."""

    def without_slow_clocks(
        self, fronts: dict[str, Front], timing: Timing, timeline: Timeline
    ) -> dict[str, Front]:
        """Such a source would keep the live ones waiting for as long as it publishes."""
        if timeline.is_history:
            return fronts
        earlier, self._gains, kept = self._gains, {}, dict(fronts)
        for source, front in fronts.items():
            if front.time_ms < timeline.watermark_ms - timing.idle_ms and not timing.key:
                del kept[source]  # its events are late already
            elif front.is_history:
                gain = front.published_ms - front.time_ms, front.published_ms
                if source in earlier and gain[0] > earlier[source][0] - _GAIN_MS:
                    gain = earlier[source]
                self._gains[source] = gain
                if timing.key or front.published_ms - gain[1] >= timing.idle_ms:
                    del kept[source]
        return kept


class Outlook:
    """The sources of one subscription, at a moment up to which all have delivered.

    For a while after `since_ms` nobody is taken for idle: the cloud may have been down till then.
    """

    def __init__(
        self, timing: Timing, settled: LowWatermark, since_ms: int, created_ms: int
    ) -> None:
        self._timing = timing
        self._settled = settled
        is_recent = settled.time_ms - since_ms < timing.idle_ms
        self._since_ms = since_ms if is_recent else MIN_TIME_MS
        self._may_have_backlog = is_recent and created_ms < since_ms
        """Whether publishers may still be sending what they kept while the cloud was down."""
        self.active_since_ms = MIN_TIME_MS if is_recent else settled.time_ms - timing.idle_ms
        """A source that has not published since then is idle."""

    def watermark_ms(self, timeline: Timeline, fronts: dict[str, Front]) -> int:
        """Given at least the fronts of the sources that are not idle."""
        timing, newest = self._timing, timeline.newest
        if not timing.time_property:
            reached_ms = timing.closed_by(self._settled.time_ms - timing.lateness_ms)
        elif newest is None:
            waited_ms = timing.idle_ms + timing.lateness_ms  # only empty windows can be due
            reached_ms = timing.closed_by(self._settled.time_ms - waited_ms)
        elif newest.is_history and all(self._is_over(*each) for each in fronts.items()):
            last_ms = newest.time_ms + (timing.size if timing.kind == "window" else 0)
            reached_ms = timing.closed_by(last_ms)
        else:
            counting = [
                self._time_of(front) for s, front in fronts.items() if self._counts(s, front)
            ]
            slowest_ms = min(counting, default=self._time_of(newest))
            if timing.key:  # or a key could fall silent while its next event is being matched
                slowest_ms = min(slowest_ms, self._settled.time_ms)
            reached_ms = timing.closed_by(slowest_ms - timing.lateness_ms)
        return max(reached_ms, timeline.watermark_ms)

    def _counts(self, source: str, front: Front) -> bool:
        return self._quiet_ms(front) < self._timing.idle_ms and source not in self._settled.closed

    def _is_over(self, source: str, front: Front) -> bool:
        patience_ms = self._timing.idle_ms
        if source in self._settled.closed:  # the next file may be on its way
            patience_ms = min(patience_ms, _CLOSED_IDLE_MS)
        return self._quiet_ms(front) >= patience_ms

    def _time_of(self, front: Front) -> int:
        """A source's time runs on with the clock: soon if it is live, and else once it is idle."""
        if front.is_history:
            return front.time_ms
        if self._timing.key and not self._may_have_backlog:
            front = Front(front.published_ms, front.published_ms)
        is_live = front.published_ms - front.time_ms < LIVE_LAG_MS
        grace_ms = min(_LIVE_GRACE_MS, self._timing.idle_ms) if is_live else self._timing.idle_ms
        return front.time_ms + max(0, self._quiet_ms(front) - grace_ms)

    def _quiet_ms(self, front: Front) -> int:
        return self._settled.time_ms - max(front.published_ms, self._since_ms)
