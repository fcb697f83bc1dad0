"""Messages, and their encoding as CBOR.

A message is an array of its fields, found again by its class's name. Logs store messages too, so
neither a name nor the order of fields may ever change. New fields go last and have defaults.
"""

from typing import Any, ClassVar, Generic, TypeVar, get_args

import cbor2
import msgspec

from eventcloud.errors import InputError, ProtocolError

Reply = TypeVar("Reply")
_Value = TypeVar("_Value")
_NATIVE = (bytes,)


class Message(msgspec.Struct, frozen=True, array_like=True):
    """Plain data that can travel."""


_REQUEST_TYPES: dict[str, type["Request[Any]"]] = {}


class Request(Message, Generic[Reply], frozen=True):
    """A message that is answered with a `Reply`. It may be sent twice, and must be safe to."""

    reply_type: ClassVar[Any] = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if _REQUEST_TYPES.setdefault(cls.__name__, cls) is not cls:
            raise TypeError(f"two requests are named {cls.__name__}")
        for base in cls.__dict__.get("__orig_bases__", ()):
            (cls.reply_type,) = get_args(base)


def to_plain(value: object) -> Any:
    return msgspec.to_builtins(value, builtin_types=_NATIVE, enc_hook=_as_plain_string)


def _as_plain_string(value: object) -> str:
    if not isinstance(value, str):  # rdflib's terms are strings of their own classes
        raise InputError(f"expected text or a number, not {type(value).__name__}")
    return str(value)


def from_plain(plain: object, kind: type[_Value]) -> _Value:
    try:
        return msgspec.convert(plain, kind, builtin_types=_NATIVE)
    except msgspec.ValidationError as error:
        raise ProtocolError(f"malformed message: {error}") from None


def encode(value: object) -> bytes:
    return cbor2.dumps(to_plain(value))


def decode(data: bytes, kind: type[_Value]) -> _Value:
    try:
        plain = cbor2.loads(data)
    except cbor2.CBORDecodeError as error:
        raise ProtocolError(f"malformed CBOR: {error}") from None
    return from_plain(plain, kind)


def request_from(name: str, fields: object) -> Request[Any]:
    if name not in _REQUEST_TYPES:
        raise ProtocolError(f"unknown request {name[:40]!r}; is the other side a newer release?")
    return from_plain(fields, _REQUEST_TYPES[name])
