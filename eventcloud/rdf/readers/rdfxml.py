"""Reads RDF/XML.

pyoxigraph knows the RDF grammar, but is lax about XML: it accepts a truncated file, keeps CRLF in
text, and gives no line numbers. So expat reads the XML, with its guard against entity bombs, and
the parser is handed plain XML one tag at a time. The tag handed over last is where any fault lies.
It would garble XML literals too, so it gets those as text.
"""

from collections import ChainMap
from collections.abc import Iterator
from itertools import chain
from xml.parsers import expat

from pyoxigraph import RdfFormat

from eventcloud.errors import LimitError
from eventcloud.limits import Limits
from eventcloud.rdf import faults
from eventcloud.rdf.faults import Fault, excerpt, unsupported
from eventcloud.rdf.iris import as_base, percent_encoded
from eventcloud.rdf.readers import ReaderOptions, oxigraph
from eventcloud.rdf.readers.xml_literals import XmlLiteral, is_declaration, namespace_of
from eventcloud.rdf.terms import RDF, Quad
from eventcloud.rdf.writing import xml_attribute, xml_text

_NO_LANGUAGE = "zxx-x-untagged"  # stands in for xml:lang="", which the parser refuses
_MOST_ENTITIES = 1000  # expat recurses through a chain of them, until its stack overflows
_OTHER_XML = {"html": "HTML", "TriX": "TriX", "Ontology": "OWL/XML", "sparql": "a SPARQL result"}
_HOLD_IRIS = {"about", "resource", "datatype", "type"}
_ENCODABLE = "Invalid IRI code point", "Invalid IRI percent encoding"
_ENDS_EARLY = {"no element found", "unclosed token", "unclosed CDATA section"}


def read_rdfxml(chunks: Iterator[str], options: ReaderOptions) -> Iterator[Quad]:
    xml = _PlainXml(options.limits, options.encode_iris)
    quads = oxigraph.parse(xml.tags(chunks), RdfFormat.RDF_XML, options.base)
    try:
        for subject, predicate, object_, graph in quads:
            if object_.endswith(f'"@{_NO_LANGUAGE}'):
                object_ = object_.removesuffix(f"@{_NO_LANGUAGE}")
            yield subject, predicate, object_, graph
    except Fault as fault:
        place = (fault.line, fault.column) if fault.line else xml.place
        can_be_encoded = any(each in fault.cause for each in _ENCODABLE)
        advice = faults.ENCODING_ADVICE if can_be_encoded and not options.encode_iris else ""
        raise Fault(fault.cause + advice, fault.kind, *place) from None


class _PlainXml:
    """Rewrites XML with entities expanded, and without its prolog, comments or CDATA."""

    def __init__(self, limits: Limits, encode_iris: bool) -> None:
        self.place = (0, 0)
        self._limits, self._encode_iris = limits, encode_iris
        self._tags: list[tuple[str, tuple[int, int]]] = []
        self._text: list[str] = []
        self._text_length = 0
        self._entities = 0
        self._namespaces = [ChainMap[str, str]()]  # by prefix, at each open element
        self._literal: XmlLiteral | None = None
        self._expat = expat.ParserCreate()
        self._expat.buffer_text = True
        self._expat.StartElementHandler = self._start
        self._expat.EndElementHandler = self._end
        self._expat.CharacterDataHandler = self._characters
        self._expat.CommentHandler = self._comment
        self._expat.ProcessingInstructionHandler = self._instruction
        self._expat.ExternalEntityRefHandler = self._external_entity
        self._expat.EntityDeclHandler = self._count_entity
        self._expat.NotStandaloneHandler = self._external_declarations

    def tags(self, chunks: Iterator[str]) -> Iterator[str]:
        for chunk in chain(filter(None, chunks), [""]):
            try:
                self._expat.Parse(chunk, not chunk)  # the empty chunk is the final one
            except expat.ExpatError as error:
                raise _malformed(expat.errors.messages[error.code]).at(*self._here()) from None
            except Fault as fault:
                raise (fault if fault.line else fault.at(*self._here())) from None
            tags, self._tags = self._tags, []
            for tag, self.place in tags:
                yield tag

    def _here(self) -> tuple[int, int]:
        return self._expat.CurrentLineNumber, self._expat.CurrentColumnNumber + 1

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        depth = len(self._namespaces)
        if depth > self._limits.nesting_depth:
            raise faults.too_deep(self._limits).at(*self._here())
        if depth == 1 and name in _OTHER_XML and not any(":about" in a for a in attributes):
            raise unsupported(f"this is {_OTHER_XML[name]}, not RDF/XML").at(*self._here())
        namespaces = self._enter(attributes)
        if self._literal:
            self._add_text(self._literal.start(name, attributes, namespaces))
            return
        self._adapt(attributes, namespaces)
        written = "".join(f" {key}={xml_attribute(value)}" for key, value in attributes.items())
        self._emit(f"<{name}{written}>")

    def _enter(self, attributes: dict[str, str]) -> ChainMap[str, str]:
        declared = {
            key.partition(":")[2]: iri for key, iri in attributes.items() if is_declaration(key)
        }
        outer = self._namespaces[-1]
        self._namespaces.append(outer.new_child(declared) if declared else outer)
        return self._namespaces[-1]

    def _adapt(self, attributes: dict[str, str], namespaces: ChainMap[str, str]) -> None:
        """Rewrites the attributes that pyoxigraph would misread or refuse."""
        for key, value in list(attributes.items()):
            prefix, _, local = key.rpartition(":")
            is_rdf = namespace_of(key, namespaces) == RDF
            if key == "xml:base" or is_declaration(key) or (is_rdf and local in _HOLD_IRIS):
                iri = percent_encoded(value) if self._encode_iris else value
                attributes[key] = as_base(iri) if key == "xml:base" or iri[:2] == "//" else iri
            elif key == "xml:lang" and not value:
                attributes[key] = _NO_LANGUAGE
            elif key == "its:dir":
                raise unsupported(faults.DIRECTIONS).at(*self._here())
            elif is_rdf and local == "parseType" and value not in ("Resource", "Collection"):
                self._begin_literal(attributes, key, prefix, namespaces)

    def _begin_literal(
        self, attributes: dict[str, str], key: str, prefix: str, namespaces: ChainMap[str, str]
    ) -> None:
        if attributes.pop(key) == "Triple":
            raise unsupported(faults.TRIPLE_TERMS).at(*self._here())
        for other in attributes:
            is_id = other.endswith(":ID") and namespace_of(other, namespaces) == RDF
            if not (is_id or other.startswith("xml")):
                raise Fault(f"an element with {key} cannot have {excerpt(other)}")
        attributes[f"{prefix}:datatype"] = RDF + "XMLLiteral"
        self._literal = XmlLiteral()

    def _end(self, name: str) -> None:
        self._namespaces.pop()
        if self._literal and self._literal.is_inside_element:
            self._add_text(self._literal.end(name))
        else:
            self._literal = None
            self._emit(f"</{name}>")

    def _characters(self, text: str) -> None:
        self._add_text(self._literal.text(text) if self._literal else text)

    def _comment(self, text: str) -> None:
        if self._literal:
            self._add_text(f"<!--{text}-->")

    def _instruction(self, target: str, data: str) -> None:
        if self._literal:
            self._add_text(f"<?{target} {data}?>" if data else f"<?{target}?>")

    def _add_text(self, text: str) -> None:
        self._text.append(text)
        self._text_length += len(text)
        if self._text_length > self._limits.term_bytes:
            raise faults.too_long("this text", self._limits).at(*self._here())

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
