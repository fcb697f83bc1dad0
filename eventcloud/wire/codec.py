"""Messages, and their encoding as CBOR.

A message is encoded as an array of its fields, and a request travels with its `tag`, which says
what class to decode it as. Logs store requests too, so neither a tag nor the order of fields may
ever change. New fields go last and have defaults. Classes and fields can be renamed freely.
"""

from typing import Any, ClassVar, Generic, NoReturn, TypeVar, get_args

import cbor2
import msgspec

from eventcloud.errors import InputError, ProtocolError

Reply = TypeVar("Reply")
_Value = TypeVar("_Value")
_NATIVE = (bytes,)
_BIG_INTEGERS = 2, 3


class Message(msgspec.Struct, frozen=True, array_like=True):
    """Plain data that can travel."""


_REQUEST_TYPES: dict[str, type["Request[Any]"]] = {}


class Request(Message, Generic[Reply], frozen=True):
    """A message that is answered with a `Reply`, unless it is sent one way, with `tell`.

    It may be sent twice, and must be safe to.
    """

    tag: ClassVar[str]
    """Names the request on the wire and in logs. A class without its own is only a base."""
    reply_type: ClassVar[Any] = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "tag" in cls.__dict__ and _REQUEST_TYPES.setdefault(cls.tag, cls) is not cls:
            raise TypeError(f"two requests have the tag {cls.tag}")
        for base in cls.__dict__.get("__orig_bases__", ()):
            (cls.reply_type,) = get_args(base)


def to_plain(value: object) -> Any:
    """The value as lists, dicts and scalars, which CBOR can hold."""
    return msgspec.to_builtins(value, builtin_types=_NATIVE, enc_hook=_as_plain_string)


def _as_plain_string(value: object) -> str:
    if not isinstance(value, str):  # rdflib's terms are strings of their own classes
        raise InputError(f"expected text or a number, not {type(value).__name__}")
    return str(value)


def from_plain(plain: object, kind: type[_Value]) -> _Value:
    """The reverse of `to_plain`. Raises `ProtocolError` unless it fits the type."""
    try:
        return msgspec.convert(plain, kind, builtin_types=_NATIVE)
    except msgspec.ValidationError as error:
        raise ProtocolError(f"malformed message: {error}") from None


def encode(value: object) -> bytes:
    return cbor2.dumps(to_plain(value))


class _NoTags(dict[int, Any]):
    """Refuses every CBOR tag but those of big integers, the only ones that `encode` writes.

    A set would be read in an order that differs by process, and references could make a small
    message stand for a huge one.
    """

    def __missing__(self, tag: int) -> NoReturn:
        raise KeyError(tag) if tag in _BIG_INTEGERS else cbor2.CBORDecodeError(f"it has tag {tag}")


_NO_TAGS = _NoTags()


def decode(data: bytes, kind: type[_Value]) -> _Value:
    try:
        plain = cbor2.loads(data, semantic_decoders=_NO_TAGS)
    except cbor2.CBORDecodeError as error:
        raise ProtocolError(f"malformed CBOR: {error}") from None
    return from_plain(plain, kind)


def request_from(tag: str, fields: object) -> Request[Any]:
    """The request with that tag, from its fields in plain form."""
    if tag not in _REQUEST_TYPES:
        raise ProtocolError(f"unknown request {tag[:40]!r}; is the other side a newer release?")
    return from_plain(fields, _REQUEST_TYPES[tag])
