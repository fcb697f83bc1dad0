"""The options of a subscription as people give them, in Python, in commands and over HTTP."""

import re
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict

from eventcloud.durations import QUANTITY, parse_duration, show_duration
from eventcloud.errors import InputError
from eventcloud.options import Options
from eventcloud.proxies.connection.inputs import TermLike, term_of
from eventcloud.timing import LONGEST_MS, Timing
from eventcloud.wire.messages.fields import check_name

if TYPE_CHECKING:
    from eventcloud.proxies.connection.session import Session

Duration: TypeAlias = str | float | timedelta
"""As in "10m"; a number is seconds."""

_KEY = re.compile(r"[?$]?(\w+)")
_KINDS: dict[str, Literal["window", "within", "silence", "episode"]] = {
    "window": "window",
    "within": "within",
    "silent": "silence",
    "for_": "episode",
}


class SubscriptionOptions(TypedDict, total=False):
    window: Duration | None
    """Or a number of events, as in "100 events". So is `step`."""
    step: Duration | None
    within: Duration | None
    key: str | None
    silent: Duration | None
    for_: Duration | None
    time_property: TermLike
    lateness: Duration | None
    source_idle: Duration | None
    vocabulary: bool | None
    context: Any
    publish_as: str | None
    group: bool | None


async def options_of(session: "Session", given: SubscriptionOptions) -> Options:
    if unknown := given.keys() - SubscriptionOptions.__annotations__.keys():
        raise TypeError(f"a subscription has no option {min(unknown)!r}")
    source, context = given.get("publish_as"), b""
    if given.get("context") is not None:
        from eventcloud.proxies.contexts import compile_for_subscriber

        context = await compile_for_subscriber(session, given["context"])
    return Options(
        timing_of(given),
        bool(given.get("vocabulary")),
        context,
        "" if source is None else check_name(source, "source"),
        bool(given.get("group")),
    )


def timing_of(options: SubscriptionOptions) -> Timing | None:
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    chosen = [name for name in _KINDS if name in given]
    if len(chosen) > 1:
        raise InputError(f"{_spelt(chosen[0])} and {_spelt(chosen[1])} cannot be combined")
    needs = {"step": ["window"], "key": ["silent", "for_"]}
    for name in "step", "key", "time_property", "lateness", "source_idle":
        if name in given and not set(chosen) & set(wanted := needs.get(name, list(_KINDS))):
            raise InputError(f"{_spelt(name)} needs {' or '.join(map(_spelt, wanted))}")
    if not chosen:
        return None
    (name,) = chosen
    kind: Any = _KINDS[name]
    if name == "window" and (size := _events(given["window"])):
        kind, step = "count", _events(given.get("step", given["window"]))
        if not step:
            raise InputError("a window of events needs a step of events, as in 10events")
    else:
        size = _milliseconds(name, given[name], least=1)
        step = _milliseconds("step", given.get("step", given[name]), least=1)
    return Timing(
        kind,
        size,
        step,
        _key(given.get("key"), name) if kind in ("silence", "episode") else "",
        term_of(given.get("time_property"), "predicate") or "",
        _milliseconds("lateness", given.get("lateness", 0)),
        _milliseconds("source_idle", given.get("source_idle", 30)),
    )


def described(options: Options) -> dict[str, Any]:
    """Those that differ from the defaults, as they would be given over HTTP."""
    found: dict[str, Any] = {"vocabulary": options.vocabulary, "context": bool(options.context)}
    found |= {"publish_as": options.publish_as, "group": options.group}
    if timing := options.timing:
        counts = timing.kind == "count"
        size, step = (f"{n} events" if counts else _shown(n) for n in (timing.size, timing.step))
        name = next((name for name, kind in _KINDS.items() if kind == timing.kind), "window")
        found |= {name.rstrip("_"): size, "step": step != size and step, "key": timing.key}
        found |= {"time_property": timing.time_property[1:-1]}
        found |= {"lateness": timing.lateness_ms and _shown(timing.lateness_ms)}
        found |= {"source_idle": timing.idle_ms != 30_000 and _shown(timing.idle_ms)}
    return {name: value for name, value in found.items() if value}


def _key(key: str | None, option: str) -> str:
    if key is None:
        raise InputError(f"{_spelt(option)} needs a key: the variable that tells, say, the sensor")
    if not (match := _KEY.fullmatch(str(key))):
        raise InputError(f"the key must be a variable, such as ?sensor, not {str(key)[:40]!r}")
    return f"?{match[1]}"


def _events(value: object) -> int | None:
    match = QUANTITY.fullmatch(value) if isinstance(value, str) else None
    if not match or match[2] not in ("event", "events"):
        return None
    if not match[1].isdigit() or not 0 < int(match[1]) <= LONGEST_MS:
        raise InputError(f"{value!r} is not a whole number of events above zero")
    return int(match[1])


def _milliseconds(option: str, value: object, least: int = 0) -> int:
    if option == "window" and re.fullmatch(r"\s*[0-9]+\s*", str(value)):
        number = str(value).strip()
        raise InputError(f"a window of {number} is ambiguous: write {number}s or {number}events")
    if isinstance(value, timedelta):
        value = value.total_seconds()
    seconds = parse_duration(value) if isinstance(value, str) else value
    if not isinstance(seconds, int | float) or not least <= seconds * 1000 <= LONGEST_MS:
        raise InputError(f"{_spelt(option)} must be a duration from {least}ms to 100 years")
    return round(seconds * 1000)


def _shown(milliseconds: int) -> str:
    return show_duration(milliseconds / 1000)


def _spelt(option: str) -> str:
    return f"`{option.rstrip('_').replace('_', '-')}`"
