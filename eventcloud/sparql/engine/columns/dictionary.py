"""Dictionaries, which give each of their terms a small number: its *code*.

Every stored segment has one, and so has every list of terms that the engine makes itself. A code
means nothing outside its dictionary, and code 0 means unbound in all of them. Terms are carried
from one dictionary to another by their text, so no two can ever be taken for each other.

Any method here may raise `WouldBlock`, so the engine calls them through `streams.call`.
"""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from mmh3 import mmh3_x64_128_digest

from eventcloud.rdf.terms import Term
from eventcloud.sparql.blocking import before_blocking
from eventcloud.sparql.engine.columns.arrays import Floats, Ints, Key, group
from eventcloud.sparql.typed import facts_of

_QUICK_TERMS = 2000


class Facts(NamedTuple):
    """Typed columns for some terms: see `sparql.typed`."""

    kinds: Ints
    magnitudes: Floats
    details: Ints

    @classmethod
    def of(cls, terms: Iterable[Term | None]) -> "Facts":
        found = np.fromiter(map(facts_of, terms), "u1,f8,i2")
        return cls(found["f0"].copy(), found["f1"].copy(), found["f2"].copy())

    def take(self, codes: Ints) -> "Facts":
        """Terms past the end of `magnitudes` and `details` share their last items."""
        codes = codes.astype(np.intp, copy=False)
        return Facts(*(column.take(codes, mode="clip") for column in self))  # type: ignore[arg-type]


class Dictionary:
    """Distinct terms, with codes below `size`."""

    size: int

    def texts(self, codes: Ints) -> list[Term | None]:
        raise NotImplementedError

    def facts(self) -> Facts:
        """Those of all its terms, by code."""
        raise NotImplementedError

    def find(self, terms: "TermList") -> Ints:
        """For each code of the list, that term's code here, or else 0."""
        raise NotImplementedError

    def translate(self, codes: Ints, target: "Dictionary") -> Ints:
        """The codes of the same terms in the target, or else 0."""
        if target is self:
            return codes
        if isinstance(target, TermList) and target.size < len(codes):
            table = np.zeros(self.size, np.int32)
            table[self.find(target)] = np.arange(target.size)
            table[0] = 0
            return table.take(codes)
        own_codes, terms = self.listed(codes)
        return target.find(terms).take(own_codes)

    def listed(self, codes: Ints) -> tuple[Ints, "TermList"]:
        """The same terms as codes of a list."""
        of_row, first_rows = group([Key(codes, self.size)], len(codes))
        distinct_codes, terms = encode(self.texts(codes[first_rows]))
        return distinct_codes.take(of_row), terms


class TermList(Dictionary):
    """A dictionary in memory. It never changes."""

    def __init__(self, codes: dict[Term | None, int]) -> None:
        self.codes = codes
        self.terms = list(codes)
        self.size = len(codes)
        self._facts: Facts | None = None

    def texts(self, codes: Ints) -> list[Term | None]:
        return list(map(self.terms.__getitem__, codes.tolist()))

    def facts(self) -> Facts:
        if self._facts is None:
            if self.size > _QUICK_TERMS:
                before_blocking()
            self._facts = Facts.of(self.terms)
        return self._facts

    def find(self, terms: "TermList") -> Ints:
        code_of = self.codes.get
        return np.array([code_of(term, 0) for term in terms.terms], np.int32)

    def listed(self, codes: Ints) -> tuple[Ints, "TermList"]:
        return (codes, self) if self.size <= 2 * len(codes) + 8 else super().listed(codes)

    @cached_property
    def hashes(self) -> Ints:
        """Those of the terms from code 1 on, by which segments find them."""
        return hashes_of(self.terms[1:])


def encode(terms: Iterable[Term | None]) -> tuple[Ints, TermList]:
    """The terms as codes of a new list."""
    known: dict[Term | None, int] = {None: 0}
    code_of = known.setdefault
    return np.array([code_of(term, len(known)) for term in terms], np.int32), TermList(known)


def hashes_of(terms: Iterable[Any]) -> Ints:
    """A 64-bit hash of each term. Segments store them, so this can never change.

    A hash only says where to look: whatever it finds is then compared by its text.
    """
    digests = b"".join(map(mmh3_x64_128_digest, map(str.encode, terms)))
    return np.frombuffer(digests, "<i8")[::2].copy()


NO_TERMS = TermList({None: 0})
