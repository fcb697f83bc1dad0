"""The logic of `eventcloud control`: lists the roles and components, and edits the choice.

Both work on the JSON text of the `control` setting, and do no I/O.
"""

import inspect
import json
from typing import Any

from msgspec import to_builtins

from eventcloud.errors import InputError
from eventcloud.peers.control.components import OFF, build, choices_in, components_for, roles

_DEFAULT = "default"
_ON = "on"
_BEFORE = "before"
"""Where a role that is switched off keeps the choice that it had."""


def changed_choices(text: str, role: str, use: str | None, changes: dict[str, Any]) -> str:
    """The choices after one role is given the component `use`, or changed settings, or both.

    A component's settings stay until another takes the role, and so through `off` and `on`. If the
    role never had a component, `on` is the default one, or else the first.
    """
    known, choices, default = components_for(role), choices_in(text), roles()[role].default
    choice = choices.pop(role, {})
    if use not in (None, OFF):
        choice = choice.get(_BEFORE, choice) if choice.get("use") == OFF else choice
    current = choice.get("use", default)
    if use == _ON:
        use = next(name for name in (current, default, *known) if name != OFF)
    if use == _DEFAULT:
        choice = {}
    elif use not in (None, current):
        choice = {"use": use} | ({_BEFORE: choice} if use == OFF and choice else {})
    if changes:
        if "use" in changes or choice.get("use", default) == OFF:
            raise InputError(f"choose a component for {role} first: {', '.join(known)}")
        choice = {"use": choice.get("use", default)} | choice | changes
    if component := build(role, choice):
        values = to_builtins(component)
        choice |= {name: values[name] for name in changes}
    return json.dumps(choices | ({role: choice} if choice else {}), sort_keys=True)


def listing(text: str) -> list[dict[str, Any]]:
    """For each role: what it is for, its component and settings, and the other components."""
    choices, listed = choices_in(text), []
    for role, interface in roles().items():
        choice = dict(choices.get(role, {}))
        use, known = str(choice.pop("use", interface.default)), components_for(role)
        settings = to_builtins(known[use]()) | choice if use in known else choice
        settings = {} if use == OFF else settings
        listed.append(
            {"role": role, "about": _about(interface), "use": use, "settings": settings}
            | {"default": interface.default, "choices": {n: _about(c) for n, c in known.items()}}
        )
    return listed


def _about(kind: type) -> str:
    """The first paragraph of a class's docstring, which is what an operator is shown."""
    return " ".join(inspect.cleandoc(kind.__doc__ or "").partition("\n\n")[0].split())
