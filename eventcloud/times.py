"""Parses and prints points in time: as 2026-01-31T08:00:00Z, or as a count since 1970."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

from eventcloud.errors import InputError

EPOCH = datetime.fromtimestamp(0, UTC)
EPOCH_UNITS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
"""How many of each make a second."""

_FIRST_S, _LAST_S = 631_152_000, 4_102_444_800  # the starts of 1990 and 2100
_MOST_PLAIN_SECONDS = 10**11


def epoch_unit(number: float | Decimal) -> int | None:
    """The value in `EPOCH_UNITS` in which this count since 1970 is a time from 1990 to 2099.

    At most one fits. None fits a counter, or a date run together such as 202403150930.
    """
    for unit in EPOCH_UNITS.values():
        if _FIRST_S * unit <= number < _LAST_S * unit:
            return unit
    return None


def event_seconds(number: float) -> float | None:
    """The seconds since 1970 that a number means as an event's time, if it means any.

    Naming a time property says that its numbers are times, so one that is too small for any unit
    but seconds is seconds in every year: a recording may count from 0.
    """
    if unit := epoch_unit(number):
        return number / unit
    return number if abs(number) < _MOST_PLAIN_SECONDS else None


def parse_time(given: datetime | str, other_choices: str = "") -> datetime:
    """An ISO 8601 time, which must have a zone. `other_choices` goes into the error's advice."""
    try:
        moment = given if isinstance(given, datetime) else datetime.fromisoformat(given.upper())
    except (ValueError, AttributeError):
        raise InputError(
            f"cannot read the time {given!r}: use {other_choices}one like 2026-01-31T08:00:00Z"
        ) from None
    if moment.utcoffset() is None:
        raise InputError(f"the time {given} needs a time zone, as in {moment.isoformat()}Z")
    return moment


def time_at(time_ms: int) -> datetime:
    """The UTC datetime for milliseconds since 1970."""
    return EPOCH + timedelta(milliseconds=time_ms)


def show_time(utc: datetime) -> str:
    return utc.isoformat(timespec="milliseconds").replace("+00:00", "Z")
