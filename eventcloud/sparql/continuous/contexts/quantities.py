"""Converts one number or one time, exactly.

A number is taken as the decimal that it is written as. A result that never ends is rounded to 34
digits, and converting it back undoes that rounding: 80 °F, by way of °C, is 80 again.
"""

import math
import re
from datetime import datetime, timedelta
from decimal import Context, Decimal
from fractions import Fraction
from functools import lru_cache
from zoneinfo import ZoneInfo

from msgspec import Struct

from eventcloud.errors import InputError
from eventcloud.rdf.faults import excerpt
from eventcloud.rdf.terms import XSD, Term, literal, split_literal
from eventcloud.sparql.expressions import values
from eventcloud.sparql.expressions.digits import MAX_DIGITS, LongDecimal
from eventcloud.sparql.expressions.times import Moment, parse_as
from eventcloud.times import EPOCH

CURRENCY = "currency"
IDENTITY = Fraction(1), Fraction(0)
DATE_TIMES = f"^^<{XSD}dateTime>", f"^^<{XSD}dateTimeStamp>"

_DIGITS = 34
_ROUNDED = Context(_DIGITS)
_FACTOR = re.compile(r"[1-9][0-9]{0,120}(/[1-9][0-9]{0,120})?")
_OFFSET = re.compile(rf"0|-?{_FACTOR.pattern}")


class Unit(Struct, frozen=True, array_like=True):
    """A unit of measure: x of it are x * `factor` + `offset` of its `base`.

    Both are exact fractions.
    """

    name: str
    quantity: str
    """What it measures. A context has one unit for each quantity."""
    base: str
    """Units convert if they share it. Currencies do only where rates join them."""
    factor: str = "1"
    offset: str = "0"
    iris: tuple[Term, ...] = ()

    def __post_init__(self) -> None:
        if not (_FACTOR.fullmatch(self.factor) and _OFFSET.fullmatch(self.offset)):
            raise InputError(f"the unit {excerpt(self.name)} has no usable factor")


def is_number(term: Term) -> bool:
    return type(values.VALUES[term]) in values.NUMBER_TYPES


def exact_number(term: Term) -> Fraction | None:
    """A numeric literal's exact value. None for infinities and NaN, which no unit changes."""
    value = values.VALUES[term]
    if isinstance(value, float):
        return Fraction(values.shortest_decimal(value)) if math.isfinite(value) else None
    if isinstance(value, LongDecimal):
        raise InputError(f"{excerpt(term)} has more than {MAX_DIGITS} digits")
    if type(value) is not int and type(value) is not Decimal:
        raise InputError(f"{excerpt(term)} is not a number")
    return Fraction(value)


def number_term(number: Fraction | Decimal) -> Term:
    if isinstance(number, Fraction):
        number = _ROUNDED.divide(number.numerator, number.denominator)
    if len(digits := values.plain_digits(number)) > MAX_DIGITS:
        raise InputError(f"the result has more than {MAX_DIGITS} digits")
    return literal(digits, XSD + ("decimal" if "." in digits else "integer"))


@lru_cache(maxsize=1024)
def conversion(source: Unit, target: Unit) -> tuple[Fraction, Fraction]:
    """The factor, and then the offset, that turn a number in one unit into the other."""
    if source.base != target.base:
        cause = "they measure different things"
        if source.quantity == target.quantity:
            cause = f"no {'rate' if source.quantity == CURRENCY else 'fixed factor'} joins them"
        raise InputError(f"{source.name} cannot be converted to {target.name}: {cause}")
    scale = Fraction(target.factor)
    shift = Fraction(source.offset) - Fraction(target.offset)
    return Fraction(source.factor) / scale, shift / scale


def converted(term: Term, source: Unit, target: Unit) -> Term:
    """The literal in the target unit. It stays as it is written if the units are the same."""
    return (_converted if len(term) > 200 else _cached)(term, source, target)


def _converted(term: Term, source: Unit, target: Unit) -> Term:
    (factor, offset), number = conversion(source, target), exact_number(term)
    if number is None or (factor, offset) == IDENTITY:
        return term
    result, written = number * factor + offset, values.VALUES[term]
    if isinstance(written, Decimal) and len(written.as_tuple().digits) > _DIGITS - 10:
        # Its last digit may be a rounded one, so a shorter result that it allows is the true one.
        doubt = factor * Fraction(10) ** (written.adjusted() + 1 - _DIGITS)
        places = -_ROUNDED.divide(doubt.numerator, doubt.denominator).adjusted() - 5
        if abs((short := round(result, places)) - result) <= doubt:
            result = short
    return number_term(result)


_cached = lru_cache(maxsize=8192)(_converted)


def in_zone(term: Term, local_zone: str, target_zone: str) -> Term:
    """A dateTime, read in `local_zone` if it names no zone, and written in `target_zone`."""
    lexical, datatype, _ = split_literal(term)
    moment = parse_as("dateTime", lexical) if len(lexical) <= MAX_DIGITS else None
    if moment is None:
        return term
    try:
        if local_zone and not moment.zone:
            offset_s = _local_offset_s(moment, local_zone)
            moment = _written_at(moment._replace(epoch_s=moment.epoch_s - offset_s), offset_s)
        elif not target_zone:
            return term
        if target_zone:
            there = _datetime_of(moment).astimezone(ZoneInfo(target_zone))
            moment = _written_at(moment, _offset_s(there))
    except OverflowError:
        raise InputError(f"{excerpt(lexical)} is outside the years 1 to 9999") from None
    return literal(moment.lexical(), datatype)


def midnight_in_zone(date: Term, zone: str) -> Term | None:
    """A date that names no zone, with the offset at which it begins in this one."""
    day = parse_as("date", split_literal(date)[0]) if len(date) < 100 else None
    if day is None or day.zone or not 1 < day.fields().year < 9999:
        return None
    offset_s = _offset_s(_datetime_of(day).replace(tzinfo=ZoneInfo(zone)))
    return values.as_term(_written_at(day._replace(epoch_s=day.epoch_s - offset_s), offset_s))


def _local_offset_s(moment: Moment, zone: str) -> int:
    clock = _datetime_of(moment).replace(tzinfo=ZoneInfo(zone))
    first, second = _offset_s(clock), _offset_s(clock.replace(fold=1))
    if first != second:
        fault = "occurs twice" if first > second else "does not occur"
        raise InputError(
            f"the time {moment.lexical()} {fault} in {zone}, as the clocks change; give its offset"
        )
    return first


def _datetime_of(moment: Moment) -> datetime:
    return EPOCH + timedelta(seconds=math.floor(moment.epoch_s))


def _offset_s(moment: datetime) -> int:
    return int((moment.utcoffset() or timedelta()).total_seconds())


def _written_at(moment: Moment, offset_s: int) -> Moment:
    minutes, seconds = divmod(abs(offset_s), 60)
    if seconds or not 0 < minutes <= 14 * 60:  # XML Schema cannot write the old local mean times
        return moment._replace(zone="Z")
    return moment._replace(zone=f"{'+-'[offset_s < 0]}{minutes // 60:02}:{minutes % 60:02}")
