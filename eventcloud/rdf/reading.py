"""Reads RDF documents as quads of canonical terms.

Quads stream in file order. Nothing is fetched, and nothing is dropped in silence: a document is
read in full, or raises an `InputError` with its name, the place and the cause. Blank nodes are
local to their document, and get labels that no other document's will have.
"""

import os
import re
import secrets
import shutil
import stat
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Self, TypedDict, Unpack

from pyoxigraph import RdfFormat

from eventcloud.errors import InputError, ParseError
from eventcloud.limits import DEFAULT_LIMITS, Limits
from eventcloud.rdf import decoding, formats
from eventcloud.rdf.faults import Fault, excerpt, faults_in, too_long
from eventcloud.rdf.formats import Format
from eventcloud.rdf.iris import percent_encoded
from eventcloud.rdf.readers import ReaderOptions
from eventcloud.rdf.readers.blanks import Relabel, relabelled
from eventcloud.rdf.readers.jsonld.documents import read_jsonld
from eventcloud.rdf.readers.jsonld.remote import JsonLdContexts
from eventcloud.rdf.readers.lines import canonical_quads, read_lines
from eventcloud.rdf.readers.rdfxml import read_rdfxml
from eventcloud.rdf.readers.turtle import harmless_quads, read_turtle
from eventcloud.rdf.terms import Quad
from eventcloud.rdf.validation import checked_iri

_WIDEST_CHARACTER = 4  # bytes, in UTF-8
_TELLING_LINE = re.compile(r"^[ \t]*+[^#\s].{9,}+\n", re.MULTILINE)  # any whole quad is one
_TURTLES = {Format.TURTLE: RdfFormat.TURTLE, Format.TRIG: RdfFormat.TRIG}


class ReadingOptions(TypedDict, total=False):
    """The keyword arguments of `Document`, for passing them along."""

    format: str | None
    base: str | None
    contexts: JsonLdContexts | None
    limits: Limits
    blank_scope: str | None
    encode_iris: bool


class Document:
    """An RDF document in any format, which can be read as quads, as often as its source allows.

    `open_text` gives the text anew for each reading. N-Quads are parsed as soon as their lines
    arrive, so the text may come from a live stream. `contexts` are local copies of remote JSON-LD
    contexts. `blank_scope` starts every blank node's label, and is random by default. `encode_iris`
    percent-encodes what would make an IRI invalid, instead of refusing it.
    """

    def __init__(
        self,
        name: str,
        open_text: Callable[[], Iterator[str]],
        *,
        format: str | None = None,
        base: str | None = None,
        contexts: JsonLdContexts | None = None,
        limits: Limits = DEFAULT_LIMITS,
        blank_scope: str | None = None,
        encode_iris: bool = False,
    ) -> None:
        if blank_scope is not None and not (blank_scope.isascii() and blank_scope.isalnum()):
            raise InputError(f"a blank scope is ASCII letters and digits, not {blank_scope!r}")
        if encode_iris and base is not None:
            base = percent_encoded(str(base))
        try:
            base = None if base is None else checked_iri(str(base))[1:-1]
        except InputError as error:
            raise InputError(f"the base {error}") from None
        self.name = name
        self.limits = limits
        self.blank_scope = blank_scope or _fresh_scope()
        self._open_text = open_text
        self._format = formats.format_named(format) if format else formats.format_of_file(name)
        self._contexts = {} if contexts is None else contexts
        self._options = ReaderOptions(base, limits, encode_iris)

    @classmethod
    def from_path(cls, path: str | os.PathLike[str], **options: Unpack[ReadingOptions]) -> Self:
        name = os.fspath(path)
        with faults_in(name):
            source = RereadableFile(name)
        return cls(name, lambda: decoding.text_of_bytes(source.chunks()), **options)

    @classmethod
    def from_bytes(
        cls, data: bytes | str, *, name: str = "text", **options: Unpack[ReadingOptions]
    ) -> Self:
        if isinstance(data, str):
            return cls(name, lambda: decoding.text_of_string(data), **options)
        return cls(name, lambda: decoding.text_of_bytes(decoding.chunks_of(data)), **options)

    def quads(self, relabel: Relabel = relabelled) -> Iterator[Quad]:
        head = ""
        with faults_in(self.name):
            try:
                head, chunks = decoding.peek(self._open_text(), "", _TELLING_LINE.search)
                if head.strip() or len(head) >= decoding.CHUNK_SIZE:
                    quads = self._parsed(chunks, self._format or formats.format_of_text(head))
                    yield from _within_limit(relabel(quads, self.blank_scope), self.limits)
            except Fault as fault:
                raise self._explained(fault, head) from None

    def check(self) -> int:
        """Reads the whole document, raising on any fault, and counts its quads."""
        return sum(1 for _ in self.quads())

    def _parsed(self, chunks: Iterator[str], format: Format | None) -> Iterator[Quad]:
        match format:
            case Format.JSONLD:
                return read_jsonld(chunks, self._contexts, self._options)
            case Format.RDFXML:
                return read_rdfxml(chunks, self._options)
            case Format.TURTLE | Format.TRIG:
                return read_turtle(chunks, _TURTLES[format], self._options)
            case _:
                return read_lines(chunks, format, self._options)

    def _explained(self, fault: Fault, head: str) -> Fault:
        """The fault, or the likelier cause if the document is not what it was taken for."""
        if mistake := formats.mistaken_for_rdf(head):
            return Fault(mistake).at(fault.line)
        seen = formats.format_of_text(head)
        if seen is Format.TRIG and self._format is not Format.TRIG:
            seen = Format.TURTLE
        if fault.kind is ParseError and seen and self._format not in (None, seen):
            advice = f"It looks like {seen.value}; if it is, use --format {seen.name.lower()}"
            advice += " (format= in Python, Content-Type over HTTP)"
            return Fault(f"{fault.cause}\n{advice}").at(fault.line, fault.column)
        return fault


def parse_text(
    text: str | bytes,
    format: str | None = None,
    base: str | None = None,
    limits: Limits = DEFAULT_LIMITS,
) -> list[Quad]:
    """What `Document.from_bytes` gives, with shortcuts for one small event in N-Quads or Turtle."""
    if (
        isinstance(text, str)
        and base is None
        and len(text) * _WIDEST_CHARACTER <= limits.term_bytes
    ):
        named = formats.format_named(format) if format else Format.NQUADS
        if named is Format.NQUADS and (quads := canonical_quads(text)):
            return list(relabelled(quads, _fresh_scope())) if "_:" in text else quads
        if named in _TURTLES and (quads := harmless_quads(text, _TURTLES[named], limits)):
            with suppress(Fault):
                return list(_within_limit(relabelled(quads, _fresh_scope()), limits))
    return list(Document.from_bytes(text, format=format, base=base, limits=limits).quads())


class RereadableFile:
    """A path that can be read many times. A pipe is copied to a temporary file when first read."""

    def __init__(self, path: str) -> None:
        mode = os.stat(path).st_mode
        if stat.S_ISDIR(mode):
            raise IsADirectoryError(path)
        self._path = path
        self._is_pipe = not stat.S_ISREG(mode)

    def chunks(self) -> Iterator[bytes]:
        if self._is_pipe:
            self._copy_pipe()
        yield from decoding.chunks_of_file(self._path)

    def _copy_pipe(self) -> None:
        descriptor, copy_path = tempfile.mkstemp(prefix="eventcloud-")
        weakref.finalize(self, os.unlink, copy_path)
        with open(descriptor, "wb") as copy, open(self._path, "rb") as pipe:
            shutil.copyfileobj(pipe, copy)
        self._path, self._is_pipe = copy_path, False


def _fresh_scope() -> str:
    return f"b{secrets.token_hex(12)}"


def _within_limit(quads: Iterator[Quad], limits: Limits) -> Iterator[Quad]:
    """Passes the quads on, and raises at a term that is past `term_bytes`."""
    surely_short = limits.term_bytes // _WIDEST_CHARACTER
    for quad in quads:
        subject, predicate, object_, graph = quad
        if len(subject) + len(predicate) + len(object_) + len(graph) > surely_short:
            for term in quad:
                if len(term.encode()) > limits.term_bytes:
                    where = f"{excerpt(term, 40)}, in {excerpt(subject)} {excerpt(predicate)},"
                    raise too_long(where, limits)
        yield quad
