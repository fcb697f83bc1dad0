"""Reads N-Quads and N-Triples, a block of whole lines at a time, as soon as they have arrived.

Most lines are canonical already, so their terms only need cutting out. `canonical_quads` does that
with one regular expression, which admits only what the parser would accept and leave unchanged.
A block with any other line goes to the parser.
"""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

from pyoxigraph import RdfFormat

from eventcloud.limits import MIB, Limits
from eventcloud.rdf.decoding import chunks_of
from eventcloud.rdf.faults import Fault, too_long
from eventcloud.rdf.formats import Format
from eventcloud.rdf.readers import ReaderOptions, oxigraph
from eventcloud.rdf.readers.turtle import read_turtle
from eventcloud.rdf.terms import XSD_STRING, Quad
from eventcloud.rdf.validation import TAGGED_DATATYPES

_PATH = r"[A-Za-z0-9._~/:@!$&'()*+,;=?-]*+"
_IRI = rf"<(?:https?://[A-Za-z0-9.-]++(?::[0-9]++)?+(?![^/#>])|urn:(?!/)){_PATH}(?:#{_PATH})?+>"
_NODE = rf"{_IRI}|_:[A-Za-z0-9]++"
_UNWRITTEN = "|".join(map(re.escape, (XSD_STRING, *TAGGED_DATATYPES)))
_LITERAL = (
    r'"[^"\\\x00-\x1f\x7f\ud800-\udfff\ufffe\uffff]*+"'
    rf"(?:\^\^(?!<(?:{_UNWRITTEN})>){_IRI}|@[a-z]{{2,3}})?+"
)
_CANONICAL_LINE = re.compile(
    rf"^({_NODE}) ({_IRI}) ({_NODE}|{_LITERAL}) (?:({_NODE}) )?+\.\r?$", re.MULTILINE
)
_LINE = re.compile(r"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]++")


def canonical_quads(text: str) -> list[Quad] | None:
    """The quads of N-Quads text, or None unless every line is plainly canonical."""
    if not _CANONICAL_LINE.match(text):
        return None
    quads = _CANONICAL_LINE.findall(text)
    return quads if len(quads) == text.count("\n") + (text[-1] != "\n") else None


def read_lines(
    chunks: Iterator[str], format: Format | None, options: ReaderOptions
) -> Iterator[Quad]:
    """The quads of N-Quads or N-Triples.

    With no format, it goes on as TriG if that is what follows.
    """
    blocks, lines_read = whole_lines(chunks, options.limits), 0
    retried = deque[str]()  # the lines of a faulty block, since those before the fault still count
    while text := retried.popleft() if retried else next(blocks, ""):
        try:
            quads = _parse(text, format, options)
        except Fault as fault:
            if len(lines := _LINE.findall(text)) > 1:
                retried += lines
                continue
            if format is not None:
                raise fault.at(lines_read + 1, fault.column if fault.line == 1 else 0) from None
            rest = _padded(chain(lines, retried, blocks), lines_read)
            yield from read_turtle(rest, RdfFormat.TRIG, options)
            return
        if format is None and any(quad[3] for quad in quads):
            format = Format.NQUADS
        yield from quads
        lines_read += text.count("\n") or text.count("\r")


def _parse(text: str, format: Format | None, options: ReaderOptions) -> list[Quad]:
    syntax = RdfFormat.N_TRIPLES if format is Format.NTRIPLES else RdfFormat.N_QUADS
    quads = canonical_quads(text)
    if quads and (format is not Format.NTRIPLES or not any(quad[3] for quad in quads)):
        return quads
    if "<<" not in text and len(text) <= oxigraph.LONG_STRING:
        with suppress(Fault):  # the slower way mends it, or says more about it
            return list(oxigraph.parse(text, syntax))
    return list(read_turtle(chunks_of(text), syntax, options._replace(base=None)))


def _padded(blocks: Iterator[str], lines_read: int) -> Iterator[str]:
    """Empty lines stand in for those already read, so that every fault keeps its line number."""
    padding = ("\n" * min(MIB, lines_read - start) for start in range(0, lines_read, MIB))
    return chain.from_iterable(map(chunks_of, chain(padding, blocks)))


def whole_lines(chunks: Iterator[str], limits: Limits) -> Iterator[str]:
    """The same text, in blocks that each end at a line break, except for the last."""
    partial: list[str] = []
    partial_length = lines_given = 0
    for chunk in chunks:
        # A carriage return at the very end may be half of a line break.
        if end := chunk.rfind("\n") + 1 or chunk.rfind("\r", 0, -1) + 1:
            yield "".join([*partial, chunk[:end]])
            partial, partial_length = [], 0
            lines_given += chunk.count("\n") or chunk.count("\r", 0, end)
        partial.append(chunk[end:])
        partial_length += len(chunk) - end
        if partial_length > max(4 * limits.term_bytes, 16 * MIB):
            raise too_long("this line never ends, or a term in it", limits).at(lines_given + 1)
    yield "".join(partial)
