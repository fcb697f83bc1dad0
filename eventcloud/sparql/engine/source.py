"""Where the engine gets quads: as pages of text from anywhere, or as columns from close by."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol, TypeAlias

from eventcloud.rdf.terms import Pattern, Term
from eventcloud.sparql.budget import Budget
from eventcloud.sparql.engine.columns.arrays import Ints
from eventcloud.sparql.engine.columns.batches import Column
from eventcloud.sparql.engine.streams import StepRequest, Task, ask
from eventcloud.sparql.steps import Count, GraphNames, Page, Scan

Graphs: TypeAlias = tuple[Term, ...] | None
"""Some stored graphs, or None for all of them."""
Range: TypeAlias = tuple[float, float] | None


class ColumnScan(NamedTuple):
    """The quads that one pattern reads."""

    constants: Pattern
    """Without a graph."""
    graphs: Graphs = None
    named_only: bool = False
    is_union: bool = False
    """Whether a triple counts once, however many of the graphs hold it."""
    object_range: Range = None
    """As in `Scan`."""


class Statistics(NamedTuple):
    """About how many quads a scan gives, and how many terms its predicate has at each position."""

    quads: int
    distinct: tuple[int, int, int, int]


class Matches(NamedTuple):
    """Some of the quads that a join found."""

    size: int
    rows: Ints | None
    """For each quad, the row of the keys that it matches. None if there are no keys."""
    columns: list[Column]


class ColumnSource(Protocol):
    """Quads in columns, which stay the same for as long as the evaluation lasts."""

    def join(
        self,
        scan: ColumnScan,
        keys: Mapping[int, Column],
        wanted: Sequence[int],
        most: int,
        budget: Budget,
    ) -> Iterator[Matches | StepRequest]:
        """The `wanted` positions of the quads that have a row of the keys at their positions."""

    def count(self, scan: ColumnScan, budget: Budget) -> Task[int]: ...

    def statistics(self, scan: ColumnScan) -> Task[Statistics]: ...


class QuadSource:
    """Where quads come from. This one asks the driver; subclasses answer some scans themselves."""

    can_count = True
    counts_are_exact = True

    @property
    def columns(self) -> ColumnSource | None:
        """The same quads as columns, if they are at hand in that form."""
        return None

    def page(self, scan: Scan) -> Task[Page]:
        return ask(scan)

    def counts(self, count: Count) -> Task[list[int]]:
        return ask(count)

    def graph_names(self) -> Task[list[Term]]:
        return ask(GraphNames())
