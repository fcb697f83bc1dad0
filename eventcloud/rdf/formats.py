"""The RDF formats, and how one is told from a name, a file's extension or its first lines."""

import re
from enum import Enum
from functools import lru_cache
from pathlib import PurePath

from eventcloud.errors import UnsupportedError
from eventcloud.rdf.faults import excerpt


class Format(Enum):
    """An RDF syntax. The value is its name in messages."""

    TURTLE = "Turtle"
    TRIG = "TriG"
    NTRIPLES = "N-Triples"
    NQUADS = "N-Quads"
    JSONLD = "JSON-LD"
    RDFXML = "RDF/XML"


_ALIASES = {
    Format.TURTLE: "text/turtle turtle ttl turtle2 longturtle n3 application/x-turtle text/n3",
    Format.TRIG: "application/trig trig application/x-trig",
    Format.NTRIPLES: "application/n-triples ntriples n-triples nt nt11",
    Format.NQUADS: "application/n-quads nquads n-quads nq text/x-nquads text/nquads",
    Format.JSONLD: "application/ld+json jsonld json-ld json application/json",
    Format.RDFXML: "application/rdf+xml rdfxml rdf/xml rdf-xml xml rdf owl rdfs pretty-xml "
    "application/xml text/xml",
}
MEDIA_TYPES = {format: aliases.split()[0] for format, aliases in _ALIASES.items()}
_BY_ALIAS = {alias: format for format, aliases in _ALIASES.items() for alias in aliases.split()}
_VAGUE_EXTENSIONS = {"rdf", "owl", "rdfs"}  # these hold Turtle about as often as XML

_OPENINGS = {
    Format.JSONLD: r'\s*(?:\{\s*"|\[\s*(?:[{\["]|\]\s*\Z))',
    Format.RDFXML: r"\s*<(?:[?!]|rdf:RDF|[\w:.-]+\s+[\w:.-]+\s*=)",
    Format.TRIG: r"(?:\s|#.*)*+(?i:@?prefix\s|@?base\s)",
}
_NOT_RDF = {
    "an HTML page": r"(?is)\s*(?:<\?xml.*?>\s*)?(?:<!--.*?-->\s*)*+<(?:!doctype\s+html|html\b)",
    "a Git LFS pointer": r"version https://git-lfs",
    "a SPARQL query": r"(?i)(?:\s|#.*|prefix\s.*)*+(?:select|ask|construct|describe)\s",
    "a file's name": r"[^\s<>\"{}]+\.(?:ttl|trig|n[tq3]|json|jsonld|rdf|xml|owl|gz)\s*\Z",
    "a CSV or TSV table": r"(?!\s|[<@#{\[(]|[\w-]*:|(?i:prefix|base|graph)\s)[^\n<>]*[,;\t]",
}
_ADVICE = {
    "a file's name": "; in Python, give a file as a Path",
    "a CSV or TSV table": "; `publish --template` (template=) reads those",
}


@lru_cache(maxsize=32)  # it is on the path of every publication
def format_named(name: str) -> Format:
    """The format for a usual name, an extension, or a media type with any parameters."""
    alias = name.partition(";")[0].strip().lower().removeprefix(".").removesuffix(".gz")
    if alias not in _BY_ALIAS:
        raise UnsupportedError(
            f"'{excerpt(name)}' is not a known RDF format; "
            "use turtle, trig, ntriples, nquads, jsonld or rdfxml"
        )
    return _BY_ALIAS[alias]


def format_of_file(name: str) -> Format | None:
    """The format that a file's extension shows, if it shows one."""
    extension = PurePath(name.lower().removesuffix(".gz")).suffix[1:]
    return None if extension in _VAGUE_EXTENSIONS else _BY_ALIAS.get(extension)


def format_of_text(head: str) -> Format | None:
    """The format that a text's start shows.

    None for a bare statement, as N-Quads and Turtle have.
    """
    return next((format for format, opening in _OPENINGS.items() if re.match(opening, head)), None)


def mistaken_for_rdf(head: str) -> str | None:
    """Says what a text that could not be read seems to be instead."""
    for kind, opening in _NOT_RDF.items():
        if re.match(opening, head):
            return f"this looks like {kind}, not RDF{_ADVICE.get(kind, '')}"
    return None
