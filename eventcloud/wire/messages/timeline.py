"""The replicated state of a timed subscription: how far its time and its work have come.

It is part of the mailbox's state. `peers.windows` explains how it is used.
"""

from eventcloud.timing import HISTORY_AGE_MS, MIN_TIME_MS, Timing
from eventcloud.wire.codec import Message

CLOCK_SLACK_MS = 5000
"""How far the cloud's clock may step back before a timeline has to follow it."""


class Frontier(Message, frozen=True, order=True):
    """How far a source has come: its newest event's time, but no later than its publication."""

    time_ms: int
    published_ms: int
    """When the source last published, whatever the time of that event."""

    @property
    def is_recording(self) -> bool:
        """Whether the source replays old events, whose time must not run on with the clock."""
        return self.published_ms - self.time_ms > HISTORY_AGE_MS


class Dropped(Message, frozen=True):
    """How many events a subscription has dropped, by reason, and where the last came from."""

    late: int = 0
    untimed: int = 0
    future: int = 0
    source: str = ""
    sequence: int = 0

    @property
    def counts(self) -> dict[str, int]:
        return {"late": self.late, "untimed": self.untimed, "future": self.future}

    def __str__(self) -> str:
        reasons = (
            (self.late, "late (`lateness` allows for disorder)"),
            (self.untimed, "untimed (with no readable time as the `time-property`)"),
            (self.future, "dated in the future"),
        )
        text = ", ".join(f"{count:,} {reason}" for count, reason in reasons if count)
        last = f"; the last was publication {self.sequence} of source {self.source!r}"
        return f"dropped events: {text}{last if self.sequence else ''}"


class Timeline(Message, frozen=True):
    """A timed subscription's progress.

    An event that *arrives* is *held* in a table. It is *taken* by the operator in order of time,
    then of arrival, and *released* when no window needs it any more.
    """

    arrivals: int = 0
    """How many events have been held. It numbers them."""
    watermark_ms: int = MIN_TIME_MS
    """Events up to this time may be taken, so one from before it is late."""
    reached_ms: int = MIN_TIME_MS
    """All that was due up to this time has been notified."""
    cursor: tuple[int, int] = (MIN_TIME_MS, 0)
    """The time and the arrival of the last event taken."""
    steps: int = 0
    """How many steps of work are logged. Only the next one is accepted."""
    taken: int = 0
    released: int = 0
    """These two count events."""
    held_bytes: int = 0
    late: int = 0
    untimed: int = 0
    """These two and `future` count the events that were dropped."""
    newest: Frontier | None = None
    """The frontier of all sources together."""
    future: int = 0
    last_dropped: tuple[str, int] = ("", 0)
    """The source and sequence of the last event that was dropped."""
    reported: tuple[int, int, int] = (0, 0, 0)
    """How many late, untimed and future events the reader has been told of."""
    clock_ms: int = 0
    """The latest reading of the cloud's clock that it rests on."""
    rewound: tuple[int, int] = (0, 0)
    """An arrival and a time: what came up to then was published by then, whatever it says."""
    upgraded_ms: int | None = None
    """How far it had come in format 2, which notified sooner. None until its next step."""
    uncounted: int = 0
    """How many of `released` have no place in a window of events, such as corrections."""

    @property
    def unreported(self) -> Dropped | None:
        """The dropped events that no summary has told the reader of yet."""
        late, untimed, future = self.reported
        counts = self.late - late, self.untimed - untimed, self.future - future
        return Dropped(*counts, *self.last_dropped) if any(counts) else None

    def is_ahead_of(self, now_ms: int) -> bool:
        """Whether a wrong clock has pushed it into the future."""
        times_ms = [self.clock_ms, self.newest.time_ms if self.newest else 0]
        # The last windows of a recording close early, so there the watermark proves nothing.
        times_ms.append(0 if self.is_recording else self.watermark_ms)
        return max(times_ms) > now_ms + CLOCK_SLACK_MS

    @property
    def is_recording(self) -> bool:
        return self.newest is not None and self.newest.is_recording

    def owes_more(self, timing: Timing) -> bool:
        """Whether it has work left that will be done shortly, even if no more events come."""
        done = self.released if timing.kind == "window" else self.taken
        return self.reached_ms < self.watermark_ms or (self.is_recording and done < self.arrivals)
