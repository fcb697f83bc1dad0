"""The XPath constructor functions, such as `xsd:integer(?x)`."""

import math
from collections.abc import Callable
from decimal import Decimal
from functools import partial

from eventcloud.rdf.terms import XSD, Term, iri, is_iri, literal, split_literal
from eventcloud.sparql.expressions.operators import effective_boolean
from eventcloud.sparql.expressions.times import Duration, Moment
from eventcloud.sparql.expressions.values import (
    NUMBER_PARSERS,
    ExpressionError,
    Text,
    Value,
    as_term,
    parse_lexical,
    plain_digits,
    scientific,
    shortest_decimal,
    to_double,
    to_single,
)


def _to_string(value: Value) -> Text:
    match value:
        case str():
            if value[0] == "_":
                raise ExpressionError
            return Text(value[1:-1] if is_iri(value) else split_literal(value)[0])
        case Text():
            return Text(value.lexical)
        case Decimal():
            return Text(plain_digits(value))
        case float():
            if value == 0 or 1e-6 <= abs(value) < 1e6:
                return Text(plain_digits(shortest_decimal(value)))
            return Text(scientific(value))
    return Text(split_literal(as_term(value))[0])


def _cast(name: str, value: Value) -> Value:
    match value:
        case Text(lexical, ""):
            return _parse(lexical.strip(" \t\r\n"), name)
        case int() | Decimal() | float() if XSD + name in NUMBER_PARSERS or name == "boolean":
            return _cast_number(name, value)
        case Moment() if name in ("date", "dateTime"):
            if value.has_time == (name == "dateTime"):
                return value
            day = value._replace(has_time=False).lexical().removesuffix(value.zone)
            return _parse(day + ("" if value.has_time else "T00:00:00") + value.zone, name)
        case Duration() if name == "dayTimeDuration":
            return value
    raise ExpressionError


def _cast_number(name: str, number: int | Decimal | float) -> Value:
    if name == "boolean":
        return effective_boolean(number)
    if name == "double":
        return to_double(number)
    if name == "float":
        return to_single(number)
    if isinstance(number, float):
        if not math.isfinite(number):
            raise ExpressionError
        number = shortest_decimal(number)
    return Decimal(number) if name == "decimal" else _parse(str(int(number)), name)


def _parse(lexical: str, name: str) -> Value:
    value = parse_lexical(lexical, XSD + name)
    if value is None:
        raise ExpressionError
    if type(value) is int and name != "integer":
        return literal(str(value), XSD + name)  # a value would forget the derived datatype
    return value


_TARGETS = [name.removeprefix(XSD) for name in NUMBER_PARSERS]
_TARGETS += ["boolean", "dateTime", "date", "dayTimeDuration"]

CASTS: dict[Term, Callable[[Value], Value]] = {
    iri(XSD + "string"): _to_string,
    **{iri(XSD + name): partial(_cast, name) for name in _TARGETS},
}
