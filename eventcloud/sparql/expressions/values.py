"""What literals mean, and how computed values are written.

A term that has no value (an IRI, a blank node, a literal that is ill-formed or of an unknown
datatype) stands for itself. Only computed values are ever written: a stored term keeps its form.
"""

import math
import re
import struct
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import NamedTuple, TypeAlias

from eventcloud.errors import QueryError
from eventcloud.rdf.grammar import BOOLEANS, INTEGER_RANGES
from eventcloud.rdf.prefixes import COMMON_PREFIXES
from eventcloud.rdf.terms import XSD, XSD_STRING, Term, literal, split_literal
from eventcloud.sparql.expressions import times
from eventcloud.sparql.expressions.digits import (
    LongDecimal,
    LongInteger,
    exact_decimal,
    exact_integer,
)

TRUE: Term = literal("true", XSD + "boolean")
FALSE: Term = literal("false", XSD + "boolean")


class ExpressionError(Exception):
    """SPARQL's "error" result. It fails a filter or leaves a variable unbound, and no more."""


class Single(float):
    """An xsd:float. A plain `float` is an xsd:double."""

    __slots__ = ()


class Text(NamedTuple):
    """A string, with or without a language tag."""

    lexical: str
    language: str = ""


Number: TypeAlias = int | Decimal | float
Value: TypeAlias = Term | bool | Number | Text | times.Moment | times.Duration

NUMBER_TYPES = frozenset({int, Decimal, Single, float, LongInteger, LongDecimal})

MOMENT_KINDS = {XSD + kind: kind for kind in times.LAYOUTS} | {XSD + "dateTimeStamp": "dateTime"}
MOMENT_KINDS[COMMON_PREFIXES["ngsi-ld"] + "DateTime"] = "dateTime"
"""By datatype."""
_STRING_TYPES = "normalizedString", "token", "language", "Name", "NCName", "NMTOKEN"

_INTEGER = re.compile(r"[+-]?[0-9]+")
_DECIMAL = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)")
_DOUBLE = re.compile(rf"{_DECIMAL.pattern}(?:[eE][+-]?[0-9]+)?|[+-]?INF|NaN")


def to_double(number: Number) -> float:
    try:
        return float(number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf


def to_single(number: Number) -> Single:
    double = to_double(number)
    try:
        return Single(struct.unpack("<f", struct.pack("<f", double))[0])
    except OverflowError:
        return Single(math.copysign(math.inf, double))


def _parse_integer(lowest: float, highest: float, lexical: str) -> int | LongInteger | None:
    if not _INTEGER.fullmatch(lexical):
        return None
    number = exact_integer(lexical)
    return number if lowest <= number <= highest else None


NUMBER_PARSERS: dict[str, Callable[[str], Number | None]] = {
    **{XSD + name: partial(_parse_integer, *ends) for name, ends in INTEGER_RANGES.items()},
    XSD + "decimal": lambda text: exact_decimal(text) if _DECIMAL.fullmatch(text) else None,
    XSD + "double": lambda text: float(text) if _DOUBLE.fullmatch(text) else None,
    XSD + "float": lambda text: to_single(float(text)) if _DOUBLE.fullmatch(text) else None,
}
_PARSERS: dict[str, Callable[[str], Value | None]] = {
    **NUMBER_PARSERS,
    XSD + "boolean": BOOLEANS.get,
    **{datatype: partial(times.parse_as, kind) for datatype, kind in MOMENT_KINDS.items()},
    **{XSD + kind: partial(times.parse_duration, kind) for kind in times.DURATIONS},
    **{XSD + name: Text for name in _STRING_TYPES},
}


def parse_lexical(lexical: str, datatype: str) -> Value | None:
    """The value of a lexical form of a datatype other than string, if it has one."""
    parse = _PARSERS.get(datatype)
    return parse(lexical) if parse else None


def is_ill_formed(term: Term) -> bool:
    """Whether a literal's text is no value of its datatype, as far as that is a known one."""
    try:
        value = VALUES[term]
    except QueryError:  # a year too long to compute with
        return True
    if type(value) is times.Moment:
        return not value.zone and term.endswith(f"{XSD}dateTimeStamp>")
    return type(value) is str and split_literal(term)[1] in _PARSERS


class _ValueCache(dict[Term | None, Value]):
    """Looks up a term's value at the speed of a dict. Looking up None (unbound) is an error."""

    def __missing__(self, term: Term | None) -> Value:
        if term is None:
            raise ExpressionError
        if term[0] != '"':
            return term
        lexical, datatype, language = split_literal(term)
        if language or datatype == XSD_STRING:
            value: Value | None = Text(lexical, language)
        else:
            value = parse_lexical(lexical, datatype)
        if value is None:
            return term
        if len(term) <= 200:
            if len(self) >= 30_000:
                self.clear()
            self[term] = value
        return value


VALUES = _ValueCache()


def as_value(item: Value) -> Value:
    """The value of a term. What is a value already stays as it is."""
    return VALUES[item] if type(item) is str else item


def as_term(item: Value) -> Term:
    """The term for a computed value, in its canonical form. A term stays as it is."""
    match item:
        case str():
            return item
        case bool():
            return TRUE if item else FALSE
        case int() | LongInteger():
            return f'"{item}"^^<{XSD}integer>'
        case Text():
            return literal(item.lexical, language=item.language)
        case Decimal():
            digits = plain_digits(item)
            return f'"{digits}{"" if "." in digits else ".0"}"^^<{XSD}decimal>'
        case float():
            return f'"{scientific(item)}"^^<{XSD}{"float" if type(item) is Single else "double"}>'
        case times.Moment() | times.Duration():
            return literal(item.lexical(), XSD + item.kind)


def plain_digits(number: Decimal) -> str:
    """A decimal with no exponent, no trailing zeros and no negative zero."""
    digits = f"{number:f}" if number else "0"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def shortest_decimal(number: float) -> Decimal:
    """The shortest decimal that reads back as this finite float or double."""
    if type(number) is Single:
        for precision in range(1, 10):
            digits = f"{number:.{precision}g}"
            if to_single(float(digits)) == number:
                return Decimal(digits)
    return Decimal(repr(number))


def scientific(number: float) -> str:
    """The canonical form of a float or a double."""
    if not math.isfinite(number):
        return "NaN" if math.isnan(number) else "INF" if number > 0 else "-INF"
    decimal = shortest_decimal(number)
    sign, digits, _ = decimal.as_tuple()
    fraction = "".join(map(str, digits[1:])).rstrip("0") or "0"
    return f"{'-' * sign}{digits[0]}.{fraction}E{decimal.adjusted() if number else 0}"
