"""Converts between our terms and rdflib's. Only this module imports rdflib, which is slow to load.

rdflib's `Literal` rewrites some lexical forms even when told not to normalise, and logs a traceback
for an ill-typed one. So literals are assembled here from its slots and its table of converters.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from rdflib import BNode, ConjunctiveGraph, Dataset, Graph, Literal, URIRef, Variable
from rdflib.graph import DATASET_DEFAULT_GRAPH_ID
from rdflib.query import Result
from rdflib.term import Identifier, _check_well_formed_types, _toPythonMapping

from eventcloud.errors import InputError
from eventcloud.rdf import terms
from eventcloud.rdf.faults import excerpt
from eventcloud.rdf.grammar import BOOLEANS, is_blank_label
from eventcloud.rdf.prefixes import COMMON_PREFIXES
from eventcloud.rdf.terms import DEFAULT_GRAPH, XSD, XSD_STRING, Quad, Term
from eventcloud.rdf.validation import checked_iri, checked_literal

_XSD_BOOLEAN = XSD + "boolean"
_datatype = lru_cache(maxsize=256)(URIRef)


def to_rdflib(term: Term) -> Identifier:
    if terms.is_iri(term):
        return str.__new__(URIRef, term[1:-1])
    if terms.is_literal(term):
        return _literal(*terms.split_literal(term))
    return BNode(term[2:]) if term else DATASET_DEFAULT_GRAPH_ID


def from_rdflib(node: object) -> Term:
    """The term for an rdflib node. rdflib's name for the default graph gives `DEFAULT_GRAPH`."""
    term = _term(node)
    return DEFAULT_GRAPH if node == DATASET_DEFAULT_GRAPH_ID else term


def graph_from_rdflib(graph: object) -> Term:
    """A graph's name, given as a node or a Graph. None or an unnamed Graph is the default."""
    if isinstance(graph, Graph):
        graph = graph.identifier if isinstance(graph.identifier, URIRef) else None
    name = DEFAULT_GRAPH if graph is None else from_rdflib(graph)
    if terms.is_literal(name):
        raise InputError(f"the literal {excerpt(name)} cannot name a graph")
    return name


def quads_from(data: Graph | Iterable[Sequence[object]]) -> Iterator[Quad]:
    """The quads of a Graph, a Dataset, or rdflib triples or quads."""
    if isinstance(data, ConjunctiveGraph):
        # A ConjunctiveGraph's default graph goes by a blank node of its own.
        default = None if isinstance(data, Dataset) else data.default_context.identifier
        for graph in data.store.contexts():
            name = graph.identifier if isinstance(graph, Graph) else graph
            is_default = name == default and isinstance(name, BNode)
            yield from _in_graph(Graph(data.store, name), None if is_default else name)
    elif isinstance(data, Graph):
        yield from _in_graph(data, data)
    else:
        for statement in data:
            if not isinstance(statement, tuple | list) or len(statement) not in (3, 4):
                raise InputError(f"{excerpt(repr(statement))} is not a triple or a quad")
            yield from _in_graph([statement[:3]], statement[3] if len(statement) == 4 else None)


def to_result(form: str, variables: Sequence[str], rows: Iterable[Sequence[Term | None]]) -> Result:
    """A query's rows as the `Result` that rdflib's own `query` would return."""
    result = Result(form.upper())
    if form == "ask":
        result.askAnswer = next(iter(rows), None) is not None
    elif form == "select":
        result.vars, result.bindings = list(map(Variable, variables)), solutions_in(variables, rows)
    else:
        graph = result.graph = Graph()
        for prefix, namespace in COMMON_PREFIXES.items():
            graph.bind(prefix, namespace)
        for row in rows:
            subject, predicate, object_ = (to_rdflib(term) for term in row if term)
            graph.add((subject, predicate, object_))
    return result


def solutions_in(variables: Sequence[str], rows: Iterable[Sequence[Term | None]]) -> list[Any]:
    names = list(map(Variable, variables))
    return [
        {name: to_rdflib(term) for name, term in zip(names, row, strict=True) if term}
        for row in rows
    ]


def _literal(lexical: str, datatype: str, language: str) -> Literal:
    node = str.__new__(Literal, lexical)
    node._language = language or None
    if language or datatype == XSD_STRING:
        node._datatype, node._value, node._ill_typed = None, lexical, None
    else:
        node._datatype = _datatype(datatype)
        node._value, node._ill_typed = _value(lexical, node._datatype)
    return node


def _value(lexical: str, datatype: URIRef) -> tuple[Any, bool | None]:
    """A literal's Python value, and whether it is ill-typed (None for an unknown datatype)."""
    if datatype not in _toPythonMapping:
        return None, None
    if str(datatype) == _XSD_BOOLEAN:  # rdflib takes any other word for false
        return BOOLEANS.get(lexical), lexical not in BOOLEANS
    try:
        value = (_toPythonMapping[datatype] or str)(lexical)
    except Exception:  # anyone can register a converter, and each fails in its own way
        return None, True
    in_range = _check_well_formed_types.get(datatype)
    return value, not in_range(lexical, value) if in_range else value is None


def _term(node: object) -> Term:
    if isinstance(node, URIRef):
        return checked_iri(str(node))
    if isinstance(node, Literal):
        return checked_literal(str(node), str(node.datatype or XSD_STRING), node.language or "")
    if isinstance(node, BNode):
        if is_blank_label(node):
            return terms.blank(node)
        digest = hashlib.blake2b(node.encode(errors="surrogatepass"), digest_size=16)
        return terms.blank(f"h{digest.hexdigest()}")
    raise InputError(
        f"{excerpt(repr(node))} is not an RDF term; use rdflib's URIRef, Literal or BNode"
    )


def _in_graph(triples: Iterable[Sequence[object]], graph: object) -> Iterator[Quad]:
    name = graph_from_rdflib(graph)
    for triple in triples:
        subject, predicate, object_ = map(_term, triple)
        if terms.is_literal(subject):
            raise InputError(f"the literal {excerpt(subject)} cannot be a subject")
        if not terms.is_iri(predicate):
            raise InputError(f"a predicate must be an IRI, not {excerpt(predicate)}")
        yield subject, predicate, object_, name
