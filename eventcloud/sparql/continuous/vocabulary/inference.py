"""Inferred predicates, through which an ordinary plan follows the vocabulary.

`?x a ex:Sensor` is planned as `?x <…type c> ex:Sensor`. No data has that predicate, since no IRI
has a space. It holds wherever the data says the same in terms that stand for these, such as a
subclass of ex:Sensor. Its triples are a set, so many chains of links give one solution; and
variables bind to the data's own terms.

The marks after the space say which ends are inferred too: `s` and `o` as individuals, `c` the
object as a class. An event is given its inferred triples before it is matched, and a scan for an
inferred predicate is turned into scans of the data.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from itertools import product
from math import prod
from typing import Any, TypeVar

from eventcloud.errors import QueryError
from eventcloud.rdf.terms import Pattern, Quad, Term, Triple
from eventcloud.sparql.continuous.fast_path import Pairs
from eventcloud.sparql.continuous.vocabulary.links import VocabularyLinks, read_links
from eventcloud.sparql.engine.rows import pattern_picker
from eventcloud.sparql.steps import Evaluation, Page, Pause, Scan, intercepting_scans

_Result = TypeVar("_Result")
_Terms = Collection[Term] | None
"""Any of these, or with None any at all."""

_MOST_SPELLINGS = 64
_QUADS_PER_PAUSE = 5000


def inferred_predicate(predicate: Term, marks: str = "") -> Term:
    """The predicate that holds wherever this one, or one that stands for it, does."""
    return f"{predicate[:-1]} {marks}>"


def is_inferred(predicate: Term | None) -> bool:
    return predicate is not None and " " in predicate


@lru_cache(maxsize=4096)
def _parts(predicate: Term) -> tuple[Term, str]:
    start, _, marks = predicate[:-1].partition(" ")
    return f"{start}>", marks


def _admitted(pattern: Pattern, links: VocabularyLinks) -> tuple[_Terms, Collection[Term], _Terms]:
    """The subjects, predicates and objects of the data that an inferred pattern matches."""
    s, p, o, _ = pattern
    predicate, marks = _parts(p or "")
    subjects: _Terms = None
    objects: _Terms = None
    if s is not None:
        subjects = links.standing_for("individual", s) if "s" in marks else (s,)
    if o is not None and "c" in marks:
        objects = links.standing_for("class", o)
    elif o is not None:
        objects = links.standing_for("individual", o) if "o" in marks else (o,)
    return subjects, links.standing_for("property", predicate), objects


def inferred_pairs(pairs: Pairs, patterns: Sequence[Pattern], links: VocabularyLinks) -> Pairs:
    """The inferred triples that an event gives these patterns, as `Pairs`."""
    found: dict[Term, dict[tuple[Term, Term], None]] = {}
    for pattern in patterns:
        subjects, predicates, objects = _admitted(pattern, links)
        subject, name, value, _ = pattern
        for predicate in predicates if len(predicates) < len(pairs) else pairs:
            for s, o in pairs.get(predicate, ()) if predicate in predicates else ():
                if (subjects is None or s in subjects) and (objects is None or o in objects):
                    found.setdefault(name or "", {})[subject or s, value or o] = None
    return {name: list(some) for name, some in found.items()}


def inferred_triples(
    triples: list[Triple], patterns: Sequence[Pattern], links: VocabularyLinks
) -> list[Triple]:
    pairs: Pairs = {}
    for s, p, o in triples:
        pairs.setdefault(p, []).append((s, o))
    inferred = inferred_pairs(pairs, patterns, links)
    return [(s, p, o) for p, some in inferred.items() for s, o in some]


def premises_of(
    triples: list[Triple], patterns: Sequence[Pattern], links: VocabularyLinks
) -> list[Triple]:
    """Those of the triples from which these patterns' inferred triples follow."""
    return [
        (s, p, o)
        for subjects, predicates, objects in (_admitted(pattern, links) for pattern in patterns)
        for s, p, o in triples
        if p in predicates and s in (subjects or (s,)) and o in (objects or (o,))
    ]


def with_inferred_scans(
    evaluation: Evaluation[_Result], links: VocabularyLinks | None = None
) -> Evaluation[_Result]:
    """The evaluation, with its scans for inferred predicates turned into scans of the data."""

    def answer(scan: Scan) -> Evaluation[Page]:
        nonlocal links
        if not any(is_inferred(pattern[1]) for pattern in scan.patterns):
            return (yield scan)  # type: ignore[no-any-return]
        links = links or (yield from read_links())
        return (yield from _answer(scan, links))

    return intercepting_scans(evaluation, answer)


def _answer(scan: Scan, links: VocabularyLinks) -> Evaluation[Page]:
    askers: dict[tuple[bool, ...], dict[Any, list[Pattern]]] = {}
    for pattern in scan.patterns:
        for spelling in _spellings(pattern, links):
            shape = tuple([term is not None for term in spelling])
            askers.setdefault(shape, {}).setdefault(spelling, []).append(pattern)
    found: dict[Quad, None] = {}
    for by_spelling in askers.values():
        spelling_of = pattern_picker(next(iter(by_spelling)))
        rest: Scan | None = Scan(list(by_spelling), scan.view)
        while rest:
            page: Page = yield rest
            work = 0
            for quad in page.quads:
                for pattern in by_spelling[spelling_of((*quad, None))]:
                    for each in _as_asked(quad, pattern, links):
                        found[each] = None
                        work += 1
                if (work := work + 1) > _QUADS_PER_PAUSE:
                    work = 0
                    yield Pause()
            rest = rest.after(page)
    return Page(list(found))


def _spellings(pattern: Pattern, links: VocabularyLinks) -> Iterator[tuple[Term | None, ...]]:
    """Patterns for the data. With many objects to try, it is quicker to read the subject's."""
    if not is_inferred(pattern[1]):
        return iter([pattern])
    subjects, predicates, objects = _admitted(pattern, links)
    if subjects and objects and len(objects) > 1:
        objects = None
    choices: list[Collection[Term | None]] = [subjects or [None], predicates, objects or [None]]
    if prod(map(len, choices)) > _MOST_SPELLINGS * (1 + len(links.quads)):
        raise QueryError("the vocabulary gives one of its patterns too many spellings")
    return product(*choices, [pattern[3]])


def _as_asked(quad: Quad, pattern: Pattern, links: VocabularyLinks) -> Iterator[Quad]:
    """The inferred quads that a stored quad gives the pattern.

    An unbound end that is inferred takes every name of its term, so that a join can pick the
    event's.
    """
    if not is_inferred(pattern[1]):
        yield quad
        return
    s, p, o, _ = pattern
    marks, objects = _parts(p or "")[1], _admitted(pattern, links)[2]
    if objects is None or quad[2] in objects:
        starts = links.standing_for("individual", quad[0]) if "s" in marks and not s else None
        ends = links.standing_for("individual", quad[2]) if "o" in marks and not o else None
        for start, end in product(starts or [s or quad[0]], ends or [o or quad[2]]):
            yield start, p or "", end, quad[3]
