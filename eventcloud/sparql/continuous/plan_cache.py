"""A cache of plans, so that subscriptions that differ only in constants are planned once.

A query's *shape* is its tokens, with a marker in place of each constant that looks like a subject,
an object or an operand. The shape is planned like any query, and each query's own constants then go
where the markers went. Which tokens get a marker is only a guess: if one turns up anywhere else,
where its value might have steered the planning, the shape is not used.
"""

import re
import secrets
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec.structs import replace

from eventcloud.errors import InputError
from eventcloud.limits import Limits
from eventcloud.rdf.prefixes import other_spelling
from eventcloud.rdf.terms import Term, is_iri
from eventcloud.sparql.continuous.fast_path import fast_path_of
from eventcloud.sparql.continuous.fragments import Fragment, guard_of
from eventcloud.sparql.continuous.subscription import SubscriptionPlan, plan_subscription
from eventcloud.sparql.engine import algebra
from eventcloud.sparql.expressions import analysis
from eventcloud.sparql.expressions.analysis import Expression, parts, substituted
from eventcloud.sparql.syntax.terms import TermParser
from eventcloud.sparql.syntax.tree import Bind

_LONGEST_QUERY = 4000
_REMEMBERED_SHAPES = 128
_MARKER = f"marker:{secrets.token_hex(8)}:"  # no query can spell it, and it never leaves a plan
_STARTS_A_CONSTANT = re.compile(r"""["']|<.*>|[+-]?\.?[0-9]|(?!_)[^:]*:""").match
_BEFORE_A_SUBJECT = {"{", "."}
_AFTER_AN_OBJECT = {".", ";", ",", "}", ")", "]", "&&", "||", "FILTER", "OPTIONAL", "GRAPH"}


class _Shape(NamedTuple):
    """The plan of a shape, with markers where the constants go."""

    plan: SubscriptionPlan
    terms: frozenset[str]
    """All that stand where a marker could."""
    regex_calls: list[Expression]


def plan_by_shape(text: str, limits: Limits) -> SubscriptionPlan | None:
    """What `plan_subscription` gives. None leaves the query to that, with any error in it."""
    found = _recognised(text, limits)
    try:
        return found and _filled_plan(*found)
    except RecursionError:  # filling in takes more of the stack than planning does
        return None


def columns_by_shape(text: str, limits: Limits) -> tuple[str, ...] | None:
    """The `variables` of what `plan_by_shape` gives."""
    found = _recognised(text, limits)
    return found and found[0].variables


def _recognised(text: str, limits: Limits) -> tuple[SubscriptionPlan, dict[Term, Term]] | None:
    """The plan of the text's shape, and the constant for each marker.

    None if it cannot be shared.
    """
    if len(text) > _LONGEST_QUERY or "\\" in text:  # an escape must not be decoded twice
        return None
    try:
        shape_text, constants = _ShapeParser(text, "", None, limits).shape_text()
    except InputError:
        return None
    if any(map(other_spelling, constants.values())):  # such a constant steers the planning
        return None
    shape, distinct = _shape_of(shape_text, limits), set(constants.values())
    if shape and any(
        analysis.regex_fault(substituted(each, constants)) for each in shape.regex_calls
    ):
        return None
    # Terms that are equal can make two patterns one.
    if shape and len(distinct) == len(constants) and distinct.isdisjoint(shape.terms):
        return (shape.plan, constants) if shape.terms.issuperset(constants) else None
    return None


class _ShapeParser(TermParser):
    """Replaces a query's constants by markers, looking only at its tokens."""

    def shape_text(self) -> tuple[str, dict[Term, Term]]:
        """The text of the shape, and the constant that each marker stands for."""
        self.prologue()
        tokens, shape_text, copied = self._tokens, list[str](), 0
        constants: dict[Term, Term] = {}
        for start in [at for at, token in enumerate(tokens) if _STARTS_A_CONSTANT(token)]:
            if start < self.at:  # in the prologue, or a datatype
                continue
            self.at = start - 1
            is_subject = self._tokens[start - 1] in _BEFORE_A_SUBJECT
            self.advance()
            constant = self.constant("a constant")
            if is_subject or self.key in _AFTER_AN_OBJECT:
                name = f"{_MARKER}{len(constants)}"
                marker = f"<{name}>" if is_iri(constant) else f'"{name}"'
                constants[marker] = constant
                shape_text += *tokens[copied:start], marker
                copied = self.at
        return " ".join(shape_text + tokens[copied:]), constants


@lru_cache(maxsize=_REMEMBERED_SHAPES)
def _shape_of(shape_text: str, limits: Limits) -> _Shape | None:
    try:
        plan = plan_subscription(shape_text, limits=limits)
    except InputError:
        return None
    grouping = plan.selection.grouping
    if grouping and any(algebra.bgps_in(grouping.then)):
        return None  # a constant could make one fragment of a pattern there and one in WHERE
    terms: list[Expression] = []
    for element in algebra.descendants(plan.selection.where):
        if isinstance(element, algebra.Bgp):
            terms += [end for s, _, o, _ in element.patterns for end in (s, o)]
            terms += [part for condition in element.filters for part in parts(condition)]
        elif isinstance(element, algebra.Filter | Bind):
            terms += parts(element.expression)
        elif not isinstance(element, (algebra.Block, algebra.Alternatives, *algebra.SEES_ABSENCE)):
            return None
    calls = list(filter(analysis.is_regex_call, terms))
    return _Shape(plan, frozenset(term for term in terms if isinstance(term, str)), calls)


def _filled_plan(plan: SubscriptionPlan, constants: Mapping[Any, Term]) -> SubscriptionPlan:
    selection = replace(plan.selection, where=_filled(plan.selection.where, constants))
    fragments = tuple([Fragment(_ends(f.pattern, constants), f.anchor) for f in plan.fragments])
    return replace(
        plan,
        selection=selection,
        fragments=fragments,
        fast_path=plan.fast_path and fast_path_of(selection),
        guard=guard_of(selection, plan.watched),
    )


def _filled(element: Any, constants: Mapping[Any, Term]) -> Any:
    """The element with the constants in place of the markers."""
    match element:
        case algebra.Bgp():
            patterns = [_ends(pattern, constants) for pattern in element.patterns]
            filters = [substituted(condition, constants) for condition in element.filters]
            return algebra.Bgp(tuple(patterns), tuple(filters))
        case algebra.Block():
            elements = [_filled(each, constants) for each in element.elements]
            return replace(element, elements=tuple(elements))
        case algebra.Alternatives():
            return algebra.Alternatives(
                tuple([_filled(each, constants) for each in element.branches])
            )
        case algebra.Filter() | Bind():
            return replace(element, expression=substituted(element.expression, constants))
    return replace(element, block=_filled(element.block, constants))


def _ends(pattern: tuple[Any, Any, Any, Any], constants: Mapping[Any, Term]) -> Any:
    s, p, o, graph = pattern
    return constants.get(s, s), p, constants.get(o, o), graph
