"""A client's requests to read quads by pattern, now or in the past, and to evaluate SPARQL."""

from typing import Annotated, Any, Self, TypeAlias

from msgspec import Meta

from eventcloud.rdf.terms import Pattern, Quad, Term
from eventcloud.wire.codec import Message, Reply, Request
from eventcloud.wire.messages.fields import WholeNumber


def join_quads(quads: list[Quad]) -> str:
    """Quads as one string, which is far cheaper to encode than a list of them."""
    return "\n".join(map("\n".join, quads))


def split_quads(text: str) -> list[Quad]:
    terms = iter(text.split("\n") if text else ())
    return list(zip(terms, terms, terms, terms, strict=True))


MOST_COUNTED_GRAPHS = 32


class QuadPage(Message, frozen=True):
    """A page of quads, as `join_quads` gives them."""

    quads: str
    cursor: bytes | None
    """Any peer can go on from it, in the same snapshot. None on the last page."""


class Get(Request[QuadPage], frozen=True):
    """Reads a page of the quads that match a pattern."""

    tag = "Get"
    pattern: Pattern
    cursor: bytes | None = None
    version: WholeNumber | None = None
    """Of the pattern's graph, as `FindVersion` gave it."""
    since: WholeNumber | None = None
    """With `version`, leaves out the quads that were last added at this one or before."""
    removed: bool = False
    """With `since`, asks instead for those that were removed after it, and stayed so."""
    limit: WholeNumber | None = None
    """Of the quads from each zone, if fewer than a page are wanted."""


class CountQuads(Request[int], frozen=True):
    """Counts the quads that match a pattern. With `cap`, each zone stops there."""

    tag = "CountQuads"
    pattern: Pattern
    cap: int | None = None
    version: WholeNumber | None = None


class CountGraphs(Request[list[int]], frozen=True):
    """How many quads each graph holds. Each zone stops at `cap`."""

    tag = "CountGraphs"
    graphs: Annotated[list[Term], Meta(min_length=1, max_length=MOST_COUNTED_GRAPHS)]
    cap: WholeNumber


class ListGraphs(Request[list[Term]], frozen=True):
    """Lists the named graphs that hold any quad."""

    tag = "ListGraphs"


class ResultPage(Message, frozen=True):
    """A page of a query's results. `form` is the kind of query, such as SELECT."""

    form: str
    variables: tuple[str, ...]
    more: bool
    count: int
    width: int
    terms: str
    """Those of all its rows, between newlines. An unbound one is empty."""

    @classmethod
    def of(
        cls, form: str, variables: tuple[str, ...], rows: list[tuple[Term | None, ...]], more: bool
    ) -> Self:
        terms = "\n".join([term or "" for row in rows for term in row])
        return cls(form, variables, more, len(rows), len(rows[0]) if rows else 0, terms)

    def rows(self) -> list[tuple[Term | None, ...]]:
        terms: list[Any] = self.terms.split("\n")
        if not self.width or not self.count:
            return [()] * self.count
        if "" in terms:
            terms = [term or None for term in terms]
        return list(zip(*[iter(terms)] * self.width, strict=True))


Seeds: TypeAlias = tuple[tuple[str, ...], list[tuple[Term, ...]]]
"""Variables, and the values that they may take together."""


class ServiceAnswer(Message, frozen=True):
    """What a named cloud told the client, for one SERVICE."""

    url: str
    query: str
    results: bytes
    """As SPARQL JSON."""
    error: str = ""


class SparqlText(Message, frozen=True):
    """A query or an update, with all that says how to read it."""

    text: str
    name: str = "query"
    """What error messages call it."""
    base: str | None = None
    strict_default_graph: bool = False
    default_graph: Term | None = None
    """A stored graph that stands in for the default graph."""
    bindings: dict[str, Term] = {}  # noqa: RUF012
    """Variables, without their "?", that are bound from the start."""
    seeds: Seeds | None = None
    """Asks for some of a live query's solutions, with the columns that its plan keeps."""
    dataset: tuple[list[Term], list[Term]] | None = None
    """The default and the named graphs, as the SPARQL Protocol gives them. They override FROM."""
    services: tuple[ServiceAnswer, ...] = ()
    snapshot: WholeNumber | None = None
    """From `Changes`. Without it, a query reads the present."""


class SparqlRequest(Request[Reply], frozen=True):
    """A request that the entry peer serves itself, among the queries of its connection."""


class StartQuery(SparqlRequest[ResultPage], frozen=True):
    """Starts a query, which lives on this connection until its last page or `StopQuery`."""

    tag = "StartQuery"
    id: str
    query: SparqlText


class ContinueQuery(SparqlRequest[ResultPage], frozen=True):
    """Asks for a query's next page."""

    tag = "ContinueQuery"
    id: str


class StopQuery(SparqlRequest[None], frozen=True):
    """Drops a query before its last page."""

    tag = "StopQuery"
    id: str


class Explain(SparqlRequest[list[str]], frozen=True):
    """Runs a query, and describes its plan and what each zone was asked."""

    tag = "Explain"
    query: SparqlText


class Changes(Message, frozen=True):
    """A snapshot's time, and the changed quads as `join_quads` gives them. None stands for any."""

    snapshot: int
    quads: str | None


class ListChanges(Request[Changes], frozen=True):
    """For a live query: the matches that were added or removed since an earlier snapshot."""

    tag = "ListChanges"
    patterns: list[Pattern]
    since: WholeNumber | None


# A graph's past. These requests go to the zone that holds the graph's header.


VERSIONS_PER_PAGE = 2000


class ListVersions(Request[list[tuple[int, int, str]]], frozen=True):
    """A page of the versions that can still be read: number, time in ms, and source."""

    tag = "ListVersions"
    graph: Term
    after: WholeNumber = 0


class FindVersion(Request[int], frozen=True):
    """The version to read at: `version` if it is kept, or else the one current at `at_ms`.

    0 is before the first write.
    """

    tag = "FindVersion"
    graph: Term
    version: WholeNumber | None
    at_ms: WholeNumber = 0
