"""JSON as devices send it. Numbers keep their digits, and `nan` or `inf` stands for no value."""

import json
import re
from typing import Any

from eventcloud.errors import InputError

_NO_NUMBER = re.compile(
    r'"(?:[^"\\]++|\\.)*+"?|((?<![\w.])[-+]?(?i:nan|inf(?:inity)?|ovf)(?=\s*[,}\]]))'
)


class Number(str):
    """A JSON number, as it was written."""

    __slots__ = ()


class Truth(str):
    """JSON's `true` or `false`."""

    __slots__ = ()


class Repeated:
    """The value of a key that one object has twice. Only a template that uses it need care."""


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        members |= {key: Repeated for key, value in pairs if members[key] != value}
    return members


DECODER = json.JSONDecoder(
    object_pairs_hook=_object, parse_float=Number, parse_int=Number, parse_constant=lambda _: None
)


def with_standard_nans(text: str) -> str:
    """Respells what C and Arduino print for a failed reading. No character moves."""
    return _NO_NUMBER.sub(lambda token: "NaN".rjust(len(token[1])) if token[1] else token[0], text)


def parse(text: str) -> Any:
    try:
        try:
            return DECODER.decode(text)
        except json.JSONDecodeError:
            return DECODER.decode(with_standard_nans(text))
    except json.JSONDecodeError as error:
        if error.pos >= len(text) or error.msg.startswith("Unterminated"):
            raise InputError("the JSON ends too early: it is cut short") from None
        cause = error.msg.removesuffix(" at").lower()
        raise InputError(f"malformed JSON at character {error.pos + 1}: {cause}") from None
    except RecursionError:
        raise InputError("the JSON is nested too deep") from None


def bare_value(text: str) -> Any:
    """A payload that is no object or array. What JSON cannot read, such as ON, is text."""
    try:
        return parse(text)
    except InputError:
        return None if text.lower().lstrip("+-") in ("nan", "inf", "ovf") else text


def text_of(value: Any) -> str:
    """The value as compact JSON."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{text_of(k)}:{text_of(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(text_of, value))}]"
    if value is Repeated:
        raise InputError("one of its objects has a key twice")
    return value if type(value) is Number else json.dumps(value, ensure_ascii=False)
