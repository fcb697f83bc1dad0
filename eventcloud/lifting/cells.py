"""The interpretations of one cell: every way in which it is a number, a time or a truth value.

An interpretation is named by the option's value that selects it. `1,234` is 1234 under "." and
1.234 under ",". `01/02/2024` is one day under "dmy" and another under "mdy". Digits are never
rounded.
"""

import re
from collections.abc import Callable
from datetime import datetime, timedelta
from decimal import Decimal
from math import floor

from eventcloud.errors import InputError
from eventcloud.rdf.grammar import INTEGER_RANGES
from eventcloud.times import EPOCH_UNITS, epoch_unit

Interpretations = dict[str, str]
"""The lexical form that each interpretation gives, by its name."""

_COUNTS = *EPOCH_UNITS, "excel"
TIME_FORMATS = "dmy", "mdy", "ymd", "iso", *_COUNTS
TIME_KINDS = "dateTime", "dateTimeStamp", "date", "time"
MISSING = {"", "-", "--", "na", "n/a", "#n/a", "null", "none", "unavailable", "unknown"}
MISSING |= {"nan", "-nan", "+nan", "-nan(ind)"}

_TRUTH = dict.fromkeys(["true", "1", "yes", "y", "t", "on"], "true")
_TRUTH |= dict.fromkeys(["false", "0", "no", "n", "f", "off"], "false")
_MONTH, _DAY, _ZONE = "(0[1-9]|1[0-2])", r"(0[1-9]|[12]\d|3[01])", r"(Z|[+-]\d\d:\d\d)?"
_YEARS, _DAYS = r"(\d+Y)?(\d+M)?", r"(\d+D)?(T(?=.)(\d+H)?(\d+M)?(\d+(\.\d+)?S)?)?"
_AS_WRITTEN = {
    "gYear": rf"-?\d{{4,}}{_ZONE}",
    "gYearMonth": rf"-?\d{{4,}}-{_MONTH}{_ZONE}",
    "gMonth": f"--{_MONTH}{_ZONE}",
    "gMonthDay": f"--(?!02-3|(0[469]|11)-31){_MONTH}-{_DAY}{_ZONE}",
    "gDay": f"---{_DAY}{_ZONE}",
    "duration": f"-?P(?=.){_YEARS}{_DAYS}",
    "yearMonthDuration": f"-?P(?=.){_YEARS}",
    "dayTimeDuration": f"-?P(?=.){_DAYS}",
}

_LONGEST_VALUE = 400
_SPACES = " \xa0\u202f\u2009'\u2019"
_PLAIN_NUMBER = re.compile(r"-?[0-9]{1,99}(\.(?![0-9]{3}$)[0-9]{1,99})?")
_NUMBER = {
    mark: re.compile(
        rf"[-+\u2212]?(?:[1-9][0-9]{{0,2}}(?:[{other}{_SPACES}][0-9]{{3}})+|[0-9]+|(?=[{mark}][0-9]))"
        rf"(?:[{mark}][0-9]*)?(?:[eE][-+\u2212]?[0-9]{{1,3}})?"
    )
    for mark, other in (".,", ",.")
}
_TO_PLAIN = {m: str.maketrans(f"{m}\u2212", ".-", other + _SPACES) for m, other in (".,", ",.")}

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_PART = rf"\d\d?|(?:{'|'.join(_MONTHS)})[a-z]{{0,6}}"
_MOMENT = re.compile(
    rf"(?:[a-z]{{3,9}},?\s+)??(\d{{4}}|{_PART})(?:st|nd|rd|th)?\.?([-/. ])({_PART})(?:st|nd|rd|th)?"
    r"(?:\2|, ?|(?<=[a-z])\.? )([1-9]\d{3}|\d\d?)"
    r"(?:(?:t|_|,?\s+(?:at\s)?)(\d(?=:)|\d\d):?(\d\d)(?::?(\d\d)(?:[.,](\d+))?)?"
    r"\s*+(?:([ap])\.?m\.?)?\s*(z|utc|gmt)?(?:([+-](?:0\d|1[0-4])):?([0-5]\d)?)?)?",
    re.I | re.A,
)
_USUAL_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ](?!24)\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]0\d:[03]0)?", re.A)
_UNITS = {size: unit for unit, size in EPOCH_UNITS.items()}
_RUN_TOGETHER = re.compile(r"((?:19|20)\d\d)([01]\d)([0-3]\d)[T_ ]?(.*)", re.A)
_EPOCH, _SPREADSHEET_EPOCH = datetime(1970, 1, 1), datetime(1899, 12, 30)


def interpreter_for(
    kind: str, mark: str | None, form: str | None
) -> Callable[[str], Interpretations] | None:
    """The function that interprets cells as the XSD datatype `kind`. None if any text will do.

    `mark` is the decimal mark and `form` the time format, if the user gave them.
    """
    if kind in INTEGER_RANGES or kind in ("decimal", "double", "float"):
        return lambda text: numbers(text, mark)
    if kind == "time":
        return lambda text: _spelt(f"2000-01-01 {text}", None) or times(text, form, mark)
    if kind in TIME_KINDS:
        return lambda text: times(text, form, mark)
    if kind == "boolean":
        return lambda text: {kind: _TRUTH[text.lower()]} if text.lower() in _TRUTH else {}
    if pattern := _AS_WRITTEN.get(kind):
        return lambda text: {kind: text} if re.fullmatch(pattern, text, re.A) else {}
    return None


def lexical_as(kind: str, value: str) -> str | None:
    """A chosen interpretation as a lexical form of the datatype, or None if it does not fit.

    The datatype has no say in that choice: 21.125 is not an integer.
    """
    if kind in INTEGER_RANGES:
        (least, most), n = INTEGER_RANGES[kind], Decimal(value)
        return str(int(n)) if n.is_finite() and n == int(n) and least <= n <= most else None
    if kind == "decimal" and value.upper() != value.lower():
        return None if "INF" in value else f"{Decimal(value):f}"
    return value[:10] if kind == "date" else value[11:] if kind == "time" else value


def is_value(text: str) -> bool:
    """Whether the cell could be a number or a time, and so is no heading."""
    return bool(numbers(text) or times(text))


def numbers(text: str, mark: str | None = None) -> Interpretations:
    """The cell as a number, under each decimal mark that fits, or only under the given one."""
    if mark != "," and (plain := _PLAIN_NUMBER.fullmatch(text)):
        return {".": text} if plain[1] or mark else {".": text, ",": text}
    marks = "" if len(text) > _LONGEST_VALUE else mark or ".,"
    if text.lower() in ("inf", "+inf", "-inf"):
        return dict.fromkeys(marks, text.upper().lstrip("+"))
    return {m: text.translate(_TO_PLAIN[m]) for m in marks if _NUMBER[m].fullmatch(text)}


def times(text: str, form: str | None = None, mark: str | None = None) -> Interpretations:
    """The cell as an xsd:dateTime, in each format that fits. `form` rules out those that clash."""
    try:
        if form and "%" in form:
            return {form: datetime.strptime(text, form).isoformat()}
        if _USUAL_TIME.fullmatch(text) and datetime.fromisoformat(text):
            return {"iso": text.replace(" ", "T")}
    except (ValueError, re.error):
        return {}
    counts = {} if ":" in text else numbers(text, mark)
    if counts and form in _COUNTS:
        return {m: time for m, count in counts.items() if (time := _counted(count, form or ""))}
    if parts := _RUN_TOGETHER.fullmatch(text):
        found = _spelt(f"{parts[1]}-{parts[2]}-{parts[3]} {parts[4]:0<4}", form)
    else:
        found = {} if counts else _spelt(text, form)
    count = counts.get(".") or counts.get(",")
    if count and not (found and form) and (unit := _UNITS.get(epoch_unit(float(count)) or 0)):
        found[unit] = _counted(count, unit)
        if len(text) == 10 and text >= "2" and (other := times(f"20{text}").get("iso")):
            found["%y%m%d%H%M"] = other
    return found


def _counted(count: str, unit: str) -> str:
    """The time that a count of this unit means, or "" if there is no such time."""
    if unit == "s" and count.isdigit() and len(count) < 12:
        return f"{(_EPOCH + timedelta(0, int(count))).isoformat()}Z"
    number = Decimal(count)
    if "e" in count.lower() and len(number.as_tuple().digits) < min(10, number.adjusted()):
        raise InputError(f"the time '{count}' has lost digits; save it without an exponent")
    try:
        if unit == "excel":
            return (_SPREADSHEET_EPOCH + timedelta(0, round(number * 86400))).isoformat()
        whole = floor(seconds := number / EPOCH_UNITS[unit])
        fraction = f"{(seconds - whole).normalize():f}"[1:] if seconds != whole else ""
        return f"{(_EPOCH + timedelta(0, whole)).isoformat()}{fraction}Z"
    except OverflowError:
        return ""


def _spelt(text: str, form: str | None) -> Interpretations:
    """Interprets a written date, by the order of day, month and year. "iso" starts with
    the year.
    """
    text = text.replace("\u202f", " ").replace("\xa0", " ")
    if len(text) > _LONGEST_VALUE or not (parts := _MOMENT.fullmatch(text)):
        return {}
    a, _, b, c, hours, minutes, seconds, fraction, half, utc, zone, zone_minutes = parts.groups("")
    hour, minute, second = int(hours or 0), int(minutes or 0), int(seconds or 0)
    if half and hour > 12:
        return {}
    if half:
        hour = hour % 12 + 12 * (half in "pP")
    ends_day = (hour, minute, second) == (24, 0, 0)
    end = fraction and f".{fraction}"
    end += f"{zone}:{zone_minutes or '00'}" if zone else utc and "Z"
    dates = {"dmy": (c, b, a), "mdy": (c, a, b)} | ({"ymd": (a, b, c)} if len(c) < 4 else {})
    if len(a) == 4 and a.isdigit():
        dates = {"iso": (a, b, c)}
    elif form in ("dmy", "mdy", "ymd") and (len(c) < 4 or (a + b).isdigit()):
        dates = {order: each for order, each in dates.items() if order == form}
    found = {}
    for order, (year, month, day) in dates.items():
        try:
            number = int(month) if month.isdigit() else _MONTHS.index(month[:3].lower()) + 1
            full = int(year) + {4: 0, 2: 2000 if year < "69" else 1900}[len(year)]
            moment = datetime(full, number, int(day), 0 if ends_day else hour, minute, second)
            found[order] = (moment + timedelta(1) if ends_day else moment).isoformat() + end
        except (ValueError, OverflowError, KeyError):
            continue
    return found
