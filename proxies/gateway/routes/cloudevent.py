"""CloudEvents 1.0 over HTTP, in the binary, structured and batched modes, and its handshake."""

import base64
import re
from dataclasses import dataclass
from urllib.parse import unquote

import msgspec
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import Response

from eventcloud.errors import InputError
from eventcloud.proxies.gateway.config import DNS_NAME
from eventcloud.proxies.gateway.http.bodies import media_type_of
from eventcloud.rdf.faults import excerpt

_STRUCTURED = "application/cloudevents+json"
_BATCHED = "application/cloudevents-batch+json"
_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*+)"')


@dataclass(frozen=True)
class PostedDocument:
    """An RDF document, and the source and id of its CloudEvent if it came in one."""

    data: bytes | str
    content_type: str
    identity: tuple[str, str] | None = None


class _Event(msgspec.Struct):
    specversion: str
    id: str
    source: str
    type: str
    datacontenttype: str | None = None
    data: msgspec.Raw = msgspec.Raw(b"null")
    """As written, so that the numbers of JSON-LD stay what they were."""
    data_base64: str | None = None


def has_envelope(content_type: str) -> bool:
    """Whether the body is a CloudEvent in JSON, or a batch of them, rather than bare RDF."""
    return media_type_of(content_type) in (_STRUCTURED, _BATCHED)


def is_batch(content_type: str) -> bool:
    return media_type_of(content_type) == _BATCHED


def is_binary(headers: Headers) -> bool:
    """Whether the headers carry a CloudEvent's attributes, as in the binary mode."""
    return any(f"ce-{name}" in headers for name in ("specversion", "id", "source", "type"))


def contents_of(headers: Headers, body: bytes) -> list[PostedDocument]:
    """The documents in a request: one, or one for each CloudEvent of a batch."""
    content_type = headers.get("content-type", "")
    try:
        if is_batch(content_type):
            return list(map(_opened, msgspec.json.decode(body, type=list[_Event])))
        if has_envelope(content_type):
            return [_opened(msgspec.json.decode(body, type=_Event))]
        if not is_binary(headers):
            return [PostedDocument(body, content_type)]
        names = "specversion", "id", "source", "type"
        attributes = {name: _attribute(headers, f"ce-{name}") for name in names}
        return [PostedDocument(body, content_type, _identity(msgspec.convert(attributes, _Event)))]
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"this is not a valid CloudEvent: {error}") from None


def handshake(request: Request) -> Response:
    """Answers a sender that asks whether it may deliver here. A delivery still needs its token."""
    headers = {"allow": "OPTIONS, POST"}
    if (origin := request.headers.get("webhook-request-origin")) is not None:
        if not re.fullmatch(DNS_NAME, origin):
            raise InputError(f"WebHook-Request-Origin is '{excerpt(origin)}', not a DNS name")
        headers |= {"webhook-allowed-origin": origin, "webhook-allowed-rate": "*"}
    return Response(headers=headers)


def _attribute(headers: Headers, name: str) -> str:
    """Decodes a header as the HTTP binding says: first its quotes, then one round of percents."""
    if len(set(headers.getlist(name))) > 1:
        raise ValueError(f"it has more than one {name}")
    text = headers.get(name, "").encode("latin-1").decode()
    if text.startswith('"'):
        if not (quoted := _QUOTED.fullmatch(text)):
            raise ValueError(f"its {name} is not one quoted string; write a quote as %22")
        text = re.sub(r"\\(.)", r"\1", quoted[1])
    return unquote(text, errors="strict")


def _identity(event: _Event) -> tuple[str, str]:
    for name in "specversion", "id", "source", "type":
        if not getattr(event, name):
            raise ValueError(f"it has no {name}")
    if event.specversion not in ("1.0", "0.3"):
        raise ValueError(f"its specversion is '{excerpt(event.specversion)}', not 1.0")
    return event.source, event.id


def _opened(event: _Event) -> PostedDocument:
    identity, data, content_type = _identity(event), bytes(event.data), event.datacontenttype or ""
    if (data == b"null") == (event.data_base64 is None):
        raise ValueError("it must carry RDF in either data or data_base64")
    if event.data_base64 is not None:
        return PostedDocument(
            base64.b64decode(event.data_base64, validate=True), content_type, identity
        )
    if data.startswith(b'"'):
        return PostedDocument(msgspec.json.decode(data, type=str), content_type, identity)
    return PostedDocument(data.decode(), content_type or "application/json", identity)
