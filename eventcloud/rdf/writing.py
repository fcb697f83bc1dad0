"""Serialises quads and triples in the RDF formats.

Every writer streams, and every term comes out exactly as it is stored.
"""

import html
import json
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from typing import Any

from eventcloud.errors import UnsupportedError
from eventcloud.rdf import terms
from eventcloud.rdf.faults import excerpt
from eventcloud.rdf.formats import Format, format_named
from eventcloud.rdf.grammar import NAME_PART, NAME_START, NOT_IN_XML
from eventcloud.rdf.pacing import TURN_ITEMS, batched
from eventcloud.rdf.prefixes import COMMON_PREFIXES
from eventcloud.rdf.terms import RDF, RDF_TYPE, XSD_STRING, Quad, Term, Triple

_BySubject = Iterable[tuple[Term, Iterable[Triple]]]

_BATCH_TRIPLES = 1000
_PREFIX_OF = {namespace: prefix for prefix, namespace in COMMON_PREFIXES.items()}
_NAMESPACED = re.compile(r"<(.*[/#])([A-Za-z_][A-Za-z0-9_-]*)>")
_RDFXML_SYNTAX = {
    f"<{RDF}{name}>"
    for name in (
        *("RDF", "Description", "ID", "about", "parseType", "resource", "nodeID", "datatype"),
        *("li", "aboutEach", "aboutEachPrefix", "bagID"),
    )
}


def nquads(quads: Iterable[Quad]) -> str:
    return "".join([f"{s} {p} {o} {g} .\n" if g else f"{s} {p} {o} .\n" for s, p, o, g in quads])


def nquads_size(quads: Iterable[Quad]) -> int:
    """The size of the quads as N-Quads, in bytes, which is what `publication_bytes` limits."""
    if not isinstance(quads, list) or len(quads) > TURN_ITEMS:
        return sum(map(nquads_size, batched(quads, TURN_ITEMS)))
    text = nquads(quads)
    return len(text) if text.isascii() else len(text.encode())


def write_triples(format: str, triples: Iterable[Triple]) -> Iterator[str]:
    """The pieces of a document, in a format named as for reading."""
    batches = batched(triples, _BATCH_TRIPLES)
    subjects = (group for batch in batches for group in groupby(batch, itemgetter(0)))
    match format_named(format):
        case Format.TURTLE | Format.TRIG:
            return _turtle(batches)
        case Format.NTRIPLES | Format.NQUADS:
            return (nquads([(*triple, "") for triple in batch]) for batch in batches)
        case Format.JSONLD:
            return _jsonld(subjects)
        case Format.RDFXML:
            return _rdfxml(subjects)


def xml_text(text: str) -> str:
    """The text, escaped as the content of an XML element."""
    return html.escape(text, quote=False).replace("\r", "&#13;")


def xml_attribute(text: str) -> str:
    """The text as the value of an XML attribute, with its quotes."""
    escaped = xml_text(text).replace('"', "&quot;").replace("\n", "&#10;").replace("\t", "&#9;")
    return f'"{escaped}"'


def _turtle(batches: Iterable[list[Triple]]) -> Iterator[str]:
    """Each prefix is declared just before the first batch that uses it."""
    declared: set[str] = set()
    for batch in batches:
        used: set[str] = set()
        statements = []
        for subject, about in groupby(batch, itemgetter(0)):
            pairs = " ;\n    ".join(
                f"{'a' if p == RDF_TYPE else _short(p, used)} {_short(o, used)}"
                for _, p, o in about
            )
            statements.append(f"{_short(subject, used)} {pairs} .\n")
        if new := sorted(used - declared):
            yield "".join(f"@prefix {name}: <{COMMON_PREFIXES[name]}> .\n" for name in new) + "\n"
            declared |= used
        yield "".join(statements)


def _short(term: Term, used_prefixes: set[str]) -> str:
    """The term with a common prefix if one fits, which is then added to `used_prefixes`."""
    if terms.is_literal(term) and term.endswith(">"):
        quoted, _, datatype = term.rpartition("^^")
        return f"{quoted}^^{_short(datatype, used_prefixes)}"
    name = _NAMESPACED.fullmatch(term)
    if name and (prefix := _PREFIX_OF.get(name[1])):
        used_prefixes.add(prefix)
        return f"{prefix}:{name[2]}"
    return term


def _jsonld(subjects: _BySubject) -> Iterator[str]:
    yield "["
    for place, (subject, about) in enumerate(subjects):
        node: dict[str, Any] = _jsonld_value(subject)
        for _, predicate, object_ in about:
            node.setdefault(predicate[1:-1], []).append(_jsonld_value(object_))
        yield (",\n" if place else "\n") + json.dumps(node, ensure_ascii=False)
    yield "\n]\n"


def _jsonld_value(term: Term) -> dict[str, str]:
    if not terms.is_literal(term):
        return {"@id": term[1:-1] if terms.is_iri(term) else term}
    lexical, datatype, language = terms.split_literal(term)
    if language:
        return {"@value": lexical, "@language": language}
    return {"@value": lexical} if datatype == XSD_STRING else {"@value": lexical, "@type": datatype}


def _rdfxml(subjects: _BySubject) -> Iterator[str]:
    yield f'<?xml version="1.0" encoding="UTF-8"?>\n<rdf:RDF xmlns:rdf="{RDF}">\n'
    for subject, about in subjects:
        properties = "".join(_xml_property(p, o) for _, p, o in about)
        node = _xml_node(subject, "about")
        yield f"  <rdf:Description {node}>\n{properties}  </rdf:Description>\n"
    yield "</rdf:RDF>\n"


def _xml_node(term: Term, iri_attribute: str) -> str:
    if terms.is_iri(term):
        return f"rdf:{iri_attribute}={xml_attribute(term[1:-1])}"
    return f'rdf:nodeID="b{term[2:]}"'  # a label may start with a digit, and an XML name may not


def _xml_property(predicate: Term, object_: Term) -> str:
    name, opening = _xml_element(predicate)
    if not terms.is_literal(object_):
        return f"    <{opening} {_xml_node(object_, 'resource')}/>\n"
    lexical, datatype, language = terms.split_literal(object_)
    if NOT_IN_XML.search(lexical):
        raise UnsupportedError(f"XML cannot hold the characters of {excerpt(object_)}; use Turtle")
    if language:
        opening += f' xml:lang="{language}"'
    elif datatype != XSD_STRING:
        opening += f" rdf:datatype={xml_attribute(datatype)}"
    return f"    <{opening}>{xml_text(lexical)}</{name}>\n"


@lru_cache(maxsize=1024)
def _xml_element(predicate: Term) -> tuple[str, str]:
    """A predicate's element name, alone and with the declaration of its namespace."""
    iri = predicate[1:-1]
    # Matched backwards, since searching for a suffix takes quadratic time.
    suffix = re.match(f"[{NAME_PART}]*[{NAME_START}]", iri[::-1])
    if suffix is None or predicate in _RDFXML_SYNTAX:
        raise UnsupportedError(
            f"RDF/XML cannot hold the predicate {excerpt(predicate)}; use Turtle"
        )
    namespace, local = iri[: -suffix.end()], iri[-suffix.end() :]
    prefix = _PREFIX_OF.get(namespace, "ns")
    name = f"{prefix}:{local}"
    return name, name if prefix == "rdf" else f"{name} xmlns:{prefix}={xml_attribute(namespace)}"
