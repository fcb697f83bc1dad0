"""The XPath constructor functions, such as `xsd:integer(?x)`."""

from collections.abc import Callable
from decimal import ROUND_DOWN, Decimal
from functools import partial

from eventcloud.rdf.terms import XSD, Term, iri, literal
from eventcloud.sparql.expressions import values
from eventcloud.sparql.expressions.digits import LongDecimal, LongInteger
from eventcloud.sparql.expressions.operators import effective_boolean, exact
from eventcloud.sparql.expressions.strings import string_of
from eventcloud.sparql.expressions.times import DURATIONS, Duration, Moment


def _to_string(value: values.Value) -> values.Text:
    match value:
        case str():
            return string_of(value)
        case values.Text():
            return values.Text(value.lexical)
        case Decimal():
            return values.Text(values.plain_digits(value))
        case float() if value == 0 or 1e-6 <= abs(value) < 1e6:
            return values.Text(values.plain_digits(values.shortest_decimal(value)))
    return string_of(values.as_term(value))


def _cast(name: str, value: values.Value) -> values.Value:
    match value:
        case values.Text(lexical, ""):
            parsed = _parse(lexical.strip(" \t\r\n"), name)
            return _cast(name, parsed) if isinstance(parsed, Moment | Duration) else parsed
        case int() | Decimal() | float() if (
            XSD + name in values.NUMBER_PARSERS or name == "boolean"
        ):
            return _cast_number(name, value)
        case Moment() if XSD + name in values.MOMENT_KINDS:
            return _cast_moment(name, value)
        case Duration() if name in DURATIONS:
            return _cast_duration(name, value)
    raise values.ExpressionError


def _cast_moment(name: str, moment: Moment) -> values.Value:
    kind = values.MOMENT_KINDS[XSD + name]
    if moment.kind not in (kind, "dateTime") and (moment.kind != "date" or kind == "time"):
        raise values.ExpressionError
    moment = moment if kind == moment.kind else moment.as_kind(kind)
    if name == kind:
        return moment
    if not moment.zone:  # which is all that sets an xsd:dateTimeStamp apart
        raise values.ExpressionError
    return literal(moment.lexical(), XSD + name)


def _cast_duration(name: str, duration: Duration) -> values.Value:
    if name == "dayTimeDuration":
        return Duration(duration.length_s)
    if name == "yearMonthDuration":
        return literal(Duration(0, duration.months).lexical().replace("T0S", "0M"), XSD + name)
    return literal(duration.lexical(), XSD + name)


def _cast_number(name: str, number: int | Decimal | float) -> values.Value:
    if name == "boolean":
        return effective_boolean(number)
    if name == "double":
        return values.to_double(number)
    if name == "float":
        return values.to_single(number)
    decimal = Decimal(exact(number))
    if name == "decimal":
        return LongDecimal(decimal) if isinstance(number, LongDecimal) else decimal
    return _parse(values.plain_digits(decimal.to_integral_value(ROUND_DOWN)), name)


def _parse(lexical: str, name: str) -> values.Value:
    value = values.parse_lexical(lexical, XSD + name)
    if value is None:
        raise values.ExpressionError
    if isinstance(value, int | LongInteger) and name not in ("integer", "boolean"):
        return literal(str(value), XSD + name)  # a value would forget the derived datatype
    return value


_TARGETS = [
    name.removeprefix(XSD)
    for name in (*values.NUMBER_PARSERS, *values.MOMENT_KINDS)
    if name.startswith(XSD)
]
_TARGETS += ["boolean", *DURATIONS]

CASTS: dict[Term, Callable[[values.Value], values.Value]] = {
    iri(XSD + "string"): _to_string,
    **{iri(XSD + name): partial(_cast, name) for name in _TARGETS},
}
