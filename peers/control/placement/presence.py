"""Presence records: in which hours a peer was online, and what that predicts.

Each peer keeps its own record, a bit for each hour of the last two weeks. It is part of its
`PeerInfo`, so it is saved and gossiped with that. An hour counts only if the peer was there for all
of it. Hours since the last one recorded count as absence.
"""

from functools import lru_cache

from eventcloud.wire.messages.cloud import Presence

DAY_S = 24 * 3600.0
HOURS = 24
_REMEMBERED_HOURS = 14 * HOURS
_UNREPORTED_HOURS = 2
"""The hour that is running, and the one before, whose news may still be on its way."""


def hour_at(time_s: float, day_s: float) -> int:
    """The number of the hour that a time falls in, counted from 1970."""
    return int(time_s * HOURS // day_s)


def with_hour(known: Presence | None, hour: int, day_s: float) -> Presence:
    """The record once `hour` has been spent online. A day of another length starts it anew."""
    if known is None or known.day_s != day_s:
        return Presence(day_s, hour, 1, b"\1")
    if hour <= known.last_hour:  # the clock was set back
        return known
    bits, hours = _as_of(known, hour)
    return Presence(day_s, hour, hours, (bits | 1).to_bytes(-(-hours // 8), "little"))


def uptime(presence: Presence | None, time_s: float) -> float:
    """The share of time that a peer is online. A short record is drawn towards a half."""
    if presence is None:
        return 0.5
    bits, hours = _as_of(presence, hour_at(time_s, presence.day_s) - _UNREPORTED_HOURS)
    return (bits.bit_count() + HOURS / 2) / (hours + HOURS)


@lru_cache(maxsize=2048)
def chances(presence: Presence | None, hour: int) -> tuple[float, ...]:
    """For each hour of the day, the share of days on which it was online; 1 until it is known."""
    found = [1.0] * HOURS
    if presence:
        last_hour = max(presence.last_hour, hour - _UNREPORTED_HOURS)
        bits, hours = _as_of(presence, last_hour)
        latest_first = f"{bits:0{hours}b}"[::-1]
        for age in range(min(hours, HOURS)):
            days = latest_first[age::HOURS]
            found[(last_hour - age) % HOURS] = days.count("1") / len(days)
    return tuple(found)


def _as_of(presence: Presence, hour: int) -> tuple[int, int]:
    """The bits, with bit 0 for `hour`, and how many there are."""
    missed = min(max(0, hour - presence.last_hour), _REMEMBERED_HOURS)
    hours = min(presence.hours + missed, _REMEMBERED_HOURS)
    return (int.from_bytes(presence.bits, "little") << missed) & ((1 << hours) - 1), hours
