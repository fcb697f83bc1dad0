"""Works out which quads a subscription must hear of, as patterns to install in the zones.

Such a pattern is a *fragment*. Together, a subscription's fragments cover every quad of an event
that could change its result. Its *anchors* are the most selective fragments of which every solution
must use one, so a new event that hits no anchor cannot match. Its *guard* is a range that one of
the event's numbers must lie in, taken from a filter such as `?v > 30`.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

from msgspec import Struct

from eventcloud.rdf.terms import RDF_TYPE, Pattern, Term, is_iri
from eventcloud.sparql.engine import algebra
from eventcloud.sparql.engine.algebra import constants_of
from eventcloud.sparql.expressions.analysis import Variable, is_variable, pinned_iris
from eventcloud.sparql.pushdown import range_for
from eventcloud.sparql.schema_org import pattern_spellings
from eventcloud.sparql.syntax.tree import Path, Values

_MAX_PINNED = 64

IsEvent: TypeAlias = Callable[[str], bool]
"""Tells from a pattern's graph whether it reads the event, and not background knowledge."""

Widen: TypeAlias = Callable[[Pattern], Pattern]
"""Gives the pattern that the zones must listen for in place of one."""

Guard: TypeAlias = tuple[Term, float, float]
"""A new event can match only if, under this predicate, it has an object of a magnitude in range."""


class Fragment(Struct, frozen=True):
    """A quad pattern that zones report hits on, and whether it is an anchor."""

    pattern: Pattern
    anchor: bool


def event_test(watched: tuple[Term, ...]) -> IsEvent:
    """`GRAPH <iri>` is background knowledge, unless the subscription watches such graphs."""
    return lambda graph: bool(watched) or not is_iri(graph)


def graphs_read(element: algebra.Element) -> Iterator[str]:
    """The graph of each pattern."""
    for part in algebra.descendants(element):
        if isinstance(part, algebra.Bgp):
            yield from (pattern[3] for pattern in part.patterns)
        elif isinstance(part, algebra.InGraph):
            yield part.graph


def fragments_of(
    selection: algebra.Selection,
    watched: tuple[Term, ...],
    is_event: IsEvent,
    widen: Widen = lambda pattern: pattern,
) -> tuple[Fragment, ...]:
    """The selection's fragments. `watched` are its graphs, if it follows only certain ones."""
    covering = dict.fromkeys(map(widen, coverage(selection, is_event)))
    if len(watched) > 1:
        anchors = list(covering)  # an event in any of the graphs may complete a solution
    else:
        everything = (None, None, None, watched[0] if watched else None)
        found = _anchors(selection, is_event, widen)
        anchors = [everything] if found is None else found
    flags = dict.fromkeys(covering, False) | dict.fromkeys(anchors, True)
    return tuple(Fragment(pattern, anchor) for pattern, anchor in flags.items())


def guard_of(selection: algebra.Selection, watched: tuple[Term, ...]) -> Guard | None:
    """A guard from the first required pattern whose object a filter bounds, if there is one."""
    if len(watched) > 1 or (selection.grouping and not selection.grouping.keys):
        return None
    is_event = event_test(watched)
    for bgp in (part for part in selection.where.elements if isinstance(part, algebra.Bgp)):
        for _, predicate, variable, graph in bgp.patterns:
            is_plain = isinstance(predicate, str) and is_iri(predicate) and is_variable(variable)
            if is_plain and is_event(graph) and (bounds := range_for(variable, bgp.filters)):
                return str(predicate), *bounds
    return None


def is_monotonic(selection: algebra.Selection, is_event: IsEvent) -> bool:
    """Whether removing quads from an event can never create a solution."""
    for part in algebra.descendants(selection):
        looks_at_all = isinstance(part, algebra.Selection) and (part.grouping or part.is_sliced)
        if isinstance(part, algebra.Selection) and not part.grouping and not part.variables:
            looks_at_all = part.offset > 0  # as in ASK, which row is kept makes no difference
        sees_absence = looks_at_all or isinstance(part, algebra.SEES_ABSENCE)
        if sees_absence and any(map(is_event, graphs_read(part))):
            return False
    return True


def coverage(element: algebra.Element, is_event: IsEvent) -> Iterator[Pattern]:
    """Patterns that together match every quad of the event that the element could read."""
    for part in algebra.descendants(element):
        if isinstance(part, algebra.InGraph) and is_event(part.graph):
            yield None, None, None, _graph_of(part.graph)
        for pattern in part.patterns if isinstance(part, algebra.Bgp) else ():
            if is_event(pattern[3]):
                yield from covering_patterns(pattern)


def covering_patterns(pattern: algebra.QuadPattern) -> list[Pattern]:
    """Patterns without variables or paths that match every quad that this one could use."""
    s, path, o, graph = pattern
    if not algebra.is_path(pattern):
        return pattern_spellings((*constants_of(pattern)[:3], _graph_of(graph)))
    # The empty path matches any node between two variables, and tells that a named graph exists.
    if algebra.can_be_empty(path) and (graph or (is_variable(s) and is_variable(o))):
        return [(None, None, None, _graph_of(graph))]
    steps = ((None, predicate, None, _graph_of(graph)) for predicate in _predicates(path))
    return [spelling for step in steps for spelling in pattern_spellings(step)]


def _graph_of(graph: str) -> Term | None:
    return None if not graph or is_variable(graph) else graph


def _predicates(path: Path) -> list[Term | None]:
    if isinstance(path, str):
        return [path]
    return [None] if path[0] == "!" else [found for part in path[1:] for found in _predicates(part)]


def _anchors(element: algebra.Element, is_event: IsEvent, widen: Widen) -> list[Pattern] | None:
    """None if the element can have a solution that uses no quad of the event."""
    match element:
        case algebra.Selection():
            has_one_group = element.grouping is not None and not element.grouping.keys
            return None if has_one_group else _anchors(element.where, is_event, widen)
        case algebra.Alternatives():
            branches = [_anchors(branch, is_event, widen) for branch in element.branches]
            return None if None in branches else [p for branch in branches for p in branch or ()]
        case algebra.Block():
            pins = _pins(element)
            options = [
                list(map(widen, option))
                for part in element.elements
                for option in (
                    _bgp_anchors(part, pins, is_event)
                    if isinstance(part, algebra.Bgp)
                    else [_anchors(part, is_event, widen)]
                )
                if option
            ]
            return max(options, key=lambda option: min(map(_selectivity, option)), default=None)
    return None


def _bgp_anchors(
    bgp: algebra.Bgp, pins: Mapping[Variable, list[Any]], is_event: IsEvent
) -> Iterator[list[Pattern] | None]:
    for pattern in bgp.patterns:
        s, path, o, graph = pattern
        if not is_event(graph) or algebra.can_be_empty(path):
            continue
        yield covering_patterns(pattern)
        if not algebra.is_path(pattern):
            yield [c for term in pins.get(s, ()) for c in covering_patterns((term, path, o, graph))]
            yield [c for term in pins.get(o, ()) for c in covering_patterns((s, path, term, graph))]


def _pins(block: algebra.Block) -> dict[Variable, list[Any]]:
    """The variables that VALUES or a filter ties to a few terms in every solution."""
    pins: dict[Variable, list[Any]] = {}
    for element in block.elements:
        if isinstance(element, algebra.Bgp):
            pins.update(filter(None, map(pinned_iris, element.filters)))
        elif isinstance(element, Values):
            for column, variable in enumerate(element.variables):
                pins[variable] = list({row[column]: None for row in element.rows})
    return {name: terms for name, terms in pins.items() if all(terms) and len(terms) <= _MAX_PINNED}


def _selectivity(pattern: Pattern) -> int:
    """A rough rank of how few quads match. Higher is fewer."""
    s, p, o, _ = pattern
    if p == RDF_TYPE:
        return 6 if s else 3 if o else 1
    return 4 * bool(s) + 4 * bool(o) + 2 * bool(p)
