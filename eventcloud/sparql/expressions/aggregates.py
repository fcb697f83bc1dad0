"""The set functions (SPARQL 1.1, 18.5.1), fed a batch of one group's terms at a time.

An unbound term makes SUM and AVG an error; the others pass over it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from eventcloud.rdf.terms import Term, literal
from eventcloud.sparql.budget import ENTRY_BYTES
from eventcloud.sparql.expressions.functions import string_of
from eventcloud.sparql.expressions.operators import calculate, number, order_key
from eventcloud.sparql.expressions.times import Duration
from eventcloud.sparql.expressions.values import VALUES, ExpressionError, Value, as_term


class Accumulator(ABC):
    """The running state of one aggregate in one group."""

    __slots__ = ()

    @abstractmethod
    def add(self, terms: list[Term | None]) -> int:
        """Takes in some terms, and gives the bytes by which it grew."""

    @abstractmethod
    def result(self) -> Term | None: ...


class _Count(Accumulator):
    __slots__ = ("_count",)

    def __init__(self) -> None:
        self._count = 0

    def add(self, terms: list[Term | None]) -> int:
        self._count += len(terms) - terms.count(None)
        return 0

    def result(self) -> Term:
        return as_term(self._count)


class _Sum(Accumulator):
    __slots__ = ("_average", "_count", "_total")

    def __init__(self, average: bool) -> None:
        self._average = average
        self._count = 0
        self._total: Value | None = 0

    def add(self, terms: list[Term | None]) -> int:
        self._count += len(terms)
        if (total := self._total) is None:
            return 0
        try:
            values: list[Any] = [VALUES[term] for term in terms]
            if (kinds := set(map(type, values))) == {int} or kinds == {float}:
                values = [sum(values)]
            if kinds == {Duration} and self._count == len(terms):
                total = Duration(0)
            for value in values:
                total = calculate("+", total, value if type(value) is Duration else number(value))
            self._total = total
        except ExpressionError:
            self._total = None
        return 0

    def result(self) -> Term | None:
        if self._total is None:
            return None
        try:
            divide = self._average and self._count
            return as_term(calculate("/", self._total, self._count) if divide else self._total)
        except ExpressionError:
            return None


class _Choice(Accumulator):
    """MIN, MAX and SAMPLE, each of which gives one of the terms as it is written."""

    __slots__ = ("_choose", "_chosen")

    def __init__(self, choose: Callable[[list[Term]], Term]) -> None:
        self._choose = choose
        self._chosen: Term | None = None

    def add(self, terms: list[Term | None]) -> int:
        earlier = self._chosen
        if candidates := list(dict.fromkeys(filter(None, [earlier, *terms]))):
            self._chosen = self._choose(candidates)
        return len(self._chosen or "") - len(earlier or "")

    def result(self) -> Term | None:
        return self._chosen


class _Concatenation(Accumulator):
    __slots__ = ("_separator", "_terms")

    def __init__(self, separator: str) -> None:
        self._separator = separator
        self._terms: list[Term] = []

    def add(self, terms: list[Term | None]) -> int:
        bound = list(filter(None, terms))
        self._terms += bound
        return 2 * sum(map(len, bound)) + len(bound) * (ENTRY_BYTES + len(self._separator))

    def result(self) -> Term | None:
        try:
            return literal(self._separator.join(string_of(term).lexical for term in self._terms))
        except ExpressionError:
            return None


class _Distinct(Accumulator):
    __slots__ = ("_inner", "_seen")

    def __init__(self, inner: Accumulator) -> None:
        self._inner = inner
        self._seen: set[Term | None] = set()

    def add(self, terms: list[Term | None]) -> int:
        new = [term for term in dict.fromkeys(terms) if term not in self._seen]
        self._seen.update(new)
        return self._inner.add(new) + sum(map(len, filter(None, new))) + len(new) * ENTRY_BYTES

    def result(self) -> Term | None:
        return self._inner.result()


SET_FUNCTIONS: dict[str, Callable[[str], Accumulator]] = {
    "COUNT": lambda _: _Count(),
    "SUM": lambda _: _Sum(average=False),
    "AVG": lambda _: _Sum(average=True),
    "MIN": lambda _: _Choice(lambda terms: min(terms, key=order_key)),
    "MAX": lambda _: _Choice(lambda terms: max(terms, key=order_key)),
    "SAMPLE": lambda _: _Choice(lambda terms: terms[0]),
    "GROUP_CONCAT": _Concatenation,
}


def accumulator(function: str, distinct: bool, separator: str) -> Accumulator:
    inner = SET_FUNCTIONS[function](separator)
    return _Distinct(inner) if distinct else inner
