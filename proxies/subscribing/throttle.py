"""Decides when a reader may take its next notification, for the options `max_rate` and `speed`.

With `speed`, replayed notifications keep their original spacing. Each is due at a time counted from
the first one, not from the one before, so delays do not add up.
"""

from math import inf

from eventcloud.wire.codec import decode
from eventcloud.wire.messages.subscribing import StoredNotification


class Throttle:
    """With neither a rate nor a speed, everything is due at once."""

    def __init__(
        self, max_rate: float | None = None, speed: float | None = None, live_from_ms: int = 0
    ) -> None:
        self._gap_s = 1 / max_rate if max_rate else 0
        self._next_slot = -inf
        self._speed = speed
        self._live_from_ms = live_from_ms
        """What was published later is no part of the replay."""
        self._first: tuple[int, float] | None = None
        """When the first notification was published, and when it was taken."""

    def due(self, encoded: bytes | None) -> float:
        """When the next notification, which is this one, may be taken."""
        if self._speed and self._first and encoded:
            time_ms, (first_ms, taken_at) = decode(encoded, StoredNotification).time_ms, self._first
            if time_ms <= self._live_from_ms:
                return max(self._next_slot, taken_at + (time_ms - first_ms) / 1000 / self._speed)
        return self._next_slot

    def taken(self, time_ms: int, now: float) -> None:
        """Records that a notification that was published at `time_ms` has just been taken."""
        self._first = self._first or (time_ms, now)
        if self._gap_s:
            # Keeps to the rate despite late wake-ups, yet never makes up for an idle spell.
            on_time = now - self._next_slot < self._gap_s
            self._next_slot = (self._next_slot if on_time else now) + self._gap_s
