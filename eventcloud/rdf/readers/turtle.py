"""Reads Turtle and TriG, and the lines of N-Quads that have no shortcut.

The text is scanned on its way to the parser, for what would harm it: triple terms, which can nest
until its stack overflows; brackets past the nesting limit; and strings too long for its buffer. The
scan knows only where strings, IRIs and comments end. Syntax errors are left to the parser, which
gets all the text before a fault first, so the earliest fault is the one reported.
"""

import io
import re
from collections.abc import Iterator
from contextlib import suppress

from pyoxigraph import RdfFormat

from eventcloud.errors import InputError
from eventcloud.limits import MIB, Limits
from eventcloud.rdf.faults import TRIPLE_TERMS, Cursor, Fault, too_deep, too_long, unsupported
from eventcloud.rdf.grammar import STRING, unquote
from eventcloud.rdf.readers import ReaderOptions, oxigraph
from eventcloud.rdf.readers.oxigraph import LONG_STRING, LongStrings
from eventcloud.rdf.readers.turtle_iris import IriFilter
from eventcloud.rdf.terms import Quad

_STRING = re.compile(STRING)
_HARMLESS = re.compile(
    r"""(?:[^"'<#\\\[\]()]++|<(?!<)[^>\r\n]*+[>\r\n]|#[^\r\n]*+[\r\n]|\\[\s\S]"""
    rf"""|(?!""\Z|''\Z)(?:{STRING}))*+"""  # two quotes at the end may be the first of three
)
_UNCLOSED_STRING = re.compile(r"""(["'])(?!\1\1)[^\r\n]*+[\r\n]""")
_NESTING = {"[": 1, "(": 1, "]": -1, ")": -1}


def read_turtle(chunks: Iterator[str], format: RdfFormat, options: ReaderOptions) -> Iterator[Quad]:
    strings, iris = LongStrings(), IriFilter(options.encode_iris)
    text = iris.run(_Prescanner(strings, options.limits).run(chunks))
    try:
        yield from strings.restored(oxigraph.parse(text, format, options.base))
    except Fault as fault:
        raise iris.explained(fault) from None


def harmless_quads(text: str, format: RdfFormat, limits: Limits) -> list[Quad] | None:
    """The quads of a short text that needs no scan or repair. None leaves it to `read_turtle`."""
    is_shallow = text.count("[") + text.count("(") <= limits.nesting_depth
    if len(text) < LONG_STRING and is_shallow and "<<" not in text and "/." not in text:
        with suppress(Fault, UnicodeError):
            return list(oxigraph.parse(text.encode(), format))
    return None


class _Prescanner:
    """Passes the text on in pieces that end between tokens, and stops before anything harmful."""

    def __init__(self, strings: LongStrings, limits: Limits) -> None:
        self._strings, self._limits = strings, limits
        self._cursor = Cursor()
        self._depth = 0
        self._held = ""  # starts with a token whose end has not been seen

    def run(self, chunks: Iterator[str]) -> Iterator[str]:
        arrived = io.StringIO()
        for chunk in chunks:
            arrived.write(chunk)
            # A long token is scanned again from its start, so that is not done for every chunk.
            if len(self._held) < LONG_STRING or arrived.tell() >= 3 * MIB:
                yield from self._release(arrived.getvalue())
                arrived = io.StringIO()
        yield from self._release(arrived.getvalue())
        yield self._held + " "  # the parser cannot end a name with an escape at the very end

    def _release(self, arrived: str) -> Iterator[str]:
        self._held += arrived
        try:
            yield self._long_string_replaced()
            end, fault = self._scan(self._held)
            yield self._take(end)
            if fault:
                raise fault
            # Escapes make text up to three times as long as the term that it spells.
            if len(self._held) > max(3 * self._limits.term_bytes, LONG_STRING):
                raise too_long("what starts here is never closed, or", self._limits)
        except Fault as fault:
            raise self._cursor.place(fault) from None

    def _take(self, end: int) -> str:
        taken, self._held = self._held[:end], self._held[end:]
        self._cursor.advance(taken)
        return taken

    def _long_string_replaced(self) -> str:
        string = _STRING.match(self._held)
        if string is None or string.end() < LONG_STRING:
            return ""
        try:
            key = self._strings.set_aside(unquote(string[0]))
        except InputError as error:
            raise Fault(str(error)) from None
        return "\n" * self._take(string.end()).count("\n") + f'"{key}"'

    def _scan(self, text: str) -> tuple[int, Fault | None]:
        """How much of the text the parser may have, and the fault that follows it, if any."""
        end = 0
        while harmless := _HARMLESS.match(text, end):
            end = harmless.end()
            step = _NESTING.get(text[end : end + 1])
            if step is None:
                break
            self._depth += step
            if self._depth > self._limits.nesting_depth:
                return end, too_deep(self._limits)
            end += 1
        if text.startswith("<<<<<<< ", end):
            return end, Fault("this is the marker of an unresolved merge conflict")
        if text.startswith("<<", end):
            return end, unsupported(TRIPLE_TERMS)
        if _UNCLOSED_STRING.match(text, end):
            return end, Fault("this string is not closed on its line; write a line break as \\n")
        return end, None
