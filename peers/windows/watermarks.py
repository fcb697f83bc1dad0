"""Computes a timed subscription's watermark: the time before which no event is expected. No I/O.

Publication time has come as far as every stream has delivered. Event time has come as far as the
slowest source that still counts. A source stops counting when its publisher has closed, or when it
has been idle; and where none counts, time follows the newest event of all.

Where each key has its own time and the events are not a recording, no source waits for a slower
one: the watermark then only says how far the cloud's clock has come.
"""

from eventcloud.peers.streams.commands import LowWatermark
from eventcloud.timing import LIVE_LAG_MS, MIN_TIME_MS, Timing
from eventcloud.wire.messages.timeline import Frontier, Timeline

_LIVE_GRACE_MS = 1000
_CLOSED_IDLE_MS = 10_000
_GAIN_MS = 10_000


class SlowClockFilter:
    """Tells a source whose clock is far behind from a recording, which gains on the clock."""

    def __init__(self) -> None:
        self._gains: dict[str, tuple[int, int]] = {}
        """Each source's lag when it had last gained, and when that was."""

    def without_slow_clocks(
        self, frontiers: dict[str, Frontier], timing: Timing, timeline: Timeline
    ) -> dict[str, Frontier]:
        """Leaves out those sources, which would keep the live ones waiting while they publish."""
        if timeline.is_recording:
            return frontiers
        earlier, self._gains, kept = self._gains, {}, dict(frontiers)
        for source, frontier in frontiers.items():
            if frontier.time_ms < timeline.watermark_ms - timing.idle_ms and not timing.key:
                del kept[source]  # its events are late already
            elif frontier.is_recording:
                gain = frontier.published_ms - frontier.time_ms, frontier.published_ms
                if source in earlier and gain[0] > earlier[source][0] - _GAIN_MS:
                    gain = earlier[source]
                self._gains[source] = gain
                if timing.key or frontier.published_ms - gain[1] >= timing.idle_ms:
                    del kept[source]
        return kept


class WatermarkRule:
    """Gives one subscription's watermark, as of a moment up to which all streams have delivered.

    For a while after `since_ms` nobody is taken for idle: the cloud may have been down till then.
    """

    def __init__(self, timing: Timing, low: LowWatermark, since_ms: int, created_ms: int) -> None:
        self._timing = timing
        self._low = low
        is_recent = low.time_ms - since_ms < timing.idle_ms
        self._since_ms = since_ms if is_recent else MIN_TIME_MS
        self._may_have_backlog = is_recent and created_ms < since_ms
        """Whether publishers may still be sending what they kept while the cloud was down."""
        self.active_since_ms = MIN_TIME_MS if is_recent else low.time_ms - timing.idle_ms
        """A source that has not published since then is idle."""

    def watermark_ms(self, timeline: Timeline, frontiers: dict[str, Frontier]) -> int:
        """The watermark, given at least the frontiers of the sources that are not idle."""
        timing, newest = self._timing, timeline.newest
        if not timing.time_property:
            reached_ms = timing.closed_by(self._low.time_ms - timing.lateness_ms)
        elif newest is None:
            waited_ms = timing.idle_ms + timing.lateness_ms  # only empty windows can be due
            reached_ms = timing.closed_by(self._low.time_ms - waited_ms)
        elif newest.is_recording and all(self._is_over(*each) for each in frontiers.items()):
            last_ms = newest.time_ms + (timing.size if timing.kind == "window" else 0)
            reached_ms = timing.closed_by(last_ms)
        else:
            counting = [
                self._time_of(frontier)
                for s, frontier in frontiers.items()
                if self._counts(s, frontier)
            ]
            slowest_ms = min(counting, default=self._time_of(newest))
            if timing.key:  # or a key could fall silent while its next event is being matched
                slowest_ms = min(slowest_ms, self._low.time_ms)
            reached_ms = timing.closed_by(slowest_ms - timing.lateness_ms)
        return max(reached_ms, timeline.watermark_ms)

    def holding_back(self, frontiers: dict[str, Frontier], due_ms: int) -> str:
        """The slowest source that counts, if it keeps the watermark from that time. Else ""."""
        counting = [(self._time_of(f), s) for s, f in frontiers.items() if self._counts(s, f)]
        time_ms, source = min(counting, default=(0, ""))
        return source if self._timing.closed_by(time_ms - self._timing.lateness_ms) < due_ms else ""

    def _counts(self, source: str, frontier: Frontier) -> bool:
        """Whether the source can still hold the watermark back."""
        return self._quiet_ms(frontier) < self._timing.idle_ms and source not in self._low.closed

    def _is_over(self, source: str, frontier: Frontier) -> bool:
        """Whether a recording has ended, so that its last windows may close."""
        patience_ms = self._timing.idle_ms
        if source in self._low.closed:  # the next file may be on its way
            patience_ms = min(patience_ms, _CLOSED_IDLE_MS)
        return self._quiet_ms(frontier) >= patience_ms

    def _time_of(self, frontier: Frontier) -> int:
        """A source's time runs on with the clock: soon if it is live, and else once it is idle."""
        if frontier.is_recording:
            return frontier.time_ms
        if self._timing.key and not self._may_have_backlog:
            frontier = Frontier(frontier.published_ms, frontier.published_ms)
        is_live = frontier.published_ms - frontier.time_ms < LIVE_LAG_MS
        grace_ms = min(_LIVE_GRACE_MS, self._timing.idle_ms) if is_live else self._timing.idle_ms
        return frontier.time_ms + max(0, self._quiet_ms(frontier) - grace_ms)

    def _quiet_ms(self, frontier: Frontier) -> int:
        return self._low.time_ms - max(frontier.published_ms, self._since_ms)
