"""Finds the rows of a batch on which an expression is bound to give the same result.

A row's *signature* is a few numbers. By default they are the codes of the expression's variables.
Often much less will do: `?v > 30` depends only on the kind of ?v and on which side of 30 it lies,
and `HOURS(?t)` only on the hour. Typed columns give those for a whole batch at once.

Nothing here computes a result, so nothing here can disagree with the scalar code about one. It has
only to keep apart the rows that might differ, and where in doubt it falls back on their codes.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import tzinfo
from typing import Any, NamedTuple

import numpy as np

from eventcloud.rdf.terms import XSD, iri
from eventcloud.sparql.budget import Budget
from eventcloud.sparql.engine.columns.arrays import Floats, Key, Mask, group, key_of
from eventcloud.sparql.engine.columns.batches import Column
from eventcloud.sparql.engine.columns.dictionary import Facts
from eventcloud.sparql.engine.columns.text_signatures import text_signature
from eventcloud.sparql.engine.streams import Task
from eventcloud.sparql.expressions import buckets
from eventcloud.sparql.expressions.analysis import (
    Expression,
    Variable,
    is_variable,
    parts,
    variables_of,
)
from eventcloud.sparql.expressions.strings import simple
from eventcloud.sparql.expressions.times import DAY_S
from eventcloud.sparql.expressions.values import VALUES, ExpressionError
from eventcloud.sparql.typed import ZONE_SPELLINGS, Kind, facts_of

_COMPARISONS = "<", "<=", ">", ">=", "=", "!="
_OF_THE_KIND = "BOUND", "ISIRI", "ISURI", "ISBLANK", "ISLITERAL"
_ROUNDINGS = {"FLOOR": 0.0, "CEIL": 0.0, "ROUND": 0.5}
"""Each with what to add so that its result changes at whole numbers."""
_TIME_FIELDS: dict[str, tuple[int, int | None]] = {
    "SECONDS": (0, 60),
    "MINUTES": (60, 60),
    "HOURS": (3600, 24),
    "DAY": (DAY_S, None),
    "MONTH": (DAY_S, None),
    "YEAR": (DAY_S, None),
    iri(XSD + "date"): (DAY_S, None),
}
"""For how many seconds each stays the same, and after how many such steps it repeats."""
_ROUNDING_ERROR = 2.0**-21
"""Of one step of arithmetic, with room to spare even if it is done in xsd:float."""
_LARGEST, _SMALLEST = 1e15, 1e-15
_MOST_OPERANDS = 64
_KINDS = len(Kind)


class _Estimate(NamedTuple):
    """A numeric expression's values, each within its error. NaN where that cannot be said."""

    values: Floats
    errors: Floats


class Signatures:
    """The signatures of expressions on one batch, of which `columns` are the variables."""

    def __init__(self, columns: Mapping[Variable, Column], budget: Budget) -> None:
        self._columns = columns
        self._budget = budget
        self._facts: dict[Variable, Facts] = {}

    def of(self, expression: Expression) -> Task[list[Key]]:
        for name in self._columns if _reads_facts(expression) else ():
            self._facts[name] = yield from self._columns[name].facts()
        keys = yield from self._of(expression)
        return list({id(key.numbers): key for key in keys}.values())

    def _of(self, expression: Expression) -> Task[list[Key]]:
        names = [name for name in variables_of(expression) if name in self._columns]
        if isinstance(expression, str) or not names or len(expression) > _MOST_OPERANDS:
            return [self._columns[name].key for name in names]
        with np.errstate(all="ignore"):
            keys = self._typed(expression[0], expression[1:], names)
        if keys is None and len(names) == 1:
            keys = yield from text_signature(expression, self._columns[names[0]], self._budget)
        if keys is None:
            keys = []
            for operand in expression[1:]:
                keys += yield from self._of(operand)
        return keys

    def _typed(
        self, operator: str, operands: Sequence[Any], names: list[Variable]
    ) -> list[Key] | None:
        """The signature that typed columns give, if they give one for any row."""
        first = operands[0]
        facts = self._facts.get(first) if isinstance(first, str) else None
        if operator == "BOUND":
            return [Key(self._columns[first].codes.astype(bool).view(np.uint8), 2)]
        if operator in _OF_THE_KIND and facts:
            return [Key(facts.kinds, _KINDS)]
        if operator in _TIME_FIELDS and facts:
            step_s, period = _TIME_FIELDS[operator]
            local_s = facts.magnitudes + 60.0 * (facts.details // ZONE_SPELLINGS)
            steps = np.floor(np.floor(local_s) / step_s) if step_s else local_s
            is_sure = _is_time(facts.kinds) & (steps == np.floor(steps))
            return self._unless_unsure(steps % period if period else steps, is_sure, names, facts)
        if operator == buckets.BUCKET and facts and names == [first]:
            with suppress(ExpressionError):
                return self._buckets(facts, names, *operands[1:])
        if operator in _COMPARISONS:
            return self._comparison(first, operands[1], names)
        if operator in _ROUNDINGS and (estimate := self._estimate(first)):
            shifted = estimate.values + _ROUNDINGS[operator]
            whole = np.floor(shifted)
            is_sure = np.minimum(shifted - whole, whole + 1 - shifted) > estimate.errors
            is_sure &= abs(estimate.values) > estimate.errors  # a double's zero has a sign
            return self._unless_unsure(2 * whole + (estimate.values < 0), is_sure, names)
        return None

    def _buckets(
        self, facts: Facts, names: list[Variable], size: Any, zone: Any = None
    ) -> list[Key] | None:
        """A bucket follows from the zone's offset, and the step that the local time lies in."""
        if not (isinstance(size, str) and isinstance(zone, str | None)):
            return None
        step_s = buckets.checked_size(VALUES[size]).length_s or DAY_S
        is_sure = _is_time(facts.kinds) & (step_s == int(step_s) < _LARGEST)
        seconds, offsets = np.where(is_sure, np.floor(facts.magnitudes), 0), np.zeros(1)
        if zone:
            clock, days = buckets.zone_named(simple(VALUES[zone])), seconds // DAY_S
            of_row, first_rows = group([key_of(days)], len(days))
            self._budget.charge(len(first_rows))
            starts_s = (int(day) * DAY_S for day in days[first_rows])
            offsets = np.array([_steady_offset_s(clock, each) for each in starts_s])[of_row]
            is_sure &= offsets == offsets
        keys = self._unless_unsure(np.floor((seconds + offsets) / float(step_s)), is_sure, names)
        return keys and [*keys, key_of(np.where(is_sure, offsets, 0))] if zone else keys

    def _comparison(self, left: Any, right: Any, names: list[Variable]) -> list[Key] | None:
        if isinstance(left, str) and isinstance(right, str):
            (kinds, values, _), (other_kinds, others, _) = map(self._facts_of, (left, right))
            is_sure = _is_time(kinds) & _is_time(other_kinds)
            is_sure |= _is_exact_number(kinds) & _is_exact_number(other_kinds)
            if is_sure.all():
                sides = (values > others).view(np.uint8) + (values >= others)
                return [Key(sides, 3), *(Key(self._facts[name].kinds, _KINDS) for name in names)]
            is_sure |= _is_number(kinds) & _is_number(other_kinds) & _is_clear(values, others)
            return self._unless_unsure((values > others) * 1.0 + (values >= others), is_sure, names)
        if (first := self._estimate(left)) and (second := self._estimate(right)):
            is_sure = abs(first.values - second.values) > first.errors + second.errors
            return self._unless_unsure((first.values > second.values) * 1.0, is_sure, names)
        return None

    def _unless_unsure(
        self, numbers: Floats, is_sure: Mask, names: list[Variable], zones: Facts | None = None
    ) -> list[Key] | None:
        """The numbers and the variables' kinds, and also their codes in the other rows."""
        if not is_sure.any():
            return None
        keys = [Key(self._facts[name].kinds, _KINDS) for name in names]
        keys += [key_of(zones.details)] if zones else []
        if is_sure.all():
            return [key_of(numbers), *keys]
        keys += [key_of(np.where(is_sure, numbers, 0)), key_of(is_sure)]
        codes = (self._columns[name].key for name in names)
        return keys + [Key(np.where(is_sure, 0, each), size) for each, size in codes]

    def _facts_of(self, item: str) -> Facts:
        if item in self._facts:
            return self._facts[item]
        return Facts(*map(np.array, facts_of(None if is_variable(item) else item)))

    def _estimate(self, expression: Any) -> _Estimate | None:
        if isinstance(expression, str):
            kinds, values, _ = self._facts_of(expression)
            return _rounded(np.where(_is_number(kinds), values, np.nan), 0)
        if expression[0] == "ABS" and (inner := self._estimate(expression[1])):
            return _Estimate(abs(inner.values), inner.errors)
        if expression[0] != "arithmetic" or len(expression) > _MOST_OPERANDS:
            return None
        total = self._estimate(expression[1])
        for symbol, operand in zip(expression[2::2], expression[3::2], strict=True):
            if not total or not (other := self._estimate(operand)):
                return None
            total = _calculated(symbol, total, other)
        return total


def _steady_offset_s(zone: tzinfo, start_s: int) -> float:
    """That of a whole day, or NaN if the clocks change in it."""
    first, last = (buckets.offset_at(zone, each) for each in (start_s, start_s + DAY_S))
    return first if first == last else np.nan


def _calculated(symbol: str, left: _Estimate, right: _Estimate) -> _Estimate:
    (a, a_error), (b, b_error) = left, right
    if symbol in "+-":
        return _rounded(a + b if symbol == "+" else a - b, a_error + b_error)
    if symbol == "*":
        return _rounded(a * b, abs(a) * b_error + abs(b) * a_error + a_error * b_error)
    quotients = np.where(abs(b) > 2 * b_error, a / b, np.nan)
    return _rounded(quotients, 2 * (a_error + abs(quotients) * b_error) / abs(b))


def _rounded(values: Floats, errors: Any) -> _Estimate:
    """Gives up on values that are near to overflowing, and allows for those that underflow."""
    values = np.where(abs(values) < _LARGEST, values, np.nan)
    return _Estimate(values, errors + abs(values) * _ROUNDING_ERROR + _SMALLEST)


def _is_clear(values: Floats, others: Floats) -> Mask:
    """Whether they would compare the same way after rounding to xsd:float."""
    first, second = _rounded(values, 0), _rounded(others, 0)
    return abs(first.values - second.values) > first.errors + second.errors


def _is_time(kinds: Any) -> Mask:
    return (kinds == int(Kind.DATE_TIME)) | (kinds == int(Kind.DATE))  # type: ignore[no-any-return]


def _is_number(kinds: Any) -> Mask:
    return (kinds >= int(Kind.INTEGER)) & (kinds <= int(Kind.FLOAT))  # type: ignore[no-any-return]


def _is_exact_number(kinds: Any) -> Mask:
    """Comparing two of these is comparing their magnitudes."""
    return (kinds >= int(Kind.INTEGER)) & (kinds <= int(Kind.DOUBLE))  # type: ignore[no-any-return]


_TYPED_OPERATORS = {*_COMPARISONS, *_OF_THE_KIND[1:], *_ROUNDINGS, *_TIME_FIELDS, buckets.BUCKET}


def _reads_facts(expression: Expression) -> bool:
    return any(not isinstance(p, str) and p[0] in _TYPED_OPERATORS for p in parts(expression))
