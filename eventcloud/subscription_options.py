"""The options of a subscription: the one place where each is defined.

A field of `SubscriptionOptions` gives an option's name and type, and its `OptionSpec`
gives its help, its default, how it is parsed, and which other options it needs or excludes.
Python's keyword arguments, the flags of `eventcloud subscribe` and the parameters of the HTTP
routes are all made from these fields, and `check_request` holds what a peer is sent to the same
rules.

Options pass through three forms:

1. *given*, as a person writes them: `{"window": "10m"}`;
2. *parsed*, by `parse_options`: `{"window": 600_000}`, without those that are switched off;
3. *stored* with the subscription, by `stored_options`. `as_given` leads back to the first form.

To add an option, add a field here. If peers act on it, also append a field of the same name to
`eventcloud.options.StoredOptions`. An option that only the reader acts on is not stored.
"""

import inspect
from collections.abc import Callable, Mapping
from datetime import datetime
from os import PathLike
from typing import Annotated, Any, NamedTuple, TypedDict, TypeVar, get_args, get_type_hints

import msgspec

from eventcloud.durations import Duration, show_duration
from eventcloud.errors import InputError, UnsupportedError
from eventcloud.option_kinds import (
    DURATION,
    DURATION_OR_0,
    FLAG,
    KEYS_BY_SOURCE,
    MODE,
    RATE,
    EventCount,
    Lengths,
    OptionKind,
    name_of,
    parse_graph,
    parse_predicate,
    parse_step,
    parse_variable,
    parse_windows,
    require,
    since_ms,
)
from eventcloud.options import LATEST_SOURCE, StoredOptions
from eventcloud.timing import Timing
from eventcloud.wire.messages.fields import UNNAMED, check_name
from eventcloud.wire.messages.subscribing import Mode, Subscribe
from eventcloud.wire.messages.webhooks import webhook_in

_Function = TypeVar("_Function", bound=Callable[..., Any])


class OptionSpec(NamedTuple):
    """All that is known of an option, beside its name and its type."""

    kind: OptionKind
    help: str
    default: str = ""
    """What holds without it, in words for the help."""
    needs: tuple[str, ...] = ()
    """At least one of these must be given with it."""
    excludes: tuple[str, ...] = ()
    for_reader: bool = False
    """It is no part of the subscription, and may differ each time that this is read."""
    over_http: bool = True
    """False if its value may name a file, which a gateway must never open for a client."""


_TIMING_KINDS = {"window": "window", "within": "within", "silent": "silence", "for_": "episode"}
"""The options that make a subscription a timed one, each with its `Timing.kind`."""
_TIMED = tuple(_TIMING_KINDS)


class SubscriptionOptions(TypedDict, total=False):
    """The keyword arguments of `subscribe`. None is the same as leaving one out."""

    name: Annotated[
        str | None,
        OptionSpec(name_of("subscription", "NAME"), "Make it durable, under this name."),
    ]
    mode: Annotated[
        Mode,
        OptionSpec(
            MODE,
            "event adds the whole event as N-Quads; signal has neither that nor the bindings.",
            default="bindings",
        ),
    ]
    since: Annotated[
        datetime | str,
        OptionSpec(
            OptionKind("NOW|START|TIME", "now, start or a time", datetime | str, since_ms),
            "First replay what was published since then, as in 2026-01-31T08:00:00Z.",
            default="now",
        ),
    ]
    speed: Annotated[
        float | None,
        OptionSpec(
            RATE,
            "Replay with the original spacing, N times as fast.",
            needs=("since", "name"),
            for_reader=True,
        ),
    ]
    max_rate: Annotated[
        float | None, OptionSpec(RATE, "At most N a second; none is dropped.", for_reader=True)
    ]
    peek: Annotated[
        bool | None,
        OptionSpec(
            FLAG,
            "With a name alone: watch what comes from now on, and leave it for its own reader.",
            needs=("name",),
            for_reader=True,
        ),
    ]
    window: Annotated[
        Duration | Mapping[str, Duration] | None,
        OptionSpec(
            DURATION._replace(metavar="SIZE", types=Duration | int | Mapping, parse=parse_windows),
            "Run the query over each 10m, say, or each 100events. With ?a=1m,?b=1h each GRAPH "
            "variable has its own length.",
            excludes=("within", "silent", "for_"),
        ),
    ]
    step: Annotated[
        Duration | None,
        OptionSpec(
            DURATION._replace(metavar="SIZE", parse=parse_step),
            "Start a window this often.",
            default="its size, or its shortest",
            needs=("window",),
        ),
    ]
    within: Annotated[
        Duration | None,
        OptionSpec(
            DURATION,
            "Join events this close together, or wait this long for an absence.",
            excludes=("silent", "for_"),
        ),
    ]
    key: Annotated[
        str | None,
        OptionSpec(
            OptionKind("VAR", "a variable, such as ?sensor", str, parse_variable),
            "The variable that `silent`, `for` and `latest` go by.",
            needs=("silent", "for_", "latest"),
        ),
    ]
    silent: Annotated[
        Duration | None,
        OptionSpec(
            DURATION,
            "Notify when a key has sent nothing this long.",
            needs=("key",),
            excludes=("for_",),
        ),
    ]
    expect: Annotated[
        str | None,
        OptionSpec(
            OptionKind(
                "QUERY", "a SELECT query", str, lambda text: require(text.strip(), text.strip())
            ),
            "The keys that ought to report, from what is stored. One that never does is silent.",
            needs=("silent",),
        ),
    ]
    for_: Annotated[
        Duration | None,
        OptionSpec(
            DURATION,
            "Notify when a key's events have passed the filters this long, and when one fails.",
            needs=("key",),
        ),
    ]
    latest: Annotated[
        str | None,
        OptionSpec(
            OptionKind("GRAPH", "a graph's IRI", str, parse_graph),
            "Keep in this graph what a CONSTRUCT gives for each key's newest event.",
            needs=("key",),
            excludes=(*_TIMED, "publish_as", "context", "group"),
        ),
    ]
    time_property: Annotated[
        str | None,
        OptionSpec(
            OptionKind("IRI", "an IRI", str, parse_predicate),
            "Where an event has its time.",
            default="when it was published",
            needs=(*_TIMED, "latest"),
        ),
    ]
    lateness: Annotated[
        Duration | None,
        OptionSpec(DURATION_OR_0, "How far events may be out of order.", default="0", needs=_TIMED),
    ]
    source_idle: Annotated[
        Duration | None,
        OptionSpec(
            DURATION_OR_0,
            "How long a quiet source holds event time back.",
            default="30s",
            needs=_TIMED,
        ),
    ]
    vocabulary: Annotated[bool | None, OptionSpec(FLAG, "Follow the shared vocabulary's links.")]
    context: Annotated[
        Mapping[str, Any] | str | PathLike[str] | None,
        OptionSpec(
            OptionKind("FILE", "a context"), "The units and terms that the query is written in."
        ),
    ]
    publish_as: Annotated[
        str | None,
        OptionSpec(
            name_of("source", "SOURCE"),
            "Publish what a CONSTRUCT gives, as events.",
            needs=("name",),
            excludes=("context",),
        ),
    ]
    group: Annotated[
        bool | None,
        OptionSpec(
            FLAG,
            "Share a named subscription with other workers.",
            needs=("name",),
            excludes=("publish_as", "speed"),
        ),
    ]
    trust: Annotated[
        Mapping[str, Any] | None,
        OptionSpec(
            KEYS_BY_SOURCE,
            "Demand signatures, and trust these public keys for these sources.",
            excludes=(*_TIMED, "latest", "vocabulary", "context", "publish_as", "group"),
            over_http=False,
        ),
    ]
    decrypt: Annotated[
        Any,
        OptionSpec(
            OptionKind("KEYFILE", "a reader's private key"),
            "Decrypt the solutions' literals with a reader's private key.",
            for_reader=True,
            over_http=False,
        ),
    ]
    replace: Annotated[bool, OptionSpec(FLAG, "Take the name from a different subscription.")]


_HINTS = get_type_hints(SubscriptionOptions, include_extras=True)
OPTIONS: dict[str, OptionSpec] = {name: hint.__metadata__[0] for name, hint in _HINTS.items()}
"""By their names in Python."""


def spelling(name: str) -> str:
    """An option's name as the command line has it, without the leading dashes."""
    return name.rstrip("_").replace("_", "-")


def help_of(option: OptionSpec) -> str:
    return f"{option.help}  [default: {option.default}]" if option.default else option.help


def documents_options(function: _Function) -> _Function:
    """Makes `help()` list each option of a function that takes `**options`."""
    signature = inspect.signature(function)
    *own, rest = signature.parameters.values()
    options = [
        inspect.Parameter(name, rest.KEYWORD_ONLY, default=None, annotation=hint.__origin__)
        for name, hint in _HINTS.items()
    ]
    function.__signature__ = signature.replace(parameters=own + options)  # type: ignore[attr-defined]
    lines = (f"{name}: {help_of(option)}" for name, option in OPTIONS.items())
    function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", *lines])
    return function


# From one form to another


def from_text(name: str, text: str) -> Any:
    """What a program would give for an option that was written as text."""
    try:
        return OPTIONS[name].kind.from_text(text)
    except ValueError:
        return text  # which `parse_options` refuses, as it would from a program


def parse_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """Checks each option, and that they fit together. It needs no cloud."""
    if unknown := given.keys() - OPTIONS.keys():
        raise TypeError(f"a subscription has no option {min(unknown)!r}")
    values = {name: parse_option(name, value) for name, value in given.items() if value is not None}
    parsed = {name: values[name] for name in OPTIONS if values.get(name) is not None}
    if "latest" in parsed:
        parsed.setdefault("name", parsed["latest"][1:-1])
        parsed |= {} if "since" in values else {"since": 0}
    for name in parsed:
        for other in filter(parsed.__contains__, OPTIONS[name].excludes):
            conflict = f"`{spelling(name)}` cannot be combined with `{spelling(other)}`"
            if name == "trust":
                raise UnsupportedError(f"{conflict}: that cannot be verified")
            raise InputError(conflict)
    for name in parsed:
        if (needs := OPTIONS[name].needs) and parsed.keys().isdisjoint(needs):
            raise InputError(f"`{spelling(name)}` needs `{'` or `'.join(map(spelling, needs))}`")
    for name in parsed.keys() & {"publish_as", "latest"} if parsed.get("mode") == "signal" else ():
        raise InputError(f"`{spelling(name)}` needs the triples, which mode 'signal' leaves out")
    _timing(parsed)  # which checks a window against its step
    return parsed


def parse_option(name: str, value: object) -> Any:
    """One option by itself. None if that value switches it off."""
    kind = OPTIONS[name].kind
    try:
        return kind.parse(require(isinstance(value, kind.types), value))
    except InputError:
        raise
    except (ValueError, msgspec.ValidationError):
        raise InputError(f"`{name.rstrip('_')}` must be {kind.wanted}") from None


def _timing(parsed: Mapping[str, Any]) -> Timing | None:
    if not (name := next(filter(parsed.__contains__, (*_TIMED, "latest")), None)):
        return None
    fields = {field: parsed[name] for name, field in _TIMING_FIELDS.items() if name in parsed}
    if name == "latest":
        return Timing("latest", 1, 1, **fields)
    if isinstance(size := parsed[name], Lengths):
        fields["lengths"] = tuple(sorted(size.items()))
    sizes = size.values() if "lengths" in fields else [size]
    size, step = max(sizes), parsed.get("step", min(sizes))
    if type(size) is not type(step):
        raise InputError("a window of events needs a step of events, and one of time a duration")
    kind: Any = "count" if isinstance(size, EventCount) else _TIMING_KINDS[name]
    return Timing(kind, int(size), int(step), **fields)


_TIMING_FIELDS = {
    "key": "key",
    "time_property": "time_property",
    "lateness": "lateness_ms",
    "source_idle": "idle_ms",
}
"""The other options that are stored in a `Timing`, each with its field there."""


def stored_options(parsed: Mapping[str, Any], compiled_context: bytes = b"") -> StoredOptions:
    """What is stored with the subscription. Only a proxy can compile its `context`."""
    fields = {name: parsed[name] for name in StoredOptions.__struct_fields__ if name in parsed}
    fields["context"] = compiled_context
    if "latest" in parsed:
        fields["publish_as"] = check_name(LATEST_SOURCE + parsed["name"], "source")
    return StoredOptions(_timing(parsed), **fields)


def as_given(options: StoredOptions) -> dict[str, Any]:
    """The stored options that differ from their defaults, as a person would give them.

    Neither a context's text nor trusted keys are stored, so True stands for them.
    """
    given = {name: getattr(options, name, None) for name in OPTIONS}
    given |= {"context": bool(options.context), "trust": options.wants_evidence}
    if timing := options.timing:
        is_count = timing.kind == "count"
        size, step = (f"{n} events" if is_count else _shown(n) for n in (timing.size, timing.step))
        name = next((name for name in _TIMED if _TIMING_KINDS[name] == timing.kind), "window")
        given |= {name: size, "step": step != size and step}
        if timing.lengths:
            given[name] = ",".join(f"{n}={_shown(ms)}".lstrip("=") for n, ms in timing.lengths)
        if options.latest:
            given |= {name: None, "publish_as": None}
        defaults = Timing("window", 1, 1)
        for name, field in _TIMING_FIELDS.items():
            if (value := getattr(timing, field)) != getattr(defaults, field):
                given[name] = _shown(value) if isinstance(value, int) else value
    return {name: value for name, value in given.items() if value}


def options_json(options: StoredOptions) -> dict[str, Any]:
    """The stored options as listings show them: as they would be given over HTTP."""
    given = as_given(options)
    given |= {name: given[name][1:-1] for name in ("time_property", "latest") if name in given}
    return {name.rstrip("_"): value for name, value in given.items() if OPTIONS[name].over_http}


def _shown(milliseconds: int) -> str:
    return show_duration(milliseconds / 1000)


def check_request(request: Subscribe) -> None:
    """A peer's check before it logs a subscription, which every later leader has to serve."""
    given = as_given(request.options)
    if not request.name.startswith(UNNAMED):
        given["name"] = request.name
    if request.mode in get_args(Mode):
        given["mode"] = request.mode
    elif request.options.timing or request.options.publish_as:
        raise InputError("a live query or a bridge can neither look across events nor publish")
    if request.options.group and webhook_in(request.attachment):
        raise InputError("`group` cannot be combined with a webhook")
    parsed, timing = parse_options(given), request.options.timing
    has_derived_fields = request.options.latest or (
        timing and (timing.kind == "latest" or timing.lengths)
    )
    if has_derived_fields and stored_options(parsed, request.options.context) != request.options:
        raise InputError("the subscription's options contradict each other")
