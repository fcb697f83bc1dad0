"""The events that a window holds, as a dataset over which its query is run."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

from msgspec.structs import replace

from eventcloud.rdf.terms import Quad, Term, is_iri
from eventcloud.sparql.budget import Budget
from eventcloud.sparql.continuous.new_solutions import new_solutions, rows_of
from eventcloud.sparql.continuous.windows.plan import JoinPlan
from eventcloud.sparql.continuous.windows.sliding import SlidingResult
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

    def __init__(self, plan: JoinPlan, slides: bool = False) -> None:
        """With `slides`, `solutions` is asked of windows that overlap."""
        self.quads = QuadSet()
        self.background: object = None
        """Whoever evaluates sets this to something that changes with the background graphs."""
        self._sliding = SlidingResult.of(plan.selection) if slides and not plan.shorter else None
        self._plan = plan
        self._counts: Counter[Quad] = Counter()

    def add(self, quads: list[Quad]) -> list[Quad]:
        """Adds an event's quads, and returns those that are new."""
        new = [quad for quad in quads if quad not in self._counts]
        self._counts.update(quads)
        for quad in new:
            self.quads.add(quad)
        if self._sliding and quads:
            self._sliding.changed[quads[0][3]] = None
        return new

    def remove(self, quads: list[Quad]) -> None:
        for quad in quads:
            self._counts[quad] -= 1
            if not self._counts[quad]:
                del self._counts[quad]
                self.quads.discard(quad)
        if self._sliding and quads and self.quads.has_graph(quads[0][3]):
            self._sliding.changed[quads[0][3]] = None
        elif self._sliding and quads:
            self._sliding.forget(quads[0][3])

    def solutions(
        self, inputs: QueryInputs, shorter: Mapping[str, QuadSet] = {}
    ) -> Evaluation[list[Row]]:
        """`shorter` has what the graphs see that do not see the whole window."""

        def scope_of(quads: QuadSet) -> Scope:
            views = {graph: [each] for graph, each in shorter.items()}
            dataset = _WindowDataset(_WindowSource(quads, QuadSet(), views), self._plan)
            return Scope(inputs, Budget(inputs.limits), dataset)

        if self._sliding:
            return drive(self._sliding.solutions(self.quads, scope_of, self.background))
        return drive(rows_of(self._plan.selection, scope_of(self.quads)))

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
        source = _WindowSource(self.quads, hidden, dict.fromkeys(self._plan.absent, later))
        return Scope(inputs, budget, _WindowDataset(source, self._plan))


@dataclass(eq=False)
class _WindowSource(QuadSource):
    """Answers the view "before" from the window, without `hidden`.

    A graph variable that sees other events, such as later ones, has a view of its own name.
    """

    can_count = False

    _quads: QuadSet
    _hidden: QuadSet
    _views: Mapping[str, list[QuadSet]]

    def page(self, scan: Scan) -> Task[Page]:
        if scan.view == "now":
            return (yield from super().page(scan))
        if others := self._views.get(scan.view):
            return Page(list({q: None for each in others for q in each.matching(scan.patterns)}))
        found = self._quads.matching(scan.patterns)
        return Page([quad for quad in found if quad not in self._hidden] if self._hidden else found)


class _WindowDataset(Dataset):
    def __init__(self, source: _WindowSource, plan: JoinPlan) -> None:
        super().__init__(source, (), None)
        self._is_watching = bool(plan.watched)
        self._absent = plan.absent
        self._with_views = {*plan.absent, *dict(plan.shorter)}

    def view(self, graph: str) -> View:
        if is_iri(graph) and not self._is_watching:
            return "now"
        return cast(View, graph) if graph in self._with_views else "before"

    def graph_names(self, budget: Budget) -> Task[list[Term]]:
        quads: list[Any] = []
        for graph in "?.any", *self._absent[:1]:
            quads += yield from collect(self.read(graph, [(None,) * 4], budget), budget.hold)
        return list({quad[3]: None for quad in quads})
