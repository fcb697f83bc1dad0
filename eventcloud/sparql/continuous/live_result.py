"""A live query's current result, and how it differs from the one last reported. No I/O."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from eventcloud.errors import QueryError
from eventcloud.rdf.terms import Term
from eventcloud.sparql.continuous.live import LivePlan
from eventcloud.sparql.engine.rows import picker
from eventcloud.sparql.expressions.analysis import Variable
from eventcloud.sparql.steps import Row

_ROW_BYTES = 200
"""About what a row takes beside its terms, and again in each index."""


class LiveResult:
    """The rows of a live query, indexed by key, and the changes that are still to be reported."""

    def __init__(self, plan: LivePlan, max_bytes: int) -> None:
        self._plan = plan
        self._max_bytes = max_bytes
        self._size_bytes = 0
        self._rows: Counter[Row] = Counter()
        """With the columns of the keys."""
        self._solutions: Counter[Row] = Counter()
        self._reported: dict[Row, int] = {}
        """For the solutions whose number has changed since the last report, what it was then."""
        columns = plan.selection.variables
        keys = dict.fromkeys(tuple(trigger.key) for trigger in plan.triggers if trigger.key)
        self._indexes = {
            key: (picker([columns.index(each) for each in key]), dict[Any, set[Row]]())
            for key in keys
        }

    def replace(
        self, key: tuple[Variable, ...], seeds: list[tuple[Term, ...]], rows: Iterable[Row]
    ) -> None:
        """Replaces the rows whose `key` variables have one of the `seeds` by these rows."""
        fresh = Counter(rows)
        if key:
            index = self._indexes[key][1]
            held = [row for seed in seeds for row in index.get(seed, ())]
        else:
            held = list(self._rows)
        for row in held:
            if row not in fresh:
                self._set(row, 0)
        for row, count in fresh.items():
            if count != self._rows[row]:
                self._set(row, count)
        self.check_size(self._size_bytes)

    def check_size(self, size_bytes: int) -> None:
        if size_bytes > self._max_bytes:
            raise QueryError(
                f"a live query's result is past the query_memory_bytes limit of {self._max_bytes}"
            )

    def size_of(self, row: Row) -> int:
        return _ROW_BYTES * (1 + len(self._indexes)) + sum(map(len, filter(None, row)))

    def report(self) -> tuple[list[Row], list[Row]]:
        """The solutions added and removed since the last report."""
        added: list[Row] = []
        removed: list[Row] = []
        for solution, before in self._reported.items():
            now = self._solutions[solution]
            change = bool(now) - bool(before) if self._plan.distinct else now - before
            (added if change > 0 else removed).extend([solution] * abs(change))
        self._reported = {}
        return added, removed

    def _set(self, row: Row, count: int) -> None:
        before, solution = self._rows[row], row[: len(self._plan.variables)]
        self._reported.setdefault(solution, self._solutions[solution])
        _add(self._solutions, solution, count - before)
        _add(self._rows, row, count - before)
        if before and count:
            return
        self._size_bytes += self.size_of(row) * (1 if count else -1)
        for key_of, index in self._indexes.values():
            rows = index.setdefault(key_of(row), set())
            rows ^= {row}
            if not rows:
                del index[key_of(row)]


def _add(counts: Counter[Row], row: Row, more: int) -> None:
    counts[row] += more
    if not counts[row]:
        del counts[row]
