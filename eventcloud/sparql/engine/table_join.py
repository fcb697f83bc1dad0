"""Joins rows with solutions that do not depend on them: VALUES, a subquery, or a SERVICE."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from typing import Any

from eventcloud.errors import QueryError
from eventcloud.rdf.terms import Term, is_iri
from eventcloud.sparql.budget import ENTRY_BYTES
from eventcloud.sparql.engine import streams
from eventcloud.sparql.engine.rows import RowLayout, group_by, picker, split_by_bound, unify
from eventcloud.sparql.engine.scope import Scope
from eventcloud.sparql.expressions.analysis import Variable
from eventcloud.sparql.results import MEDIA_TYPES, read_json
from eventcloud.sparql.steps import Fetch
from eventcloud.sparql.syntax.tree import Service

_Index = dict[tuple[Any, ...], streams.Batch]


class TableJoin:
    """A hash join in which either side may leave any shared variable unbound.

    With a `parameter`, such as the active graph, there is a table for each of its values.
    """

    def __init__(
        self,
        variables: Sequence[Variable],
        solutions: Callable[[Term | None], streams.Stream],
        layout: RowLayout,
        scope: Scope,
        parameter: Variable | None = None,
    ) -> None:
        self._solutions = solutions
        self._scope = scope
        self._parameter = picker([layout.slots[parameter]] if parameter in layout.slots else [])
        self._columns = [at for at, name in enumerate(variables) if name in layout.slots]
        self._slots = [layout.slots[variables[column]] for column in self._columns]
        width = layout.width
        self._pairs = [
            (slot, width + at) for slot, at in zip(self._slots, self._columns, strict=True)
        ]
        for name in variables:
            layout.add(None if name in layout.slots else name)
        self._tables: dict[Term | None, dict[tuple[bool, ...], streams.Batch]] = {}
        self._indexes: dict[tuple[Any, ...], _Index] = {}
        self._was_streamed = False

    def __call__(self, rows: streams.Batch) -> streams.Stream:
        if len(rows) == 1 and not self._slots and not self._was_streamed:
            self._was_streamed = True  # a lone row most often comes once, and then needs no table
            [row] = rows
            stream = self._solutions(next(iter(self._parameter(row)), None))
            return streams.transform(stream, lambda found: [row + solution for solution in found])
        return streams.coalesce(self._join(rows), self._scope.gather_size)

    def _join(self, all_rows: streams.Batch) -> streams.Stream:
        for key, rows in group_by(all_rows, self._parameter).items():
            value = key[0] if key else None
            if value not in self._tables:
                table = yield from streams.collect(self._solutions(value), self._scope.budget.hold)
                self._tables[value] = split_by_bound(table, self._columns)
            for row_mask, some in split_by_bound(rows, self._slots).items():
                for table_mask in self._tables[value]:
                    both = tuple(map(min, row_mask, table_mask))
                    index = yield from self._index(value, table_mask, both)
                    key_of = picker(list(compress(self._slots, both)))
                    joined = (row + other for row in some for other in index.get(key_of(row), ()))
                    unfilled = [p for p, sure in zip(self._pairs, both, strict=True) if not sure]
                    stream = streams.batches(joined, self._scope.budget)
                    yield from streams.transform(stream, partial(unify, pairs=unfilled))
                    if self._scope.budget.spend(len(some)):
                        yield streams.PAUSE

    def _index(
        self, value: Term | None, mask: tuple[bool, ...], keyed: tuple[bool, ...]
    ) -> streams.Task[_Index]:
        if (value, mask, keyed) not in self._indexes:
            index = self._indexes[value, mask, keyed] = {}
            key_of = picker(list(compress(self._columns, keyed)))
            rows = self._tables[value][mask]
            self._scope.budget.hold(len(rows) * ENTRY_BYTES)
            for start in range(0, len(rows), streams.BATCH):
                for row in rows[start : start + streams.BATCH]:
                    index.setdefault(key_of(row), []).append(row)
                if self._scope.budget.spend(min(streams.BATCH, len(rows))):
                    yield streams.PAUSE
        return self._indexes[value, mask, keyed]


def call_service(service: Service, endpoint: Term | None, scope: Scope) -> streams.Stream:
    try:
        if endpoint is None or not is_iri(endpoint):
            raise QueryError(f"SERVICE {service.endpoint} is not bound to an IRI before its use")
        fetched = yield from streams.ask(Fetch(endpoint[1:-1], MEDIA_TYPES["json"], service.query))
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
    yield from streams.batches(rows, scope.budget)
