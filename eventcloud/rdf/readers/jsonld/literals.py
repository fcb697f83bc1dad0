"""The lexical forms that JSON's numbers, booleans and whole values take in RDF."""

import json
from decimal import Decimal
from typing import Any

from eventcloud.rdf.terms import XSD

_DOUBLE, _DECIMAL, _INTEGER, _BOOLEAN = (
    XSD + name for name in ("double", "decimal", "integer", "boolean")
)
_LEAST_DOUBLE = 10**21
"""From here on, the standard takes even a whole number for a double."""


def native_literal(value: bool | int | Decimal, datatype: str) -> tuple[str, str]:
    """A JSON number's or boolean's lexical form and datatype.

    `datatype` is empty unless the document gives one.

    The standard writes a fraction with an exponent even as an `xsd:decimal`, which allows none.
    That would be no number to any query, so it is written out instead.
    """
    if isinstance(value, bool):
        return str(value).lower(), datatype or _BOOLEAN
    is_whole = value == int(value)
    is_exact = datatype in (_DECIMAL, _INTEGER)
    if is_whole and datatype != _DOUBLE and (is_exact or -_LEAST_DOUBLE < value < _LEAST_DOUBLE):
        return str(int(value)), datatype or _INTEGER
    if datatype == _DECIMAL:
        return f"{value:f}".rstrip("0"), datatype
    sign, digits, point = _digits(Decimal(value))
    return f"{sign}{digits[0]}.{digits[1:] or 0}E{point - 1}", datatype or _DOUBLE


def canonical_json(value: Any) -> str:
    """The value in the canonical JSON of RFC 8785, which is the lexical form of `rdf:JSON`."""
    if isinstance(value, dict):
        keys = sorted(value, key=lambda key: key.encode("utf-16-be", "surrogatepass"))
        return "{" + ",".join(f"{canonical_json(k)}:{canonical_json(value[k])}" for k in keys) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(canonical_json, value))}]"
    if isinstance(value, int | Decimal) and not isinstance(value, bool):
        return _as_in_javascript(value)
    return json.dumps(value, ensure_ascii=False)


def _as_in_javascript(number: int | Decimal) -> str:
    """A whole number keeps all its digits, though a double could not hold them."""
    if isinstance(number, int) and abs(number) < _LEAST_DOUBLE:
        return str(number)
    exact = Decimal(number if isinstance(number, int) else repr(float(number)))
    sign, digits, point = _digits(exact)
    if digits == "0":
        return digits
    if 0 < point <= 21:
        return f"{sign}{digits[:point]:0<{point}}.{digits[point:]}".removesuffix(".")
    if -6 < point <= 0:
        return f"{sign}0.{'0' * -point}{digits}"
    return f"{sign}{f'{digits[0]}.{digits[1:]}'.removesuffix('.')}e{point - 1:+}"


def _digits(number: Decimal) -> tuple[str, str, int]:
    """Its sign, its significant digits, and how many places stand before the point."""
    sign, digits, _ = number.as_tuple()
    significant = "".join(map(str, digits)).rstrip("0")
    return "-" * sign, significant or "0", number.adjusted() + 1 if significant else 1
