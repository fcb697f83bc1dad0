"""The syntax tree: queries and updates as written, with prefixes, lists and abbreviations expanded.

A blank node in a pattern has become a variable, and an aggregate a variable that `Select` defines.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import astuple

from eventcloud.rdf.terms import Quad, Term
from eventcloud.sparql.expressions.analysis import Expression, Variable
from eventcloud.sparql.steps import Row

Path: TypeAlias = str | tuple[Any, ...]
"""A predicate, an operator (one of ^ / | * + ?) with its paths, or "!" with the IRIs to avoid."""

TriplePattern: TypeAlias = tuple[str, Path, str]


class Triples(Struct, frozen=True):
    """A basic graph pattern."""

    patterns: list[TriplePattern]


class Group(Struct, frozen=True):
    """A group graph pattern: what stands between a pair of braces."""

    elements: list["Element"]
    filters: list[Expression]
    variables: dict[Variable, None]
    """Those in scope, in the order of their first use."""


class Exists(Struct, frozen=True):
    """Stands in an expression as the operand of "EXISTS"."""

    group: Group


class Optional(Struct, frozen=True):
    """OPTIONAL { … }."""

    group: Group


class Minus(Struct, frozen=True):
    """MINUS { … }."""

    group: Group
    shared: tuple[Variable, ...]
    """The variables in scope on both sides."""


class Union(Struct, frozen=True):
    """{ … } UNION { … }, with any number of branches."""

    branches: list[Group]


class GraphBlock(Struct, frozen=True):
    """GRAPH name { … }. `name_is_used_inside` is for a variable that the group also mentions."""

    name: Term | Variable
    group: Group
    name_is_used_inside: bool


class Service(Struct, frozen=True):
    """SERVICE endpoint { … }, with the group written out as the `query` to send."""

    endpoint: Term | Variable
    silent: bool
    query: str
    variables: tuple[Variable, ...]


class Bind(Struct, frozen=True):
    """BIND(expression AS variable), or the same in SELECT or GROUP BY."""

    variable: Variable
    expression: Expression


class Values(Struct, frozen=True):
    """VALUES: a table of solutions, in which None is UNDEF."""

    variables: tuple[Variable, ...]
    rows: list[Row]


class Aggregate(Struct, frozen=True):
    """A call of a set function such as SUM, and the made-up variable that holds its result."""

    variable: Variable
    function: str
    argument: Expression | None
    """None for COUNT(*)."""
    distinct: bool = False
    separator: str = " "


class Select(Struct, frozen=True):
    """A pattern with its solution modifiers. Every form of query has one."""

    where: Group
    variables: tuple[Variable, ...]
    bindings: tuple[Bind, ...] = ()
    keys: tuple[Bind, ...] | None = None
    """What GROUP BY names; empty for one group of everything; None if nothing is grouped."""
    aggregates: tuple[Aggregate, ...] = ()
    having: tuple[Expression, ...] = ()
    values: Values | None = None
    order: tuple[tuple[Expression, bool], ...] = ()
    """Each key, and whether it descends."""
    distinct: bool = False
    offset: int = 0
    limit: int | None = None


Element: TypeAlias = (
    Triples | Group | Optional | Minus | Union | GraphBlock | Service | Bind | Values | Select
)


class DatasetClause(Struct, frozen=True):
    """FROM and FROM NAMED, or USING and USING NAMED."""

    default: tuple[Term, ...]
    named: tuple[Term, ...]


class Query(Struct, frozen=True):
    """A parsed query. `template` is that of a CONSTRUCT."""

    form: Literal["select", "ask", "construct", "describe"]
    select: Select
    dataset: DatasetClause | None = None
    template: tuple[Quad, ...] = ()
    described: tuple[Term, ...] = ()
    """The IRIs that DESCRIBE names outright."""

    @property
    def variables(self) -> tuple[str, ...]:
        """The columns of a SELECT's rows, without their "?". Other forms have none."""
        return tuple(name[1:] for name in self.select.variables) if self.form == "select" else ()


class Modify(Struct, frozen=True):
    """Every form of INSERT and DELETE. The DATA forms have no `where`."""

    delete: tuple[Quad, ...] = ()
    insert: tuple[Quad, ...] = ()
    where: Group | None = None
    dataset: DatasetClause | None = None
    with_graph: Term | None = None


class LoadDocument(Struct, frozen=True):
    """LOAD source INTO GRAPH graph."""

    source: Term
    graph: Term
    silent: bool


class Clear(Struct, frozen=True):
    """CLEAR or DROP, which are the same where no graph is ever empty."""

    target: Term
    """A graph, or the word NAMED or ALL."""


class Create(Struct, frozen=True):
    """CREATE GRAPH, which only checks that the graph does not exist."""

    graph: Term
    silent: bool


class Transfer(Struct, frozen=True):
    """ADD, COPY or MOVE from one graph to another."""

    verb: str
    """ADD, COPY or MOVE."""
    source: Term
    target: Term
    silent: bool


Operation: TypeAlias = Modify | LoadDocument | Clear | Create | Transfer


class Update(Struct, frozen=True):
    """A parsed update request: its operations, in order."""

    operations: tuple[Operation, ...]


def walk(whole: object) -> Iterator[object]:
    """Every part of a parsed query, or of a plan made from one, in no set order."""
    unvisited = [whole]
    while unvisited:
        yield (part := unvisited.pop())
        if isinstance(part, Struct):
            unvisited += astuple(part)
        elif isinstance(part, Mapping):
            unvisited += part.items()
        elif isinstance(part, tuple | list):
            unvisited += part


def with_parts_changed(node: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of a struct, list or tuple, with each of its parts changed. Anything else stays.

    A function that passes itself as `change` rewrites a whole syntax tree, or the algebra of one.
    """
    if isinstance(node, list | tuple):
        return type(node)(map(change, node))
    return type(node)(*map(change, astuple(node))) if isinstance(node, Struct) else node
