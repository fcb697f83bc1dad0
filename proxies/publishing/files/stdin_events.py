"""Cuts N-Quads on stdin into events while they arrive, as from `tail -f`.

Nothing can be checked beforehand, so the events before a fault are sent. Where events are cut
depends on timing, so the position for a resume counts quads, not events.
"""

import select
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from uuid import uuid4

from msgspec.structs import replace

from eventcloud.errors import InputError, LimitError
from eventcloud.proxies.publishing.files.options import FileOptions
from eventcloud.proxies.publishing.files.reader import stdin
from eventcloud.proxies.publishing.files.resume import (
    ENCRYPTED_CHANGED,
    CannotResumeError,
    FileEvent,
    FilePosition,
)
from eventcloud.rdf import decoding
from eventcloud.rdf.events import too_large
from eventcloud.rdf.faults import excerpt
from eventcloud.rdf.formats import Format, format_named, format_of_text
from eventcloud.rdf.reading import Document
from eventcloud.rdf.terms import DEFAULT_GRAPH, Quad, iri
from eventcloud.rdf.writing import nquads_size

KEY = "stdin"
_SILENCE_S = 0.1
_SILENCE_WITHIN_A_LINE_S = 1.0  # a writer that flushes by the block, and not by the event


def can_stream(options: FileOptions) -> bool:
    """Whether stdin can be sent as it arrives.

    Only N-Quads can: in other formats, or with splitting, no event is whole before the end. Nor
    can a replace, since a pause would make two events of one, and the second would undo the first.
    """
    if options.file_reader.template or options.replace:
        return False
    if options.file_reader.format:
        format: Format | None = format_named(options.file_reader.format)
    else:
        format = format_of_text(stdin().peek().decode("utf-8-sig", errors="replace"))
    return not options.split_on and format in (None, Format.NQUADS, Format.NTRIPLES)


class StdinEvents:
    """Passes each event to `send`. One ends where the graph changes, or the writer pauses."""

    def __init__(
        self, options: FileOptions, start: FilePosition, send: Callable[[FileEvent], None]
    ) -> None:
        self._send, self._options = send, options
        self._position = start
        self._quads: list[Quad] = []
        """Of the event so far, as they were read: a fresh graph's name would differ on a resume."""
        self._graph, self._size_bytes = DEFAULT_GRAPH, 0
        parsing = options.file_reader.options(options.limits, start.blank_scope)
        self._document = Document(KEY, lambda: decoding.text_of_bytes(self._chunks()), **parsing)

    def run(self) -> None:
        """Reads stdin to its end. It blocks, and so is for a worker thread."""
        quads = self._document.quads()
        start = self._position
        self._position = FilePosition(start.blank_scope)
        self._advance(islice(quads, start.sent))
        if self._position.plain_digest != start.plain_digest:
            raise CannotResumeError(KEY, "it does not begin with what was last sent from stdin.")
        if self._position.has_other_literals(start):
            raise CannotResumeError(KEY, ENCRYPTED_CHANGED)
        try:
            for quad in quads:
                self._add(quad)
        except InputError:
            self._finish()  # a silence would have sent it, and what stays must not depend on timing
            raise
        self._finish()

    def _add(self, quad: Quad) -> None:
        """Triples go to the option `graph`, or else to a fresh graph for each event."""
        if not self._quads or quad[3] != self._quads[0][3]:
            self._finish()
            self._graph, self._size_bytes = quad[3] or self._options.graph or iri(uuid4().urn), 0
        self._quads.append(quad)
        self._size_bytes += nquads_size([(*quad[:3], self._graph)])
        if self._size_bytes > self._options.limits.publication_bytes:
            self._quads = []  # no part of it is sent
            raise LimitError(too_large(f"the event {excerpt(self._graph)}", self._options.limits))

    def _finish(self) -> None:
        """Sends the event so far, if there is one."""
        quads, self._quads = self._quads, []
        if quads:
            self._advance(quads)
            event = [(s, p, o, self._graph) for s, p, o, _ in quads]
            self._send((self._options.prepared(KEY, event), KEY, self._position))

    def _chunks(self) -> Iterator[bytes]:
        silence_s = _SILENCE_S
        while True:
            if not select.select([stdin()], [], [], silence_s)[0]:
                self._finish()
            if not (chunk := stdin().read1(decoding.CHUNK_SIZE)):
                return
            silence_s = _SILENCE_S if chunk.endswith(b"\n") else _SILENCE_WITHIN_A_LINE_S
            yield chunk

    def _advance(self, quads: Iterable[Quad]) -> None:
        """Moves the position past these quads, one by one, so that no cut changes its digests."""
        options, position = self._options, replace(self._position)
        for quad in quads:
            position.sent += 1
            position.digest = options.digest_after(position, [quad])
        self._position = position
