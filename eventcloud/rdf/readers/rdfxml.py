"""Reads RDF/XML.

pyoxigraph knows the RDF grammar, but is lax about XML: it accepts a truncated file, keeps CRLF in
text, and gives no line numbers. So expat reads the XML, with its guard against entity bombs, and
the parser is handed plain XML one tag at a time. The tag handed over last is where any fault lies.
"""

from collections.abc import Iterator
from xml.parsers import expat

from pyoxigraph import RdfFormat

from eventcloud.errors import LimitError
from eventcloud.limits import Limits
from eventcloud.rdf.faults import (
    DIRECTIONS,
    TRIPLE_TERMS,
    Fault,
    excerpt,
    too_deep,
    too_long,
    unsupported,
)
from eventcloud.rdf.readers import oxigraph
from eventcloud.rdf.terms import Quad
from eventcloud.rdf.writing import xml_attribute, xml_text

_NO_LANGUAGE = "zxx-x-untagged"  # stands in for xml:lang="", which the parser refuses
_MOST_ENTITIES = 1000  # expat recurses through a chain of them, until its stack overflows
_OTHER_XML = {"html": "HTML", "TriX": "TriX", "Ontology": "OWL/XML", "sparql": "a SPARQL result"}
_ENDS_EARLY = {"no element found", "unclosed token", "unclosed CDATA section"}


def read_rdfxml(chunks: Iterator[str], base: str | None, limits: Limits) -> Iterator[Quad]:
    xml = _PlainXml(limits)
    try:
        for subject, predicate, object_, graph in oxigraph.parse(
            xml.tags(chunks), RdfFormat.RDF_XML, base
        ):
            if object_.endswith(f'"@{_NO_LANGUAGE}'):
                object_ = object_.removesuffix(f"@{_NO_LANGUAGE}")
            yield subject, predicate, object_, graph
    except Fault as fault:
        raise (fault if fault.line else fault.at(*xml.place)) from None


class _PlainXml:
    """Rewrites XML with entities expanded, and without its prolog, comments or CDATA."""

    def __init__(self, limits: Limits) -> None:
        self.place = (0, 0)
        self._limits = limits
        self._tags: list[tuple[str, tuple[int, int]]] = []
        self._text: list[str] = []
        self._text_length = 0
        self._entities = 0
        self._depth = 0
        self._literal_depth = 0  # of the element that holds the XML literal being read, or 0
        self._expat = expat.ParserCreate()
        self._expat.buffer_text = True
        self._expat.StartElementHandler = self._start
        self._expat.EndElementHandler = self._end
        self._expat.CharacterDataHandler = self._characters
        self._expat.ExternalEntityRefHandler = self._external_entity
        self._expat.EntityDeclHandler = self._count_entity
        self._expat.NotStandaloneHandler = self._external_declarations

    def tags(self, chunks: Iterator[str]) -> Iterator[str]:
        for chunk in chunks:
            yield from self._feed(chunk, final=False)
        yield from self._feed("", final=True)

    def _feed(self, chunk: str, *, final: bool) -> Iterator[str]:
        try:
            self._expat.Parse(chunk, final)
        except expat.ExpatError as error:
            raise _malformed(expat.errors.messages[error.code]).at(*self._here()) from None
        tags, self._tags = self._tags, []
        for tag, self.place in tags:
            yield tag

    def _here(self) -> tuple[int, int]:
        return self._expat.CurrentLineNumber, self._expat.CurrentColumnNumber + 1

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        self._depth += 1
        if self._depth > self._limits.nesting_depth:
            raise too_deep(self._limits).at(*self._here())
        if self._depth == 1 and name in _OTHER_XML and not any(":about" in a for a in attributes):
            raise unsupported(f"this is {_OTHER_XML[name]}, not RDF/XML").at(*self._here())
        if not self._literal_depth:
            self._adapt(attributes)
        written = "".join(f" {key}={xml_attribute(value)}" for key, value in attributes.items())
        self._emit(f"<{name}{written}>")

    def _adapt(self, attributes: dict[str, str]) -> None:
        if attributes.get("xml:lang") == "":
            attributes["xml:lang"] = _NO_LANGUAGE
        for key, value in attributes.items():
            if key == "its:dir":
                raise unsupported(DIRECTIONS).at(*self._here())
            if key.endswith(":parseType") and value not in ("Resource", "Collection"):
                if value == "Triple":
                    raise unsupported(TRIPLE_TERMS).at(*self._here())
                attributes[key] = "Literal"  # as the standard says; the parser would drop it
                self._literal_depth = self._depth

    def _end(self, name: str) -> None:
        if self._literal_depth == self._depth:
            self._literal_depth = 0
        self._depth -= 1
        self._emit(f"</{name}>")

    def _characters(self, text: str) -> None:
        self._text.append(text)
        self._text_length += len(text)
        if self._text_length > self._limits.term_bytes:
            raise too_long("this text", self._limits).at(*self._here())

    def _emit(self, tag: str) -> None:
        self._tags.append((xml_text("".join(self._text)) + tag, self._here()))
        self._text, self._text_length = [], 0

    def _count_entity(self, *_: object) -> None:
        self._entities += 1
        if self._entities > _MOST_ENTITIES:
            cause = f"more than {_MOST_ENTITIES:,} XML entities are declared"
            raise Fault(cause, LimitError).at(*self._here())

    def _external_entity(self, _: str, base: str | None, url: str | None, id: str | None) -> int:
        cause = f"the external entity {excerpt(url or '')} is not fetched; put its text in the file"
        raise unsupported(cause).at(*self._here())

    def _external_declarations(self) -> int:
        # Given one of these, expat would skip every entity that it does not know.
        cause = "an external DTD or a parameter entity is not read; declare entities in the file"
        raise unsupported(cause).at(*self._here())


def _malformed(reason: str) -> Fault:
    if reason in _ENDS_EARLY:
        return Fault("the XML ends too early: the file is truncated")
    if "amplification" in reason:
        return Fault("XML entities expand to over 100 times the size of the file", LimitError)
    return Fault(f"malformed XML: {reason}")
