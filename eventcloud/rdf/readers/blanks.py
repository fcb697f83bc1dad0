"""Gives a document's blank nodes their labels in the cloud.

A label is the document's scope and the node's rank by first appearance. It does not depend on the
parser's own label, which for `[]` is random, so every pass over a document gives the same labels.
"""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from hashlib import blake2b
from itertools import count

from eventcloud.rdf.scratch import scratch_database
from eventcloud.rdf.terms import Quad, Term

LABELS_IN_MEMORY = 100_000

Relabel = Callable[[Iterable[Quad], str], Iterator[Quad]]


def relabelled(quads: Iterable[Quad], scope: str) -> Iterator[Quad]:
    """The quads with each blank node labelled by the scope and its order of first appearance."""
    with closing(_Labels(scope)) as labels:
        for quad in quads:
            subject, predicate, object_, graph = quad
            if subject[0] == "_" or object_[0] == "_" or graph[:1] == "_":
                quad = labels.of(subject), predicate, labels.of(object_), labels.of(graph)
            yield quad


def relabelled_by_name(quads: Iterable[Quad], scope: str) -> Iterator[Quad]:
    """For the N-Quads documents of one publication, in which a label means the same node."""

    def label(term: Term) -> Term:
        if term[:1] != "_":
            return term
        return f"_:{blake2b(f'{scope} {term}'.encode(), digest_size=16).hexdigest()}"

    return ((label(s), p, label(o), label(g)) for s, p, o, g in quads)


class _Labels:
    """Numbers blank nodes as they appear. Past `LABELS_IN_MEMORY`, it spills them to disk."""

    def __init__(self, scope: str) -> None:
        self._prefix = f"_:{scope}n"  # the letter keeps scope "a1", rank 1 from "a", rank 11
        self._ranks = count(1)
        self._recent: dict[Term, int] = {}
        self._older: sqlite3.Connection | None = None

    def of(self, term: Term) -> Term:
        if term[:1] != "_":
            return term
        rank = self._recent.get(term)
        if rank is None:
            if len(self._recent) >= LABELS_IN_MEMORY:
                self._spill()
            rank = self._recent[term] = self._older_rank(term) or next(self._ranks)
        return f"{self._prefix}{rank}"

    def close(self) -> None:
        if self._older:
            self._older.close()

    def _older_rank(self, term: Term) -> int | None:
        query = "SELECT rank FROM ranks WHERE term = ?"
        row = self._older and self._older.execute(query, (term,)).fetchone()
        return row[0] if row else None

    def _spill(self) -> None:
        if self._older is None:
            self._older = scratch_database()
            self._older.execute("CREATE TABLE ranks (term TEXT PRIMARY KEY, rank) WITHOUT ROWID")
        rows = sorted(self._recent.items())
        self._older.executemany("INSERT OR IGNORE INTO ranks VALUES (?, ?)", rows)
        self._recent.clear()
