"""Expanded JSON-LD, in which no name depends on a context, and the quads that it states."""

from dataclasses import dataclass, field
from functools import lru_cache
from itertools import count
from typing import TypeAlias

from eventcloud.errors import InputError
from eventcloud.rdf.faults import BASE_OPTION, ENCODING_ADVICE, Fault, excerpt
from eventcloud.rdf.iris import SCHEME, percent_encoded
from eventcloud.rdf.readers.jsonld.syntax import LIKE_A_KEYWORD
from eventcloud.rdf.terms import RDF, RDF_TYPE, Quad, Term
from eventcloud.rdf.validation import checked_iri, require_unicode

_FIRST, _REST, _NIL = (f"<{RDF}{name}>" for name in ("first", "rest", "nil"))

Item: TypeAlias = "Node | Term | list[Item]"
"""A node, a literal or an RDF list."""


@dataclass(slots=True)
class Node:
    """An expanded node object. Without an `id`, it is a fresh blank node."""

    id: str | None = None
    types: list[str] = field(default_factory=list)
    links: list[tuple[str, Item, bool]] = field(default_factory=list)
    """Each property with one value, and whether it points from that value to this node."""
    graph: "list[Node] | None" = None
    included: "list[Node]" = field(default_factory=list)

    @property
    def is_only_a_graph(self) -> bool:
        return self.graph is not None and not (self.types or self.links or self.included)


class QuadWriter:
    """Turns expanded nodes into quads, checking their IRIs and naming their blank nodes."""

    def __init__(self, encode_iris: bool) -> None:
        self._encode_iris = encode_iris
        self._blanks = count()
        self.iri = lru_cache(1024)(self._iri)

    def name(self, id_: str | None) -> Term:
        """The term for a node's id, which is a fresh blank node for None."""
        if id_ is None:
            return f"_:{next(self._blanks)}"
        if id_.startswith("_:"):
            require_unicode(id_)
            return f"_:named{id_}"
        return self.iri(id_)

    def write(self, nodes: list[Node], graph: Term, quads: list[Quad]) -> None:
        """Appends the quads of these nodes, and of all that is nested in them, to `quads`."""
        for node in nodes:
            if node.types or node.links or node.graph or node.included:
                self._describe(self.name(node.id), node, graph, quads)

    def _describe(self, subject: Term, node: Node, graph: Term, quads: list[Quad]) -> None:
        for type_ in node.types:
            quads.append((subject, RDF_TYPE, self.name(type_), graph))
        for property_, item, is_reverse in node.links:
            predicate, object_ = self.iri(property_), self._term(item)
            start, end = (object_, subject) if is_reverse else (subject, object_)
            quads.append((start, predicate, end, graph))
            if not isinstance(item, str):
                self._follow(object_, item, graph, quads)
        if node.graph:
            self.write(node.graph, subject, quads)
        if node.included:
            self.write(node.included, graph, quads)

    def _term(self, item: Item) -> Term:
        if isinstance(item, str):
            return item
        if isinstance(item, Node):
            return self.name(item.id)
        return self.name(None) if item else _NIL

    def _follow(self, term: Term, item: Item, graph: Term, quads: list[Quad]) -> None:
        if isinstance(item, Node):
            self._describe(term, item, graph, quads)
        elif isinstance(item, list):
            for place, member in enumerate(item, 1):
                quads.append((term, _FIRST, first := self._term(member), graph))
                self._follow(first, member, graph, quads)
                rest = self.name(None) if place < len(item) else _NIL
                quads.append((term, _REST, rest, graph))
                term = rest

    def _iri(self, text: str) -> Term:
        if LIKE_A_KEYWORD.fullmatch(text):
            raise Fault(f'"{excerpt(text)}" is not an IRI, so it would be dropped')
        if text.startswith("_:"):
            raise Fault(f"<{excerpt(text)}> is not a valid IRI: it is a blank node")
        if not SCHEME.match(text):
            raise Fault(
                f"<{excerpt(text)}> is a relative IRI, so its data would be dropped; "
                f"give a base with {BASE_OPTION}, or define it in the @context"
            )
        try:
            return checked_iri(percent_encoded(text) if self._encode_iris else text)
        except InputError as error:
            can_be_encoded = not self._encode_iris and percent_encoded(text) != text
            raise Fault(f"{error}{ENCODING_ADVICE if can_be_encoded else ''}") from None
