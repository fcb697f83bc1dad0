"""Parses an RDF term as a person types it, on a command line or in a context file.

Turtle's forms are accepted, with the common prefixes, and so is an absolute IRI without its angle
brackets. Nothing is guessed: `ex:foo` is a well-formed IRI, but far more likely a prefixed name
that would match nothing, so a bare IRI needs `//` or a well-known scheme.
"""

import re
from typing import Literal, TypeAlias

from eventcloud.errors import InputError, UnsupportedError
from eventcloud.rdf import terms
from eventcloud.rdf.faults import TRIPLE_TERMS, excerpt
from eventcloud.rdf.grammar import STRING, is_blank_label, unquote
from eventcloud.rdf.prefixes import COMMON_PREFIXES
from eventcloud.rdf.terms import DEFAULT_GRAPH, RDF_TYPE, XSD, Term
from eventcloud.rdf.validation import checked_iri, checked_literal

Position: TypeAlias = Literal["subject", "predicate", "object", "graph"]

_SCHEMES = {"data", "did", "doi", "file", "info", "mailto", "news", "sip", "tag", "tel", "urn"}
_LITERAL = re.compile(rf"({STRING})(?:@(.+)|\^\^(.+))?")
_UNQUOTED = re.compile(
    r"(?P<boolean>true|false)|(?P<integer>[+-]?\d+)|(?P<decimal>[+-]?\d*\.\d+)"
    r"|(?P<double>[+-]?(?:\d+\.?\d*|\.\d+)[eE][+-]?\d+)",
    re.ASCII,
)


def parse_term(text: str, position: Position) -> Term:
    """The term that the text means at this position of a quad, or an error that says how to write
    it.
    """
    term = _any_term(text.strip(), position)
    if terms.is_literal(term) and position != "object":
        raise InputError(f"{excerpt(text)} is a literal, but the {position} must be an IRI")
    if terms.is_blank(term) and position == "predicate":
        raise InputError(f"{excerpt(text)} is a blank node, but the predicate must be an IRI")
    return term


def _any_term(text: str, position: Position) -> Term:
    if text == "a" and position == "predicate":
        return RDF_TYPE
    if text.lower() == "default" and position == "graph":
        return DEFAULT_GRAPH
    if text.startswith("<<"):
        raise UnsupportedError(TRIPLE_TERMS)
    if text.startswith("_:"):
        if not is_blank_label(text[2:]):
            raise InputError(f"{excerpt(text)} is not a blank node; write one as _:label")
        return text
    if text.startswith(('"', "'")):
        return _quoted_literal(text)
    if unquoted := _UNQUOTED.fullmatch(text):
        return terms.literal(text, f"{XSD}{unquoted.lastgroup}")
    if term := _iri(text):
        return term
    others = {
        "object": f""", or text in quotes that the shell keeps: '"{excerpt(text)}"'""",
        "graph": ", or default",
    }
    raise InputError(
        f"'{excerpt(text)}' is not a term; write the {position} as <http://example.org/name> "
        f"or sosa:Sensor{others.get(position, '')}"
    )


def _quoted_literal(text: str) -> Term:
    if match := _LITERAL.fullmatch(text):
        string, language, datatype = match.groups("")
        if not datatype:
            return checked_literal(unquote(string), language=language)
        if term := _iri(datatype):
            return checked_literal(unquote(string), term[1:-1])
    raise InputError(
        f'{excerpt(text)} is not a literal; write "text", "text"@en or "7"^^xsd:integer'
    )


def _iri(text: str) -> Term | None:
    """The IRI, or None if the text was not meant as one."""
    if text.startswith("<"):
        return checked_iri(text[1:-1]) if text.endswith(">") else None
    match = re.fullmatch(r"([A-Za-z][\w+.-]*|):(.*)", text)
    if match is None:
        return None
    prefix, rest = match.groups()
    if rest.startswith("//") or prefix.lower() in _SCHEMES:
        return checked_iri(text)
    if " " in rest:
        return None
    if prefix not in COMMON_PREFIXES:
        raise InputError(
            f"the prefix {excerpt(prefix)}: is unknown; write the whole IRI in angle brackets, as "
            f"<http://example.org/name>.\nKnown prefixes: {', '.join(COMMON_PREFIXES)}"
        )
    if "," in rest.replace("\\,", ""):  # as in geo:48.2,16.4, where geo is the scheme
        raise InputError(f"{excerpt(text)} is not a prefixed name; if an IRI, put it in <…>")
    return checked_iri(COMMON_PREFIXES[prefix] + re.sub(r"\\(\W|_)", r"\1", rest))
