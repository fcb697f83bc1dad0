"""Gives replayed notifications their original spacing, at some speed.

Each is due at a time counted from the first one, not from the one before, so delays do not add up.
"""

from math import inf


class Pace:
    def __init__(self, speed: float, live_from_ms: int) -> None:
        self._speed = speed
        self._live_from_ms = live_from_ms
        self._first: tuple[int, float] | None = None
        """When the first was published, and when it was taken."""

    def due(self, time_ms: int) -> float:
        if self._first is None or time_ms > self._live_from_ms:
            return -inf
        first_ms, taken_at = self._first
        return taken_at + (time_ms - first_ms) / 1000 / self._speed

    def taken(self, time_ms: int, now: float) -> None:
        self._first = self._first or (time_ms, now)
