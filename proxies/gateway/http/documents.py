"""Parses the RDF in a request's body.

The body is read to its end in a thread before any of it is stored, so a bad one changes nothing.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from email.parser import BytesParser
from itertools import islice
from typing import TypeVar

import trio
from starlette.requests import Request

from eventcloud.errors import InputError, LimitError, UnsupportedError
from eventcloud.limits import MIB, Limits
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.gateway.http.bodies import media_type_of, rdf_of
from eventcloud.proxies.gateway.http.responses import Refusal
from eventcloud.proxies.setup.documents import CloudContexts
from eventcloud.rdf.faults import excerpt
from eventcloud.rdf.formats import MEDIA_TYPES, format_named
from eventcloud.rdf.pacing import batched
from eventcloud.rdf.readers.jsonld.remote import LINKED
from eventcloud.rdf.reading import Document, ReadingOptions
from eventcloud.rdf.terms import Quad
from eventcloud.rdf.writing import nquads_size

Result = TypeVar("Result")

_VAGUE_TYPES = "", "text/plain", "application/octet-stream"
_CONTEXT_LINK = re.compile(r"<([^<>]+)>[^<>]{0,200}?http://www\.w3\.org/ns/json-ld#context")
_RUN_QUADS = 16
_large_readers = trio.CapacityLimiter(2)


async def in_thread(body: bytes, work: Callable[[], Result]) -> Result:
    """Runs `work` in a thread.

    Large bodies take turns, which bounds memory and lets small ones pass.
    """
    limiter = _large_readers if len(body) > MIB else None
    return await trio.to_thread.run_sync(work, limiter=limiter, abandon_on_cancel=True)


def format_of(content_type: str) -> str | None:
    """The RDF format that a Content-Type names. None means that the text itself must show it."""
    media_type = media_type_of(content_type)
    if media_type in _VAGUE_TYPES:
        return None
    try:
        return format_named(media_type).name
    except UnsupportedError:
        cause = f"'{excerpt(media_type)}' is not an RDF format"
        raise Refusal(415, f"{cause}; use {', '.join(MEDIA_TYPES.values())}") from None


def contexts_for(request: Request, session: Session) -> CloudContexts:
    """The cloud's JSON-LD contexts, and the one that a Link header names, as in NGSI-LD."""
    linked = _CONTEXT_LINK.findall(",".join(request.headers.getlist("link")))
    if len(linked) > 1:
        raise InputError("a request may have one Link to a JSON-LD context")
    return CloudContexts.of(session, {LINKED: linked[0]} if linked else None)


def quads_in(
    data: bytes | str, content_type: str, options: ReadingOptions, name: str = "body"
) -> Iterator[Quad]:
    rdf = data if isinstance(data, str) else rdf_of(data, content_type)
    options = {**options, "format": format_of(content_type)}
    return Document.from_bytes(rdf, name=name, **options).quads()


def quads_in_form(data: bytes, content_type: str, options: ReadingOptions) -> Iterator[Quad]:
    """The quads of a multipart/form-data body, in which each part is a document."""
    head = f"Content-Type: {content_type}\r\n\r\n".encode("latin-1")
    try:
        form = BytesParser().parsebytes(head + data)
    except RecursionError:
        raise InputError("the multipart body is nested too deeply") from None
    if form.defects or not form.is_multipart():
        raise InputError("the multipart body is cut short, or lacks its boundary")
    for part in islice(form.walk(), 1, None):
        content, name = part.get_payload(decode=True), excerpt(part.get_filename("part"), 200)
        if part.defects or not isinstance(content, bytes):
            raise InputError(f"{name}: this part is malformed, or has parts of its own")
        yield from quads_in(content, str(part.get("content-type", "")), options, name)


class SizeLimit:
    """Counts a request's quads against `publication_bytes` while they are parsed.

    The limit on the body is not enough, as prefixes let a small one stand for a vast amount of RDF.
    """

    def __init__(self, limits: Limits) -> None:
        self._limit_bytes = self._left_bytes = limits.publication_bytes

    def take(self, quads: Iterable[Quad]) -> list[Quad]:
        """Collects the quads, and raises `LimitError` as soon as they are too many."""
        taken: list[Quad] = []
        for run in batched(quads, _RUN_QUADS):
            self._left_bytes -= nquads_size(run)
            if self._left_bytes < 0:
                raise LimitError(
                    f"as N-Quads, the body is past the publication_bytes limit of "
                    f"{self._limit_bytes} bytes"
                )
            taken += run
        return taken
