"""Prefixes that need no declaration in a query or on the command line.

Stored subscriptions rely on them: add to this table, but never change or remove an entry.
"""

import re

from eventcloud.rdf.terms import RDF, XSD, Term, is_literal, split_literal

COMMON_PREFIXES = {
    "bot": "https://w3id.org/bot#",
    "brick": "https://brickschema.org/schema/Brick#",
    "dcterms": "http://purl.org/dc/terms/",
    "ec": "urn:eventcloud:",
    "foaf": "http://xmlns.com/foaf/0.1/",
    "geo": "http://www.opengis.net/ont/geosparql#",
    "geof": "http://www.opengis.net/def/function/geosparql/",
    "math": "http://www.w3.org/2005/xpath-functions/math#",
    "ngsi-ld": "https://uri.etsi.org/ngsi-ld/",
    "om": "http://www.ontology-of-units-of-measure.org/resource/om-2/",
    "owl": "http://www.w3.org/2002/07/owl#",
    "prov": "http://www.w3.org/ns/prov#",
    "qudt": "http://qudt.org/schema/qudt/",
    "rdf": RDF,
    "rdfs": "http://www.w3.org/2000/01/rdf-schema#",
    "saref": "https://saref.etsi.org/core/",
    "schema": "https://schema.org/",
    "skos": "http://www.w3.org/2004/02/skos/core#",
    "sosa": "http://www.w3.org/ns/sosa/",
    "ssn": "http://www.w3.org/ns/ssn/",
    "time": "http://www.w3.org/2006/time#",
    "unit": "http://qudt.org/vocab/unit/",
    "uom": "http://www.opengis.net/def/uom/OGC/1.0/",
    "xsd": XSD,
}

_PREFIXES = dict(zip(COMMON_PREFIXES.values(), COMMON_PREFIXES, strict=True))
_LAST_IRI = re.compile(r"<([^<>]*[/#])([A-Za-z][\w-]*)>\Z")  # a whole term, or its datatype
_BARE = {
    f"{XSD}integer": re.compile(r"[+-]?[0-9]+"),
    f"{XSD}decimal": re.compile(r"[+-]?[0-9]*\.[0-9]+"),
    f"{XSD}boolean": re.compile(r"true|false"),
}
_HTTP, _HTTPS = "<http://schema.org/", "<https://schema.org/"


def other_spelling(term: Term) -> Term | None:
    """A schema.org IRI with http and https swapped. None for any other term.

    schema.org uses the two alike, and its own JSON-LD context gives http.
    """
    if term.startswith(_HTTP):
        return _HTTPS + term.removeprefix(_HTTP)
    return _HTTP + term.removeprefix(_HTTPS) if term.startswith(_HTTPS) else None


def show_term(term: Term | None) -> str:
    """A term in the shortest form that can be typed back in, with the common prefixes."""
    if term is None:
        return ""
    if is_literal(term) and term.endswith(">"):
        lexical, datatype, _ = split_literal(term)
        if datatype in _BARE and _BARE[datatype].fullmatch(lexical):
            return lexical
    return _LAST_IRI.sub(_prefixed, term)


def _prefixed(iri: re.Match[str]) -> str:
    return f"{_PREFIXES[iri[1]]}:{iri[2]}" if iri[1] in _PREFIXES else iri[0]
