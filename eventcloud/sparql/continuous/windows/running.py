"""Aggregates from which a term can be taken out again, as it leaves a sliding window.

Totals are exact, so a result does not depend on what has passed through. The accumulators of
`expressions.aggregates` still say what each function means: they are given the totals.
"""

import math
from bisect import bisect_left, insort
from collections import Counter
from decimal import Decimal
from fractions import Fraction
from typing import Any

from eventcloud.rdf.terms import Term
from eventcloud.sparql.expressions.aggregates import accumulator
from eventcloud.sparql.expressions.operators import order_key
from eventcloud.sparql.expressions.times import add_seconds
from eventcloud.sparql.expressions.values import VALUES, as_term, to_double
from eventcloud.sparql.syntax.tree import Aggregate


class Running:
    """One aggregate of one group. This one keeps every term, as SAMPLE and GROUP_CONCAT need."""

    def __init__(self, aggregate: Aggregate) -> None:
        self._aggregate = aggregate
        self._terms: Counter[Term | None] = Counter()

    def change(self, term: Term | None, by: int) -> None:
        """Adds the term once with 1, or takes it out with -1."""
        self._terms[term] += by
        if not self._terms[term]:
            del self._terms[term]

    def result(self) -> Term | None:
        if self._aggregate.function == "SAMPLE":
            return next(filter(None, self._terms), None)
        total = accumulator(self._aggregate.function, False, self._aggregate.separator)
        for count, value in self._totals():
            total.add_total(count, value)
        if self._terms:
            total.add(list(self._terms.elements()))
        return total.result()

    def _totals(self) -> list[tuple[int, Any]]:
        return []


class _Count(Running):
    _count = 0

    def change(self, term: Term | None, by: int) -> None:
        self._count += by * (term is not None)

    def result(self) -> Term:
        return as_term(self._count)


class _Sum(Running):
    """It has a total for each of the usual types, and keeps any other term."""

    def __init__(self, aggregate: Aggregate) -> None:
        super().__init__(aggregate)
        self._by_type: dict[type, tuple[int, Any]] = {}

    def change(self, term: Term | None, by: int) -> None:
        value = term and VALUES[term]
        count, total = self._by_type.get(type(value), (0, 0))
        if type(value) is int:
            total += by * value
        elif type(value) is Decimal:
            total = add_seconds(total, value if by > 0 else value.copy_negate())  # it never rounds
        elif type(value) is float and math.isfinite(value):
            total += Fraction(by * value)
        else:
            super().change(term, by)
            return
        self._by_type[type(value)] = count + by, total

    def _totals(self) -> list[tuple[int, Any]]:
        return [
            (count, to_double(total) if kind is float else total)
            for kind, (count, total) in self._by_type.items()
            if count
        ]


class _Extreme(Running):
    def __init__(self, aggregate: Aggregate) -> None:
        self._place = -1 if aggregate.function == "MAX" else 0
        self._sorted: list[tuple[Any, Term]] = []

    def change(self, term: Term | None, by: int) -> None:
        if term and by > 0:
            insort(self._sorted, (order_key(term), term))
        elif term:
            del self._sorted[bisect_left(self._sorted, (order_key(term), term))]

    def result(self) -> Term | None:
        return self._sorted[self._place][1] if self._sorted else None


class _Distinct(Running):
    def __init__(self, aggregate: Aggregate, inner: Running) -> None:
        super().__init__(aggregate)
        self._inner = inner

    def change(self, term: Term | None, by: int) -> None:
        was_there = term in self._terms
        super().change(term, by)
        if was_there != (term in self._terms):
            self._inner.change(term, by)

    def result(self) -> Term | None:
        return self._inner.result()


_KINDS = {"COUNT": _Count, "SUM": _Sum, "AVG": _Sum, "MIN": _Extreme, "MAX": _Extreme}


def running(aggregate: Aggregate) -> Running:
    inner = _KINDS.get(aggregate.function, Running)(aggregate)
    return _Distinct(aggregate, inner) if aggregate.distinct else inner
