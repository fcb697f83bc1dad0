"""A small graph in memory, with the lookups that SHACL needs of both data and shapes."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from eventcloud.errors import InputError
from eventcloud.rdf.prefixes import COMMON_PREFIXES
from eventcloud.rdf.terms import RDF, RDF_TYPE, Term, Triple

SH = "http://www.w3.org/ns/shacl#"
SUBCLASS_OF = f"<{COMMON_PREFIXES['rdfs']}subClassOf>"
FIRST, _REST, _NIL = (f"<{RDF}{name}>" for name in ("first", "rest", "nil"))

_Links = Mapping[Term, Sequence[Term]]
_NONE: _Links = {}


def sh(name: str) -> Term:
    return f"<{SH}{name}>"


class Graph:
    __slots__ = ("_inverses", "_ontology", "_predicates", "links")

    def __init__(self, triples: Iterable[Triple], ontology: "Graph | None" = None) -> None:
        """The subclasses that the `ontology` states hold here too."""
        self.links: dict[Term, dict[Term, list[Term]]] = {}
        """The objects, by predicate and subject."""
        for s, p, o in dict.fromkeys(triples):
            if p not in self.links:
                self.links[p] = {s: [o]}
            else:
                self.links[p].setdefault(s, []).append(o)
        self._ontology = ontology if ontology and SUBCLASS_OF in ontology.links else None
        self._inverses: dict[Term, dict[Term, list[Term]]] = {}
        self._predicates: dict[Term, list[Term]] = {}

    def objects(self, subject: Term, predicate: Term) -> Sequence[Term]:
        return self.links.get(predicate, _NONE).get(subject, ())

    def subjects(self, predicate: Term, object_: Term) -> Sequence[Term]:
        if predicate not in self._inverses:
            inverse = self._inverses[predicate] = {}
            for subject, objects in self.links.get(predicate, _NONE).items():
                for each in objects:
                    inverse.setdefault(each, []).append(subject)
        return self._inverses[predicate].get(object_, ())

    def predicates(self, subject: Term) -> Sequence[Term]:
        if not self._predicates:
            for predicate, subjects in self.links.items():
                for each in subjects:
                    self._predicates.setdefault(each, []).append(predicate)
        return self._predicates.get(subject, ())

    def instances(self, class_: Term) -> Sequence[Term]:
        """Those of its subclasses too."""
        if not self._ontology and SUBCLASS_OF not in self.links:
            return self.subjects(RDF_TYPE, class_)
        graphs = [self, self._ontology] if self._ontology else [self]
        classes = closure(
            [class_], lambda c: [s for g in graphs for s in g.subjects(SUBCLASS_OF, c)]
        )
        return list({node: None for each in classes for node in self.subjects(RDF_TYPE, each)})

    def members(self, head: Term) -> list[Term]:
        """Those of an RDF list."""
        cells: dict[Term, Term] = {}
        while head != _NIL:
            first, rest = self.objects(head, FIRST), self.objects(head, _REST)
            if len(first) != 1 or len(rest) != 1 or head in cells:
                raise InputError("it must be a list, written ( … )")
            cells[head], head = first[0], rest[0]
        return list(cells.values())


def closure(start: Iterable[Term], step: Callable[[Term], Iterable[Term]]) -> list[Term]:
    """The start, and all that can be reached from it."""
    found = list(seen := dict.fromkeys(start))
    for node in found:
        for each in step(node):
            if each not in seen:
                seen[each] = None
                found.append(each)
    return found
