"""Joins solutions with one quad pattern: on columns where the source has them, or else by text."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from eventcloud.sparql.engine import algebra
from eventcloud.sparql.engine.columns import arrays
from eventcloud.sparql.engine.columns.batches import Batch, Stream, coalesce
from eventcloud.sparql.engine.columns.keys import DistinctKeys
from eventcloud.sparql.engine.lookup import Lookup
from eventcloud.sparql.engine.rows import RowLayout
from eventcloud.sparql.engine.scope import Scope
from eventcloud.sparql.engine.source import ColumnScan
from eventcloud.sparql.engine.streams import StepRequest
from eventcloud.sparql.expressions.analysis import is_variable

_SMALL_BATCH = 32
"""Smaller ones, from different segments, are put together at the cost of reading their text."""


class PatternJoin:
    """The stage for one pattern. The batches that it is given bind all their layout's variables."""

    def __init__(
        self,
        pattern: algebra.QuadPattern,
        layout: RowLayout,
        scope: Scope,
        scan: ColumnScan | None,
        **lookup_options: Any,
    ) -> None:
        """With a `scan`, it reads the source's columns."""
        self.pattern = pattern
        self.scan = scan
        self._scope = scope
        names: Sequence[Any] = pattern
        self._keyed = [at for at, name in enumerate(names) if name in layout.slots]
        self._slots = [layout.slots[names[at]] for at in self._keyed]
        free = [at for at, name in enumerate(names) if is_variable(name) and at not in self._keyed]
        constants = algebra.constants_of(pattern)
        self.lookup = Lookup(scope, constants, pattern[3], self._keyed, **lookup_options)
        self._repeats = [(names.index(names[at]), at) for at in free if names[at] in names[:at]]
        self._new = [at for at in free if names[at] not in names[:at]]
        for at in self._new:
            layout.add(names[at])
        self._most_rows = scope.budget.batch_rows(layout.width)

    def __call__(self, batch: Batch) -> Stream:
        if self.scan is None:
            return self._join_by_text(batch)
        stream = self._join_columns(batch, self.scan)
        return coalesce(stream, _SMALL_BATCH, self._scope.budget)

    def _join_by_text(self, batch: Batch) -> Stream:
        keys, key_of = DistinctKeys(batch, self._slots), self.lookup.key_of
        for start in keys.starts():
            for quads in self.lookup.read((yield from keys.read(start))):
                if isinstance(quads, StepRequest):
                    yield quads
                    continue
                for first, again in self._repeats:
                    quads = [quad for quad in quads if quad[first] == quad[again]]
                if quads:
                    new = [[quad[at] for quad in quads] for at in self._new]
                    yield from keys.joined(list(map(key_of, quads)), new, self._scope.budget)

    def _join_columns(self, batch: Batch, scan: ColumnScan) -> Stream:
        source, most = self._scope.dataset.source.columns, self._most_rows
        assert source is not None
        keys = {at: batch.columns[slot] for at, slot in zip(self._keyed, self._slots, strict=True)}
        wanted = [*self._new, *(again for _, again in self._repeats)]
        for found in source.join(scan, keys, wanted, most, self._scope.budget):
            if isinstance(found, StepRequest):
                yield found
                continue
            self.lookup.quads_read += found.size
            rows, new = found.rows, Batch(found.columns[: len(self._new)], found.size)
            if self._repeats:
                codes = dict(zip(wanted, (each.codes for each in found.columns), strict=True))
                agree = np.logical_and.reduce([codes[a] == codes[b] for a, b in self._repeats])
                rows, new = None if rows is None else rows[agree], new.where(agree)
            if not new:
                continue
            if rows is not None:
                joined = iter([batch.take(rows).extended(new.columns)])
            elif batch.size == 1 and not batch.columns:
                joined = iter([new])
            else:
                pairs = arrays.product(batch.size, new.size, most)
                joined = (batch.take(a).extended(new.take(b).columns) for a, b in pairs)
            for each in joined:
                yield from self._growing(each)

    def _growing(self, batch: Batch) -> Iterator[Batch]:
        """A reader that will probably stop early gets a little at first, and then ever more."""
        start = 0
        while (rows := self.lookup.page_size) and start + rows < batch.size:
            yield batch.slice(start, start + rows)
            start, self.lookup.page_size = start + rows, 4 * rows
        yield batch.slice(start, batch.size)
