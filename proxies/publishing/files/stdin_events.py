"""Cuts N-Quads on stdin into events while they arrive."""

import select
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from msgspec.structs import replace

from eventcloud.cli.inputs import stdin
from eventcloud.errors import InputError
from eventcloud.proxies.publishing.files.event_file import CannotResumeError, Cutting, Marked
from eventcloud.proxies.publishing.files.resume import Mark
from eventcloud.rdf import decoding
from eventcloud.rdf.events import EventGrouper
from eventcloud.rdf.formats import Format, format_named, format_of_text
from eventcloud.rdf.reading import Document
from eventcloud.rdf.terms import Quad

KEY = "stdin"
_SILENCE_S = 0.1
_SILENCE_WITHIN_A_LINE_S = 1.0  # a writer that flushes by the block, and not by the event


def can_stream(cutting: Cutting) -> bool:
    """In other formats, and for --split-on, no event is known to be whole before the end."""
    if cutting.lifting:
        return False
    if cutting.reading.format:
        format: Format | None = format_named(cutting.reading.format)
    else:
        format = format_of_text(stdin().peek().decode("utf-8-sig", errors="replace"))
    return not cutting.split_on and format in (None, Format.NQUADS, Format.NTRIPLES)


class LiveEvents:
    """An event ends where the graph changes, or where the writer falls silent."""

    def __init__(self, cutting: Cutting, start: Mark, send: Callable[[Marked], None]) -> None:
        self._send, self._cutting = send, cutting
        self._mark = start
        self._grouper = EventGrouper(graph=cutting.graph, limits=cutting.limits)
        self._ungrouped: list[Quad] = []
        """The quads as they were read: a fresh graph's name would differ on a resume."""
        options = cutting.reading.options(cutting.limits, start.blank_scope)
        self._document = Document(KEY, lambda: decoding.text_of_bytes(self._chunks()), **options)

    def run(self) -> None:
        quads = self._document.quads()
        self._skip_what_was_sent(quads)
        while quad := self._next(quads):
            self._finish(self._grouper.add(quad))
            self._ungrouped.append(quad)
        self._finish(self._grouper.flush())

    def _next(self, quads: Iterator[Quad]) -> Quad | None:
        try:
            return next(quads, None)
        except InputError:
            # A silence would have sent these, and what stays must not depend on timing.
            self._finish(self._grouper.flush())
            raise

    def _skip_what_was_sent(self, quads: Iterator[Quad]) -> None:
        if self._digest("", islice(quads, self._mark.sent)) != self._mark.digest:
            raise CannotResumeError(KEY, "it does not begin with what was last sent from stdin.")

    def _finish(self, event: list[Quad] | None) -> None:
        if event:
            sent = self._mark.sent + len(event)
            digest = self._digest(self._mark.digest, self._ungrouped)
            self._mark, self._ungrouped = replace(self._mark, sent=sent, digest=digest), []
            self._send((self._cutting.converted(KEY, event), KEY, self._mark))

    def _chunks(self) -> Iterator[bytes]:
        silence_s = _SILENCE_S
        while True:
            if not select.select([stdin()], [], [], silence_s)[0]:
                self._finish(self._grouper.flush())
            if not (chunk := stdin().read1(decoding.CHUNK_SIZE)):
                return
            silence_s = _SILENCE_S if chunk.endswith(b"\n") else _SILENCE_WITHIN_A_LINE_S
            yield chunk

    def _digest(self, digest: str, quads: Iterable[Quad]) -> str:
        """Quad by quad, so that it is the same wherever the events were cut."""
        for quad in quads:
            digest = self._cutting.extended(digest, [quad])
        return digest
