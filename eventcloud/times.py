"""Moments as people write them: 2026-01-31T08:00:00Z."""

from datetime import UTC, datetime, timedelta

from eventcloud.errors import InputError

EPOCH = datetime.fromtimestamp(0, UTC)


def parse_time(given: datetime | str, other_choices: str = "") -> datetime:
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
    return EPOCH + timedelta(milliseconds=time_ms)


def show_time(utc: datetime) -> str:
    return utc.isoformat(timespec="milliseconds").replace("+00:00", "Z")
