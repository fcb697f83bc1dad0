"""The grammar of triples, in patterns (with property paths) and in templates (without)."""

from typing import Any

from eventcloud.limits import Limits
from eventcloud.rdf.terms import DEFAULT_GRAPH, RDF, RDF_TYPE, Quad, Term, blank, iri
from eventcloud.sparql.syntax.terms import TermParser
from eventcloud.sparql.syntax.tree import Path, TriplePattern

_FIRST, _REST, _NIL = (iri(RDF + name) for name in ("first", "rest", "nil"))


class TriplesParser(TermParser):
    """Adds triples, with their abbreviations, lists and property paths, to the parser."""

    def __init__(self, text: str, name: str, base: str | None, limits: Limits) -> None:
        super().__init__(text, name, base, limits)
        self.label_scope = 0
        """The basic graph pattern or the INSERT DATA being read; 0 if labels are free to recur."""
        self.label_scopes: dict[str, int] = {}
        self._in_template = False

    def template_triples(self, graph: Term = DEFAULT_GRAPH) -> list[Quad]:
        """Triples up to a closing brace or a GRAPH. Their blank nodes stay blank nodes."""
        triples: list[Any] = []
        self._in_template = True
        while self.key not in ("}", "GRAPH"):
            self.same_subject(triples)
            if not self.accept("."):
                break
        self._in_template = False
        return [(s, p, o, graph) for s, p, o in triples]

    def same_subject(self, triples: list[TriplePattern]) -> None:
        """Reads a subject with all its predicates and objects, and appends the triples."""
        count = len(triples)
        subject = self._node(triples, "a subject")
        if len(triples) == count or self._at_verb():
            self._properties(subject, triples)

    def _properties(self, subject: str, triples: list[TriplePattern]) -> None:
        while True:
            verb = self._verb()
            while True:
                triples.append((subject, verb, self._node(triples, "an object")))
                if not self.accept(","):
                    break
            if self.token != ";":
                return
            while self.accept(";"):
                pass
            if not self._at_verb():
                return

    def _node(self, triples: list[TriplePattern], wanted: str) -> str:
        if self.at_variable():
            return self.variable()
        if self.token == "[":
            self.open("[")
            node = self._anonymous()
            if self.token != "]":
                self._properties(node, triples)
            self.close("]")
            return node
        if self.token == "(":
            return self._collection(triples)
        if self.token.startswith("_:"):
            scope = self.label_scope
            if scope and self.label_scopes.setdefault(self.token, scope) != scope:
                self.fail(f"{self.token} is already used in another pattern or operation")
            return self._blank(self.advance()[2:])
        return self.constant(wanted)

    def _collection(self, triples: list[TriplePattern]) -> str:
        self.open("(")
        head = cell = _NIL if self.token == ")" else self._anonymous()
        while cell != _NIL:
            triples.append((cell, _FIRST, self._node(triples, "a list item or ')'")))
            rest = _NIL if self.token == ")" else self._anonymous()
            triples.append((cell, _REST, rest))
            cell = rest
        self.close(")")
        return head

    def _anonymous(self) -> str:
        return self._blank(f"-{next(self.fresh_numbers)}")  # no written label starts with a dash

    def _blank(self, label: str) -> str:
        return blank(label) if self._in_template else "?" + blank(label)

    def _at_verb(self) -> bool:
        return self.token in ("a", "^", "!", "(") or self.at_variable() or self.at_iri()

    def _verb(self) -> Path:
        if self.at_variable():
            return self.variable()
        return self._predicate() if self._in_template else self._path()

    def _predicate(self) -> Term:
        if self.token == "a":
            self.advance()
            return RDF_TYPE
        if not self.at_iri():
            self.unexpected("a predicate")
        return self.iri()

    def _path(self) -> Path:
        options = []
        while True:
            steps = [self._path_step()]
            while self.accept("/"):
                steps.append(self._path_step())
            options.append(steps[0] if len(steps) == 1 else ("/", *steps))
            if not self.accept("|"):
                return options[0] if len(options) == 1 else ("|", *options)

    def _path_step(self) -> Path:
        inverse = self.accept("^")
        if self.token == "(":
            self.open("(")
            path = self._path()
            self.close(")")
        else:
            path = self._negated_set() if self.accept("!") else self._predicate()
        if self.token in ("*", "+", "?"):
            path = (self.advance(), path)
        return ("^", path) if inverse else path

    def _negated_set(self) -> Path:
        forward: list[Term] = []
        backward: list[Term] = []
        bracketed = self.accept("(")
        has_more = not (bracketed and self.token == ")")
        while has_more:
            (backward if self.accept("^") else forward).append(self._predicate())
            has_more = bracketed and self.accept("|")
        if bracketed:
            self.expect(")")
        if not backward:
            return ("!", *forward)
        inverse = ("^", ("!", *backward))
        return ("|", ("!", *forward), inverse) if forward else inverse
