"""Joins rows with solutions that do not depend on them: VALUES, a subquery, or a SERVICE."""

from collections.abc import Callable, Sequence
from itertools import compress

import numpy as np

from eventcloud.errors import QueryError
from eventcloud.rdf.terms import Term, is_iri
from eventcloud.sparql.budget import ENTRY_BYTES
from eventcloud.sparql.engine.columns import arrays
from eventcloud.sparql.engine.columns.arrays import Key
from eventcloud.sparql.engine.columns.batches import (
    CELLS_PER_WORK,
    Batch,
    Stream,
    coalesce,
    split_by_bound,
    to_batches,
    unify,
)
from eventcloud.sparql.engine.columns.dictionary import TermList
from eventcloud.sparql.engine.rows import RowLayout
from eventcloud.sparql.engine.scope import Scope
from eventcloud.sparql.engine.streams import BATCH, PAUSE, StepRequest, Task, ask, batches
from eventcloud.sparql.expressions.analysis import Variable
from eventcloud.sparql.results import MEDIA_TYPES, read_json
from eventcloud.sparql.steps import Fetch
from eventcloud.sparql.syntax.tree import Service

_Table = list[tuple[tuple[bool, ...], Batch]]
"""Its batches, each with which of the shared variables it binds."""
_GATHERED_ROWS = 32 * BATCH


class TableJoin:
    """A join in which either side may leave any shared variable unbound.

    With a `parameter`, such as the active graph, there is a table for each of its values.
    """

    def __init__(
        self,
        variables: Sequence[Variable],
        solutions: Callable[[Term | None], Stream],
        layout: RowLayout,
        scope: Scope,
        parameter: Variable | None = None,
    ) -> None:
        self._solutions = solutions
        self._scope = scope
        self._parameter = layout.slots.get(parameter or "")
        self._columns = [at for at, name in enumerate(variables) if name in layout.slots]
        self._slots = [layout.slots[variables[column]] for column in self._columns]
        self._width = layout.width
        for name in variables:
            layout.add(None if name in layout.slots else name)
        self._most_rows = scope.budget.batch_rows(layout.width)
        self._tables: dict[Term | None, _Table] = {}
        self._was_streamed = False

    def __call__(self, batch: Batch) -> Stream:
        if batch.size == 1 and not self._slots and not self._was_streamed:
            self._was_streamed = True  # a lone row most often comes once, and then needs no table
            return self._extend_lone_row(batch)
        return coalesce(self._join(batch), self._scope.gather_size, self._scope.budget)

    def _extend_lone_row(self, row: Batch) -> Stream:
        [(value,)] = yield from row.pick([self._parameter]).rows()
        for item in self._solutions(value):
            if isinstance(item, StepRequest) or not row.columns:
                yield item
            else:
                yield from self._join_alike(row, item, ())

    def _join(self, whole: Batch) -> Stream:
        parameters = whole.pick([self._parameter])
        of_row, first_rows = parameters.groups()
        order, start = of_row.argsort(kind="stable"), 0
        values = yield from parameters.take(first_rows).columns[0].texts()
        for value, end in zip(values, np.bincount(of_row).cumsum(), strict=True):
            if value not in self._tables:
                self._tables[value] = yield from self._read_table(value)
            batch, start = whole.take(order[start:end]) if values[1:] else whole, end
            for own_mask, some in split_by_bound(batch, self._slots).items():
                for mask, rows in self._tables[value]:
                    yield from self._join_alike(some, rows, tuple(map(min, own_mask, mask)))

    def _read_table(self, value: Term | None) -> Task[_Table]:
        table: _Table = []
        budget = self._scope.budget
        for item in coalesce(self._solutions(value), 4 * BATCH, budget, _GATHERED_ROWS):
            if isinstance(item, StepRequest):
                yield item
                continue
            lists = {each.terms for each in item.columns if isinstance(each.terms, TermList)}
            terms = [term for each in lists for term in each.terms if term]
            budget.hold(8 * item.size * (1 + len(item.columns)))
            budget.hold(sum(map(len, terms)) + len(terms) * ENTRY_BYTES)
            table += split_by_bound(item, self._columns).items()
        return table

    def _join_alike(self, batch: Batch, table: Batch, keyed: tuple[bool, ...]) -> Stream:
        """Joins rows that all bind the same shared variables. Both sides bind those `keyed`."""
        shared = list(zip(self._slots, self._columns, strict=True))
        own, theirs = [], []
        for slot, at in compress(shared, keyed):
            mine, other = batch.columns[slot], table.columns[at]
            if batch.size <= table.size:
                own.append(Key((yield from mine.codes_in(other.terms)), other.terms.size))
                theirs.append(other.codes)
            else:
                own.append(Key((yield from other.codes_in(mine.terms)), mine.terms.size))
                theirs.append(mine.codes)
        if self._scope.budget.spend(50 + (batch.size + table.size) * len(own) // CELLS_PER_WORK):
            yield PAUSE
        if not own:
            pairs = arrays.product(batch.size, table.size, self._most_rows)
        elif not all(key.numbers.any() for key in own):
            return
        else:
            pairs = arrays.join(own, theirs, self._most_rows)
            pairs = pairs if batch.size <= table.size else ((b, a) for a, b in pairs)
        unfilled = [
            (s, self._width + at) for (s, at), k in zip(shared, keyed, strict=True) if not k
        ]
        for rows, places in pairs:
            joined = batch.take(rows).extended(table.take(places).columns)
            if joined := (yield from unify(joined, unfilled)):
                yield joined


def call_service(service: Service, endpoint: Term | None, scope: Scope) -> Stream:
    try:
        if endpoint is None or not is_iri(endpoint):
            raise QueryError(f"SERVICE {service.endpoint} is not bound to an IRI before its use")
        fetched = yield from ask(Fetch(endpoint[1:-1], MEDIA_TYPES["json"], service.query))
        try:
            _, solutions = read_json(fetched.body)
        except ValueError as error:
            raise QueryError(f"SERVICE {endpoint}: {error}") from None
    except QueryError:
        if not service.silent:
            raise
        solutions = [{}]
    own, names = scope.inputs.relabeller(), [name[1:] for name in service.variables]
    rows = (tuple(own(row[name]) if name in row else None for name in names) for row in solutions)
    yield from to_batches(batches(rows, scope.budget))
