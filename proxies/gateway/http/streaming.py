"""Content negotiation, and the streaming of results of any length.

A page is fetched only when the last has been sent, so a stalled reader costs one page. An answer
that fits in one chunk is sent whole, and so any failure in it still gets its status.
"""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from math import inf
from typing import TypeVar

import trio
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from eventcloud.errors import InputError
from eventcloud.proxies.gateway.http.responses import Refusal
from eventcloud.sparql.results import MEDIA_TYPES
from eventcloud.waiting import background_tasks, pulled

Item = TypeVar("Item")

ARROW = "application/vnd.apache.arrow.stream"

# Formats by media type. Where the client likes several equally, the first wins.
SOLUTION_FORMATS = {media_type: format for format, media_type in MEDIA_TYPES.items()} | {
    "application/json": "json",
    "application/xml": "xml",
    "text/xml": "xml",
    ARROW: "arrow",
}
TRIPLE_FORMATS = {
    "text/turtle": "turtle",
    "application/n-triples": "ntriples",
    "application/ld+json": "jsonld",
    "application/rdf+xml": "rdfxml",
    "application/n-quads": "nquads",
    "application/trig": "trig",
    "application/x-turtle": "turtle",
    "text/n3": "turtle",
    "text/plain": "ntriples",
    "application/json": "jsonld",
    "application/xml": "rdfxml",
}

_CHUNK_CHARACTERS = 256 * 1024
_FEW_ITEMS = 500
_MAX_RANGES = 100
_QUALITY = re.compile(r";\s*q\s*=\s*([01](?:\.[0-9]*)?|\.[0-9]+)")
_HEADERS = {"vary": "Accept", "cache-control": "no-cache"}
_writers = trio.CapacityLimiter(inf)  # they wait on queries, which the sessions bound


def negotiate(request: Request, formats: Mapping[str, str], named: str | None = None) -> str:
    """The media type that the Accept header prefers.

    Its most specific range sets a type's quality. `named` takes the header's place: a format's
    name, the last part of a media type, or a whole one.
    """
    if named is not None:
        named = named.lower().replace(" ", "+")  # a + that was not percent-encoded
        xml = "xml" if "xml" in formats.values() else "rdfxml"
        named = {"json-ld": "jsonld", "rdf": "rdfxml", "xml": xml}.get(named, named)
        for media_type, format in formats.items():
            if named in (format, media_type, media_type.partition("/")[2]):
                return media_type
        names = ", ".join(dict.fromkeys(formats.values()))
        raise InputError(f"this answer has no format {named[:40]!r}; there are {names}")
    accept = ",".join(request.headers.getlist("accept")).strip().lower() or "*/*"
    qualities: dict[str, float] = {}
    for each in accept.split(",")[:_MAX_RANGES]:
        quality = _QUALITY.search(each)
        qualities.setdefault(each.partition(";")[0].strip(), float(quality[1]) if quality else 1)

    def rank(media_type: str) -> tuple[float, int]:
        ranges = media_type, media_type.partition("/")[0] + "/*", "*/*"
        ranks = ((qualities[r], -vagueness) for vagueness, r in enumerate(ranges) if r in qualities)
        return next(ranks, (0, 0))

    best = max(formats, key=rank)
    if not rank(best)[0]:
        raise Refusal(406, f"this answer can be given only as {', '.join(formats)}")
    return best


async def cancel_on_disconnect(receive: Receive, scope: trio.CancelScope) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    scope.cancel()


@dataclass(eq=False)
class CancellableResponse:
    """A response that runs `work`, which sends the answer, and cancels it if the client leaves."""

    work: Callable[[Send], Awaitable[None]]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        working, is_finished = trio.CancelScope(), False
        async with background_tasks() as tasks:
            tasks.start_soon(cancel_on_disconnect, receive, working)
            with working:
                await self.work(send)
                is_finished = True
        if is_finished:
            await send({"type": "http.response.body"})


async def send_pages(
    request: Request,
    send: Send,
    media_type: str,
    first_page: list[Item],
    pages: AsyncIterator[list[Item]] | None,
    write: Callable[[Iterator[Item]], Iterator[str]],
) -> None:
    """Streams the pages through `write`. `CancellableResponse` sends the end of the response.

    The format writers are plain generators that pull their rows, so they run in a thread,
    unless there are just a few rows, and no further `pages`.
    """

    def chunks() -> Iterator[tuple[bytes, bool]]:
        held, size = [], 0
        for piece in write(chain(first_page, pulled(pages) if pages else ())):
            held.append(piece)
            if (size := size + len(piece)) >= _CHUNK_CHARACTERS:
                yield "".join(held).encode(), True
                held, size = [], 0
        yield "".join(held).encode(), False

    next_chunk = chunks().__next__
    if pages is None and len(first_page) <= _FEW_ITEMS:
        chunk, more = next_chunk()
    else:
        chunk, more = await trio.to_thread.run_sync(next_chunk, limiter=_writers)
    head = Response(chunk, headers=_HEADERS, media_type=media_type)
    if more:
        del head.headers["content-length"]
    await send({"type": "http.response.start", "status": 200, "headers": head.raw_headers})
    while request.method != "HEAD":
        await send({"type": "http.response.body", "body": chunk, "more_body": True})
        if not more:
            return
        chunk, more = await trio.to_thread.run_sync(next_chunk, limiter=_writers)
