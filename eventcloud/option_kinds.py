"""The kinds of value that a subscription's options take, and how each is parsed."""

import re
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from numbers import Real
from typing import Any, NamedTuple, TypeVar, get_args

import msgspec

from eventcloud.durations import QUANTITY, Duration, parse_duration
from eventcloud.errors import InputError
from eventcloud.rdf.user_terms import parse_term
from eventcloud.times import parse_time
from eventcloud.timing import LONGEST_MS
from eventcloud.wire.messages.fields import check_name
from eventcloud.wire.messages.subscribing import Mode

_Value = TypeVar("_Value")


class OptionKind(NamedTuple):
    """A kind of value that options take, such as a duration."""

    metavar: str
    """What stands for the value in the command's help. A flag has none."""
    wanted: str
    """Completes the error message "`option` must be ..."."""
    types: Any = object
    """What `isinstance` has to accept."""
    parse: Callable[[Any], Any] = lambda value: value
    """Returns None for a value that switches the option off. It refuses one with `ValueError`,
    or with `InputError` if it has more to say than `wanted`."""
    from_text: Callable[[str], Any] = str
    """Turns the text of a command line, a URL or a form into what a program would give."""


class EventCount(int):
    """The size or step of a window, in events rather than in milliseconds."""


def require(condition: object, value: _Value) -> _Value:
    if not condition:
        raise ValueError(value)
    return value


def _milliseconds(value: Duration, least: int = 1) -> int:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    seconds = parse_duration(value) if isinstance(value, str) else value
    is_valid = not isinstance(value, bool) and least <= seconds * 1000 <= LONGEST_MS
    return round(require(is_valid, seconds * 1000))


def parse_step(value: Duration) -> int:
    match = QUANTITY.fullmatch(value) if isinstance(value, str) else None
    if not match or match[2] not in ("event", "events"):
        return _milliseconds(value)
    if not match[1].isdigit() or not 0 < int(match[1]) <= LONGEST_MS:
        raise InputError(f"{value!r} is not a whole number of events above zero")
    return EventCount(match[1])


def _window(value: Duration) -> int:
    if re.fullmatch("[0-9]+", number := str(value).strip()):
        raise InputError(f"a window of {number} is ambiguous: write {number}s or {number}events")
    return parse_step(value)


class Lengths(dict[str, int]):
    """A window's length for each GRAPH variable, and under "" for any other."""


def parse_windows(value: Duration | Mapping[str, Duration]) -> int | Lengths:
    if isinstance(value, str) and "=" in value:
        pairs: list[tuple[str, Duration]] = [each.rpartition("=")[::2] for each in value.split(",")]
    elif isinstance(value, Mapping):
        pairs = list(value.items())
    else:
        return _window(value)
    lengths = Lengths({n.strip() and parse_variable(n.strip()): _window(size) for n, size in pairs})
    if len(lengths) < len(pairs) or EventCount in map(type, lengths.values()):
        raise InputError("give each GRAPH variable one length of time, as in ?speed=1m,?rain=1h")
    return require(any(lengths), lengths)


def parse_graph(value: str) -> str:
    graph = parse_term(value, "graph") if type(value) is str else parse_predicate(value)
    return require(graph.startswith("<"), graph)


def parse_variable(text: str) -> str:
    require(re.fullmatch(r"[?$]?\w+", text), text)
    return "?" + text.lstrip("?$")


def parse_predicate(value: str) -> str:
    if type(value) is str:
        return parse_term(value, "predicate")
    from eventcloud.rdf.interop import from_rdflib  # rdflib's terms are subclasses of str

    return from_rdflib(value)


def since_ms(since: datetime | str) -> int | None:
    """The time from which history is replayed, or None for no replay."""
    if since in ("now", "start"):
        return None if since == "now" else 0
    return max(0, round(parse_time(since, "now, start, or ").timestamp() * 1000))


def name_of(what: str, metavar: str) -> OptionKind:
    return OptionKind(metavar, "text", str, lambda name: check_name(name, what))


FLAG = OptionKind(
    "", "true or false", parse=lambda on: msgspec.convert(on, bool, strict=False) or None
)
KEYS_BY_SOURCE = OptionKind("SOURCE=FILE", "a dict of public keys by source")
RATE = OptionKind("N", "a number above zero", Real, lambda n: require(n > 0, n), float)
DURATION = OptionKind("DURATION", "a duration from 1ms to 100 years", Duration | int, _milliseconds)
DURATION_OR_0 = DURATION._replace(
    wanted="a duration from 0ms to 100 years", parse=lambda value: _milliseconds(value, least=0)
)
MODE = OptionKind(
    f"[{'|'.join(get_args(Mode))}]",
    f"one of {', '.join(get_args(Mode))}",
    parse=lambda mode: require(mode in get_args(Mode), mode),
)
