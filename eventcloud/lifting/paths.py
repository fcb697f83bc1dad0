"""Paths into a JSON value, such as `data.power.0`.

A key may hold any character. One with a dot, such as `pm2.5`, is found where there is no nested
field of that path, and always if it is written in single quotes.
"""

import re
from typing import Any

ABSENT: Any = object()
"""What a path finds where there is no such field, which is not the same as null."""
ROOT = "$"

_STEP = re.compile(r"'([^']*)'(?=\.|$)|((?:^|(?<=\.))[^.]*)")
_BRACKETS = re.compile(r"\[(-?[0-9]+)\]")
_INDEX = re.compile(r"-?[0-9]{1,9}")

Steps = tuple[str, ...]


def steps_of(path: str) -> Steps:
    """The keys and indexes of a path. `.` and `$` have none."""
    if path in (".", ROOT):
        return ()
    return tuple(quoted or plain for quoted, plain in _STEP.findall(path.removeprefix(f"{ROOT}.")))


def find(value: Any, steps: Steps) -> Any:
    found = value
    for step in steps:
        if type(found) is not dict or (found := found.get(step, ABSENT)) is ABSENT:
            return _search(value, steps)
    return found


def _search(value: Any, steps: Steps) -> Any:
    if not steps:
        return value
    if type(value) is list and _INDEX.fullmatch(steps[0]):
        has_it = -len(value) <= int(steps[0]) < len(value)
        return _search(value[int(steps[0])], steps[1:]) if has_it else ABSENT
    for length in range(1, len(steps) + 1) if type(value) is dict else ():
        key = ".".join(steps[:length])
        if key in value and (found := _search(value[key], steps[length:])) is not ABSENT:
            return found
    if len(pieces := _BRACKETS.split(steps[0])) > 1:  # power[0]
        return _search(value, (*filter(None, pieces), *steps[1:]))
    return ABSENT


def paths_in(value: Any, most: int) -> list[str]:
    """The paths of some of its fields, the outermost first, for an error's advice."""
    found, waiting = list[str](), [("", value)]
    for path, each in waiting:
        if len(found) >= most:
            break
        members = list(each.items()) if type(each) is dict else []
        members = [(0, each[0])] if type(each) is list and each else members
        waiting += ((f"{path}.{key}" if path else str(key), inner) for key, inner in members)
        found += [path] if path and not members else []
    return found
