"""Matches a subscription's plan against a new event, or against a later version of its graph.

A new event is all in memory, so only background knowledge is scanned for. A later version is called
an *extension*, even if it removes triples. It is matched by reading the stored graph just before
and just after it, and gives the solutions that were not there before.
"""

from collections.abc import Iterable
from typing import Any, Literal

from msgspec.structs import replace

from eventcloud.rdf.pacing import Pausable, at_once, batched, pausing, runs_of
from eventcloud.rdf.terms import Pattern, Quad, Term, Triple
from eventcloud.sparql.budget import Budget
from eventcloud.sparql.continuous.appends import AppendMatcher
from eventcloud.sparql.continuous.event_datasets import ChangedEvent, EventDataset, NewEvent
from eventcloud.sparql.continuous.fast_path import LONG_TERM, Pairs
from eventcloud.sparql.continuous.new_solutions import new_solutions, rows_of, subtract
from eventcloud.sparql.continuous.subscription import SubscriptionPlan
from eventcloud.sparql.continuous.vocabulary.inference import (
    inferred_pairs,
    inferred_triples,
    with_inferred_scans,
)
from eventcloud.sparql.continuous.vocabulary.links import read_links
from eventcloud.sparql.continuous.vocabulary.plan import InferencePlan
from eventcloud.sparql.engine import streams
from eventcloud.sparql.engine.scope import Scope
from eventcloud.sparql.engine.source import QuadSource
from eventcloud.sparql.inputs import QueryInputs
from eventcloud.sparql.memory import QuadSet
from eventcloud.sparql.steps import Evaluation, Row


class IndexedEvent:
    """One graph's triples, indexed by predicate once for all the plans that look at them."""

    __slots__ = ("_quads", "graph", "has_long_terms", "pairs")

    def __init__(self, graph: Term, triples: Iterable[Triple]) -> None:
        self.graph = graph
        self.pairs: Pairs = {}
        self._quads: QuadSet | None = None
        self.has_long_terms = False
        self.extend(dict.fromkeys(triples))

    def extend(self, triples: Iterable[Triple]) -> None:
        """Adds triples that it does not have yet. No plan may have looked at it."""
        pairs = self.pairs
        for s, p, o in triples:
            if len(o) > LONG_TERM:
                self.has_long_terms = True
            if p in pairs:
                pairs[p].append((s, o))
            else:
                pairs[p] = [(s, o)]

    @property
    def quads(self) -> QuadSet:
        return at_once(self.indexing())

    def indexing(self) -> Pausable[QuadSet]:
        """Builds, with pauses, the `QuadSet` that the general engine reads."""
        if self._quads is None:
            pairs, graph, quads = self.pairs, self.graph, QuadSet()
            for run in batched((s, p, o, graph) for p in pairs for s, o in pairs[p]):
                for quad in run:
                    quads.add(quad)
                yield from pausing(run)
            self._quads = quads
        return self._quads

    def with_pairs(self, more: Pairs) -> "IndexedEvent":
        """A copy with further predicates, such as inferred ones."""
        event = IndexedEvent(self.graph, ())
        event.pairs, event.has_long_terms = self.pairs | more, self.has_long_terms
        return event


def match_event(
    plan: SubscriptionPlan, event: IndexedEvent, inputs: QueryInputs
) -> Evaluation[list[Row]]:
    """The plan's solutions over a new event. It scans only for background knowledge."""
    if plan.watched and event.graph not in plan.watched:
        return []
    if isinstance(plan, InferencePlan):
        links = yield from read_links()
        event = event.with_pairs(inferred_pairs(event.pairs, plan.inferred_patterns, links))
        if not any(p is None or p in event.pairs for p in plan.anchor_predicates):
            return []  # it is woken by nearly every event, so it must dismiss them cheaply
        return (yield from with_inferred_scans(match_event(plan.inner, event, inputs), links))
    fast_path = None if event.has_long_terms else plan.fast_path
    if fast_path and (rows := (yield from fast_path.match(event.graph, event.pairs))) is not None:
        return rows
    return (yield from streams.drive(_Matching(plan, event.graph, inputs).new_event(event)))


def match_extension(
    plan: SubscriptionPlan,
    graph: Term,
    added: list[Triple],
    removed: list[Triple],
    inputs: QueryInputs,
) -> Evaluation[list[Row]]:
    """The solutions that a publication gave a graph, as the bag difference of after and before.

    `added` may repeat triples that were there, and `removed` may name ones that were not.
    """
    if plan.watched and graph not in plan.watched:
        return []
    if isinstance(plan, InferencePlan):
        links = yield from read_links()
        # An inferred triple that lost one premise may have another, so it is looked up.
        doubtful = inferred_triples(removed, plan.inferred_patterns, links)
        added = [
            *added,
            *inferred_triples(added, plan.inferred_patterns, links),
            *doubtful,
        ]
        inner = match_extension(plan.inner, graph, added, [*removed, *doubtful], inputs)
        return (yield from with_inferred_scans(inner, links))
    return (yield from streams.drive(_Matching(plan, graph, inputs).extension(added, removed)))


def match_replace(
    plan: SubscriptionPlan,
    graph: Term,
    before: list[Triple],
    after: list[Triple],
    inputs: QueryInputs,
) -> Evaluation[list[Row]]:
    """What `match_extension` gives, where the whole graph is at hand in both versions.

    The plan must give the same solutions each time, and read no other graph.
    """
    rows = yield from match_event(plan, IndexedEvent(graph, after), inputs)
    if rows and before:
        return subtract(rows, (yield from match_event(plan, IndexedEvent(graph, before), inputs)))
    return rows


def match_appends(
    plan: SubscriptionPlan, graph: Term, additions: list[list[Triple]], inputs: QueryInputs
) -> Evaluation[list[list[Row]]]:
    """What `match_extension` gives for each of several versions in a row, in one evaluation.

    The plan must be a plain join, and the versions must only add. The views are those before the
    first version and after the last.
    """
    if plan.watched and graph not in plan.watched:
        return [[] for _ in additions]
    return (yield from streams.drive(_Matching(plan, graph, inputs).run(additions)))


def has_match(
    plan: SubscriptionPlan, graph: Term, view: Literal["before", "after"], inputs: QueryInputs
) -> Evaluation[bool]:
    """Whether a stored graph has any solution, just before or just after a publication."""
    if plan.watched and graph not in plan.watched:
        return False
    return bool((yield from streams.drive(_Matching(plan, graph, inputs).first(view))))


class _Stored(QuadSource):
    can_count = False


class _Matching:
    """Runs one plan on one graph with the general engine."""

    def __init__(self, plan: SubscriptionPlan, graph: Term, inputs: QueryInputs) -> None:
        self._plan = plan
        self._graph = graph
        self._inputs = inputs
        self._budget = Budget(inputs.limits)

    def new_event(self, event: IndexedEvent) -> streams.Task[streams.Rows]:
        for _ in event.indexing():
            yield streams.PAUSE
        source, selection = NewEvent(event.quads), self._plan.selection
        rows = yield from rows_of(selection, self._scope(source, "after"))
        if len(self._plan.watched) > 1:  # what the other graphs give alone is no news
            return subtract(rows, (yield from rows_of(selection, self._scope(source, "before"))))
        return rows

    def first(self, view: Literal["before", "after"]) -> streams.Task[streams.Rows]:
        selection = self._plan.selection
        first = selection if selection.limit == 0 else replace(selection, limit=1)
        return (yield from rows_of(first, self._scope(_Stored(), view)))

    def extension(self, added: list[Triple], removed: list[Triple]) -> streams.Task[streams.Rows]:
        claimed = (yield from self._relevant(added)), (yield from self._relevant(removed))
        source = yield from self._real_change(*claimed)
        if not source.new and (self._plan.monotonic or not source.gone):
            return []
        before, after = self._scope(source, "before"), self._scope(source, "after")
        selection = self._plan.selection
        return (yield from new_solutions(selection, source.new, source.gone, before, after))

    def run(self, additions: list[list[Triple]]) -> streams.Task[list[streams.Rows]]:
        stored = ChangedEvent(QuadSet(), QuadSet(), self._budget)
        before, after = self._scope(QuadSource(), "before"), self._scope(stored, "after")
        matcher = AppendMatcher(self._plan.selection, self._graph, stored, before, after)
        return matcher.solutions(additions)

    def _scope(self, source: QuadSource, version: Literal["before", "after"]) -> Scope:
        dataset = EventDataset(source, self._graph, bool(self._plan.watched), version)
        return Scope(self._inputs, self._budget, dataset)

    def _relevant(self, triples: list[Triple]) -> streams.Task[dict[Quad, None]]:
        """The triples that match one of the plan's fragments, as quads."""
        relevant: dict[Quad, None] = {}
        for run in runs_of(triples, streams.BATCH):
            quads = QuadSet((s, p, o, self._graph) for s, p, o in run)
            for fragment in self._plan.fragments:
                relevant.update(dict.fromkeys(quads.matching([fragment.pattern])))
            if self._budget.spend(len(run)):
                yield streams.PAUSE
        return relevant

    def _real_change(
        self, added: dict[Quad, None], removed: dict[Quad, None]
    ) -> streams.Task[ChangedEvent]:
        """What really changed: a publication may add what was there, or remove what was not."""
        was = yield from self._present([*(added | removed)], "before")
        stays = yield from self._present([quad for quad in added if quad in removed], "after")
        present = {quad: None for quad in added if quad not in removed or quad in stays}
        new = QuadSet(quad for quad in present if quad not in was)
        gone = QuadSet(quad for quad in removed if quad in was and quad not in present)
        source = ChangedEvent(new, gone, self._budget)
        source.learn(list(present))
        return source

    def _present(
        self, quads: list[Pattern], version: Literal["before", "after"]
    ) -> streams.Task[set[Any]]:
        stream = self._scope(QuadSource(), version).dataset.read("", quads, self._budget)
        return set((yield from streams.collect(stream, self._budget.hold)))
