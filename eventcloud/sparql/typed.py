"""What typed columns hold about a term: its kind, its magnitude, and one detail.

A term gets a kind of number or time only if its magnitude says all that comparing it needs: two
such terms are in the same order as their magnitudes. Every other literal is `OTHER`, and is left to
the scalar functions. Segments store these facts, so a change here needs a storage migration.
"""

import math
import re
from enum import IntEnum

from eventcloud.rdf.grammar import INTEGER_RANGES
from eventcloud.rdf.terms import XSD, Term
from eventcloud.sparql.expressions.times import zone_offset_s
from eventcloud.sparql.magnitude import magnitude, usual_time

EXACT_DIGITS = 15
"""Decimals with so many digits at most all have different doubles."""


class Kind(IntEnum):
    UNBOUND = 0
    BLANK = 1
    IRI = 2
    STRING = 3
    """Without a language tag."""
    INTEGER = 4
    DECIMAL = 5
    """Its detail is how many digits follow the point."""
    DOUBLE = 6
    FLOAT = 7
    DATE_TIME = 8
    """Its detail, and that of a date, is `zone_code`."""
    DATE = 9
    OTHER = 10


_NUMBER_KINDS = {XSD + name: Kind.INTEGER for name in INTEGER_RANGES} | {
    XSD + "decimal": Kind.DECIMAL,
    XSD + "double": Kind.DOUBLE,
    XSD + "float": Kind.FLOAT,
}
_TIME_KINDS = {XSD + "dateTime": Kind.DATE_TIME, XSD + "date": Kind.DATE}
_TIME = re.compile(r"\d{4}-\d\d-\d\d(?:T\d\d:\d\d:\d\d(\.\d{1,6})?)?(|Z|[+-]\d\d:\d\d)")
_EXACT_TO_MICROSECONDS_S = 2.0**32
ZONE_SPELLINGS = 4


def facts_of(term: Term | None) -> tuple[int, float, int]:
    """The term's kind, its magnitude or else NaN, and its detail."""
    if not term:
        return Kind.UNBOUND, math.nan, 0
    if term[0] != '"':
        return Kind.IRI if term[0] == "<" else Kind.BLANK, math.nan, 0
    if usual := usual_time(term):
        return Kind.DATE_TIME, usual[0], zone_code(usual[1])
    if (size := magnitude(term)) is None:
        return Kind.STRING if term[-1] == '"' else Kind.OTHER, math.nan, 0
    lexical, _, datatype = term[1:-1].rpartition('"^^<')
    if kind := _NUMBER_KINDS.get(datatype):
        if kind >= Kind.DOUBLE:
            return kind, size, 0
        whole, _, fraction = lexical.lstrip("+-0").partition(".")
        if len(whole) + (scale := len(fraction.rstrip("0"))) <= EXACT_DIGITS:
            return kind, size, scale
    elif kind := _TIME_KINDS.get(datatype):
        time = _TIME.fullmatch(lexical)
        if time and (not time[1] or abs(size) < _EXACT_TO_MICROSECONDS_S):
            return kind, size, zone_code(time[2])
    return Kind.OTHER, size, 0


def zone_code(zone: str) -> int:
    """The zone's offset in minutes, times `ZONE_SPELLINGS`, plus how it is spelt."""
    if len(zone) <= 1:
        return len(zone)
    return zone_offset_s(zone) // 60 * ZONE_SPELLINGS + 2 + (zone[0] == "-")
