"""Dates, times and durations, exact to any fraction of a second and for any year."""

import re
from datetime import date
from decimal import Context, Decimal
from typing import NamedTuple, TypeAlias

Seconds: TypeAlias = int | Decimal

_DAY_S = 86_400
_EPOCH = date(1970, 1, 1).toordinal()
_CYCLE_YEARS, _CYCLE_DAYS = 400, 146_097  # the calendar repeats, which extends `date` to any year
_WIDE = Context(prec=2100)  # more digits than two lexical forms can hold, so sums are exact

_MOMENT = re.compile(
    r"(-?(?:[1-9]\d{4,}|\d{4}))-(\d\d)-(\d\d)(?:T(\d\d):([0-5]\d):([0-5]\d)(\.\d+)?)?"
    r"(Z|[+-](?:(?:0\d|1[0-3]):[0-5]\d|14:00))?",
    re.ASCII,
)
_DURATION = re.compile(
    r"(-?)P(?=.)(?:0+Y)?(?:0+M)?(?:(\d+)D)?(?:T(?=.)(?:(\d+)H)?(?:(\d+)M)?(?:(\d+)(\.\d+)?S)?)?",
    re.ASCII,
)


class Fields(NamedTuple):
    year: int
    month: int
    day: int
    hours: int
    minutes: int
    seconds: Seconds


class Moment(NamedTuple):
    """An xsd:dateTime or, without a time, an xsd:date."""

    epoch_s: Seconds
    """Since 1970 in UTC, which is also the time zone of a moment that names none."""
    zone: str
    has_time: bool

    def fields(self) -> Fields:
        """The calendar's reading in the moment's own time zone."""
        days, hours, minutes, seconds = _split(add_seconds(self.epoch_s, zone_offset_s(self.zone)))
        cycles, ordinal = divmod(days + _EPOCH - 1, _CYCLE_DAYS)
        day = date.fromordinal(ordinal + 1)
        return Fields(day.year + cycles * _CYCLE_YEARS, day.month, day.day, hours, minutes, seconds)

    def lexical(self) -> str:
        year, month, day, hours, minutes, seconds = self.fields()
        time = f"T{hours:02}:{minutes:02}:{'0' * (seconds < 10)}{_digits(seconds)}"
        sign = "-" * (year < 0)
        return f"{sign}{abs(year):04}-{month:02}-{day:02}{time * self.has_time}{self.zone}"


class Duration(NamedTuple):
    """A duration of fixed length: one with no years or months."""

    length_s: Seconds

    def lexical(self) -> str:
        days, *rest = _split(Decimal(self.length_s).copy_abs())
        time = "".join(_digits(n) + unit for n, unit in zip(rest, "HMS", strict=True) if n)
        body = (f"{days}D" if days else "") + (f"T{time}" if time else "")
        return f"{'-' * (self.length_s < 0)}P{body or 'T0S'}"


def parse_moment(lexical: str, has_time: bool) -> Moment | None:
    match = _MOMENT.fullmatch(lexical)
    if not match or (match[4] is not None) != has_time:
        return None
    year, month, day, hours, minutes, seconds, fraction, zone = match.groups("")
    cycles, year_in_cycle = divmod(int(year) - 1, _CYCLE_YEARS)
    try:
        ordinal = date(year_in_cycle + 1, int(month), int(day)).toordinal()
    except ValueError:
        return None
    time_s: Seconds = int(hours) * 3600 + int(minutes) * 60 + int(seconds) if has_time else 0
    if fraction:
        time_s = add_seconds(time_s, Decimal(fraction))
    if time_s > _DAY_S:
        return None
    midnight_s = (ordinal - _EPOCH + cycles * _CYCLE_DAYS) * _DAY_S - zone_offset_s(zone)
    return Moment(add_seconds(midnight_s, time_s), zone, has_time)


def parse_duration(lexical: str) -> Duration | None:
    match = _DURATION.fullmatch(lexical)
    if not match:
        return None
    sign, days, hours, minutes, seconds, fraction = match.groups("0")
    whole_s = int(days) * _DAY_S + int(hours) * 3600 + int(minutes) * 60 + int(seconds)
    length_s = add_seconds(whole_s, Decimal(fraction))
    return Duration(subtract_seconds(0, length_s) if sign else length_s)


def zone_offset_s(zone: str) -> int:
    if len(zone) <= 1:
        return 0
    offset_s = int(zone[1:3]) * 3600 + int(zone[4:]) * 60
    return -offset_s if zone[0] == "-" else offset_s


def add_seconds(left: Seconds, right: Seconds) -> Seconds:
    return left + right if type(left) is type(right) is int else _WIDE.add(left, right)


def subtract_seconds(left: Seconds, right: Seconds) -> Seconds:
    return _WIDE.subtract(left, right)


def _split(total_s: Seconds) -> tuple[int, int, int, Seconds]:
    """Days, hours, minutes and seconds, of which only the days can be negative."""
    minutes = total_s.__floor__() // 60
    return minutes // 1440, minutes // 60 % 24, minutes % 60, add_seconds(total_s, -60 * minutes)


def _digits(seconds: Seconds) -> str:
    return f"{_WIDE.normalize(seconds):f}"
