"""SPARQL's operators and its ordering, on values.

Integers and decimals are exact; only a division that never ends is rounded. Two known values of
different kinds are unequal, and have no order.
"""

import math
import operator
from collections.abc import Callable
from decimal import Context, Decimal, DecimalException, Inexact, Overflow, Underflow
from typing import Any

from eventcloud.rdf.terms import XSD, Term, split_literal
from eventcloud.sparql.expressions import time_operators, values
from eventcloud.sparql.expressions.digits import MAX_DIGITS, LongDecimal, too_long
from eventcloud.sparql.expressions.time_operators import line_of
from eventcloud.sparql.expressions.times import Duration, Moment
from eventcloud.sparql.expressions.values import ExpressionError, Number, Single, Text, Value

_OVERFLOW = 10**MAX_DIGITS
_TRAPS = [Overflow, Underflow]
_EXACT = Context(MAX_DIGITS, Emin=-MAX_DIGITS, Emax=MAX_DIGITS, traps=[Inexact, *_TRAPS])
_ROUNDED = Context(34, Emin=-MAX_DIGITS, Emax=MAX_DIGITS, traps=_TRAPS)

ORDERINGS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_PLAIN_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_DECIMAL_ARITHMETIC = {"+": _EXACT.add, "-": _EXACT.subtract, "*": _EXACT.multiply}


def effective_boolean(item: Value) -> bool:
    """SPARQL's effective boolean value (17.2.2)."""
    value = values.as_value(item)
    if isinstance(value, int | Decimal | float):
        return bool(value) and value == value
    if isinstance(value, Text):
        return bool(value.lexical)
    if isinstance(value, str) and value[0] == '"':
        _, datatype, _ = split_literal(value)
        if datatype in values.NUMBER_PARSERS or datatype == XSD + "boolean":
            return False  # ill-formed
    raise ExpressionError


def number(value: Value) -> Number:
    if type(value) not in values.NUMBER_TYPES:
        raise ExpressionError
    return value  # type: ignore[return-value]


def comparable(left: Any, right: Any) -> tuple[Any, Any]:
    """Two values as Python objects that compare as SPARQL says they do."""
    kind = type(left)
    if kind in values.NUMBER_TYPES and type(right) in values.NUMBER_TYPES:
        return _promote(left, right)
    if kind is type(right):
        if kind is bool or (kind is Text and left.language == right.language):
            return left, right
        if kind is Moment:
            return time_operators.instants(left, right)
        if kind is Duration:
            return time_operators.lengths(left, right)
    raise ExpressionError


def equal(left: Any, right: Any) -> bool:
    """SPARQL's `=`. It is an error for two different literals if either one's value is unknown."""
    kind, other_kind = type(left), type(right)
    if kind is str or other_kind is str:
        if left == right:
            return True
        if _may_equal_another_literal(left) and _may_equal_another_literal(right):
            raise ExpressionError
        return False
    if kind is other_kind is Moment:
        return bool(left.epoch_s == right.epoch_s) and line_of(left) == line_of(right)
    if kind is other_kind:
        return bool(left == right)
    both_numbers = kind in values.NUMBER_TYPES and other_kind in values.NUMBER_TYPES
    return both_numbers and bool(operator.eq(*_promote(left, right)))


def _may_equal_another_literal(value: Value) -> bool:
    if isinstance(value, str):
        return value[0] == '"'
    return not (isinstance(value, Text) and value.language)


def _promote(left: Any, right: Any) -> tuple[Any, Any]:
    if type(left) is float or type(right) is float:
        return values.to_double(left), values.to_double(right)
    if type(left) is Single or type(right) is Single:
        return values.to_single(left), values.to_single(right)
    return left, right


def calculate(symbol: str, left: Value, right: Value) -> Value:
    """Applies +, -, * or /."""
    if type(left) not in values.NUMBER_TYPES or type(right) not in values.NUMBER_TYPES:
        return _calculate_time(symbol, left, right)
    a, b = _promote(left, right)
    if isinstance(a, float):
        result: float = _divide_floats(a, b) if symbol == "/" else _PLAIN_ARITHMETIC[symbol](a, b)
        return values.to_single(result) if type(a) is Single else result
    if type(a) is type(b) is int and symbol != "/":
        integer: int = _PLAIN_ARITHMETIC[symbol](a, b)
        if abs(integer) >= _OVERFLOW:
            raise too_long()
        return integer
    if isinstance(a, LongDecimal) or isinstance(b, LongDecimal):
        raise too_long()
    try:
        return _divide_decimals(a, b) if symbol == "/" else _DECIMAL_ARITHMETIC[symbol](a, b)
    except DecimalException:
        raise too_long() from None


def _divide_floats(dividend: float, divisor: float) -> float:
    return dividend / divisor if divisor else dividend * math.copysign(math.inf, divisor)


def _divide_decimals(dividend: int | Decimal, divisor: int | Decimal) -> Decimal:
    if not divisor:
        raise ExpressionError
    try:
        return _EXACT.divide(dividend, divisor)
    except Inexact:
        return _ROUNDED.divide(dividend, divisor)


def _calculate_time(symbol: str, left: Value, right: Value) -> Value:
    if symbol in "+-":
        return time_operators.shifted(symbol, left, right)
    if symbol == "*" and isinstance(right, Duration):
        left, right = right, left
    if not isinstance(left, Duration):
        raise ExpressionError
    if symbol == "/" and isinstance(right, Duration):
        if not (left.months or right.months):
            return calculate("/", _computable_length(left), _computable_length(right))
        if not (left.length_s or right.length_s):
            return calculate("/", left.months, right.months)
    factor = exact(number(right))
    parts: list[Any] = [
        calculate(symbol, n, factor) for n in (_computable_length(left), left.months)
    ]
    return time_operators.scaled(*parts)


def _computable_length(duration: Duration) -> Decimal:
    try:
        return _EXACT.plus(duration.length_s)
    except DecimalException:
        raise too_long() from None


def exact(operand: Number) -> int | Decimal:
    """A float or a double as the decimal that it is written as."""
    if not isinstance(operand, float):
        return operand
    if not math.isfinite(operand):
        raise ExpressionError
    return values.shortest_decimal(operand)


def negate(value: Value) -> Number | Duration:
    if isinstance(value, Duration):
        return value.negated()
    operand = number(value)
    if isinstance(operand, Decimal):
        return type(operand)(operand.copy_negate())
    return Single(-operand) if type(operand) is Single else -operand


def order_key(term: Term | None) -> tuple[int, Any]:
    """Sorts as ORDER BY does: unbound, blank nodes, IRIs, and then literals kind by kind."""
    if term is None:
        return 0, 0
    value: Any = values.VALUES[term]
    kind = type(value)
    if kind in values.NUMBER_TYPES:
        return (3, value) if value == value else (4, 0)
    if kind is Moment:
        return 5, (line_of(value), value.epoch_s)
    if kind is Duration:
        return 6, time_operators.mean_length_s(value)
    if kind is str:
        return (1, term) if term[0] == "_" else (2, term[:-1]) if term[0] == "<" else (9, term)
    return (7 if kind is bool else 8), value
