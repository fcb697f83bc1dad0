"""Reads one pattern's quads as text, for batch after batch of keys.

It sends the keys to the source until a count shows that reading the whole pattern once costs less
than that has. From then on it answers from a hash table, so it never pays much over the better way.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from eventcloud.rdf.terms import Pattern, Term
from eventcloud.sparql.budget import size_of
from eventcloud.sparql.engine.rows import picker
from eventcloud.sparql.engine.scope import Scope
from eventcloud.sparql.engine.source import Range
from eventcloud.sparql.engine.streams import Rows, RowStream, StepRequest, Task, batches
from eventcloud.sparql.expressions.analysis import Variable

COUNT_CAP = 2000

# Costs, in units of one quad read.
_KEY_COST = 3
_STEP_COST = 500
_TABLE_BYTES_PER_QUAD = 2000  # several times its size, so that a table leaves room for the rest


@dataclass(eq=False)
class Lookup:
    """Finds the quads of one pattern that have given terms, the *keys*, at `key_positions`."""

    _scope: Scope
    constants: Pattern
    graph: Term | Variable
    key_positions: Sequence[int]
    condition: Any = None
    object_range: Range = None
    count: int | None = None
    """Exact below `cap`, else a lower bound; None if it was not asked for."""
    cap: int = COUNT_CAP
    table: dict[tuple[Any, ...], Rows] | None = None

    def __post_init__(self) -> None:
        keyed = self.key_positions
        self.key_of = picker(keyed)
        self._fill = picker([4 + keyed.index(at) if at in keyed else at for at in range(4)])
        self.page_size = self._scope.page_size
        self.keys_sent = self.quads_read = self._spent = 0

    def read(self, keys: Sequence[tuple[Any, ...]]) -> RowStream:
        """The quads that have one of these distinct keys."""
        if self.table is None and (yield from self._table_is_cheaper(len(keys))):
            yield from self._load_table()
        if self.table is not None:
            found = chain.from_iterable(filter(None, map(self.table.get, keys)))
            yield from batches(found, self._scope.budget)
            return
        self.keys_sent += len(keys)
        self._spent += _STEP_COST + _KEY_COST * len(keys)
        patterns: list[Any] = [self._fill(self.constants + key) for key in keys]
        yield from self._scan(patterns, self.page_size and max(self.page_size, 2 * len(keys)))

    def _scan(self, patterns: list[Pattern], limit: int | None) -> RowStream:
        hints = {"condition": self.condition, "object_range": self.object_range, "limit": limit}
        for item in self._scope.dataset.read(self.graph, patterns, self._scope.budget, **hints):
            if not isinstance(item, StepRequest):
                self.quads_read += len(item)
            yield item

    def _table_is_cheaper(self, key_count: int) -> Task[bool]:
        dataset = self._scope.dataset
        cost = self._spent + self.quads_read + _KEY_COST * key_count
        if not dataset.source.can_count or cost <= _KEY_COST:
            return False
        if (self.count is None or self.count >= self.cap) and cost >= self.cap:
            self.cap = 8 * cost
            asked = [(self.graph, self.constants, self.object_range)]
            [self.count] = yield from dataset.estimate(asked, self.cap)
        affordable = self._scope.budget.free_bytes // _TABLE_BYTES_PER_QUAD
        return self.count is not None and self.count <= min(cost, self.cap - 1, affordable)

    def _load_table(self) -> Task[None]:
        table: dict[tuple[Any, ...], Rows] = {}
        for item in self._scan([self.constants], None):
            if isinstance(item, StepRequest):
                yield item
                continue
            self._scope.budget.hold(size_of(item))
            for quad in item:
                table.setdefault(self.key_of(quad), []).append(quad)
        self.table = table
