"""Generates a trace of daily churn: the minutes at which each peer comes and goes.

Nothing here is measured. Most peers keep the hours of one of three regions, but are early or late,
skip days and drop out for a while. One in five comes and goes at random. One in twenty stays on.
"""

from random import Random

HOUR_MINUTES = 60
DAY_MINUTES = 24 * HOUR_MINUTES

_REGIONS = 3
_PUNCTUALITY_MINUTES = 20
_SKIPS_A_DAY = 0.05
_DROPS_OUT_IN_A_DAY = 0.15


def generate(peers: int, days: int, random: Random) -> list[bytearray]:
    """For each peer, a 1 for each minute that it is online."""
    trace = []
    for number in range(peers):
        online = bytearray(days * DAY_MINUTES)
        if number % 5 == 4:
            _at_random(online, random)
        elif number % 20 == 10:
            _mark(online, 0, len(online), 1)
        else:
            _daily(online, number % _REGIONS, random)
        for day in range(days):
            if random.random() < _DROPS_OUT_IN_A_DAY:
                start = (day + random.random()) * DAY_MINUTES
                _mark(online, start, start + random.uniform(2, HOUR_MINUTES), 0)
        trace.append(online)
    random.shuffle(trace)
    return trace


def _daily(online: bytearray, region: int, random: Random) -> None:
    start = region * DAY_MINUTES / _REGIONS + random.gauss(0, 2 * HOUR_MINUTES)
    end = start + random.uniform(8, 14) * HOUR_MINUTES
    for midnight in range(-DAY_MINUTES, len(online) + DAY_MINUTES, DAY_MINUTES):
        if random.random() >= _SKIPS_A_DAY:
            comes, goes = (random.gauss(midnight + at, _PUNCTUALITY_MINUTES) for at in (start, end))
            _mark(online, comes, goes, 1)


def _at_random(online: bytearray, random: Random) -> None:
    minute = -float(DAY_MINUTES)
    while minute < len(online):
        comes = minute + random.expovariate(1 / (6 * HOUR_MINUTES))
        minute = comes + random.expovariate(1 / (4 * HOUR_MINUTES))
        _mark(online, comes, minute, 1)


def _mark(online: bytearray, start: float, end: float, value: int) -> None:
    first, last = (min(max(0, int(minute)), len(online)) for minute in (start, end))
    online[first:last] = bytes([value]) * (last - first)
