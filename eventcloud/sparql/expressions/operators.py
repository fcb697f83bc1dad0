"""SPARQL's operators and its ordering, on values.

Integers and decimals are exact; only a division that never ends is rounded. Two known values of
different kinds are unequal, and have no order.
"""

import math
import operator
from collections.abc import Callable
from decimal import Context, Decimal, DecimalException, Inexact, InvalidOperation, Overflow
from typing import Any

from eventcloud.rdf.terms import XSD, Term, split_literal
from eventcloud.sparql.expressions.times import Duration, Moment, add_seconds, subtract_seconds
from eventcloud.sparql.expressions.values import (
    MAX_DIGITS,
    NUMBER_PARSERS,
    NUMBER_TYPES,
    VALUES,
    ExpressionError,
    Number,
    Single,
    Text,
    Value,
    as_value,
    to_double,
    to_single,
)

_OVERFLOW = 10**MAX_DIGITS
_TRAPS = [Overflow, InvalidOperation]
_EXACT = Context(MAX_DIGITS, Emin=-MAX_DIGITS, Emax=MAX_DIGITS, traps=[Inexact, *_TRAPS])
_ROUNDED = Context(34, Emin=-MAX_DIGITS, Emax=MAX_DIGITS, traps=_TRAPS)
_WIDEST_ZONE_S = 14 * 3600

ORDERINGS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_PLAIN_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_DECIMAL_ARITHMETIC = {"+": _EXACT.add, "-": _EXACT.subtract, "*": _EXACT.multiply}


def effective_boolean(item: Value) -> bool:
    value = as_value(item)
    if isinstance(value, int | Decimal | float):
        return bool(value) and value == value
    if isinstance(value, Text):
        return bool(value.lexical)
    if isinstance(value, str) and value[0] == '"':
        lexical, datatype, _ = split_literal(value)
        if len(lexical) <= MAX_DIGITS and (
            datatype in NUMBER_PARSERS or datatype == XSD + "boolean"
        ):
            return False  # ill-formed
    raise ExpressionError


def number(value: Value) -> Number:
    if type(value) not in NUMBER_TYPES:
        raise ExpressionError
    return value  # type: ignore[return-value]


def comparable(left: Any, right: Any) -> tuple[Any, Any]:
    """Two values as Python objects that compare as SPARQL says they do."""
    kind = type(left)
    if kind in NUMBER_TYPES and type(right) in NUMBER_TYPES:
        return _promote(left, right)
    if kind is type(right):
        if kind is bool or kind is Duration or (kind is Text and not left[1] and not right[1]):
            return left, right
        if kind is Moment and left.has_time == right.has_time:
            if not left.has_time and bool(left.zone) != bool(right.zone):
                _check_dates_are_apart(left, right)
            return left.epoch_s, right.epoch_s
    raise ExpressionError


def _check_dates_are_apart(left: Moment, right: Moment) -> None:
    """XML Schema gives no order to a date with a time zone and a nearby one without."""
    if -_WIDEST_ZONE_S <= left.epoch_s - right.epoch_s <= _WIDEST_ZONE_S:
        raise ExpressionError


def equal(left: Any, right: Any) -> bool:
    kind, other_kind = type(left), type(right)
    if kind is str or other_kind is str:
        if left == right:
            return True
        if _may_equal_another_literal(left) and _may_equal_another_literal(right):
            raise ExpressionError
        return False
    if kind is other_kind is Moment:
        return left.has_time == right.has_time and bool(operator.eq(*comparable(left, right)))
    if kind is other_kind:
        return bool(left == right)
    both_numbers = kind in NUMBER_TYPES and other_kind in NUMBER_TYPES
    return both_numbers and bool(operator.eq(*_promote(left, right)))


def _may_equal_another_literal(value: Value) -> bool:
    if isinstance(value, str):
        return value[0] == '"'
    return not (isinstance(value, Text) and value.language)


def _promote(left: Number, right: Number) -> tuple[Any, Any]:
    if type(left) is float or type(right) is float:
        return to_double(left), to_double(right)
    if type(left) is Single or type(right) is Single:
        return to_single(left), to_single(right)
    return left, right


def calculate(symbol: str, left: Value, right: Value) -> Value:
    """Applies +, -, * or /."""
    if isinstance(left, Moment | Duration):
        return _calculate_time(symbol, left, right)
    a, b = _promote(number(left), number(right))
    if isinstance(a, float):
        result: float = _divide_floats(a, b) if symbol == "/" else _PLAIN_ARITHMETIC[symbol](a, b)
        return to_single(result) if type(a) is Single else result
    if type(a) is type(b) is int and symbol != "/":
        integer: int = _PLAIN_ARITHMETIC[symbol](a, b)
        if abs(integer) >= _OVERFLOW:
            raise ExpressionError
        return integer
    try:
        return _divide_decimals(a, b) if symbol == "/" else _DECIMAL_ARITHMETIC[symbol](a, b)
    except DecimalException:
        raise ExpressionError from None


def _divide_floats(dividend: float, divisor: float) -> float:
    return dividend / divisor if divisor else dividend * math.copysign(math.inf, divisor)


def _divide_decimals(dividend: int | Decimal, divisor: int | Decimal) -> Decimal:
    if not divisor:
        raise ExpressionError
    try:
        return _EXACT.divide(dividend, divisor)
    except Inexact:
        return _ROUNDED.divide(dividend, divisor)


def _calculate_time(symbol: str, left: Moment | Duration, right: Value) -> Value:
    if symbol == "-" and isinstance(left, Moment) and isinstance(right, Moment):
        return Duration(subtract_seconds(*comparable(left, right)))
    if symbol in "+-" and isinstance(right, Duration):
        shift = add_seconds if symbol == "+" else subtract_seconds
        if isinstance(left, Duration):
            return Duration(shift(left.length_s, right.length_s))
        if left.has_time:
            return left._replace(epoch_s=shift(left.epoch_s, right.length_s))
    raise ExpressionError


def negate(value: Value) -> Number:
    operand = number(value)
    if isinstance(operand, Decimal):
        return operand.copy_negate()
    return Single(-operand) if type(operand) is Single else -operand


def order_key(term: Term | None) -> tuple[int, Any]:
    """Sorts as ORDER BY does: unbound, blank nodes, IRIs, and then literals kind by kind."""
    if term is None:
        return 0, 0
    value: Any = VALUES[term]
    kind = type(value)
    if kind in NUMBER_TYPES:
        return (3, value) if value == value else (4, 0)
    if kind is Moment:
        return 5, value.epoch_s
    if kind is str:
        return (1, term) if term[0] == "_" else (2, term[:-1]) if term[0] == "<" else (9, term)
    return (6 if kind is Duration else 7 if kind is bool else 8), value
