"""Turns expressions into closures over rows.

A closure gives a term or a computed value, and raises `ExpressionError` for SPARQL's error. Terms
that only pass through, as in IF and COALESCE, are never rewritten.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from eventcloud.errors import UnsupportedError
from eventcloud.rdf.terms import Term, is_iri
from eventcloud.sparql.budget import CHARACTERS_PER_WORK
from eventcloud.sparql.expressions import operators, values
from eventcloud.sparql.expressions.analysis import Expression, Variable, is_variable
from eventcloud.sparql.expressions.functions import FUNCTIONS
from eventcloud.sparql.expressions.regexes import check_length
from eventcloud.sparql.expressions.values import VALUES, ExpressionError, Value
from eventcloud.sparql.inputs import Runtime
from eventcloud.sparql.steps import Row

_Closure: TypeAlias = Callable[[Row], Value]
Test: TypeAlias = Callable[[Row], bool]

_BOOLEAN_OPERATORS = {"||", "&&", "!", "=", "!=", "IN", "BOUND", *operators.ORDERINGS}


def compile_test(
    expression: Expression, slots: Mapping[Variable, int], runtime: Runtime | None = None
) -> Test:
    """Whether a row passes a filter. Only cheap expressions can do without an environment."""
    truth = _Compiler(slots, runtime).truth(expression)

    def test(row: Row) -> bool:
        try:
            return truth(row)
        except ExpressionError:
            return False

    return test


def compile_binding(
    expression: Expression, slots: Mapping[Variable, int], runtime: Runtime | None = None
) -> Callable[[Row], Term | None]:
    """The term that BIND gives for a row, or None for an error."""
    evaluate = _Compiler(slots, runtime).item(expression)

    def binding(row: Row) -> Term | None:
        try:
            return values.as_term(evaluate(row))
        except ExpressionError:
            return None

    return binding


def _unbound(row: Row) -> Value:
    raise ExpressionError


@dataclass(eq=False)
class _Compiler:
    """Compiles an expression for rows in which `slots` gives each variable's column."""

    _slots: Mapping[Variable, int]
    _runtime: Runtime | None

    def item(self, expression: Expression) -> _Closure:
        """A closure that gives the expression's result, as a term or as a computed value."""
        if isinstance(expression, str):
            return self._variable(expression) if is_variable(expression) else lambda _: expression
        operator, operands = expression[0], expression[1:]
        match operator:
            case "||" | "&&":
                return self._connective(operands, decisive=operator == "||")
            case "!":
                truth = self.truth(operands[0])
                return lambda row: not truth(row)
            case "=" | "!=":
                left, right = map(self._value, operands)
                wanted = operator == "="
                return lambda row: operators.equal(left(row), right(row)) is wanted
            case "<" | "<=" | ">" | ">=":
                return self._ordering(operators.ORDERINGS[operator], *operands)
            case "IN":
                return self._membership(operands[0], operands[1:])
            case "arithmetic":
                return self._arithmetic(operands)
            case "BOUND":
                slot = self._slots.get(operands[0])
                return lambda row: slot is not None and row[slot] is not None
            case "IF":
                test = self.truth(operands[0])
                then, otherwise = map(self.item, operands[1:])
                return lambda row: then(row) if test(row) else otherwise(row)
            case "COALESCE":
                return self._coalesce(operands)
        return self._call(operator, operands)

    def truth(self, expression: Expression) -> Test:
        """A closure that gives the expression's effective boolean value."""
        evaluate: Callable[[Row], Any] = self.item(expression)
        if not isinstance(expression, str) and expression[0] in _BOOLEAN_OPERATORS:
            return evaluate
        return lambda row: operators.effective_boolean(evaluate(row))

    def _value(self, expression: Expression) -> _Closure:
        if not isinstance(expression, str):
            evaluate = self.item(expression)
            return lambda row: values.as_value(evaluate(row))
        if not is_variable(expression):
            constant = VALUES[expression]
            return lambda _: constant
        slot = self._slots.get(expression)
        return _unbound if slot is None else lambda row: VALUES[row[slot]]

    def _term(self, expression: Expression) -> _Closure:
        evaluate = self.item(expression)
        return (
            evaluate if isinstance(expression, str) else lambda row: values.as_term(evaluate(row))
        )

    def _variable(self, variable: Variable) -> _Closure:
        slot = self._slots.get(variable)
        return _unbound if slot is None else lambda row: row[slot] or _unbound(row)

    def _connective(self, operands: Sequence[Expression], decisive: bool) -> Test:
        """One decisive operand (true for ||, false for &&) outweighs any errors."""
        tests = list(map(self.truth, operands))

        def connect(row: Row) -> bool:
            failed = False
            for test in tests:
                try:
                    if test(row) is decisive:
                        return decisive
                except ExpressionError:
                    failed = True
            if failed:
                raise ExpressionError
            return not decisive

        return connect

    def _ordering(
        self, holds: Callable[[Any, Any], bool], first: Expression, second: Expression
    ) -> Test:
        slot = self._slots.get(first) if isinstance(first, str) else None
        if slot is not None and isinstance(second, str) and not is_variable(second):
            threshold = VALUES[second]
            if (kind := type(threshold)) in values.NUMBER_TYPES:

                def against_threshold(row: Row) -> bool:
                    value = VALUES[row[slot]]
                    if type(value) is kind:
                        return holds(value, threshold)
                    return holds(*operators.comparable(value, threshold))

                return against_threshold
        left, right = self._value(first), self._value(second)
        return lambda row: holds(*operators.comparable(left(row), right(row)))

    def _membership(self, needle: Expression, options: Sequence[Expression]) -> Test:
        if options and all(isinstance(option, str) and is_iri(option) for option in options):
            iris, evaluate = frozenset(options), self.item(needle)
            return lambda row: evaluate(row) in iris
        if not options:
            return lambda _: False
        left, rights = self._value(needle), list(map(self._value, options))

        def is_member(row: Row) -> bool:
            value, failed = left(row), False
            for right in rights:
                try:
                    if operators.equal(value, right(row)):
                        return True
                except ExpressionError:
                    failed = True
            if failed:
                raise ExpressionError
            return False

        return is_member

    def _arithmetic(self, chain: Sequence[Any]) -> _Closure:
        first = self._value(chain[0])
        rest = list(zip(chain[1::2], map(self._value, chain[2::2]), strict=True))

        def fold(row: Row) -> Value:
            result = first(row)
            for symbol, operand in rest:
                result = operators.calculate(symbol, result, operand(row))
            return result

        return fold

    def _coalesce(self, operands: Sequence[Expression]) -> _Closure:
        options = list(map(self.item, operands))

        def first_without_error(row: Row) -> Value:
            for option in options:
                try:
                    return option(row)
                except ExpressionError:
                    continue
            raise ExpressionError

        return first_without_error

    def _call(self, name: str, operands: Sequence[Expression]) -> _Closure:
        function, runtime = FUNCTIONS.get(name), self._runtime
        if function is None or (runtime is None and not function.cheap):
            raise UnsupportedError(f"the function {name} is not supported here")
        apply = function.apply
        arguments = list(map(self._term if function.takes_terms else self._value, operands))
        if runtime is None:
            if len(arguments) == 1:
                [only] = arguments
                return lambda row: apply(only(row))
            return lambda row: apply(*[argument(row) for argument in arguments])

        leading = (runtime,) if function.takes_runtime else ()
        budget, max_length = runtime.budget, runtime.inputs.limits.term_bytes

        def metered_call(row: Row) -> Value:
            given, length = [], 0
            for argument in arguments:
                given.append(value := argument(row))
                length += _length(value)
                check_length(length // 4, max_length)  # before very many long arguments pile up
            result = apply(*leading, *given)
            check_length(_length(result), max_length)
            budget.charge(length // CHARACTERS_PER_WORK)
            return result

        return metered_call


def _length(value: Value) -> int:
    return (
        len(value.lexical)
        if type(value) is values.Text
        else len(value)
        if type(value) is str
        else 0
    )
