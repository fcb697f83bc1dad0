"""How far a timed subscription has come. It is part of its mailbox's state."""

from eventcloud.timing import DAWN_MS, Timing
from eventcloud.wire.codec import Message

_HISTORY_AGE_MS = 3600 * 1000


class Front(Message, frozen=True, order=True):
    """A source's newest event."""

    time_ms: int
    published_ms: int
    """When the source last published, whatever the time of that event."""

    @property
    def is_history(self) -> bool:
        return self.published_ms - self.time_ms > _HISTORY_AGE_MS


class Timeline(Message, frozen=True):
    """Its events are *held* beside the mailbox, and *taken* in order of time, then of arrival."""

    arrivals: int = 0
    watermark_ms: int = DAWN_MS
    """Events up to this time may be taken, so one from before it is late."""
    reached_ms: int = DAWN_MS
    """All that was due up to this time has been notified."""
    cursor: tuple[int, int] = (DAWN_MS, 0)
    """The time and the arrival of the last event taken."""
    steps: int = 0
    taken: int = 0
    released: int = 0
    held_bytes: int = 0
    late: int = 0
    untimed: int = 0
    newest: Front | None = None
    """The front of all sources together."""

    @property
    def is_history(self) -> bool:
        return self.newest is not None and self.newest.is_history

    def owes_more(self, timing: Timing) -> bool:
        """Whether it has work left that will be done shortly, even if no more events come."""
        done = self.released if timing.kind == "window" else self.taken
        return self.reached_ms < self.watermark_ms or (self.is_history and done < self.arrivals)
