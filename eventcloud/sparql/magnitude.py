"""The order key under which zones index numbers and times.

It goes on disk, so what it gives for a term must never change.
"""

import re
from datetime import datetime

from eventcloud.rdf.terms import XSD, Term
from eventcloud.sparql.expressions.times import parse_moment
from eventcloud.sparql.expressions.values import MAX_DIGITS, NUMBER_PARSERS, Number, to_double

_DATE_TIME = XSD + "dateTime"
_USUAL_TIME = re.compile(r"\d{4}-\d\d-\d\dT[0-2]\d(:\d\d){2}(Z|[+-](0\d|1[0-3]):[0-5]\d)", re.ASCII)


def magnitude(term: Term) -> float | None:
    """The double nearest to a number, or to an xsd:dateTime's seconds since 1970 (UTC by default).

    None for every other term, for ill-formed literals and for NaN.
    """
    if term[:1] != '"':
        return None
    lexical, _, datatype = term[1:-1].rpartition('"^^<')
    if term[-1] != ">" or len(lexical) > MAX_DIGITS:
        return None
    if datatype == _DATE_TIME and _USUAL_TIME.fullmatch(lexical):
        try:  # nearly every event brings a new time, and this is several times faster
            return datetime.fromisoformat(lexical).timestamp()
        except ValueError:
            pass
    number: Number | None = None
    if parse := NUMBER_PARSERS.get(datatype):
        number = parse(lexical)
    elif datatype == _DATE_TIME and (moment := parse_moment(lexical, has_time=True)):
        number = moment.epoch_s
    return None if number is None or number != number else to_double(number)
