"""Builds blocks: works out which variables are certain and which private, and places filters.

Solutions from outside flow into a block, so that its patterns are looked up with their values. That
equals joining afterwards, unless the block treats an unbound variable specially, as OPTIONAL, MINUS
and expressions do. Such a variable is private, except where the block has surely bound it before.
"""

from collections.abc import Iterable, Sequence

from eventcloud.sparql.engine import algebra
from eventcloud.sparql.expressions.analysis import (
    Expression,
    Variable,
    is_variable,
    is_volatile,
    variables_of,
)
from eventcloud.sparql.syntax.tree import Bind, Service, Values


def block_of(elements: Sequence[algebra.Element], given: Iterable[Variable] = ()) -> algebra.Block:
    """The block of these elements. `given` are variables that it is meant to see from outside."""
    certain = dict.fromkeys(given)
    mentioned = dict(certain)
    private: dict[Variable, None] = {}
    for element in elements:
        names = _mentioned(element)
        mentioned.update(dict.fromkeys(names))
        if isinstance(element, (*algebra.SEES_ABSENCE, algebra.Filter, Bind)):
            read = variables_of(element.expression) if isinstance(element, Bind) else names
            private.update((name, None) for name in read if name not in certain)
        certain.update(dict.fromkeys(_certain(element, certain)))
    return algebra.Block(tuple(elements), tuple(certain), tuple(mentioned), tuple(private))


def place_filters(
    elements: Sequence[algebra.Element], filters: Sequence[Expression]
) -> tuple[list[algebra.Element], list[Expression]]:
    """Puts each filter at the first element that settles its outcome, and gives back the rest."""
    if not filters:
        return list(elements), []
    bound_at: dict[Variable, int] = {}
    for index, element in enumerate(elements):
        for variable in _certain(element, bound_at):
            bound_at.setdefault(variable, index)
    early: dict[int, list[Expression]] = {}
    late = []
    for condition in filters:
        index = max((bound_at.get(v, len(elements)) for v in variables_of(condition)), default=0)
        if index == len(elements) or is_volatile(condition):
            late.append(condition)
        else:
            early.setdefault(index, []).append(condition)
    placed: list[algebra.Element] = []
    for index, element in enumerate(elements):
        here = early.get(index, [])
        if isinstance(element, algebra.Bgp):
            placed.append(algebra.Bgp(element.patterns, (*element.filters, *here)))
        else:
            placed += [element, *map(algebra.Filter, here)]
    return placed, late


def _certain(element: algebra.Element, before: Iterable[Variable]) -> Iterable[Variable]:
    match element:
        case algebra.Bgp() | algebra.InGraph():
            return _mentioned(element)
        case algebra.Block():
            return element.certain
        case algebra.Alternatives(branches=(first, *others)):
            common = set(first.certain).intersection(*(branch.certain for branch in others))
            return [name for name in first.certain if name in common]
        case Values():
            return [
                name
                for column, name in enumerate(element.variables)
                if all(row[column] for row in element.rows)
            ]
        case Bind(expression=str(source)) if not is_variable(source) or source in before:
            return [element.variable]
        case algebra.Selection():
            sure = set(element.where.certain)
            if element.grouping:
                sure.intersection_update(element.grouping.keys)
            return [name for name in element.variables if name in sure]
    return ()


def _mentioned(element: algebra.Element) -> Iterable[Variable]:
    match element:
        case algebra.Bgp():
            return algebra.pattern_variables(*element.patterns)
        case algebra.Block():
            return element.mentioned
        case algebra.Alternatives():
            return [name for branch in element.branches for name in branch.mentioned]
        case algebra.LeftJoin() | algebra.AntiJoin() | algebra.Existence():
            return element.block.mentioned
        case algebra.Filter():
            return variables_of(element.expression)
        case Bind():
            return [element.variable, *variables_of(element.expression)]
        case algebra.InGraph():
            return [element.graph] if is_variable(element.graph) else []
        case algebra.Selection():
            return [*element.variables, *filter(None, [element.graph])]
        case Service():
            return [*element.variables, *filter(is_variable, [element.endpoint])]
        case Values():
            return element.variables
