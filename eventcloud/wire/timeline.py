"""How far a timed subscription has come. It is part of its mailbox's state."""

from eventcloud.timing import DAWN_MS
from eventcloud.wire.codec import Message


class Front(Message, frozen=True):
    """A source's newest event."""

    time_ms: int
    published_ms: int


class Timeline(Message, frozen=True):
    """Its events are *held* beside the mailbox, and *taken* in order of time and then of arrival."""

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
    fronts: dict[str, Front] = {}  # noqa: RUF012
    """By source. Replaced, never changed."""
