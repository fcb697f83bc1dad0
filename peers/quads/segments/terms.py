"""A segment's dictionary of terms, read part by part as it is needed.

A term is found by its hash, and then compared by its text. If that differs, two terms share the
hash, and a binary search through the text decides.
"""

from bisect import bisect_left, bisect_right
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from eventcloud.peers.quads.segments.cache import Cache, Worth, text_size_of
from eventcloud.peers.quads.segments.parts import BLOCK_TERMS, Loader
from eventcloud.peers.quads.segments.summary import Summary
from eventcloud.rdf.terms import Term
from eventcloud.sparql.blocking import before_blocking
from eventcloud.sparql.engine.columns.arrays import NO_INTS, Ints, Mask
from eventcloud.sparql.engine.columns.dictionary import Dictionary, Facts, TermList
from eventcloud.sparql.typed import Kind

QUICK_ITEMS = 20_000
"""Deriving something from more rows or terms than this is left to a thread."""
_QUICK_BLOCKS, _FEW_TERMS = 8, 64
ages = count()


def before_reading(part: str, rows: int) -> None:
    """Raises `WouldBlock` unless that stored part, of a segment of so many rows, is small."""
    if rows > QUICK_ITEMS and not part.startswith(("text-", "predicates")):
        before_blocking()


class _Texts(NamedTuple):
    by_code: NDArray[Any]
    is_loaded: Mask
    """By block."""


class SegmentTerms(Dictionary):
    def __init__(self, summary: Summary, load: Loader, cache: Cache) -> None:
        self.size = summary.terms + 1
        self.age = next(ages)
        """Lower for a segment that was opened earlier."""
        self._summary = summary
        self._load = load
        self._cache = cache

    def texts(self, codes: Ints) -> list[Term | None]:
        if len(codes) > (_QUICK_BLOCKS if "texts" in self._cache.entries else BLOCK_TERMS):
            return self.text_array(codes).tolist()  # type: ignore[no-any-return]
        if len(few := codes.tolist()) > _QUICK_BLOCKS:
            blocks = {(code - 1) // BLOCK_TERMS for code in few}
            if len(few) > _FEW_TERMS and (len(blocks) > _QUICK_BLOCKS or self.size <= QUICK_ITEMS):
                return self.text_array(codes).tolist()  # type: ignore[no-any-return]
            if sum(block not in self._cache.entries for block in blocks) > _QUICK_BLOCKS:
                before_blocking()
        return [self.text(code) if code else None for code in few]

    def text_array(self, codes: Ints) -> NDArray[Any]:
        texts = self._cache.get("texts", Worth.TEXT, self._no_texts)
        blocks = (codes - 1) // BLOCK_TERMS  # code 0 is in the last, which holds no term
        is_loaded = texts.is_loaded.take(blocks)
        if not is_loaded.all():
            missing = set(blocks[~is_loaded].tolist())
            if len(missing) > _QUICK_BLOCKS:
                before_blocking()
            for block in missing:
                self._load_block(texts, block)
        return texts.by_code.take(codes)

    def text(self, code: int) -> Term:
        """It keeps just the term's block, where `text_array` keeps room for every term."""
        block, place = divmod(code - 1, BLOCK_TERMS)
        return self._cache.get(block, Worth.TEXT, self._read_block, block)[place]

    def _read_block(self, block: int) -> tuple[Term, ...]:
        """The garbage collector would go through a list again and again."""
        return tuple(self._load(f"text-{block}")["text"].tolist())

    def _no_texts(self) -> _Texts:
        is_loaded = np.zeros(self.size // BLOCK_TERMS + 2, np.bool_)
        is_loaded[-1] = True
        return _Texts(np.empty(self.size, object), is_loaded)

    def _load_block(self, texts: _Texts, block: int) -> None:
        terms, start = self._load(f"text-{block}")["text"], 1 + block * BLOCK_TERMS
        texts.by_code[start : start + len(terms)] = terms
        texts.is_loaded[block] = True
        self._cache.grow("texts", text_size_of(terms))

    def facts(self) -> Facts:
        return self._cache.get("facts", Worth.COLUMN, self._read_facts)

    def _read_facts(self) -> Facts:
        stored, summary = Facts(**self._load("facts")), self._summary
        kinds = np.full(self.size, Kind.IRI, np.uint8)
        kinds[: summary.first_iri] = stored.kinds[: summary.first_iri]
        kinds[summary.first_blank :] = Kind.BLANK
        return stored._replace(kinds=kinds)

    def rank(self, term: Term) -> int:
        """The code of the first term that is not before this one."""
        return bisect_left(range(self.size), term, 1, key=self.text)

    def code_of(self, term: Term, hashed: int) -> int:
        """As `find`, for one term with its hash."""
        hashes, codes = self._hashes()
        place = hashes.searchsorted(hashed)
        if place == len(hashes) or hashes[place] != hashed:
            return 0
        code = int(codes[place])
        return code if self.text(code) == term else self._search(term)

    def code_by_blocks(self, term: Term, hashed: int) -> int:
        """As `code_of`, by a search through the blocks, for a term that most segments have.

        Its block must then be read anyway, and the hashes of all segments would crowd the cache.
        """
        if self.size <= QUICK_ITEMS or "hashes" in self._cache.entries:
            return self.code_of(term, hashed)
        starts = range(1, self.size, BLOCK_TERMS)
        start = starts[bisect_right(starts, term, 1, key=self._first_of_block) - 1]
        end = min(start + BLOCK_TERMS, self.size)
        code = bisect_left(range(end), term, start, key=self.text)
        return code if code < end and self.text(code) == term else 0

    def _first_of_block(self, code: int) -> Term:
        if (key := ("first", code)) not in self._cache.entries:
            before_blocking()
        return self._cache.get(key, Worth.DERIVED, lambda: (self.text(code),))[0]

    def find(self, terms: TermList) -> Ints:
        found = np.zeros(terms.size, np.int32)
        places, codes = self._candidates(terms.hashes)
        if len(places):
            found[places + 1] = self._confirmed(codes, terms.texts(places + 1))
        return found

    def translate(self, codes: Ints, target: Dictionary) -> Ints:
        if target is self or not isinstance(target, SegmentTerms):
            return super().translate(codes, target)
        translated = self.translate_between(codes, int(codes.min()), int(codes.max()), target)
        return np.zeros(len(codes), np.int32) if translated is None else translated

    def translate_between(
        self, codes: Ints, lowest: int, highest: int, target: "SegmentTerms"
    ) -> Ints | None:
        """As `translate`, for codes within these bounds. None where the target has none of them.

        Events mostly have subjects of their own, so that is the usual case, and it takes no pass.
        """
        table, first_iri = None, self._summary.first_iri
        bounds = np.array([lowest, highest + 1], np.int32)
        for literals in [True] * (lowest < first_iri) + [False] * (highest >= first_iri):
            own, theirs = self._shared(target, literals)
            start, end = own.searchsorted(bounds).tolist()
            if start < end:
                table = np.zeros(self.size, np.int32) if table is None else table
                table[own[start:end]] = theirs[start:end]
        return None if table is None else table.take(codes)

    def translates_at_once(self, lowest: int, target: "SegmentTerms") -> bool:
        """Whether `translate_between` would read nothing, for codes from that one on."""
        older, newer = (self, target) if self.age < target.age else (target, self)
        is_known = _shared_key(older, False) in newer._cache.entries
        return is_known and lowest >= self._summary.first_iri

    def _shared(self, other: "SegmentTerms", literals: bool) -> tuple[Ints, Ints]:
        """The codes here and there of the literals, or of the other terms, that both have."""
        if self.age < other.age:
            return other._shared(self, literals)[::-1]
        key = _shared_key(other, literals)
        return self._cache.get(key, Worth.DERIVED, self._find_shared, other, literals)

    def _find_shared(self, other: "SegmentTerms", literals: bool) -> tuple[Ints, Ints]:
        if self.size > other.size:
            return other._find_shared(self, literals)[::-1]
        if self.size > QUICK_ITEMS:
            before_blocking()
        hashes, codes = self._hashes()
        places, theirs = other._candidates(hashes)
        own = codes[places]
        wanted = (own < self._summary.first_iri) == literals
        own, theirs = own[wanted], theirs[wanted]
        if not len(own):
            return NO_INTS, NO_INTS
        theirs = other._confirmed(theirs, self.texts(own))
        order = own.argsort()  # which sorts theirs too
        order = order[theirs[order] != 0]
        return own[order], theirs[order]

    def _hashes(self) -> tuple[Ints, Ints]:
        return self._cache.get("hashes", Worth.COLUMN, self._read_hashes)

    def _read_hashes(self) -> tuple[Ints, Ints]:
        part = self._load("hashes")
        return part["hash"], part["code"]

    def _candidates(self, wanted: Ints) -> tuple[Ints, Ints]:
        """The places of those hashes that occur here, and for each a code that has it."""
        hashes, codes = self._hashes()
        places = hashes.searchsorted(wanted)
        found = (hashes.take(places, mode="clip") == wanted).nonzero()[0]
        return found, codes.take(places.take(found))

    def _confirmed(self, candidates: Ints, terms: list[Any]) -> Ints:
        found = self.texts(candidates)
        if found == terms:
            return candidates
        triples = zip(candidates.tolist(), found, terms, strict=True)
        return np.array([code if a == b else self._search(b) for code, a, b in triples], np.int32)

    def _search(self, term: Term) -> int:
        code = self.rank(term)
        return code if code < self.size and self.text(code) == term else 0


def _shared_key(older: SegmentTerms, literals: bool) -> tuple[str, int, bool]:
    """In the cache of the newer of two segments."""
    return "shared", older.age, literals
