"""A term's *magnitude*: the one double that segments keep for any number or time.

It lets a filter such as `?v > 30` become a range scan. It goes on disk, so a change in what it
gives for a term needs a step in the storage migration.
"""

import math
import re
from datetime import datetime

from eventcloud.rdf.terms import XSD, Term
from eventcloud.sparql.errors import DataError
from eventcloud.sparql.expressions.times import DATED, parse_as
from eventcloud.sparql.expressions.values import MOMENT_KINDS, NUMBER_PARSERS, Number, to_double

_DATED = {datatype: kind for datatype, kind in MOMENT_KINDS.items() if kind in DATED}
_USUAL_TIME = re.compile(
    r'"((?:19[7-9]|20\d)\d-\d\d-\d\dT(?:[01]\d|2[0-3]):\d\d:\d\d(?:\.\d{1,6})?'
    rf'(Z|[+-](?:0\d|1[0-3]):[0-5]\d))"\^\^<{re.escape(XSD)}dateTime>',
    re.ASCII,
)


def usual_time(term: Term) -> tuple[float, str] | None:
    """The magnitude and the zone of a dateTime from 1970 to 2099, to the microsecond at most.

    Nearly every event brings a new one, and this is several times faster than the general way.
    """
    if not (time := _USUAL_TIME.fullmatch(term)):
        return None
    try:
        return datetime.fromisoformat(time[1]).timestamp(), time[2]
    except ValueError:
        return None


def magnitude(term: Term) -> float | None:
    """The double nearest to a number, or to the seconds since 1970 at which a time begins.

    Times are the types that have a year, in UTC by default. It is None for every other term, for
    ill-formed literals and for NaN.
    """
    if term[:1] != '"' or term[-1] != ">":
        return None
    if time := usual_time(term):
        return time[0]
    lexical, _, datatype = term[1:-1].rpartition('"^^<')
    number: Number | None = None
    if parse := NUMBER_PARSERS.get(datatype):
        number = parse(lexical)
    elif datatype in _DATED:
        try:
            moment = parse_as(_DATED[datatype], lexical)
        except DataError:  # a year too long to compute with
            return -math.inf if lexical[0] == "-" else math.inf
        number = moment and moment.epoch_s
    return None if number is None or number != number else to_double(number)
