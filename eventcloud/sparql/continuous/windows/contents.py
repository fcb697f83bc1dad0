"""The events that a window holds, as a dataset over which its query is run."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from eventcloud.rdf.terms import Quad, Term, is_iri
from eventcloud.sparql.budget import Budget
from eventcloud.sparql.continuous.new_solutions import new_solutions, rows_of
from eventcloud.sparql.continuous.windows.plan import JoinPlan
from eventcloud.sparql.engine.algebra import Selection
from eventcloud.sparql.engine.dataset import Dataset
from eventcloud.sparql.engine.scope import Scope
from eventcloud.sparql.engine.source import QuadSource
from eventcloud.sparql.engine.streams import Task, collect, drive
from eventcloud.sparql.inputs import QueryInputs
from eventcloud.sparql.memory import QuadSet
from eventcloud.sparql.steps import Evaluation, Page, Row, Scan, View


class WindowContents:
    """The quads of the events in a window. A quad stays for as long as any of them has it."""

    def __init__(self, plan: JoinPlan) -> None:
        self.quads = QuadSet()
        self._plan = plan
        self._counts: Counter[Quad] = Counter()

    def add(self, quads: list[Quad]) -> list[Quad]:
        """Adds an event's quads, and returns those that are new."""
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

    def solutions(self, inputs: QueryInputs) -> Evaluation[list[Row]]:
        scope = self._scope(QuadSet(), [], inputs, Budget(inputs.limits))
        return drive(rows_of(self._plan.selection, scope))

    def solutions_owed_to(self, new: list[Quad], inputs: QueryInputs) -> Evaluation[list[Row]]:
        """The solutions that the window did not have before these quads were added."""
        return self._difference(self._plan.selection, QuadSet(new), [], inputs)

    def solutions_unless(
        self, new: list[Quad], later: "WindowContents", inputs: QueryInputs
    ) -> Evaluation[list[Row]]:
        """As `solutions_owed_to`, but what must be absent is looked for among later events."""
        selection = self._plan.selection
        searched = [later.quads, self.quads] if self._plan.absent_before else [later.quads]
        is_ask = selection.limit == 1 and not selection.variables and not selection.offset
        # An earlier event's solutions have been judged by other events, so they hide none of these.
        bag = replace(selection, distinct=False, limit=None) if is_ask else selection
        bag = bag if bag.is_sliced else replace(bag, distinct=False)
        rows = yield from self._difference(bag, QuadSet(new), searched, inputs)
        return list(dict.fromkeys(rows)) if is_ask or selection.distinct else rows

    def _difference(
        self, selection: Selection, new: QuadSet, later: list[QuadSet], inputs: QueryInputs
    ) -> Evaluation[list[Row]]:
        budget = Budget(inputs.limits)
        before, after = (self._scope(each, later, inputs, budget) for each in (new, QuadSet()))
        return drive(new_solutions(selection, new, QuadSet(), before, after))

    def _scope(
        self, hidden: QuadSet, later: list[QuadSet], inputs: QueryInputs, budget: Budget
    ) -> Scope:
        source = _WindowSource(self.quads, hidden, later)
        return Scope(inputs, budget, _WindowDataset(source, self._plan))


@dataclass(eq=False)
class _WindowSource(QuadSource):
    """Answers the view "before" from the window, without `hidden`, and "after" from
    later events.
    """

    can_count = False

    _quads: QuadSet
    _hidden: QuadSet
    _later: list[QuadSet]

    def page(self, scan: Scan) -> Task[Page]:
        if scan.view == "now":
            return (yield from super().page(scan))
        if scan.view == "after":
            return Page(
                list({q: None for each in self._later for q in each.matching(scan.patterns)})
            )
        found = self._quads.matching(scan.patterns)
        return Page([quad for quad in found if quad not in self._hidden] if self._hidden else found)


class _WindowDataset(Dataset):
    def __init__(self, source: _WindowSource, plan: JoinPlan) -> None:
        super().__init__(source, (), None)
        self._is_watching = bool(plan.watched)
        self._absent = plan.absent

    def view(self, graph: str) -> View:
        if is_iri(graph) and not self._is_watching:
            return "now"
        return "after" if graph in self._absent else "before"

    def graph_names(self, budget: Budget) -> Task[list[Term]]:
        quads: list[Any] = []
        for graph in "?.any", *self._absent[:1]:
            quads += yield from collect(self.read(graph, [(None,) * 4], budget), budget.hold)
        return list({quad[3]: None for quad in quads})
