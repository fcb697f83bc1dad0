"""The set functions (SPARQL 1.1, 18.5.1), fed a batch of one group's terms at a time.

An unbound term makes SUM and AVG an error; the others pass over it.
"""

from collections.abc import Callable
from typing import Any

from msgspec import Struct, field

from eventcloud.rdf.terms import Term, literal
from eventcloud.sparql.budget import ENTRY_BYTES
from eventcloud.sparql.expressions.operators import calculate, number, order_key
from eventcloud.sparql.expressions.strings import string_of
from eventcloud.sparql.expressions.times import Duration
from eventcloud.sparql.expressions.values import VALUES, ExpressionError, Number, Value, as_term


class Accumulator(Struct):
    """The running state of one aggregate in one group."""

    def add(self, terms: list[Term | None]) -> int:
        """Takes in some terms, and gives the bytes by which it grew."""
        raise NotImplementedError

    def add_total(self, count: int, total: Number) -> None:
        """For COUNT, SUM and AVG: takes in so many numbers at once."""
        raise NotImplementedError

    def result(self) -> Term | None:
        raise NotImplementedError


class _Count(Accumulator):
    count: int = 0

    def add(self, terms: list[Term | None]) -> int:
        self.count += len(terms) - terms.count(None)
        return 0

    def add_total(self, count: int, total: Number) -> None:
        self.count += count

    def result(self) -> Term:
        return as_term(self.count)


class _Sum(Accumulator):
    average: bool
    count: int = 0
    total: Value | None = 0

    def add(self, terms: list[Term | None]) -> int:
        self.count += len(terms)
        if (total := self.total) is None:
            return 0
        try:
            values: list[Any] = [VALUES[term] for term in terms]
            if (kinds := set(map(type, values))) == {int} or kinds == {float}:
                values = [sum(values)]
            if kinds == {Duration} and self.count == len(terms):
                total = Duration(0)
            for value in values:
                total = calculate("+", total, value if type(value) is Duration else number(value))
            self.total = total
        except ExpressionError:
            self.total = None
        return 0

    def add_total(self, count: int, total: Number) -> None:
        self.count += count
        try:
            self.total = None if self.total is None else calculate("+", self.total, total)
        except ExpressionError:
            self.total = None

    def result(self) -> Term | None:
        if self.total is None:
            return None
        try:
            divide = self.average and self.count
            return as_term(calculate("/", self.total, self.count) if divide else self.total)
        except ExpressionError:
            return None


class _Choice(Accumulator):
    """MIN, MAX and SAMPLE, each of which gives one of the terms as it is written."""

    choose: Callable[[list[Term]], Term]
    chosen: Term | None = None

    def add(self, terms: list[Term | None]) -> int:
        earlier = self.chosen
        if candidates := list(dict.fromkeys(filter(None, [earlier, *terms]))):
            self.chosen = self.choose(candidates)
        return len(self.chosen or "") - len(earlier or "")

    def result(self) -> Term | None:
        return self.chosen


class _Concatenation(Accumulator):
    separator: str
    terms: list[Term] = field(default_factory=list)

    def add(self, terms: list[Term | None]) -> int:
        bound = list(filter(None, terms))
        self.terms += bound
        return 2 * sum(map(len, bound)) + len(bound) * (ENTRY_BYTES + len(self.separator))

    def result(self) -> Term | None:
        try:
            return literal(self.separator.join(string_of(term).lexical for term in self.terms))
        except ExpressionError:
            return None


class _Distinct(Accumulator):
    inner: Accumulator
    seen: set[Term | None] = field(default_factory=set)

    def add(self, terms: list[Term | None]) -> int:
        new = [term for term in dict.fromkeys(terms) if term not in self.seen]
        self.seen.update(new)
        return self.inner.add(new) + sum(map(len, filter(None, new))) + len(new) * ENTRY_BYTES

    def result(self) -> Term | None:
        return self.inner.result()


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
