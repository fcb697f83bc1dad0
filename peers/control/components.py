"""The plugin system of the control layer: roles, the components that fill them, and the choice.

A *role* is a small interface, such as `Placement`, and a *component* is one implementation of it.
Defining a subclass registers it. A component's fields are its settings, and it keeps no state, so
it can be tuned or swapped between any two decisions. The choice is JSON in the cloud's settings,
and each peer follows it as soon as it hears of it.
"""

import json
import logging
from collections.abc import Callable
from functools import cache, lru_cache, wraps
from importlib.metadata import entry_points
from inspect import isfunction
from typing import Any, ClassVar, Self, cast

from msgspec import Struct, ValidationError, convert

from eventcloud.errors import InputError
from eventcloud.peers.overlay.directory import Directory
from eventcloud.wording import field_and_cause

log = logging.getLogger(__name__)

OFF = "off"
ENTRY_POINTS = "eventcloud.control"

Choices = dict[str, dict[str, Any]]
"""By role: the component's name under "use", and the settings that were changed."""

_ROLES: dict[str, type["Component"]] = {}
_COMPONENTS: dict[str, dict[str, type["Component"]]] = {}


class Component(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The base of every role and component.

    A subclass that sets `role` and `default` is a role. One that sets `name` fills its role.
    """

    role: ClassVar[str]
    default: ClassVar[str]
    name: ClassVar[str]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "role" in vars(cls):
            _ROLES[cls.role], _COMPONENTS[cls.role] = cls, {}
        if "name" in vars(cls):
            _COMPONENTS[cls.role][cls.name] = cls
        if not cls.__module__.startswith("eventcloud."):
            for name, method in list(vars(cls).items()):
                if isfunction(method) and hasattr(_ROLES.get(cls.role), name) and name[0] != "_":
                    setattr(cls, name, _guarded(method))

    @classmethod
    def current(cls, directory: Directory) -> Self | None:
        """The component that fills this role now, or None if the role is switched off.

        An operator can change it at any moment, so ask afresh for each decision.
        """
        return cast(Self | None, _chosen(cls.role, directory.settings.control))


def _guarded(method: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a plugin's method so that, if it raises, the default component decides instead.

    Every peer follows the same choice, so a plugin that raises could otherwise stop them all for
    good.
    """
    has_failed = False

    @wraps(method)
    def guarded(self: Component, *arguments: Any, **keywords: Any) -> Any:
        nonlocal has_failed
        try:
            return method(self, *arguments, **keywords)
        except Exception:
            if not has_failed:
                log.exception("%s %s failed; the default decides instead", self.role, self.name)
            has_failed = True
            return getattr(build(self.role, {}), method.__name__)(*arguments, **keywords)

    return guarded


def roles() -> dict[str, type[Component]]:
    """Every role, by name."""
    _load_plugins()
    return dict(sorted(_ROLES.items()))


def components_for(role: str) -> dict[str, type[Component]]:
    """The components that can fill a role, plugins included, by name."""
    if role not in roles():
        raise InputError(f"there is no role {role[:40]!r}; there are {', '.join(roles())}")
    return _COMPONENTS[role]


def choices_in(text: str) -> Choices:
    """Parses the `control` setting."""
    choices: Choices = json.loads(text or "{}")
    return choices


def build(role: str, choice: dict[str, Any]) -> Component | None:
    """The component that one role's choice describes, or None if that is off.

    Raises `InputError` for an unknown component or setting, or a value out of range.
    """
    settings = dict(choice)
    name = str(settings.pop("use", None) or _ROLES[role].default)
    if name == OFF:
        return None
    if name not in _COMPONENTS[role] and name not in (known := components_for(role)):
        raise InputError(f"{role} has no component {name!r}; there are {', '.join([*known, OFF])}")
    kind = _COMPONENTS[role][name]
    if unknown := sorted(settings.keys() - set(kind.__struct_fields__)):
        fields = ", ".join(kind.__struct_fields__) or "none"
        raise InputError(f"{role} {name} has no setting {unknown[0][:40]!r}; it has {fields}")
    try:
        return convert(settings, kind, strict=False)
    except ValidationError as error:
        field, cause = field_and_cause(error)
        raise InputError(f"cannot set {field or name} of {role}: {cause}") from None


@cache
def _load_plugins() -> None:
    for entry_point in entry_points(group=ENTRY_POINTS):
        try:
            entry_point.load()  # defining a component is what registers it
        except Exception:
            log.exception("cannot load the control component %s", entry_point.name)


@lru_cache(maxsize=64)
def _chosen(role: str, text: str) -> Component | None:
    try:
        return build(role, choices_in(text).get(role, {}))
    except InputError as error:  # chosen through a peer that has a plugin which this one lacks
        log.warning("%s; this peer keeps to the default", error)
        return build(role, {})
