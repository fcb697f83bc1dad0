"""Reads a cell as the number, time or truth value that its datatype calls for.

Digits are never rounded. Where a cell has two readings (1,234 or 01/02/2024) the other cells of its
column decide, and if they do not, it is an error that names the option which does.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cached_property
from math import floor

from eventcloud.errors import InputError
from eventcloud.rdf import terms
from eventcloud.rdf.faults import excerpt
from eventcloud.rdf.terms import XSD, Term

MISSING = frozenset(["", "-", "--", "na", "n/a", "#n/a", "nan", "null", "none"])
"""Where a number or a time should be, these say that there is none."""

_WHOLE: dict[str, tuple[int | None, int | None]] = {
    "integer": (None, None),
    "nonNegativeInteger": (0, None),
    "positiveInteger": (1, None),
    "nonPositiveInteger": (None, 0),
    "negativeInteger": (None, -1),
}
for _name, _bits in ("Byte", 8), ("Short", 16), ("Int", 32), ("Long", 64):
    _WHOLE[_name.lower()] = -(2 ** (_bits - 1)), 2 ** (_bits - 1) - 1
    _WHOLE[f"unsigned{_name}"] = 0, 2**_bits - 1
_TRUTH = dict.fromkeys(["true", "1", "yes", "y", "t", "on"], "true")
_TRUTH |= dict.fromkeys(["false", "0", "no", "n", "f", "off"], "false")

_SPACES = " \xa0\u202f\u2009'\u2019"
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?:[1-9][0-9]{{0,2}}(?:[{other}{_SPACES}][0-9]{{3}})+|[0-9]+|(?=[{mark}][0-9]))"
        rf"(?:[{mark}][0-9]*)?(?:[eE][+-]?[0-9]{{1,3}})?"
    )
    for mark, other in (".,", ",.")
}
_TO_PLAIN = {".": str.maketrans("", "", f",{_SPACES}"), ",": str.maketrans(",", ".", f".{_SPACES}")}

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]*"
_CLOCK = (
    r"(?P<hour>\d\d?)(?::|(?=\d{4}))(?P<minute>\d\d)"
    r"(?::?(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?\s*(?:(?P<half>[ap])\.?m\.?)?"
    r"\s*(?P<utc>z|utc|gmt)?(?:(?P<offset>[+-](?:0\d|1[0-4])):?(?P<offset_minutes>[0-5]\d)?)?"
)
_YEAR = r"(?P<year>\d{4}|\d\d)"
_MOMENTS = [
    re.compile(rf"(?:[a-z]{{3,9}},?\s+)??{day}(?:(?:t|_|,?\s+(?:at\s)?){_CLOCK})?", re.I | re.A)
    for day in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        rf"(?P<first>\d\d?)(?P<mark>[-/.])(?P<next>\d\d?)(?P=mark){_YEAR}",
        rf"(?P<day>\d\d?)(?:st|nd|rd|th)?[-. ]+(?P<month>{_MONTH})[-., ]+{_YEAR}",
        rf"(?P<month>{_MONTH})\.? (?P<day>\d\d?)(?:st|nd|rd|th)?,? {_YEAR}",
        r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)",
    )
]
_COMPACT = re.compile(r"((?:19|20)\d\d[01]\d[0-3]\d)(\d{6})?")
_EPOCH, _SPREADSHEET_EPOCH = datetime(1970, 1, 1), datetime(1899, 12, 30)
_EPOCH_UNITS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_LONGEST_VALUE = 400


@dataclass(frozen=True)
class Spelling:
    """What is None is guessed."""

    decimal: str | None = None
    time_format: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"the decimal mark is . or , and not {self.decimal!r}")
        named = "dmy", "mdy", *_EPOCH_UNITS, "excel"
        if self.time_format and self.time_format not in named and "%" not in self.time_format:
            raise InputError(f"the time format is {', '.join(named)}, or a pattern like %d.%m.%Y")


def looks_like_value(text: str) -> bool:
    return len(text) < _LONGEST_VALUE and bool(_marks(text) or _moment(text))


def _marks(text: str) -> list[str]:
    """The decimal marks with which this is a number."""
    return [mark for mark in ".," if _NUMBER[mark].fullmatch(text.replace("\u2212", "-"))]


def _moment(text: str) -> dict[str, str] | None:
    text = text.replace("\u202f", " ").replace("\xa0", " ")
    return next((m.groupdict("") for each in _MOMENTS if (m := each.fullmatch(text))), None)


class Column:
    """`texts` gives the column's cells, and `neighbours` those of all the table's numbers."""

    def __init__(
        self,
        spelling: Spelling,
        separator: str,
        texts: Callable[[], Iterable[str]],
        neighbours: Callable[[], Iterable[str]],
    ) -> None:
        self._spelling, self._separator = spelling, separator
        self._texts, self._neighbours = texts, neighbours

    def reader(self, datatype: str) -> Callable[[str], Term | None] | None:
        """None if cells of this datatype are taken as they are."""
        kind = datatype.removeprefix(XSD)
        readers = dict.fromkeys([*_WHOLE, "decimal", "double", "float"], self._number)
        readers |= dict.fromkeys(["dateTime", "dateTimeStamp", "date"], self._time)
        readers["boolean"] = self._truth
        if not (read := readers.get(kind)):
            return None

        def term(text: str) -> Term | None:
            if text.lower() in MISSING:
                return None
            if len(text) > _LONGEST_VALUE or not (lexical := read(text, kind)):
                advice = "; --time-format reads other spellings" if read == self._time else ""
                raise InputError(f"'{excerpt(text)}' is not an xsd:{kind}{advice}")
            return f'"{lexical}"^^<{datatype}>'

        return term

    def any_term(self, text: str) -> Term | None:
        """A number or a truth value as Turtle would type it, and otherwise text."""
        if text.lower() in MISSING:
            return None
        if len(text) <= _LONGEST_VALUE and (plain := self._plain(text)):
            kind = "double" if "e" in plain.lower() else "decimal" if "." in plain else "integer"
            return terms.literal(plain, XSD + kind)
        if text.lower() in ("true", "false"):
            return terms.literal(text.lower(), f"{XSD}boolean")
        return terms.literal(text)

    def _truth(self, text: str, kind: str) -> str | None:
        return _TRUTH.get(text.lower())

    def _number(self, text: str, kind: str) -> str | None:
        plain = self._plain(text)
        if kind in ("double", "float"):
            return plain or {"inf": "INF", "-inf": "-INF"}.get(text.lower())
        if plain is None:
            return None
        if kind == "decimal":
            return f"{Decimal(plain):f}" if "e" in plain or "E" in plain else plain
        value, (least, most) = Decimal(plain), _WHOLE[kind]
        fits = (least is None or value >= least) and (most is None or value <= most)
        return str(int(value)) if fits and value == int(value) else None

    def _plain(self, text: str) -> str | None:
        if text.isdigit() and text.isascii():
            return text
        text, marks, chosen = text.replace("\u2212", "-"), _marks(text), self._spelling.decimal
        if chosen or not marks:
            return text.translate(_TO_PLAIN[chosen]) if chosen and chosen in marks else None
        if len(marks) == 1 or not ("." in text or "," in text):
            return text.translate(_TO_PLAIN[marks[0]])
        if len(shown := self._marks_shown) == 1:
            return text.translate(_TO_PLAIN[min(shown)])
        if "." in text and not shown and self._separator != ";":
            return text
        raise InputError(
            f"'{text}' may have decimals or thousands; choose with --decimal . or --decimal ,"
        )

    @cached_property
    def _marks_shown(self) -> set[str]:
        for texts in self._texts, self._neighbours:
            if shown := {marks[0] for marks in map(_marks, texts()) if len(marks) == 1}:
                return shown
        return set()

    def _time(self, text: str, kind: str) -> str | None:
        try:
            written = self._date_time(text)
        except InputError:  # also a ValueError
            raise
        except (ValueError, OverflowError, re.error):
            return None
        return written[:10] if written and kind == "date" else written

    def _date_time(self, text: str) -> str | None:
        format = self._spelling.time_format or ""
        if "%" in format:
            return datetime.strptime(text, format).isoformat()
        if format in ("", "dmy", "mdy") and (compact := _COMPACT.fullmatch(text)):
            text = "T".join(filter(None, compact.groups()))
        elif text.isdigit() or _marks(text):
            return self._since_epoch(text, format)
        return self._spelt(parts, text) if (parts := _moment(text)) else None

    def _since_epoch(self, text: str, format: str) -> str | None:
        if not (plain := self._plain(text)):
            return None
        number = Decimal(plain)
        if format == "excel":
            return (_SPREADSHEET_EPOCH + timedelta(seconds=round(number * 86400))).isoformat()
        if format not in _EPOCH_UNITS and 30_000 < number < 60_000 and number % 1:
            raise InputError(f"'{text}' may be days or seconds; choose --time-format excel or s")
        if "e" in plain.lower() and len(number.as_tuple().digits) < min(10, number.adjusted()):
            raise InputError(f"the time '{text}' has lost digits; save it without an exponent")
        # Seconds reach the year 5138 before they could be taken for milliseconds of 1973.
        sizes = (unit for unit in _EPOCH_UNITS.values() if abs(number) < unit * 10**11)
        seconds = number / (_EPOCH_UNITS.get(format) or next(sizes, 1))
        whole = floor(seconds)
        fraction = f"{(seconds - whole).normalize():f}"[1:] if seconds != whole else ""
        return f"{(_EPOCH + timedelta(seconds=whole)).isoformat()}{fraction}Z"

    def _spelt(self, parts: dict[str, str], text: str) -> str | None:
        if "first" in parts:
            day, month = parts["first"], parts["next"]
            if day.lstrip("0") != month.lstrip("0") and self._order(parts["mark"], text) == "mdy":
                day, month = month, day
        else:
            day, month = parts["day"], parts["month"]
        year, hour = int(parts["year"]), int(parts["hour"] or 0)
        if len(parts["year"]) == 2:
            year += 2000 if year < 69 else 1900
        if parts["half"]:
            if hour > 12:
                return None
            hour = hour % 12 + 12 * (parts["half"].lower() == "p")
        number = int(month) if month.isdigit() else _MONTHS.index(month[:3].lower()) + 1
        minute, second = int(parts["minute"] or 0), int(parts["second"] or 0)
        ends_day = (hour, minute, second) == (24, 0, 0)
        moment = datetime(year, number, int(day), 0 if ends_day else hour, minute, second)
        fraction = parts["fraction"] and f".{parts['fraction']}"
        zone = parts["offset"] and f"{parts['offset']}:{parts['offset_minutes'] or '00'}"
        zone = zone or (parts["utc"] and "Z")
        return f"{(moment + timedelta(days=ends_day)).isoformat()}{fraction}{zone}"

    def _order(self, mark: str, text: str) -> str:
        if self._spelling.time_format in ("dmy", "mdy"):
            return self._spelling.time_format
        if len(shown := self._orders_shown) == 1:
            return min(shown)
        if mark == "." and not shown:
            return "dmy"
        raise InputError(
            f"'{text}' may have the day or the month first; choose --time-format dmy or mdy"
        )

    @cached_property
    def _orders_shown(self) -> set[str]:
        dates = (parts for parts in map(_moment, self._texts()) if parts and "first" in parts)
        places = ("first", "dmy"), ("next", "mdy")
        return {order for parts in dates for place, order in places if int(parts[place]) > 12}
