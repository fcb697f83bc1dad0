"""The table of functions that evaluate all their arguments (SPARQL 1.1, 17.4 and 17.5)."""

import math
import operator
from collections.abc import Callable
from datetime import UTC
from decimal import Decimal
from fractions import Fraction
from functools import partial
from typing import NamedTuple

from eventcloud.rdf import terms
from eventcloud.rdf.grammar import LANGUAGE_TAG
from eventcloud.rdf.prefixes import COMMON_PREFIXES
from eventcloud.rdf.terms import XSD, Term
from eventcloud.sparql.expressions import buckets, places, regexes, strings, values
from eventcloud.sparql.expressions.casts import CASTS
from eventcloud.sparql.expressions.digits import LongDecimal, LongInteger, too_long
from eventcloud.sparql.expressions.operators import negate, number
from eventcloud.sparql.expressions.strings import compatible, simple, text
from eventcloud.sparql.expressions.times import LAYOUTS, Duration, Moment, zone_offset_s
from eventcloud.sparql.expressions.values import ExpressionError, Text, Value
from eventcloud.sparql.inputs import Runtime
from eventcloud.sparql.syntax.iris import resolve

OF_THE_EVENT = "?_source", "?_time"
OF_THE_WINDOW = "?_windowStart", "?_windowEnd"
"""These are bound for a subscription: see `continuous.builtins`."""

_LANG_STRING = terms.iri(terms.RDF_LANG_STRING)


class Function(NamedTuple):
    """A built-in function: how to compute it, and what the compiler must know about it."""

    apply: Callable[..., Value]
    arity: range = range(1, 2)
    takes_terms: bool = False
    """Whether it looks at its arguments as they are written, not at their values."""
    takes_runtime: bool = False
    cheap: bool = True
    """Whether it needs only its arguments, is quick, and gives nothing much longer than them."""
    volatile: bool = False
    """Whether each call gives a new result."""


def _literal_parts(term: Term) -> tuple[str, str, str]:
    if not terms.is_literal(term):
        raise ExpressionError
    return terms.split_literal(term)


def _iri(value: Value, base: Value = "") -> Term:
    if isinstance(value, str) and terms.is_iri(value):
        return value
    resolved = resolve(simple(value), str(base)[1:-1])
    if resolved is None:
        raise ExpressionError
    return terms.iri(resolved)


def _typed_literal(lexical: Value, datatype: Value) -> Term:
    if not isinstance(datatype, str) or not terms.is_iri(datatype) or datatype == _LANG_STRING:
        raise ExpressionError
    return terms.literal(simple(lexical), datatype[1:-1])


def _tagged_literal(lexical: Value, tag: Value) -> Text:
    if not LANGUAGE_TAG.fullmatch(simple(tag)):
        raise ExpressionError
    return Text(simple(lexical), simple(tag).lower())


def _blank_node(runtime: Runtime, name: Value | None = None, solution: Value = "") -> Term:
    if name is None:
        return runtime.inputs.fresh_blank()
    digest = strings.digest("sha256", Text(f"{solution} {simple(name)}"))
    return terms.blank(f"b{digest.lexical[:32]}")


def _uuid(runtime: Runtime) -> str:
    from uuid import UUID  # slow to import

    return str(UUID(int=runtime.inputs.random.getrandbits(128), version=4))


def _now(runtime: Runtime) -> Term:
    now = runtime.inputs.now.astimezone(UTC)
    return terms.literal(now.isoformat().replace("+00:00", "Z"), XSD + "dateTime")


def _builtin(variable: str, runtime: Runtime, graph: Term = "") -> Term:
    if (term := runtime.inputs.builtin(variable, graph)) is None:
        raise ExpressionError
    return term


def _concat(runtime: Runtime, *operands: Value) -> Text:
    parts = [text(value) for value in operands]
    length = sum(len(part.lexical) for part in parts)
    regexes.check_length(length, runtime.inputs.limits.term_bytes)
    languages = {part.language for part in parts}
    language = languages.pop() if len(languages) == 1 else ""
    return Text("".join(part.lexical for part in parts), language)


def _absolute(value: Value) -> Value:
    operand = number(value)
    if isinstance(operand, float):
        return type(operand)(abs(operand))
    return negate(operand) if operand < 0 else operand


def _to_whole(rounding: Callable[[Fraction], int], value: Value) -> Value:
    if isinstance(value, LongInteger):
        return value
    if isinstance(value, LongDecimal):
        raise too_long()
    operand = number(value)
    if isinstance(operand, Decimal):
        return terms.literal(str(rounding(Fraction(operand))), XSD + "decimal")
    if isinstance(operand, float) and math.isfinite(operand):
        return type(operand)(math.copysign(rounding(Fraction(operand)), operand))
    return operand


def _round_half_up(fraction: Fraction) -> int:
    return math.floor(fraction + Fraction(1, 2))


def _moment(value: Value, field: str = "") -> Moment:
    """One that has the field. A date has the time at which it begins."""
    if type(value) is not Moment or not (field in LAYOUTS[value.kind] or value.kind == "date"):
        raise ExpressionError
    return value


def _seconds(value: Value) -> Term:
    seconds = Decimal(_moment(value, "time").fields().seconds)
    return terms.literal(values.plain_digits(seconds), XSD + "decimal")


def _timezone(value: Value) -> Duration:
    if not (zone := _moment(value).zone):
        raise ExpressionError
    return Duration(zone_offset_s(zone))


def _in_doubles(name: str, *operands: Value) -> float:
    """NumPy gives NaN and INF where XPath does, and `math` would raise."""
    import numpy as np

    with np.errstate(all="ignore"):
        return float(getattr(np, name)(*(values.to_double(number(each)) for each in operands)))


def _named(prefix: str, name: str) -> Term:
    return terms.iri(COMMON_PREFIXES[prefix] + name)


_NONE, _TWO = range(1), range(2, 3)
_on_terms = partial(Function, takes_terms=True)
_with_runtime = partial(Function, takes_runtime=True, cheap=False)
_volatile = partial(_with_runtime, arity=_NONE, volatile=True)

FUNCTIONS: dict[str, Function] = {
    "STR": _on_terms(strings.string_of),
    "LANG": _on_terms(lambda term: Text(_literal_parts(term)[2])),
    "DATATYPE": _on_terms(lambda term: terms.iri(_literal_parts(term)[1])),
    "SAMETERM": _on_terms(operator.eq, _TWO),
    "ISIRI": _on_terms(terms.is_iri),
    "ISURI": _on_terms(terms.is_iri),
    "ISBLANK": _on_terms(terms.is_blank),
    "ISLITERAL": _on_terms(terms.is_literal),
    "ISNUMERIC": Function(lambda value: type(value) in values.NUMBER_TYPES),
    "IRI": Function(_iri, cheap=False),
    "URI": Function(_iri, cheap=False),
    "STRDT": Function(_typed_literal, _TWO, cheap=False),
    "STRLANG": Function(_tagged_literal, _TWO, cheap=False),
    "BNODE": _volatile(_blank_node, arity=range(2)),
    "UUID": _volatile(lambda runtime: terms.iri("urn:uuid:" + _uuid(runtime))),
    "STRUUID": _volatile(lambda runtime: Text(_uuid(runtime))),
    "RAND": _volatile(lambda runtime: runtime.inputs.random.random()),
    "NOW": _with_runtime(_now, _NONE),
    "STRLEN": Function(lambda value: len(text(value).lexical)),
    "SUBSTR": Function(strings.substring, range(2, 4)),
    "UCASE": Function(partial(strings.recased, str.upper)),
    "LCASE": Function(partial(strings.recased, str.lower)),
    "STRSTARTS": Function(lambda a, b: str.startswith(*compatible(a, b)), _TWO),
    "STRENDS": Function(lambda a, b: str.endswith(*compatible(a, b)), _TWO),
    "CONTAINS": Function(lambda a, b: operator.contains(*compatible(a, b)), _TWO),
    "STRBEFORE": Function(partial(strings.beside, "before"), _TWO),
    "STRAFTER": Function(partial(strings.beside, "after"), _TWO),
    "ENCODE_FOR_URI": Function(strings.encode_for_uri, cheap=False),
    "LANGMATCHES": Function(strings.language_matches, _TWO),
    "CONCAT": _with_runtime(_concat, range(2**31)),
    "REGEX": _with_runtime(regexes.matches, range(2, 4)),
    "REPLACE": _with_runtime(regexes.replace, range(3, 5)),
    "ABS": Function(_absolute),
    "CEIL": Function(partial(_to_whole, math.ceil)),
    "FLOOR": Function(partial(_to_whole, math.floor)),
    "ROUND": Function(partial(_to_whole, _round_half_up)),
    "YEAR": Function(lambda value: _moment(value, "year").fields().year),
    "MONTH": Function(lambda value: _moment(value, "month").fields().month),
    "DAY": Function(lambda value: _moment(value, "day").fields().day),
    "HOURS": Function(lambda value: _moment(value, "time").fields().hours),
    "MINUTES": Function(lambda value: _moment(value, "time").fields().minutes),
    "SECONDS": Function(_seconds),
    "TIMEZONE": Function(_timezone),
    "TZ": Function(lambda value: Text(_moment(value).zone)),
    "unary -": Function(negate),
    "unary +": Function(number),
    **{
        name: Function(partial(strings.digest, name.lower()), cheap=False)
        for name in ("MD5", "SHA1", "SHA256", "SHA384", "SHA512")
    },
    **{name: Function(cast) for name, cast in CASTS.items()},
    **{
        f"${variable[1:]}": _with_runtime(partial(_builtin, variable), range(2), takes_terms=True)
        for variable in (*OF_THE_EVENT, *OF_THE_WINDOW)
    },
    buckets.BUCKET: Function(buckets.bucket, range(2, 4)),
    _named("ec", "fold"): Function(partial(strings.recased, strings.folded)),
    _named("math", "pi"): Function(lambda: math.pi, _NONE),
    _named("math", "exp10"): Function(partial(_in_doubles, "power", 10)),
    _named("math", "pow"): Function(partial(_in_doubles, "power"), _TWO),
    _named("math", "atan2"): Function(partial(_in_doubles, "arctan2"), _TWO),
    **{
        _named("math", name): Function(
            partial(_in_doubles, name.replace("a", "arc", name[0] == "a"))
        )
        for name in ("exp", "log", "log10", "sqrt", "sin", "cos", "tan", "asin", "acos", "atan")
    },
    places.DISTANCE: _on_terms(places.distance, range(2, 4), cheap=False),
    **{name: _on_terms(holds, _TWO, cheap=False) for name, holds in places.RELATIONS.items()},
}
