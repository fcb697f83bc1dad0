"""Validates an operator's changes to the cloud's settings, and applies them to a copy."""

from typing import Any

from msgspec import DecodeError, ValidationError, convert
from msgspec.json import decode
from msgspec.structs import replace

from eventcloud.errors import InputError
from eventcloud.limits import CONTEXT_BYTES, MIB, Limits
from eventcloud.peers.control.components import Choices
from eventcloud.wire.messages.cloud import ExpiryRule, Settings

_CENTURY_S = 100 * 365 * 24 * 3600.0
_RANGES: dict[str, tuple[float, float]] = {
    "replicas": (1, 9),
    "rebuild_after_s": (1.0, _CENTURY_S),
    "history_s": (0.0, _CENTURY_S),
    "mailbox_s": (1.0, _CENTURY_S),
    "mailbox_bytes": (1024, 1 << 50),
    "lease_s": (3.0, _CENTURY_S),
    "publication_bytes": (1024, 128 * MIB),
    "term_bytes": (256, 32 * MIB),
    "query_bytes": (256, 16 * MIB),
    "nesting_depth": (10, 100),
    "query_time_s": (0.001, _CENTURY_S),
    "query_memory_bytes": (MIB, 1 << 50),
}


def changed_settings(settings: Settings, changes: dict[str, Any]) -> Settings:
    """The settings with those changes. Raises `InputError` for a bad name or value."""
    parsers = {"expiry": _rules, "context": _context, "control": _choices}
    values = {n: parsers[n](v) if n in parsers else _number(n, v) for n, v in changes.items()}
    limits = {name: values.pop(name) for name in Limits.__struct_fields__ if name in values}
    return replace(settings, limits=replace(settings.limits, **limits), **values)


def _number(name: str, value: object) -> float:
    if name not in _RANGES:
        raise InputError(f"there is no setting {name!r}; there are {', '.join(_RANGES)} and expiry")
    low, high = _RANGES[name]
    whole = isinstance(low, int)
    if not isinstance(value, int if whole else int | float) or not low <= value <= high:
        kind = "a whole number" if whole else "a number"
        raise InputError(f"{name} must be {kind} from {low:.12g} to {high:.12g}, not {value!r}")
    return int(value) if whole else float(value)


def _context(value: object) -> str:
    if not isinstance(value, str) or len(value) > CONTEXT_BYTES:
        raise InputError(f"the common context must be JSON text of at most {CONTEXT_BYTES} bytes")
    return "" if value == "{}" else value


def _choices(value: object) -> str:
    try:
        decode(str(value) or "{}", type=Choices)
    except DecodeError as error:
        raise InputError(f"malformed choice of components: {error}") from None
    return str(value)


def _rules(value: object) -> tuple[ExpiryRule, ...]:
    try:
        rules = convert(value, tuple[ExpiryRule, ...])
    except ValidationError as error:
        raise InputError(f"malformed expiry rules: {error}") from None
    for rule in rules:
        if not 1 <= rule.age_s <= _CENTURY_S:
            raise InputError("an expiry rule's age must be at least a second")
        if not rule.source and not rule.graph_prefix:
            raise InputError("an expiry rule needs a source or a graph prefix")
    return rules
