"""A segment's content in memory, and how it is built from batches and from other segments.

Terms are sorted by their text, so codes are in the same order in every segment. Rows are sorted by
predicate, subject, object and change. A *change* is what one version did to one graph: it has the
graph and a *stamp*, which is twice the version, plus one for a removal. Changes are sorted too, so
a quad's records lie side by side, from the earliest to the latest. A change also has the key of
the commit that made it, by which a snapshot leaves it out.
"""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import chain, compress
from typing import NamedTuple

import numpy as np

from eventcloud.background import give_way
from eventcloud.rdf.batch import Batch
from eventcloud.rdf.terms import Term
from eventcloud.sparql.engine.columns.arrays import Ints, Mask, starts_of_runs
from eventcloud.sparql.engine.columns.dictionary import Facts

HIGHEST_VERSION = 2**62 - 1
_RUN_TERMS, _SAMPLES_IN_A_RUN = 16_384, 64


class Content(NamedTuple):
    """Records as columns. Only what `build` returns is sorted, and free of repeats."""

    terms: Sequence[Term]
    """From code 1 on."""
    known: tuple[Facts, Ints] | None
    """The terms' facts and hashes by code, if they have been worked out."""
    graphs: Ints
    stamps: Ints
    times: Ints
    commits: Ints
    """These four are by change. The last two are the time and the id in its commit's key."""
    predicates: Ints
    subjects: Ints
    objects: Ints
    changes: Ints
    """These four are by row."""

    @classmethod
    def of(cls, batch: Batch, dates: bytes) -> "Content":
        """`dates` has three 64-bit numbers for each change: its version, and its commit's key."""
        s, p, o = (np.frombuffer(batch.triples, np.uint32).astype(np.int32) + 1).reshape(-1, 3).T
        heads = np.array([batch.graphs, batch.additions, batch.removals], np.int64)
        versions, times, commits = np.frombuffer(dates, "<i8").reshape(-1, 3).repeat(2, axis=0).T
        graphs, stamps = (heads[0] + 1).repeat(2), 2 * versions
        stamps[1::2] += 1
        changes = np.arange(len(graphs), dtype=np.int32).repeat(heads[1:].T.ravel())
        return cls(batch.terms, None, graphs, stamps, times, commits, p, s, o, changes)

    @property
    def rows(self) -> int:
        return len(self.changes)

    def where(self, kept: Mask) -> "Content":
        return Content(*self[:6], *(column[kept] for column in self[6:]))


def build(pieces: Sequence[Content]) -> Content:
    """The records of all the pieces, with just the terms and the changes that they use."""
    bases = np.cumsum([0, *(len(piece.terms) + 1 for piece in pieces)]).tolist()
    firsts = np.cumsum([0, *(len(piece.graphs) for piece in pieces)]).tolist()

    def joined(field: str, offsets: Sequence[int]) -> Ints:
        parts = zip(pieces, offsets, strict=False)
        return np.concatenate([getattr(piece, field) + offset for piece, offset in parts])

    p, s, o, graphs = (joined(f, bases) for f in ("predicates", "subjects", "objects", "graphs"))
    changes = joined("changes", firsts)
    used_changes = np.bincount(changes, minlength=len(graphs)).nonzero()[0]
    graphs, unmoved = graphs[used_changes], [0] * len(pieces)
    stamps, times, commits = (joined(f, unmoved)[used_changes] for f in Content._fields[3:6])

    is_used = np.zeros(bases[-1], np.bool_)
    for column in p, s, o, graphs:
        is_used[column] = True
    every_term = chain.from_iterable(chain([""], piece.terms) for piece in pieces)
    used = list(compress(every_term, is_used.tolist()))
    order = _order_of(used)
    in_order = np.fromiter(used, object, len(used))[order]
    give_way()
    is_first = starts_of_runs([in_order])
    give_way()
    terms, codes = in_order[is_first].tolist(), np.zeros(bases[-1], np.int32)
    codes[is_used.nonzero()[0][order]] = is_first.cumsum()
    p, s, o, graphs = codes[p], codes[s], codes[o], codes[graphs]

    give_way()
    order = np.lexsort((times, stamps, graphs))  # a restored change that was redone has two times
    is_first = starts_of_runs([graphs[order], stamps[order]])
    renumbered = np.zeros(firsts[-1], np.int32)
    renumbered[used_changes[order]] = is_first.cumsum() - 1
    graphs, stamps, times, commits = (
        each[order[is_first]] for each in (graphs, stamps, times, commits)
    )
    changes = renumbered[changes]

    rows = _sorted_rows([p, s, o, changes])
    known = _carried_over(len(terms), pieces, np.split(codes, bases[1:-1]))
    by_row = p[rows], s[rows], o[rows], changes[rows]
    return Content(terms, known, graphs, stamps, times, commits, *by_row)


def _order_of(terms: list[Term]) -> Ints:
    """Their places, sorted by text. One sort would hold the interpreter's lock throughout, so this
    sorts runs, and merges them one range of text at a time.
    """
    key, places, runs = terms.__getitem__, range(len(terms)), []
    for start in places[::_RUN_TERMS]:
        give_way()
        runs.append(sorted(places[start : start + _RUN_TERMS], key=key))
    if len(runs) <= 1:
        return np.array(runs, np.intp).ravel()
    step = max(1, _RUN_TERMS // _SAMPLES_IN_A_RUN)
    samples = sorted(terms[place] for run in runs for place in run[::step])
    order = []
    for bound in samples[::_SAMPLES_IN_A_RUN][::-1]:
        give_way()
        merged: list[int] = []
        for run in runs:
            start = bisect_left(run, bound, key=key)
            merged += run[start:]
            del run[start:]
        merged.sort(key=key)
        order.append(np.fromiter(merged, np.intp, len(merged)))
    return np.concatenate(order[::-1])


def _sorted_rows(columns: list[Ints]) -> Ints:
    """The rows in order, and each only once. The first two columns nearly always settle that."""
    leading = columns[0].astype(np.int64) << 32 | columns[1]
    order = leading.argsort(kind="stable")
    is_tied = ~starts_of_runs([leading[order]])
    if not is_tied.any():
        return order
    is_tied[:-1] |= is_tied[1:]
    tied = order[is_tied]
    order[is_tied] = tied[np.lexsort((columns[3][tied], columns[2][tied], leading[tied]))]
    return order.compress(starts_of_runs([column[order] for column in (leading, *columns[2:])]))


def _carried_over(
    terms: int, pieces: Sequence[Content], codes: list[Ints]
) -> tuple[Facts, Ints] | None:
    """The pieces' facts and hashes if all have them, since working them out again is slow."""
    if any(piece.known is None for piece in pieces):
        return None
    facts, hashes = (
        Facts.of([None]).take(np.zeros(terms + 1, np.intp)),
        np.zeros(terms + 1, np.int64),
    )
    for piece, new_codes in zip(pieces, codes, strict=True):
        assert piece.known is not None
        kept = new_codes.nonzero()[0]
        own = *piece.known[0].take(kept), piece.known[1][kept]
        for column, values in zip((*facts, hashes), own, strict=True):
            column[new_codes[kept]] = values
    return facts, hashes
