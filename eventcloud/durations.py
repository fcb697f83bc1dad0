"""Durations as people write them: 30s, 10m, 7d."""

import re
from datetime import timedelta
from typing import TypeAlias

from eventcloud.errors import InputError

Duration: TypeAlias = str | float | timedelta
"""As in "10m"; a number is seconds."""

QUANTITY = re.compile(r"\s*([0-9]{1,18}(?:\.[0-9]*)?|\.[0-9]+)\s*([A-Za-z]*)\s*")
_SECONDS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "min": 60, "s": 1, "ms": 0.001, "": 1}


def parse_duration(text: str) -> float:
    """The seconds in a duration. A bare number is seconds."""
    match = QUANTITY.fullmatch(text)
    if not match or match[2] not in _SECONDS:  # case matters: 6M could be meant as months
        raise InputError(f"{text!r} is not a duration; write one like 30s, 5m, 12h or 7d")
    return float(match[1]) * _SECONDS[match[2]]


def parse_age(text: str) -> float:
    """As `parse_duration`, but with a unit: after this, data is deleted."""
    if (number := text.strip())[-1:].isdigit():
        raise InputError(f'give its unit, as in "{number}d" or "{number}s"')
    return parse_duration(text)


def seconds_in(duration: Duration | None) -> float | None:
    """A duration in any of its forms, as a number of seconds."""
    if isinstance(duration, timedelta):
        return duration.total_seconds()
    return parse_duration(duration) if isinstance(duration, str) else duration


def show_roughly(seconds: float) -> str:
    """A duration in its largest whole unit, to a tenth."""
    unit = next((unit for unit in "dhm" if seconds >= 0.999 * _SECONDS[unit]), "s")
    return f"{round(seconds / _SECONDS[unit], 1):g}{unit}"


def show_duration(seconds: float) -> str:
    """A duration exactly, in the largest unit that divides it."""
    for unit in "d", "h", "m":
        if seconds and seconds % _SECONDS[unit] == 0:
            return f"{seconds / _SECONDS[unit]:.0f}{unit}"
    return f"{seconds:.12g}s"
