"""Finds the solutions that a change to an event's graph can affect, so that only those are redone.

A block's *head* is the plain patterns that it begins by joining. Every solution extends one
solution of the head, and what it becomes then depends on no other. So it is enough to find the head
solutions that use a changed quad, or that are compatible with a changed solution of a later
element, and to evaluate the block from those alone. Each is found by joining outwards from the
changed quads, so the cost follows the size of the change, not of the graph.
"""

from dataclasses import dataclass
from typing import Any, TypeAlias

from msgspec.structs import replace

from eventcloud.rdf.terms import Pattern
from eventcloud.sparql.continuous.fragments import coverage, covering_patterns
from eventcloud.sparql.engine import algebra
from eventcloud.sparql.engine.compiler import solve
from eventcloud.sparql.engine.rows import RowLayout, picker
from eventcloud.sparql.engine.scope import Scope
from eventcloud.sparql.engine.streams import Rows, Task, collect
from eventcloud.sparql.expressions.analysis import Variable
from eventcloud.sparql.memory import QuadSet

Keys: TypeAlias = dict[tuple[Variable, ...], dict[tuple[Any, ...], None]]
"""Partial solutions, by the variables that they bind."""

EVERYTHING: Keys = {(): {(): None}}
"""The one empty solution, with which all are compatible."""


def head_of(block: algebra.Block) -> algebra.Bgp | None:
    """The plain patterns that every solution of the block starts from, if it has any."""
    for element in block.elements:
        if isinstance(element, algebra.SEES_ABSENCE):
            break
        if isinstance(element, algebra.Block) and (head := head_of(element)):
            return head
        if isinstance(element, algebra.Bgp) and (head := _plain_part(element)).patterns:
            return head
    return None


def split_leading_union(block: algebra.Block) -> list[algebra.Block]:
    """Blocks whose solutions add up to this one's: one for each branch, so that each has a head."""
    first, *rest = block.elements or [None]
    if not isinstance(first, algebra.Alternatives) or head_of(block):
        return [block]
    branches = [part for branch in first.branches for part in split_leading_union(branch)]
    return [replace(block, elements=(branch, *rest)) for branch in branches]


def _plain_part(bgp: algebra.Bgp) -> algebra.Bgp:
    return bgp.narrowed_to(tuple(each for each in bgp.patterns if not algebra.is_path(each)))


@dataclass(eq=False)
class ChangedQuads:
    """Quads that one version of the graph has and the other lacks; the scope reads the first."""

    _quads: QuadSet
    _scope: Scope

    def affected(self, block: algebra.Block) -> Task[Keys]:
        """The solutions of the block's head that the change can affect.

        For a block without a head, that is the one empty solution, which stands for all.
        """
        head = head_of(block)
        solutions: Keys = {}
        keys: Keys = {}
        for element in block.elements if self._quads else ():
            _merge(solutions if element == head else keys, (yield from self._keys(element)))
        if head and keys:
            _merge(solutions, (yield from completed(head, keys, self._scope)))
        if head or not keys:
            return solutions
        is_only_a_union = list(map(type, block.elements)) == [algebra.Alternatives]
        return keys if is_only_a_union else EVERYTHING

    def _keys(self, element: algebra.Element) -> Task[Keys]:
        """Partial solutions; each changed solution of the element is compatible with one."""
        keys: Keys = {}
        match element:
            case algebra.Bgp():
                for pattern in filter(lambda each: self._is_event(each[3]), element.patterns):
                    _merge(keys, self._seeds(pattern))
                plain = _plain_part(element)
                return (yield from completed(plain, keys, self._scope)) if plain.patterns else keys
            case algebra.Block():
                return (yield from self.affected(element))
            case _ if isinstance(element, (algebra.Alternatives, *algebra.SEES_ABSENCE)):
                for child in algebra.children(element):
                    _merge(keys, (yield from self._keys(child)))
                return keys
        return EVERYTHING if self._touches(list(coverage(element, self._is_event))) else keys

    def _is_event(self, graph: str) -> bool:
        return self._scope.dataset.view(graph) != "now"

    def _touches(self, patterns: list[Pattern]) -> bool:
        return any(self._quads.matching([pattern]) for pattern in patterns)

    def _seeds(self, pattern: algebra.QuadPattern) -> Keys:
        covering = covering_patterns(pattern)
        if algebra.is_path(pattern):
            return EVERYTHING if self._touches(covering) else {}
        variables = tuple(algebra.pattern_variables(pattern))
        row_of = picker([pattern.index(variable) for variable in variables])
        # A variable that stands twice must stand for one term.
        as_bound = picker(
            [pattern.index(x) if x in variables else at for at, x in enumerate(pattern)]
        )
        quads = self._quads.matching(covering)
        rows = {row_of(quad): None for quad in quads if as_bound(quad) == quad}
        return {variables: rows} if rows else {}


def completed(bgp: algebra.Bgp, keys: Keys, scope: Scope) -> Task[Keys]:
    """The solutions of the patterns that are compatible with one of the keys."""
    own = algebra.pattern_variables(*bgp.patterns)
    variables = tuple(own)
    solutions: dict[tuple[Any, ...], None] = {}
    for bound, rows in keys.items():
        shared = [variable for variable in bound if variable in own]
        seeds: Rows = list(dict.fromkeys(RowLayout(bound).projector(shared)(list(rows))))
        selection = algebra.Selection(algebra.Block((bgp,), (), (), ()), variables)
        found = yield from collect(solve(selection, scope, shared, seeds), scope.budget.hold)
        solutions.update(dict.fromkeys(found))
    return {variables: solutions} if solutions else {}


def _merge(keys: Keys, more: Keys) -> None:
    for variables, rows in more.items():
        keys.setdefault(variables, {}).update(rows)
