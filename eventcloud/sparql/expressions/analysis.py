"""Expressions as plain data, and what can be told about one without running it.

An expression is a term, a variable, or a sequence of an operator and its operands. Chains are flat
however long they are: `a || b || c` is `("||", a, b, c)`, and `a - b + c` is
`("arithmetic", a, "-", b, "+", c)`. A function's operator is its name in upper case, or its IRI.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from eventcloud.rdf.terms import Term, is_iri, is_literal, split_literal
from eventcloud.sparql.expressions.functions import FUNCTIONS
from eventcloud.sparql.expressions.regexes import fault_in

Variable: TypeAlias = str
"""A name with its "?". The engine's own variables have names that no query can spell."""

Expression: TypeAlias = str | Sequence[Any]

SOLUTION: Variable = "?.solution"
"""Tells solutions apart, since BNODE("a") is one node within a solution and another in the next."""


def is_variable(item: object) -> bool:
    return isinstance(item, str) and item[:1] == "?"


def parts(expression: Expression) -> Iterator[Expression]:
    """The expression and everything in it."""
    pending = [expression]
    while pending:
        part = pending.pop()
        yield part
        if isinstance(part, tuple | list):
            pending += part[:0:-1]


def variables_of(expression: Expression) -> list[Variable]:
    return list({part: None for part in parts(expression) if type(part) is str and part[0] == "?"})


def substituted(expression: Expression, new: Mapping[Any, str]) -> Expression:
    """The expression with some of its terms or variables replaced."""
    if isinstance(expression, str):
        return new.get(expression, expression)
    return tuple([substituted(part, new) for part in expression])


def is_cheap(expression: Expression) -> bool:
    """Whether it is small, quick, and decided by its variables alone."""
    return all(
        count < 64 and (isinstance(part, str) or part[0] not in _COSTLY)
        for count, part in enumerate(parts(expression))
    )


def is_volatile(expression: Expression) -> bool:
    return any(not isinstance(part, str) and part[0] in _VOLATILE for part in parts(expression))


def is_regex_call(part: Expression) -> bool:
    return isinstance(part, tuple | list) and part[0] in _FLAGS_AT


def regex_fault(call: Expression) -> str | None:
    """Why a call of REGEX or REPLACE with a constant pattern can never give a result."""
    given = [call[2], *call[_FLAGS_AT[call[0]] :]]
    if not all(isinstance(each, str) and is_literal(each) for each in given):
        return None
    pattern, flags, *_ = *(split_literal(each)[0] for each in given), ""
    fault = fault_in(pattern, flags)
    return fault and f"the regular expression {pattern[:60]!r} is not valid: {fault}"


def conjuncts(expression: Expression) -> list[Expression]:
    """Filters that together let pass what this one does."""
    if isinstance(expression, str) or expression[0] != "&&":
        return [expression]
    return [conjunct for operand in expression[1:] for conjunct in conjuncts(operand)]


def pinned_iris(condition: Expression) -> tuple[Variable, list[Term]] | None:
    """For a filter that says no more than "?x is one of these IRIs": ?x and the IRIs."""
    match condition:
        case ("=" | "SAMETERM", str(left), str(right)):
            variable, options = (left, [right]) if is_variable(left) else (right, [left])
        case ("IN", str(variable), *options):
            pass
        case ("||", *operands):
            pins = [pin for pin in map(pinned_iris, operands) if pin]
            if len(pins) < len(operands) or len({name for name, _ in pins}) > 1:
                return None
            variable, options = pins[0][0], [term for _, terms in pins for term in terms]
        case _:
            return None
    if is_variable(variable) and all(isinstance(term, str) and is_iri(term) for term in options):
        return variable, list(dict.fromkeys(options))
    return None


_FLAGS_AT = {"REGEX": 3, "REPLACE": 4}
_COSTLY = {name for name, function in FUNCTIONS.items() if not function.cheap}
_VOLATILE = {name for name, function in FUNCTIONS.items() if function.volatile}
