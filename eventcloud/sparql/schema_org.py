"""Lets a query match schema.org's terms under both of their spellings, http and https.

schema.org uses the two alike, and its own JSON-LD context gives the first. In a planned pattern,
such an IRI becomes an *either-spelling term*, such as `<https|http://schema.org/name>`, with the
scheme that was written first. No data has one, since no IRI has a bar. Whatever reads quads for a
pattern asks for each spelling and takes a triple once, so variables are bound to the terms as they
are stored.
"""

from collections.abc import Sequence
from itertools import product
from typing import Any

from eventcloud.rdf.prefixes import other_spelling
from eventcloud.rdf.terms import Term

_EITHER_SPELLING = "<http|https://schema.org/", "<https|http://schema.org/"


def both_spellings(term: Term) -> list[Term]:
    """An IRI of schema.org and its other spelling; any other term alone."""
    return [term, other] if (other := other_spelling(term)) else [term]


def either_spelling(iri: Term) -> Term:
    """The either-spelling term for an IRI of schema.org."""
    return _EITHER_SPELLING[iri.startswith("<https")] + iri.partition("schema.org/")[2]


def with_either_spelling(pattern: Sequence[Any]) -> tuple[Any, ...]:
    """The quad pattern with each IRI of schema.org, except its graph, as such a term."""
    terms = (
        either_spelling(each) if each and other_spelling(each) else each for each in pattern[:3]
    )
    return (*terms, pattern[3])


def spelling_mismatch(written: Sequence[Any], stored: Sequence[Any]) -> str:
    """Names the first term in which two spellings of a pattern differ."""
    asked, found = next(pair for pair in zip(written, stored, strict=True) if pair[0] != pair[1])
    return f"it names {asked}, and the data has {found}"


def is_either_spelling(item: object) -> bool:
    return isinstance(item, str) and item.startswith(_EITHER_SPELLING)


def has_either_spelling(pattern: Sequence[Any]) -> bool:
    """Whether the pattern has such a term. With an inferred predicate, inference covers both."""
    s, p, o = pattern[:3]
    return (
        is_either_spelling(p) or is_either_spelling(o) or is_either_spelling(s)
    ) and " " not in (p or "")


def term_spellings(term: Term) -> list[Term]:
    """The stored terms that a term of a planned pattern stands for, the written one first."""
    if not is_either_spelling(term):
        return [term]
    return both_spellings(term[: term.index("|")] + term[term.index(":") :])


def pattern_spellings(pattern: Sequence[Any]) -> list[Any]:
    """The patterns that one stands for, the written one first."""
    if not has_either_spelling(pattern):
        return [pattern]
    return list(
        product(*(term_spellings(each) if is_either_spelling(each) else [each] for each in pattern))
    )
