"""The shared vocabulary, and which terms may stand for which by its links."""

from collections import deque
from collections.abc import Collection
from typing import Literal

from eventcloud.rdf.terms import Quad, Term
from eventcloud.sparql.schema_org import both_spellings, is_either_spelling, term_spellings
from eventcloud.sparql.steps import Evaluation, Scan

VOCABULARY = "<urn:eventcloud:vocabulary>"

Kind = Literal["class", "property", "individual"]

_RDFS, _OWL = "http://www.w3.org/2000/01/rdf-schema#", "http://www.w3.org/2002/07/owl#"
_MEANINGS: dict[Term, tuple[tuple[Kind, ...], bool]] = {
    f"<{_RDFS}subClassOf>": (("class",), False),
    f"<{_RDFS}subPropertyOf>": (("property",), False),
    f"<{_OWL}equivalentClass>": (("class",), True),
    f"<{_OWL}equivalentProperty>": (("property",), True),
    f"<{_OWL}sameAs>": (("class", "property", "individual"), True),
}
"""For each link, the kinds of term that it relates, and whether it goes both ways."""

_ALL_LINKS = Scan([(None, link, None, VOCABULARY) for link in _MEANINGS])
_MOST_REMEMBERED_TERMS = 500_000


class VocabularyLinks:
    """The vocabulary's links, indexed, with a cache of their transitive closures."""

    def __init__(self, quads: list[Quad]) -> None:
        self.quads = quads
        self._below: dict[tuple[Kind, Term], list[Term]] = {}
        self._closures: dict[tuple[Kind, Term], dict[Term, None]] = {}
        self._remembered = 0
        for s, link, o, _ in quads:
            kinds, is_mutual = _MEANINGS[link]
            for kind in kinds if o[0] != '"' else ():
                for lower, upper in [(s, o), (o, s)] if is_mutual else [(s, o)]:
                    self._below.setdefault((kind, upper), []).extend(both_spellings(lower))

    def standing_for(self, kind: Kind, term: Term) -> Collection[Term]:
        """The term, and each one from which a chain of links leads to it."""
        if (kind, term) not in self._below and not is_either_spelling(term):
            return (term,)
        if (kind, term) not in self._closures:
            if self._remembered > _MOST_REMEMBERED_TERMS:
                self._closures, self._remembered = {}, 0
            closure = self._closures[kind, term] = self._walk(kind, term)
            self._remembered += len(closure)
        return self._closures[kind, term]

    def _walk(self, kind: Kind, term: Term) -> dict[Term, None]:
        pending = term_spellings(term)
        reached = dict.fromkeys(pending)
        while pending:
            for other in self._below.get((kind, pending.pop()), ()):
                if other not in reached:
                    reached[other] = None
                    pending.append(other)
        return reached


_recent: deque[VocabularyLinks] = deque(maxlen=3)
"""Only saves indexing the same quads for each event. Whose they are is decided by the scan."""


def read_links() -> Evaluation[VocabularyLinks]:
    """Scans the vocabulary graph. While it is unchanged, the same index is returned."""
    page = yield _ALL_LINKS
    quads = page.quads
    while rest := _ALL_LINKS.after(page):
        page = yield rest
        quads = quads + page.quads
    for links in _recent:
        if links.quads is quads:
            return links
    links = next((each for each in _recent if each.quads == quads), None) or VocabularyLinks(quads)
    if links.quads is quads:
        _recent.appendleft(links)
    links.quads = quads
    return links
