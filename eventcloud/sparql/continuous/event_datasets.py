"""An event's graph as a dataset for the engine, just before or just after a publication."""

from dataclasses import dataclass
from typing import Any, Literal

from eventcloud.rdf.terms import DEFAULT_GRAPH, Pattern, Quad, Term, is_iri
from eventcloud.sparql.budget import Budget, size_of
from eventcloud.sparql.engine.dataset import Dataset
from eventcloud.sparql.engine.rows import pattern_picker
from eventcloud.sparql.engine.source import Graphs, QuadSource
from eventcloud.sparql.engine.streams import PAUSE, Task, ask
from eventcloud.sparql.memory import QuadSet
from eventcloud.sparql.steps import Page, Scan, View

_MAX_REMEMBERED = 20_000


class EventDataset(Dataset):
    """A dataset in which the event is the default graph, and the one graph that `?g` can match.

    `GRAPH <iri>` reads background knowledge as it is now, unless that graph is the watched event.
    """

    def __init__(
        self, source: QuadSource, graph: Term, is_watched: bool, version: Literal["before", "after"]
    ) -> None:
        super().__init__(source, (graph,), () if graph == DEFAULT_GRAPH else (graph,))
        self._watched = graph if is_watched else None
        self._version = version

    def stored_graphs(self, graph: str) -> Graphs:
        return (graph,) if is_iri(graph) else super().stored_graphs(graph)

    def view(self, graph: str) -> View:
        return "now" if is_iri(graph) and graph != self._watched else self._version


@dataclass(eq=False)
class NewEvent(QuadSource):
    """The quads of a graph's first version, which are all in memory.

    Before it, the graph was empty.
    """

    can_count = False

    _quads: QuadSet

    def page(self, scan: Scan) -> Task[Page]:
        if scan.view == "now":
            return (yield from super().page(scan))
        if scan.view != "after" or not scan.patterns:
            return Page([])
        for _ in self._quads.indexing(scan.patterns[0]):
            yield PAUSE
        return Page(self._quads.matching(scan.patterns))


class ChangedEvent(QuadSource):
    """A stored graph, and just what a publication changed in it.

    Only the later version is read, and no small answer twice. The earlier one follows from it.
    """

    can_count = False

    def __init__(self, new: QuadSet, gone: QuadSet, budget: Budget) -> None:
        self.new = new
        self.gone = gone
        self._budget = budget
        self._known: dict[Pattern, list[Quad]] = {quad: [] for quad in gone}
        self._most_known = _MAX_REMEMBERED
        self.learn(list(new))

    def learn(self, present: list[Quad]) -> None:
        """Records quads that are known to be in the later version, so that they are not
        looked up.
        """
        known = len(self._known)
        self._known.update({quad: [quad] for quad in present})
        self._most_known += len(self._known) - known

    def page(self, scan: Scan) -> Task[Page]:
        """Answers from what is known, and scans for the rest.

        Its cursor is the scan to go on with.
        """
        if scan.view == "now":
            return (yield from super().page(scan))
        quads: list[Quad] = []
        rest: Scan | None = scan.cursor
        if rest is None:
            quads = [quad for pattern in scan.patterns for quad in self._known.get(pattern, ())]
            if unknown := [pattern for pattern in scan.patterns if pattern not in self._known]:
                rest = Scan(unknown, "after", limit=scan.limit)
        if rest is not None:
            page: Page = yield from ask(rest)
            quads += page.quads
            if page.cursor is rest.cursor is None:
                self._remember(rest.patterns, page.quads)
            rest = rest.after(page)
        if scan.view == "before":
            quads = [quad for quad in quads if quad not in self.new]
            quads += self.gone.matching(scan.patterns) if scan.cursor is None else []
        return Page(quads, rest)

    def _remember(self, patterns: list[Pattern], quads: list[Quad]) -> None:
        if len(self._known) + len(quads) < self._most_known:
            self._budget.hold(size_of(patterns) + size_of(quads))
            answers: dict[Any, list[Quad]] = {pattern: [] for pattern in patterns}
            pattern_of = pattern_picker(patterns[0])
            for quad in quads:
                answers[pattern_of((*quad, None))].append(quad)
            self._known |= answers | {quad: [quad] for quad in quads}
