"""Reads a request's body and parameters, within limits.

Nothing is guessed or replaced: what cannot be decoded is refused with its cause.
"""

import codecs
import gzip
import io
import zlib
from email.message import Message
from typing import Any
from urllib.parse import parse_qsl

import msgspec
import trio
from starlette.datastructures import ImmutableMultiDict
from starlette.requests import HTTPConnection, Request

from eventcloud.errors import InputError, LimitError
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.gateway.http.responses import Refusal
from eventcloud.rdf.decoding import GZIP
from eventcloud.rdf.faults import excerpt
from eventcloud.rdf.validation import checked_iri

Parameters = ImmutableMultiDict[str, str]

FORM = "application/x-www-form-urlencoded"

_MAX_PARAMETERS = 10_000
_WORST_ESCAPING = 6
_ROOM_FOR_OPTIONS_BYTES = 16 * 1024
_SILENCE_S = 60.0
_NOT_CHARSETS = "idna", "punycode", "unicode-escape", "raw-unicode-escape"
"""Python's own codecs, some of which take quadratic time."""


async def body_of(request: Request, limit_bytes: int, limit_name: str = "") -> bytes:
    """The body, unzipped. One past the limit is refused as soon as that shows."""
    limit = f"the {limit_name} limit" if limit_name else "the limit"
    too_large = LimitError(f"the body is past {limit} of {limit_bytes} bytes")
    if int(request.headers.get("content-length", 0)) > limit_bytes:
        raise too_large
    coding = request.headers.get("content-encoding", "identity").strip().lower()
    if coding not in ("identity", "gzip", "x-gzip"):
        raise Refusal(415, f"the Content-Encoding '{excerpt(coding)}' is not supported; use gzip")
    body = bytearray()
    with trio.move_on_after(_SILENCE_S) as silence:
        async for chunk in request.stream():
            if len(body) + len(chunk) > limit_bytes:
                raise too_large
            body += chunk
            silence.relative_deadline = _SILENCE_S
    if silence.cancelled_caught:
        raise Refusal(408, f"the body stopped coming for {_SILENCE_S:g} s")
    if coding != "identity":
        body = await trio.to_thread.run_sync(_unzipped, body, limit_bytes + 1)
    if len(body) > limit_bytes:
        raise too_large
    return bytes(body)


def _unzipped(data: bytearray, most_bytes: int) -> bytearray:
    try:
        return bytearray(gzip.GzipFile(fileobj=io.BytesIO(data)).read(most_bytes))
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"the body is not valid gzip ({error})") from None


def media_type_of(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def header_parameter(content_type: str, name: str) -> str | None:
    """A parameter of a Content-Type, such as its charset."""
    message = Message()
    message["content-type"] = content_type
    value = message.get_param(name)
    return value if isinstance(value, str) else None


def text_of(data: bytes, content_type: str) -> str:
    """The body as text, in the charset that its Content-Type names, or else in UTF-8."""
    charset = header_parameter(content_type, "charset") or "UTF-8"
    try:
        if codecs.lookup(charset).name in _NOT_CHARSETS:
            raise LookupError(charset)
        return data.decode(charset)
    except UnicodeDecodeError as error:
        raise InputError(f"the body is not valid {charset}, at byte {error.start}") from None
    except (LookupError, ValueError):
        raise Refusal(415, f"the charset '{excerpt(charset)}' is unknown; use UTF-8") from None


def rdf_of(data: bytes, content_type: str) -> bytes | str:
    """The body for an RDF reader: text if a charset is named, else bytes, as XML names its own."""
    if data.startswith(GZIP):  # the readers would unzip it, past the body's limit
        raise Refusal(415, "the body is gzip data; say so with Content-Encoding: gzip")
    return text_of(data, content_type) if header_parameter(content_type, "charset") else data


def parameters_of(connection: HTTPConnection, form: bytes = b"") -> Parameters:
    """The parameters of the URL, and those of a form body if one is given."""
    encoded = b"&".join([connection.scope["query_string"], form])
    try:
        return Parameters(
            parse_qsl(encoded.decode(), True, errors="strict", max_num_fields=_MAX_PARAMETERS)
        )
    except UnicodeDecodeError:
        raise InputError("a parameter is not valid UTF-8") from None
    except ValueError:
        raise LimitError(f"a request may have at most {_MAX_PARAMETERS} parameters") from None


async def fields_of(request: Request, session: Session) -> list[tuple[str, Any]]:
    """The URL's parameters, and the fields of a body that is a JSON object or a form."""
    limit_bytes = _WORST_ESCAPING * session.limits.query_bytes + _ROOM_FOR_OPTIONS_BYTES
    body = await body_of(request, limit_bytes)
    media_type = media_type_of(request.headers.get("content-type", ""))
    if body and media_type not in ("", FORM, "application/json"):
        raise Refusal(415, f"send application/json or {FORM}")
    # `curl -d` calls whatever it sends a form.
    if not body or (media_type != "application/json" and not body.lstrip().startswith(b"{")):
        return parameters_of(request, body).multi_items()
    try:
        fields = msgspec.json.decode(
            body, type=dict[str, str | float | int | bool | dict[str, Any] | None]
        )
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"the body must be a JSON object of plain values: {error}") from None
    return [*parameters_of(request).multi_items(), *fields.items()]


def single(parameters: Parameters, name: str) -> str | None:
    """The value of a parameter that may be given at most once."""
    if len(parameters.getlist(name)) > 1:
        raise InputError(f"the parameter '{name}' is given more than once")
    return parameters.get(name)


def known_parameters(connection: HTTPConnection, *names: str) -> Parameters:
    """The URL's parameters, of which none may be another. A dash counts as an underscore."""
    pairs = [(n.replace("-", "_"), value) for n, value in parameters_of(connection).multi_items()]
    for name in (name for name, _ in pairs if name not in names):
        raise InputError(f"there is no parameter {name[:40]!r}; there are {', '.join(names)}")
    return Parameters(pairs)


def number_in(parameters: Parameters, name: str) -> int | None:
    if (text := single(parameters, name)) is None:
        return None
    if not (text.isascii() and text.isdigit() and len(text) < 10):
        raise InputError(f"`{name}` must be a whole number")
    return int(text)


def is_set(parameters: Parameters, name: str) -> bool:
    value = single(parameters, name)
    return value is not None and value.lower() not in ("false", "0", "no", "off")


def own_iri(request: Request) -> str:
    """The request's URL as it was written, without its parameters."""
    path = request.scope["raw_path"].decode()
    return checked_iri(f"{request.url.scheme}://{request.url.netloc}{path}")[1:-1]
