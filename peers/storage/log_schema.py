"""The log's schema: which commands, fields and keywords a release can apply.

It lets the peers of a cloud be upgraded one at a time. A follower would stop at a command that it
does not know, and would drop a field that it does not know and diverge. So a leader logs nothing
that is newer than the protocol's first release until every member of its zone runs a release that
is as new as its own.

The schema is read off the commands' types, so nobody has to declare what is new. Within one
protocol version it only grows, and so its size says which of two releases is the later.
"""

from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import Any

import msgspec
from msgspec import inspect

from eventcloud.peers.storage.state_machine import COMMANDS
from eventcloud.wire.codec import Request

_FIRST_RELEASE = "log_schema.txt"
"""A line for each command, as `lines` gave it for the first release of this protocol version."""


@cache
def schema() -> frozenset[str]:
    """Paths that are made of tags and positions, so that renaming a class or a field changes none.

    `Subscribe` is a command, `Subscribe.2` its third field, and `Subscribe.2=event` a keyword
    there.
    """
    return frozenset(
        path for kind in COMMANDS for path in _paths(inspect.type_info(kind), kind.tag)
    )


@cache
def first_schema() -> frozenset[str]:
    """The schema of the first release that spoke this protocol version."""
    rows = map(str.split, (files(__package__) / _FIRST_RELEASE).read_text().splitlines())
    return frozenset(tag + rest for tag, *rests in rows for rest in ["", *rests])


def lines() -> list[str]:
    """Today's schema, as log_schema.txt holds one."""
    rests: dict[str, list[str]] = {}
    for path in sorted(schema()):
        tag = path.partition(".")[0]
        rests.setdefault(tag, []).append(path.removeprefix(tag))
    return [tag + " ".join(each) for tag, each in rests.items()]


def novelty_in(command: Request[Any]) -> str | None:
    """The name of something that the command uses, and the first release would not understand."""
    newer = schema() - first_schema()
    used = _used(command, command.tag, type(command).__name__)
    return next((name for path, name in used if path in newer), None)


def _paths(kind: inspect.Type, path: str) -> Iterator[str]:
    yield path
    if isinstance(kind, inspect.LiteralType):
        yield from (f"{path}={value}" for value in kind.values)
    elif isinstance(kind, inspect.StructType):
        if kind.tag is not None:  # one of a union's alternatives
            yield (path := f"{path}={kind.tag}")
        for position, each in enumerate(kind.fields):
            yield from _paths(each.type, f"{path}.{position}")
    else:
        for member in msgspec.structs.astuple(kind):
            for inner in member if isinstance(member, tuple) else [member]:
                if isinstance(inner, inspect.Type):
                    yield from _paths(inner, path)


def _used(value: object, path: str, name: str) -> Iterator[tuple[str, str]]:
    """A field that holds its default is not used: leaving it out changes nothing."""
    yield path, name
    if isinstance(value, msgspec.Struct):
        if (tag := value.__struct_config__.tag) is not None:
            yield (path := f"{path}={tag}"), (name := f"{name}={tag}")
        for position, each in enumerate(msgspec.structs.fields(value)):
            is_made = each.default_factory is not msgspec.NODEFAULT
            default = each.default_factory() if is_made else each.default
            if (held := getattr(value, each.name)) != default:
                yield from _used(held, f"{path}.{position}", f"{name}.{each.name}")
    elif isinstance(value, list | tuple | set | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _used(item, path, name)
    elif isinstance(value, str):
        yield f"{path}={value}", f"{name}={value}"
