"""Filter pushdown: the parts of filters that zones run while they scan.

These are `Scan.condition` and `Scan.object_range`. Both only save work, so each must let through
every quad that the filters would. A condition is an expression in nested sequences, whose variables
?s, ?p, ?o and ?g are the positions of a quad.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from eventcloud.rdf.terms import Quad, split_literal
from eventcloud.sparql.errors import DataError
from eventcloud.sparql.expressions import analysis
from eventcloud.sparql.expressions.analysis import Expression, Variable, is_variable
from eventcloud.sparql.expressions.compiler import compile_test
from eventcloud.sparql.expressions.values import MOMENT_KINDS
from eventcloud.sparql.magnitude import magnitude

_POSITIONS = {"?s": 0, "?p": 1, "?o": 2, "?g": 3}
_MAX_FILTERS = 8
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "=": "="}
_SINGLE_MAX, _SINGLE_ERROR, _SINGLE_TINY = 3.4e38, 2.0**-22, 1e-44


def compile_condition(condition: Any) -> Callable[[Quad], bool]:
    """The test that a zone runs on each quad of a scan. It is safe on any thread."""
    if condition is None:
        return lambda _: True
    test = compile_test(condition, _POSITIONS)

    def may_pass(quad: Quad) -> bool:
        try:
            return test(quad)
        except DataError:  # the evaluator reports it, if the quad turns out to matter
            return True

    return may_pass


def condition_for(pattern: Sequence[object], filters: Sequence[Expression]) -> Any:
    """The cheap filters that one pattern's quads decide, as a condition; None if there are none."""
    names = {v: at for v, at in zip(pattern, _POSITIONS, strict=True) if is_variable(v)}
    pushed = [
        analysis.substituted(condition, names)
        for condition in filters
        if analysis.is_cheap(condition)
        and all(variable in names for variable in analysis.variables_of(condition))
    ]
    return ["&&", *pushed[:_MAX_FILTERS]] if pushed else None


def range_for(variable: Variable, filters: Sequence[Expression]) -> tuple[float, float] | None:
    """The range of `magnitude` outside which the variable fails a filter.

    None if none bounds it.
    """
    low, high, bounded = -math.inf, math.inf, False
    for condition in filters:
        match condition:
            case (str(symbol), str(left), str(right)) if symbol in _MIRRORED:
                if right == variable:
                    symbol, left, right = _MIRRORED[symbol], right, left
                if left != variable or (around := _surroundings(right)) is None:
                    continue
                bounded = True
                if symbol[0] != "<":
                    low = max(low, around[0])
                if symbol[0] != ">":
                    high = min(high, around[1])
    return (low, high) if bounded else None


def _surroundings(term: str) -> tuple[float, float] | None:
    """The magnitudes of all terms that can compare as equal to this one."""
    centre = magnitude(term)
    if centre is None:
        return None
    if split_literal(term)[1] in MOMENT_KINDS:
        return centre, centre  # times compare exactly, and rounding keeps their order
    # A comparison with an xsd:float rounds the other side to one, or overflows it to infinity.
    if abs(centre) >= _SINGLE_MAX:
        return (_SINGLE_MAX, math.inf) if centre > 0 else (-math.inf, -_SINGLE_MAX)
    margin = abs(centre) * _SINGLE_ERROR + _SINGLE_TINY
    return centre - margin, centre + margin
