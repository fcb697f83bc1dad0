"""Turns what programs hand to a proxy into terms and quads. rdflib is imported only if needed."""

from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any, TypeAlias

from eventcloud.errors import InputError
from eventcloud.limits import Limits
from eventcloud.proxies.connection.arguments import check_reading
from eventcloud.rdf.reading import Document, ReadingOptions
from eventcloud.rdf.terms import Pattern, Quad, Term, Triple
from eventcloud.rdf.user_terms import Position, parse_term

if TYPE_CHECKING:
    from rdflib.term import Node

RdflibTriple: TypeAlias = tuple["Node", "Node", "Node"]
RdflibQuad: TypeAlias = tuple["Node", "Node", "Node", "Node"]

Data: TypeAlias = str | bytes | PathLike[str] | Iterable[Any]
"""RDF text, a file, an rdflib Graph or Dataset, or rdflib triples or quads."""

TermLike: TypeAlias = Any
"""An rdflib term, or a plain string written as on the command line."""

Contexts: TypeAlias = Mapping[str, Any]
"""The argument `contexts`: local files or dicts that stand for remote JSON-LD contexts, by URL.

The argument `context` is another thing, a party's units and terms: see `contexts.declaration`.
"""


def term_of(value: TermLike, position: Position) -> Term | None:
    """A term in N-Triples syntax, as the rest of the client handles it. None stays None."""
    if value is None:
        return None
    if type(value) is str:
        return parse_term(value, position)
    from eventcloud.rdf.interop import from_rdflib, graph_from_rdflib

    return graph_from_rdflib(value) if position == "graph" else from_rdflib(value)


def pattern_of(subject: TermLike, predicate: TermLike, obj: TermLike, graph: TermLike) -> Pattern:
    return (
        term_of(subject, "subject"),
        term_of(predicate, "predicate"),
        term_of(obj, "object"),
        term_of(graph, "graph"),
    )


def triple_pattern(subject: TermLike, predicate: TermLike, obj: TermLike) -> Pattern:
    """A pattern for any graph. The three terms may also come as one tuple, in `subject`."""
    if type(subject) is tuple and len(subject) == 3 and predicate is obj is None:
        subject, predicate, obj = subject
    return pattern_of(subject, predicate, obj, None)


def rdflib_triple(triple: Triple) -> RdflibTriple:
    from eventcloud.rdf.interop import to_rdflib as node

    return node(triple[0]), node(triple[1]), node(triple[2])


def rdflib_quads(quads: Iterable[Quad]) -> list[RdflibQuad]:
    from eventcloud.rdf.interop import to_rdflib as node

    return [(node(s), node(p), node(o), node(g)) for s, p, o, g in quads]


def in_graph(quads: Iterable[Quad], graph: Term | None) -> Iterable[Quad]:
    """The same quads, with those of the default graph moved to `graph`."""
    if not graph:
        return quads
    return ((s, p, o, own or graph) for s, p, o, own in quads)


def reader_of(
    data: Data,
    format: str | None,
    graph: Term | None,
    base: str | None,
    contexts: Contexts | None,
    encode_iris: bool,
    limits: Limits,
) -> Callable[[], Iterable[Quad]]:
    """Turns `Data` into a function that gives its quads, the same each time it is called.

    Call this in the caller's thread, not on the loop: iterating the data may itself use the cloud.
    """
    check_reading(format, base, contexts, encode_iris)
    options = ReadingOptions(
        format=format, base=base, contexts=contexts, encode_iris=encode_iris, limits=limits
    )
    if isinstance(data, str | bytes):
        document = Document.from_bytes(data, **options)
    elif isinstance(data, PathLike):
        document = Document.from_path(data, **options)
    elif hasattr(data, "read"):
        text = data.read()
        document = Document.from_bytes(text, name=str(getattr(data, "name", "file")), **options)
    else:
        quads = _from_rdflib(data, graph)
        return lambda: in_graph(quads, graph)
    return lambda: in_graph(document.quads(), graph)


def _from_rdflib(data: Iterable[Any], graph: Term | None) -> list[Quad]:
    from rdflib import Graph

    from eventcloud.rdf.interop import quads_from

    if not isinstance(data, Iterable):
        raise InputError(f"expected RDF text, a path, a Graph or quads, not {type(data).__name__}")
    if graph is not None and isinstance(data, Graph) and not data.context_aware:
        data = iter(data)  # the graph that was asked for wins over the Graph's own name
    return list(quads_from(data))
