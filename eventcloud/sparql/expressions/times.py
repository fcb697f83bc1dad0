"""Dates, times and durations, exact to any fraction of a second and for any year."""

import calendar
import re
from datetime import date
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from typing import NamedTuple, TypeAlias

from eventcloud.sparql.expressions.digits import whole_number

Seconds: TypeAlias = int | Decimal

DAY_S = 86_400
_EPOCH = date(1970, 1, 1).toordinal()
_CYCLE_YEARS, _CYCLE_DAYS = 400, 146_097  # the calendar repeats, which extends `date` to any year
_WIDE = Context(MAX_PREC, Emin=MIN_EMIN, Emax=MAX_EMAX)  # so sums are exact

_FIELDS = {
    "year": r"-?(?:[1-9]\d{4,}|\d{4})",
    "month": r"\d\d",
    "day": r"\d\d",
    "time": r"\d\d:[0-5]\d:[0-5]\d(?:\.\d+)?",
}
_ZONE = r"(?P<zone>Z|[+-](?:(?:0\d|1[0-3]):[0-5]\d|14:00))?"
LAYOUTS = {
    "dateTime": "{year}-{month}-{day}T{time}",
    "date": "{year}-{month}-{day}",
    "gYearMonth": "{year}-{month}",
    "gYear": "{year}",
    "time": "{time}",
    "gMonthDay": "--{month}-{day}",
    "gMonth": "--{month}",
    "gDay": "---{day}",
}
"""How each kind of moment is written, without its time zone."""
DATED = frozenset(kind for kind, layout in LAYOUTS.items() if "{year}" in layout)
"""The kinds that lie on the time line. The others recur."""

_GROUPS = {name: f"(?P<{name}>{pattern})" for name, pattern in _FIELDS.items()}
_MOMENTS = {
    kind: re.compile(layout.format(**_GROUPS) + _ZONE, re.ASCII) for kind, layout in LAYOUTS.items()
}
_ABSENT = {"year": "1972", "month": "01", "day": "01", "time": "00:00:00"}  # a leap year

_YEARS = r"(?:(?P<years>\d+)Y)?(?:(?P<months>\d+)M)?"
_DAYS = (
    r"(?:(?P<days>\d+)D)?(?:T(?=.)(?:(?P<hours>\d+)H)?(?:(?P<minutes>\d+)M)?"
    r"(?:(?P<seconds>\d+)(?P<fraction>\.\d+)?S)?)?"
)
DURATIONS = {
    kind: re.compile(rf"-?P(?=.){parts}", re.ASCII)
    for kind, parts in [
        ("duration", _YEARS + _DAYS),
        ("yearMonthDuration", _YEARS),
        ("dayTimeDuration", "(?:0+Y)?(?:0+M)?" + _DAYS),
    ]
}


class Fields(NamedTuple):
    """A moment as a calendar and a clock show it."""

    year: int
    month: int
    day: int
    hours: int
    minutes: int
    seconds: Seconds


class Moment(NamedTuple):
    """An xsd:dateTime, or the first instant of a date, a year or another of the `LAYOUTS`."""

    epoch_s: Seconds
    """Since 1970 in UTC, which is also the time zone of a moment that names none."""
    zone: str
    kind: str = "dateTime"

    def fields(self) -> Fields:
        """The calendar's reading in the moment's own time zone."""
        days, hours, minutes, seconds = _split(add_seconds(self.epoch_s, zone_offset_s(self.zone)))
        cycles, ordinal = divmod(days + _EPOCH - 1, _CYCLE_DAYS)
        day = date.fromordinal(ordinal + 1)
        return Fields(day.year + cycles * _CYCLE_YEARS, day.month, day.day, hours, minutes, seconds)

    def lexical(self) -> str:
        year, month, day, hours, minutes, seconds = self.fields()
        written = LAYOUTS[self.kind].format(
            year=f"{'-' * (year < 0)}{abs(year):04}",
            month=f"{month:02}",
            day=f"{day:02}",
            time=f"{hours:02}:{minutes:02}:{'0' * (seconds < 10)}{_digits(seconds)}",
        )
        return written + self.zone

    def as_kind(self, kind: str) -> "Moment":
        """Without the fields that the kind lacks."""
        moment = parse_as(kind, self._replace(kind=kind).lexical())
        assert moment is not None
        return moment

    def plus(self, duration: "Duration") -> "Moment":
        """The moment a duration later. Months go first, and stop at the end of a shorter month."""
        shift_s = duration.length_s
        if duration.months:
            year, month, day, *_ = self.fields()
            new_year, past = divmod(12 * year + month - 1 + duration.months, 12)
            last = calendar.monthrange(new_year % _CYCLE_YEARS + _CYCLE_YEARS, past + 1)[1]
            days = _days(new_year, past + 1, min(day, last)) - _days(year, month, day)
            shift_s = add_seconds(shift_s, days * DAY_S)
        moved = self._replace(epoch_s=add_seconds(self.epoch_s, shift_s))
        return moved if self.kind == "dateTime" else moved.as_kind(self.kind)


class Duration(NamedTuple):
    """An xsd:duration, as seconds and months. The two never differ in sign."""

    length_s: Seconds
    months: int = 0

    @property
    def kind(self) -> str:
        if not self.months:
            return "dayTimeDuration"
        return "duration" if self.length_s else "yearMonthDuration"

    def negated(self) -> "Duration":
        return Duration(subtract_seconds(0, self.length_s), -self.months)

    def lexical(self) -> str:
        days, *rest = _split(Decimal(self.length_s).copy_abs())
        calendar_parts = zip((*divmod(abs(self.months), 12), days), "YMD", strict=True)
        time = "".join(_digits(n) + unit for n, unit in zip(rest, "HMS", strict=True) if n)
        body = "".join(f"{n}{unit}" for n, unit in calendar_parts if n) + (time and f"T{time}")
        return f"{'-' * (self.length_s < 0 or self.months < 0)}P{body or 'T0S'}"


def parse_as(kind: str, lexical: str) -> Moment | None:
    """The moment that a lexical form of one of the `LAYOUTS` means, or None if it is ill-formed."""
    match = _MOMENTS[kind].fullmatch(lexical)
    if not match:
        return None
    found = _ABSENT | match.groupdict("")
    try:
        days = _days(whole_number(found["year"]), int(found["month"]), int(found["day"]))
    except ValueError:
        return None
    time, zone = found["time"], found["zone"]
    time_s: Seconds = int(time[:2]) * 3600 + int(time[3:5]) * 60 + int(time[6:8])
    if fraction := time[8:]:
        time_s = add_seconds(time_s, Decimal(fraction))
    if time_s > DAY_S:
        return None
    if kind == "time" and time_s == DAY_S:  # with no date, there is no next day
        time_s = 0
    return Moment(add_seconds(days * DAY_S - zone_offset_s(zone), time_s), zone, kind)


def parse_duration(kind: str, lexical: str) -> Duration | None:
    match = DURATIONS[kind].fullmatch(lexical)
    if not match:
        return None
    found = match.groupdict("0")
    years, months, days, hours, minutes, seconds = (
        whole_number(found.get(name, "0"))
        for name in ("years", "months", "days", "hours", "minutes", "seconds")
    )
    whole_s = days * DAY_S + hours * 3600 + minutes * 60 + seconds
    length_s = add_seconds(whole_s, Decimal(found.get("fraction", "0")))
    duration = Duration(length_s, 12 * years + months)
    return duration.negated() if lexical[0] == "-" else duration


def zone_offset_s(zone: str) -> int:
    if len(zone) <= 1:
        return 0
    offset_s = int(zone[1:3]) * 3600 + int(zone[4:]) * 60
    return -offset_s if zone[0] == "-" else offset_s


def add_seconds(left: Seconds, right: Seconds) -> Seconds:
    return left + right if type(left) is type(right) is int else _WIDE.add(left, right)


def subtract_seconds(left: Seconds, right: Seconds) -> Seconds:
    return _WIDE.subtract(left, right)


def _days(year: int, month: int, day: int) -> int:
    """Since 1970. Raises `ValueError` for a day that the calendar does not have."""
    cycles, year_in_cycle = divmod(year - 1, _CYCLE_YEARS)
    return date(year_in_cycle + 1, month, day).toordinal() - _EPOCH + cycles * _CYCLE_DAYS


def _split(total_s: Seconds) -> tuple[int, int, int, Seconds]:
    """Days, hours, minutes and seconds, of which only the days can be negative."""
    minutes = total_s.__floor__() // 60
    return minutes // 1440, minutes // 60 % 24, minutes % 60, add_seconds(total_s, -60 * minutes)


def _digits(seconds: Seconds) -> str:
    return f"{_WIDE.normalize(seconds):f}"
