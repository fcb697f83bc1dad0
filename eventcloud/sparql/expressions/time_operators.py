"""Comparing and computing with dates, times and durations (XPath's Functions and Operators)."""

import math
from decimal import Decimal
from fractions import Fraction

from eventcloud.sparql.expressions.digits import MAX_DIGITS, too_long
from eventcloud.sparql.expressions.times import (
    DATED,
    Duration,
    Moment,
    Seconds,
    add_seconds,
    parse_as,
    subtract_seconds,
)
from eventcloud.sparql.expressions.values import ExpressionError, Value

_MEAN_MONTH_S = 2_629_746
_LARGEST = 10**MAX_DIGITS
_STARTS = [
    parse_as("dateTime", f"{month}-01T00:00:00Z") or Moment(0, "Z")
    for month in ("1696-09", "1697-02", "1903-03", "1903-07")
]
"""XML Schema orders two durations only if they end in the same order from each of these."""


def line_of(moment: Moment) -> str:
    """Names the time line that a moment is on. Only moments on the same one have an order."""
    return "" if moment.kind in DATED else moment.kind


def instants(left: Moment, right: Moment) -> tuple[Seconds, Seconds]:
    """The two moments as seconds to compare. It is an error if they have no order."""
    if left.kind != right.kind and line_of(left) != line_of(right):
        raise ExpressionError
    return left.epoch_s, right.epoch_s


def lengths(left: Duration, right: Duration) -> tuple[Seconds, Seconds]:
    """Two numbers in the order of the durations. A month and 30 days have none."""
    if left.months == right.months:
        return left.length_s, right.length_s
    ends = [(start.plus(left).epoch_s, start.plus(right).epoch_s) for start in _STARTS]
    if not (all(a < b for a, b in ends) or all(a > b for a, b in ends)):
        raise ExpressionError
    return ends[0]


def mean_length_s(duration: Duration) -> Seconds:
    """Sorts all durations, and agrees with `lengths` wherever that gives an order."""
    return add_seconds(duration.length_s, duration.months * _MEAN_MONTH_S)


def shifted(symbol: str, left: Value, right: Value) -> Moment | Duration:
    """Applies + or -."""
    if symbol == "+" and isinstance(right, Moment):
        left, right = right, left
    match left, right:
        case Moment() as later, Moment() as earlier if symbol == "-":
            return Duration(subtract_seconds(*instants(later, earlier)))
        case Moment() as moment, Duration() as step if moment.kind in DATED or (
            moment.kind == "time" and not step.months
        ):
            return moment.plus(step if symbol == "+" else step.negated())
        case Duration() as first, Duration() as second:
            second = second if symbol == "+" else second.negated()
            return _duration(
                add_seconds(first.length_s, second.length_s), first.months + second.months
            )
    raise ExpressionError


def scaled(length_s: int | Decimal, months: int | Decimal) -> Duration:
    """The duration whose parts were multiplied or divided to give these."""
    return _duration(length_s, math.floor(Fraction(months) + Fraction(1, 2)))


def _duration(length_s: Seconds, months: int) -> Duration:
    if length_s < 0 < months or months < 0 < length_s:
        raise ExpressionError
    if not (-_LARGEST < length_s < _LARGEST and abs(months) < _LARGEST):
        raise too_long()
    return Duration(length_s, months)
