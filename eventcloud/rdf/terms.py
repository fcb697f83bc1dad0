"""RDF terms as strings in canonical N-Triples form.

Two terms are the same term exactly when their strings are equal, so they hash, route and compare
as plain strings. Lexical forms are never normalised. The only rewriting is what RDF itself calls
one term: language tags are lower case, and `xsd:string` is left out. Escapes are those that
pyoxigraph writes, so a term never holds a raw newline, tab or NUL.
"""

import re
from typing import TypeAlias

Term: TypeAlias = str
Triple: TypeAlias = tuple[Term, Term, Term]
Quad: TypeAlias = tuple[Term, Term, Term, Term]
Pattern: TypeAlias = tuple[Term | None, Term | None, Term | None, Term | None]
"""A quad in which None matches anything; as the graph, that includes the default graph."""

DEFAULT_GRAPH: Term = ""
ANY_QUAD: Pattern = (None, None, None, None)

RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
XSD = "http://www.w3.org/2001/XMLSchema#"
RDF_TYPE: Term = f"<{RDF}type>"
RDF_LANG_STRING = RDF + "langString"
XSD_STRING = XSD + "string"

_SHORT_ESCAPES = {"\b": "b", "\t": "t", "\n": "n", "\f": "f", "\r": "r", '"': '"', "\\": "\\"}
_UNESCAPED = {letter: character for character, letter in _SHORT_ESCAPES.items()}
_NEEDS_ESCAPE = re.compile(r'[\x00-\x1f"\\\x7f\ufffe\uffff]')
_ESCAPE = re.compile(r"\\(u[0-9A-F]{4}|.)")


def iri(text: str) -> Term:
    """The term for an IRI, which is not checked. For users' input, see `validation`."""
    return f"<{text}>"


def blank(label: str) -> Term:
    return f"_:{label}"


def literal(lexical: str, datatype: str = XSD_STRING, language: str = "") -> Term:
    """The term for a literal, with its text escaped. A language tag overrides the datatype."""
    quoted = f'"{_NEEDS_ESCAPE.sub(_escape, lexical)}"'
    if language:
        return f"{quoted}@{language.lower()}"
    return quoted if datatype == XSD_STRING else f"{quoted}^^<{datatype}>"


def is_iri(term: Term) -> bool:
    return term[:1] == "<"


def is_blank(term: Term) -> bool:
    return term[:1] == "_"


def is_literal(term: Term) -> bool:
    return term[:1] == '"'


def split_literal(term: Term) -> tuple[str, str, str]:
    """A literal's lexical form, datatype IRI and language tag (empty if it has none)."""
    lexical, _, suffix = term[1:].rpartition('"')
    if "\\" in lexical:
        lexical = _ESCAPE.sub(_unescape, lexical)
    if not suffix:
        return lexical, XSD_STRING, ""
    if suffix[0] == "@":
        return lexical, RDF_LANG_STRING, suffix[1:]
    return lexical, suffix[3:-1], ""


def _escape(match: re.Match[str]) -> str:
    character = match[0]
    return "\\" + (_SHORT_ESCAPES.get(character) or f"u{ord(character):04X}")


def _unescape(match: re.Match[str]) -> str:
    code = match[1]
    return chr(int(code[1:], 16)) if len(code) > 1 else _UNESCAPED[code]
