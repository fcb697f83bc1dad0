"""Which commands, fields and keywords a release can apply, so that peers can be upgraded in turn.

A follower would stop at a command that it does not know, and drop a field that it does not know and
diverge. So a leader logs nothing that is newer than the protocol's first release until every member
of its zone runs a release that is as new as its own.

The schema is read off the commands' types, so nobody has to declare what is new. Within one
protocol version it only grows, and so its size says which of two releases is the later.
"""

from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import Any

import msgspec
from msgspec import inspect

from eventcloud.peers.storage.machine import COMMANDS
from eventcloud.wire.codec import Request

_FIRST_RELEASE = "log_schema.txt"
"""A line for each message, as `lines` gave it for the first release of this protocol version."""


@cache
def schema() -> frozenset[str]:
    """Entries such as `Subscribe`, `Subscribe mode` and `Subscribe mode=event`."""
    found: set[str] = set()
    for kind in inspect.multi_type_info(list(COMMANDS)):
        _gather(kind, "", found)
    return frozenset(found)


@cache
def first_schema() -> frozenset[str]:
    rows = map(str.split, (files(__package__) / _FIRST_RELEASE).read_text().splitlines())
    return frozenset(f"{name} {part}".strip() for name, *parts in rows for part in ["", *parts])


def lines() -> list[str]:
    parts: dict[str, list[str]] = {}
    for name, *part in map(str.split, sorted(schema())):
        parts.setdefault(name, []).extend(part)
    return [" ".join([name, *each]) for name, each in parts.items()]


def novelty_in(command: Request[Any]) -> str | None:
    """Something that the command uses, and the first release would not understand."""
    newer = schema() - first_schema()
    return next((each for each in _used(command, "") if each in newer), None)


def _gather(kind: inspect.Type, field: str, found: set[str]) -> None:
    if isinstance(kind, inspect.LiteralType):
        found.update(f"{field}={value}" for value in kind.values)
    elif not isinstance(kind, inspect.StructType):
        members = (getattr(kind, name) for name in kind.__struct_fields__)
        for member in members:
            for inner in member if isinstance(member, tuple) else [member]:
                if isinstance(inner, inspect.Type):
                    _gather(inner, field, found)
    elif (name := kind.cls.__name__) not in found:
        found.add(name)
        for each in kind.fields:
            found.add(f"{name} {each.name}")
            _gather(each.type, f"{name} {each.name}", found)


def _used(value: object, field: str) -> Iterator[str]:
    """A field that holds its default is not used: leaving it out changes nothing."""
    if isinstance(value, msgspec.Struct):
        yield (name := type(value).__name__)
        for each in msgspec.structs.fields(value):
            is_made = each.default_factory is not msgspec.NODEFAULT
            default = each.default_factory() if is_made else each.default
            if (held := getattr(value, each.name)) != default:
                yield f"{name} {each.name}"
                yield from _used(held, f"{name} {each.name}")
    elif isinstance(value, list | tuple | set | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _used(item, field)
    elif isinstance(value, str):
        yield f"{field}={value}"
