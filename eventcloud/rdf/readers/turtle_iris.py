"""Repairs IRIs in Turtle, TriG and N-Quads text before parsing, and names a bad one afterwards.

The text comes in pieces that never end inside an IRI, a string or a comment.
"""

import re
from collections import deque
from collections.abc import Iterator

from eventcloud.errors import InputError
from eventcloud.rdf.faults import ENCODING_ADVICE, Fault, excerpt
from eventcloud.rdf.grammar import STRING, unquote
from eventcloud.rdf.iris import as_base, percent_encoded, resolve
from eventcloud.rdf.validation import checked_iri

_TOKEN = re.compile(
    r"(?P<base>(?<![\w:@\\-])(?<!\w\.)(?i:@?base)(?:\s|#.*)*+)?<(?P<iri>[^<>\r\n]*+)>"
    rf"|(?P<percent>\\?%(?![0-9A-Fa-f]{{2}}))|{STRING}|#[^\r\n]*+|\\."
)
_DOT_SEGMENT = re.compile(r"/\.\.?[/>?#]")
_UNFINISHED = re.compile(r"(?<![\w:@\\%.-])(?:[\w:@\\%.-]++|(?i:@?base)(?:\s|#.*)++)\Z")
"""A name that may go on in the next piece, or a base whose IRI is yet to come."""
_OTHER_BACKSLASH = re.compile(r"\\(?!u[0-9A-Fa-f]{4}|U[0-9A-Fa-f]{8})")
_LONGEST_UNFINISHED = 1000
_IN_A_NAME = "The prefixed name", "escapes in IRIs"


class IriFilter:
    """Rewrites the IRIs in the text, and keeps the latest pieces in which to find a bad one."""

    def __init__(self, encode_iris: bool) -> None:
        self._encode_iris = encode_iris
        self._latest = deque[str](maxlen=2)

    def run(self, pieces: Iterator[str]) -> Iterator[str]:
        """Takes dot segments out of each base, and percent-encodes invalid IRIs if asked to."""
        held = ""
        for piece in filter(None, pieces):
            text = held + piece
            unfinished = _UNFINISHED.search(text, max(0, len(text) - _LONGEST_UNFINISHED))
            held = unfinished[0] if unfinished and _is_code(text, unfinished) else ""
            text = text[: len(text) - len(held)]
            if self._encode_iris or _DOT_SEGMENT.search(text):
                text = _TOKEN.sub(self._rewritten, text)
            self._latest.append(text)
            yield text
        yield held

    def explained(self, fault: Fault) -> Fault:
        """The fault with the IRI that caused it.

        The parser says what is wrong, but not with which.
        """
        advice = "" if self._encode_iris else ENCODING_ADVICE
        if fault.cause.startswith(_IN_A_NAME):
            advice = advice if "%" in fault.cause else ""
            return Fault(fault.cause + advice).at(fault.line, fault.column)
        for token in _TOKEN.finditer("".join(self._latest)):
            if token["iri"] is not None and _is_cause(fault, iri := _unescaped(token["iri"])):
                advice = advice if percent_encoded(iri) != iri else ""
                cause = f"<{excerpt(iri)}> is not a valid IRI: {fault.cause}{advice}"
                return Fault(cause).at(fault.line, fault.column)
        return fault

    def _rewritten(self, token: re.Match[str]) -> str:
        if token["percent"] and self._encode_iris:
            return "%25"
        if (iri := token["iri"]) is None:
            return token[0]
        if self._encode_iris:
            iri = percent_encoded(_unescaped(iri))
        if token["base"] or iri.startswith("//"):
            iri = as_base(iri)
        return f"{token['base'] or ''}<{iri}>"


def _is_code(text: str, end: re.Match[str]) -> bool:
    """Whether it starts outside a comment. A comment always comes with its line break."""
    return "\n" not in end[0] or not any(
        token.start() < end.start() < token.end() for token in _TOKEN.finditer(text)
    )


def _unescaped(iri: str) -> str:
    if "\\" not in iri:
        return iri
    try:
        return unquote(f"<{_OTHER_BACKSLASH.sub(lambda _: 2 * chr(92), iri)}>")
    except InputError:
        return iri


def _is_cause(fault: Fault, iri: str) -> bool:
    try:
        checked_iri(resolve(iri, "a:/") or iri)
    except InputError as error:
        is_escape = "\\" in iri and fault.cause.startswith("Unexpected escape")
        return is_escape or excerpt(str(error), 1000).endswith(fault.cause)
    return False
