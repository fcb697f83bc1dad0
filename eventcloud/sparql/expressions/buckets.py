"""`ec:bucket`, which gives the start of the interval that holds a time.

Intervals follow each other from the start of 1970, as windows do: in UTC, or on a zone's clock.
"""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from eventcloud.rdf.terms import Term, iri
from eventcloud.sparql.expressions.strings import simple
from eventcloud.sparql.expressions.times import (
    DATED,
    DAY_S,
    Duration,
    Moment,
    Seconds,
    add_seconds,
    subtract_seconds,
    zone_offset_s,
)
from eventcloud.sparql.expressions.values import VALUES, ExpressionError, Value

BUCKET = iri("urn:eventcloud:bucket")
_OFFSET = re.compile(r"Z|[+-](?:0\d|1[0-4]):[0-5]\d", re.ASCII)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def bucket(time: Value, size: Value, zone_name: Value | None = None) -> Moment:
    if type(time) is not Moment or time.kind not in DATED:
        raise ExpressionError
    size = checked_size(size)
    if zone_name is None:
        return Moment(_floor(time.epoch_s, size), "Z")
    zone = zone_named(simple(zone_name))
    offset_s = offset_at(zone, time.epoch_s)
    local_s = _floor(add_seconds(time.epoch_s, offset_s), size)
    start_s = subtract_seconds(local_s, offset_s)
    # An hour that comes twice is two intervals, but a day is one however long it is.
    if not 0 < size.length_s < DAY_S or offset_at(zone, start_s) != offset_s:
        wall = _datetime(local_s).replace(tzinfo=zone)
        starts = (subtract_seconds(local_s, _offset_s(wall.replace(fold=n))) for n in (0, 1))
        start_s = next((each for each in starts if each <= time.epoch_s), start_s)
    minutes, rest = divmod(offset_at(zone, start_s), 60)
    spelled = f"{'-' if minutes < 0 else '+'}{abs(minutes) // 60:02}:{abs(minutes) % 60:02}"
    return Moment(start_s, spelled if 0 < abs(minutes) <= 14 * 60 and not rest else "Z")


def checked_size(size: Value) -> Duration:
    if type(size) is not Duration or (size.length_s > 0) == (size.months > 0):
        raise ExpressionError
    return size


@lru_cache(maxsize=64)
def zone_named(name: str) -> tzinfo:
    if _OFFSET.fullmatch(name):
        return timezone(timedelta(seconds=zone_offset_s(name)))
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ExpressionError from None


def offset_at(zone: tzinfo, epoch_s: Seconds) -> int:
    return _offset_s(_datetime(epoch_s).astimezone(zone))


def fault_in(size: Term | None, zone: Term | None) -> str | None:
    """Why these constant arguments can never give a result."""
    cause = 'ec:bucket needs a duration above zero, such as "PT1H"^^xsd:duration, "P7D" or "P1M"'
    try:
        size and checked_size(VALUES[size])
        cause = f'ec:bucket knows no time zone {zone}; give one like "Europe/Berlin" or "+01:00"'
        zone and zone_named(simple(VALUES[zone]))
    except ExpressionError:
        return cause
    return None


def _floor(epoch_s: Seconds, size: Duration) -> Seconds:
    if size.months:
        year, month, *_ = Moment(epoch_s, "Z").fields()
        months = (12 * (year - 1970) + month - 1) // size.months * size.months
        return Moment(0, "Z").plus(Duration(0, months)).epoch_s
    if type(size.length_s) is int or size.length_s == int(size.length_s):
        return epoch_s.__floor__() // int(size.length_s) * int(size.length_s)
    past = Fraction(epoch_s) % Fraction(size.length_s)
    return subtract_seconds(epoch_s, Decimal(past.numerator) / past.denominator)


def _datetime(epoch_s: Seconds) -> datetime:
    if not -6e10 < epoch_s < 2.5e11:  # the years that `datetime` has
        raise ExpressionError
    return _EPOCH + timedelta(seconds=epoch_s.__floor__())


def _offset_s(moment: datetime) -> int:
    return round((moment.utcoffset() or timedelta()).total_seconds())
