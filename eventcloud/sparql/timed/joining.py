"""Runs a query over the events that a window holds."""

from collections import Counter
from typing import Any, Literal

from eventcloud.rdf.terms import Quad, Term, is_iri
from eventcloud.sparql.budget import Budget
from eventcloud.sparql.context import Context
from eventcloud.sparql.engine.dataset import Dataset, Source
from eventcloud.sparql.engine.scope import Scope
from eventcloud.sparql.engine.streams import Task, collect, drive
from eventcloud.sparql.events.novelty import new_solutions, rows_of
from eventcloud.sparql.memory import QuadSet
from eventcloud.sparql.steps import Evaluation, Page, Row, Scan, View
from eventcloud.sparql.timed.plan import JoinPlan

_Version = Literal["before", "after"]


class Contents:
    """The quads of the events in a window. One stays for as long as any event has it."""

    def __init__(self, plan: JoinPlan) -> None:
        self.quads = QuadSet()
        self._plan = plan
        self._counts: Counter[Quad] = Counter()

    def add(self, quads: list[Quad]) -> list[Quad]:
        """Returns those that are new."""
        new = [quad for quad in quads if quad not in self._counts]
        self._counts.update(quads)
        for quad in new:
            self.quads.add(quad)
        return new

    def remove(self, quads: list[Quad]) -> None:
        for quad in quads:
            self._counts[quad] -= 1
            if not self._counts[quad]:
                del self._counts[quad]
                self.quads.discard(quad)

    def solutions(self, context: Context) -> Evaluation[list[Row]]:
        scope = self._scope(QuadSet(), "after", context, Budget(context.limits))
        return drive(rows_of(self._plan.selection, scope))

    def solutions_owed_to(self, new: list[Quad], context: Context) -> Evaluation[list[Row]]:
        """Those that it did not have before these quads were added."""
        budget, added = Budget(context.limits), QuadSet(new)
        before = self._scope(added, "before", context, budget)
        after = self._scope(added, "after", context, budget)
        return drive(new_solutions(self._plan.selection, added, QuadSet(), before, after))

    def _scope(self, new: QuadSet, version: _Version, context: Context, budget: Budget) -> Scope:
        dataset = _WindowDataset(_WindowSource(self.quads, new), bool(self._plan.watched), version)
        return Scope(context, budget, dataset)


class _WindowSource(Source):
    can_count = False

    def __init__(self, quads: QuadSet, new: QuadSet) -> None:
        self._quads = quads
        self._new = new

    def page(self, scan: Scan) -> Task[Page]:
        if scan.view == "now":
            return (yield from super().page(scan))
        found = self._quads.matching(scan.patterns)
        return Page(found if scan.view == "after" else [q for q in found if q not in self._new])


class _WindowDataset(Dataset):
    def __init__(self, source: _WindowSource, is_watching: bool, version: _Version) -> None:
        super().__init__(source, (), None)
        self._is_watching = is_watching
        self._version = version

    def view(self, graph: str) -> View:
        return "now" if is_iri(graph) and not self._is_watching else self._version

    def graph_names(self, budget: Budget) -> Task[list[Term]]:
        quads: list[Any] = yield from collect(self.read("?g", [(None,) * 4], budget), budget.hold)
        return list({quad[3]: None for quad in quads})
