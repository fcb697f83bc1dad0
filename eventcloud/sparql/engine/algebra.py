"""The algebra: the form of a query that is planned and evaluated.

A `Block` is a flat list of elements, each of which acts on the solutions of those before it. GRAPH
is gone: every pattern names its graph. Filters stand where they run, and hold no EXISTS.
"""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from msgspec import Struct

from eventcloud.rdf.terms import Pattern, Term
from eventcloud.sparql.expressions.analysis import Expression, Variable, is_variable, variables_of
from eventcloud.sparql.syntax.tree import Aggregate, Bind, Path, Service, Values

QuadPattern: TypeAlias = tuple[str, Path, str, str]
"""Its graph is a variable, an IRI, or `DEFAULT_GRAPH` for the default graph of the dataset."""


class Bgp(Struct, frozen=True):
    """A basic graph pattern: patterns to join in any order, and filters to run as early as
    possible.
    """

    patterns: tuple[QuadPattern, ...]
    filters: tuple[Expression, ...] = ()

    def narrowed_to(self, patterns: tuple[QuadPattern, ...]) -> "Bgp":
        """Some of its patterns, with the filters that those alone decide."""
        own = pattern_variables(*patterns).keys()
        return Bgp(patterns, tuple(f for f in self.filters if own >= set(variables_of(f))))


class Block(Struct, frozen=True):
    """A group of elements, evaluated in order, and what is known about its variables."""

    elements: tuple["Element", ...]
    certain: tuple[Variable, ...]
    """Bound in every solution."""
    mentioned: tuple[Variable, ...]
    private: tuple[Variable, ...]
    """Those whose outside values would change the block's meaning, so are joined afterwards."""


class Alternatives(Struct, frozen=True):
    """UNION: the solutions of all its branches."""

    branches: tuple[Block, ...]


class LeftJoin(Struct, frozen=True):
    """OPTIONAL: extends each solution by the block where it can, and keeps it otherwise."""

    block: Block


class AntiJoin(Struct, frozen=True):
    """MINUS: drops each solution that agrees with one of the block's on a shared variable."""

    block: Block
    shared: tuple[Variable, ...]
    graph: Term | Variable


class Existence(Struct, frozen=True):
    """Binds a variable to the outcome of an EXISTS."""

    variable: Variable
    block: Block


class Filter(Struct, frozen=True):
    """A FILTER that could not be moved into a `Bgp`."""

    expression: Expression


class InGraph(Struct, frozen=True):
    """Matches the name of a named graph, where no pattern does so."""

    graph: Term | Variable


class Grouping(Struct, frozen=True):
    """GROUP BY with its aggregates. The keys and the aggregates' arguments are plain variables."""

    keys: tuple[Variable, ...]
    aggregates: tuple[Aggregate, ...]
    visible: tuple[Variable, ...]
    """What COUNT(DISTINCT *) looks at."""
    then: Block
    """HAVING, VALUES and the expressions of SELECT and ORDER BY."""


class Selection(Struct, frozen=True):
    """A SELECT or a subquery: a pattern, with its grouping, order, projection and slice."""

    where: Block
    variables: tuple[Variable, ...]
    grouping: Grouping | None = None
    order: tuple[tuple[Variable, bool], ...] = ()
    distinct: bool = False
    offset: int = 0
    limit: int | None = None
    graph: Variable | None = None
    """For a subquery inside GRAPH ?g, which runs once for each graph: that variable."""

    @property
    def is_sliced(self) -> bool:
        return self.offset > 0 or self.limit is not None


Element: TypeAlias = (
    Bgp
    | Block
    | Alternatives
    | LeftJoin
    | AntiJoin
    | Existence
    | Filter
    | InGraph
    | Selection
    | Bind
    | Values
    | Service
)


SEES_ABSENCE = LeftJoin, AntiJoin, Existence
"""The elements whose outcome can depend on a quad not being there."""


def pattern_variables(*patterns: QuadPattern) -> dict[Variable, None]:
    return {
        item: None
        for pattern in patterns
        for item in pattern
        if isinstance(item, str) and item[:1] == "?"
    }


def constants_of(pattern: Sequence[Any]) -> Pattern:
    """The pattern with None for its variables, and for its graph, which the dataset fills in."""
    s, p, o = (None if item is None or is_variable(item) else item for item in pattern[:3])
    return s, p, o, None


def is_path(pattern: QuadPattern) -> bool:
    return not isinstance(pattern[1], str)


def can_be_empty(path: Path) -> bool:
    """Whether a path leads from a node to itself without using a triple."""
    if isinstance(path, str) or path[0] == "!":
        return False
    return path[0] in "*?" or (any if path[0] == "|" else all)(map(can_be_empty, path[1:]))


def children(element: Element) -> tuple[Element, ...]:
    match element:
        case Block():
            return element.elements
        case Alternatives():
            return element.branches
        case LeftJoin() | AntiJoin() | Existence():
            return (element.block,)
        case Selection():
            return (element.where, element.grouping.then) if element.grouping else (element.where,)
    return ()


def conditions_of(element: Element) -> tuple[Expression, ...]:
    """The filters that the element itself applies."""
    if isinstance(element, Bgp):
        return element.filters
    return (element.expression,) if isinstance(element, Filter) else ()


def bgps_in(element: Element) -> Iterator[Bgp]:
    """All the basic graph patterns in the element, at any depth."""
    return (part for part in descendants(element) if isinstance(part, Bgp))


def descendants(element: Element) -> Iterator[Element]:
    """The element and all that are in it, in written order."""
    pending = [element]
    while pending:
        yield (element := pending.pop())
        pending += reversed(children(element))
