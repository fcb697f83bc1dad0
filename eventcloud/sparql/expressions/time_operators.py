"""Comparing and computing with dates, times and durations (XPath's Functions and Operators)."""

import math
from decimal import Decimal
from fractions import Fraction

from eventcloud.sparql.expressions import times
from eventcloud.sparql.expressions.digits import MAX_DIGITS, too_long
from eventcloud.sparql.expressions.values import ExpressionError, Value

_MEAN_MONTH_S = 2_629_746
_LARGEST = 10**MAX_DIGITS
_STARTS = [
    times.parse_as("dateTime", f"{month}-01T00:00:00Z") or times.Moment(0, "Z")
    for month in ("1696-09", "1697-02", "1903-03", "1903-07")
]
"""XML Schema orders two durations only if they end in the same order from each of these."""


def line_of(moment: times.Moment) -> str:
    """Names the time line that a moment is on. Only moments on the same one have an order."""
    return "" if moment.kind in times.DATED else moment.kind


def instants(left: times.Moment, right: times.Moment) -> tuple[times.Seconds, times.Seconds]:
    """The two moments as seconds to compare. It is an error if they have no order."""
    if left.kind != right.kind and line_of(left) != line_of(right):
        raise ExpressionError
    return left.epoch_s, right.epoch_s


def lengths(left: times.Duration, right: times.Duration) -> tuple[times.Seconds, times.Seconds]:
    """Two numbers in the order of the durations. A month and 30 days have none."""
    if left.months == right.months:
        return left.length_s, right.length_s
    ends = [(start.plus(left).epoch_s, start.plus(right).epoch_s) for start in _STARTS]
    if not (all(a < b for a, b in ends) or all(a > b for a, b in ends)):
        raise ExpressionError
    return ends[0]


def mean_length_s(duration: times.Duration) -> times.Seconds:
    """Sorts all durations, and agrees with `lengths` wherever that gives an order."""
    return times.add_seconds(duration.length_s, duration.months * _MEAN_MONTH_S)


def shifted(symbol: str, left: Value, right: Value) -> times.Moment | times.Duration:
    """Applies + or -."""
    if symbol == "+" and isinstance(right, times.Moment):
        left, right = right, left
    match left, right:
        case times.Moment() as later, times.Moment() as earlier if symbol == "-":
            return times.Duration(times.subtract_seconds(*instants(later, earlier)))
        case times.Moment() as moment, times.Duration() as step if moment.kind in times.DATED or (
            moment.kind == "time" and not step.months
        ):
            return moment.plus(step if symbol == "+" else step.negated())
        case times.Duration() as first, times.Duration() as second:
            second = second if symbol == "+" else second.negated()
            return _duration(
                times.add_seconds(first.length_s, second.length_s), first.months + second.months
            )
    raise ExpressionError


def scaled(length_s: int | Decimal, months: int | Decimal) -> times.Duration:
    """The duration whose parts were multiplied or divided to give these."""
    return _duration(length_s, math.floor(Fraction(months) + Fraction(1, 2)))


def _duration(length_s: times.Seconds, months: int) -> times.Duration:
    if length_s < 0 < months or months < 0 < length_s:
        raise ExpressionError
    if not (-_LARGEST < length_s < _LARGEST and abs(months) < _LARGEST):
        raise too_long()
    return times.Duration(length_s, months)
