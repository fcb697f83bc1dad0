"""Runs a subscription over events in memory, with the plans and operators that the peers use.

The events are taken as one recording, in the order given. `match` and `recompute` rest on this.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple, TypeVar

from msgspec import structs

from eventcloud.limits import DEFAULT_LIMITS, Limits
from eventcloud.options import StoredOptions
from eventcloud.proxies.store import Store, concatenate
from eventcloud.rdf.batch import Change
from eventcloud.rdf.pacing import runs_of
from eventcloud.rdf.terms import Term, Triple, is_iri
from eventcloud.rdf.writing import nquads
from eventcloud.sparql.continuous.builtins import with_values
from eventcloud.sparql.continuous.construct import template_of
from eventcloud.sparql.continuous.contexts.subscriber_view import (
    mapping_of,
    seen_change,
    seen_through,
)
from eventcloud.sparql.continuous.matching import IndexedEvent, match_event
from eventcloud.sparql.continuous.misses import Miss, near_miss
from eventcloud.sparql.continuous.planning import background_of, plan_standing
from eventcloud.sparql.continuous.subscription import SubscriptionPlan
from eventcloud.sparql.continuous.vocabulary.inference import is_inferred
from eventcloud.sparql.continuous.vocabulary.links import VOCABULARY
from eventcloud.sparql.continuous.vocabulary.projections import (
    inferred_projections,
    inferred_time_of,
)
from eventcloud.sparql.continuous.windows.keyed import operator_of, row_of_missed
from eventcloud.sparql.continuous.windows.latest import event_time, newest_results
from eventcloud.sparql.continuous.windows.operators import Firing, TimedEvent, TimedOperator
from eventcloud.sparql.continuous.windows.plan import KeyedPlan, TimedPlan
from eventcloud.sparql.inputs import QueryInputs
from eventcloud.sparql.memory import MemorySource
from eventcloud.sparql.steps import Evaluation, Row
from eventcloud.times import time_at
from eventcloud.timing import MIN_TIME_MS
from eventcloud.wire.messages.reading import SparqlText
from eventcloud.wire.messages.subscribing import AnyMode, StoredNotification

_Result = TypeVar("_Result")
_LONG_AFTER_MS = 1 << 61
_GRAPHS_AT_ONCE = 500


class TrialEvent(NamedTuple):
    source: str
    sequence: int
    published_ms: int
    graph: Term
    triples: list[Triple]


class Trial:
    """Fill in `stored` with the `background` graphs, and `expected`, before it is run."""

    def __init__(
        self,
        query: str,
        options: StoredOptions,
        mode: AnyMode = "bindings",
        name: str = "subscription",
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        self.plan = plan = plan_standing(query, options, name=name, limits=limits)
        self.template = template_of(query, plan.variables)
        self.watched = (plan.activity if isinstance(plan, KeyedPlan) else plan).watched
        self.background = [graph for graph in background_of(plan) if self.watched != (graph,)]
        self.background += [VOCABULARY] * options.vocabulary
        self.stored = MemorySource()
        self.expected: list[Term] = []
        self.dropped: Counter[str] = Counter()
        """How many events were "late", "untimed" or of the "future"."""
        self.options, self._mode = options, mode
        self._mapping, self._inputs = mapping_of(options.context), QueryInputs(limits=limits)

    def notifications(self, events: Iterable[TrialEvent]) -> Iterator[StoredNotification]:
        self.dropped.clear()
        if isinstance(plan := self.plan, SubscriptionPlan):
            found = (self._matched(plan, event) for event in events)
        elif isinstance(plan, KeyedPlan) and self.options.latest:
            found = (each for each in self._latest(plan, events))
        else:
            found = (each for each in self.firings(events))
        for each in found:
            if each.rows:
                yield structs.replace(each, rows=None) if self._mode == "signal" else each

    def firings(
        self, events: Iterable[TrialEvent], span_ms: tuple[int, int] | None = None
    ) -> Iterator[StoredNotification]:
        """One for each firing, even without solutions. With `span_ms`, no event is late."""
        plan = self.plan
        assert isinstance(plan, TimedPlan)
        held, timing = sorted(self._held(plan, events, span_ms is None)), plan.timing
        if not held and not span_ms:
            return
        start_ms, end_ms = span_ms or (held[0][0], max(each[2].own_ms for each in held))
        if not span_ms:  # as when a recording has ended
            end_ms = max(end_ms, held[-1][0]) + (timing.size if timing.kind == "window" else 0)
            end_ms += timing.lateness_ms if timing.key else 0
        operator = operator_of(plan, created_ms=start_ms)
        list(operator.reach(start_ms))
        for time_ms, _, event in held:
            yield from (self._fired(operator, each) for each in operator.reach(time_ms))
            yield from (self._fired(operator, each) for each in operator.take(event))
        yield from (self._fired(operator, each) for each in operator.reach(end_ms))
        self.dropped["late"] += len(operator.late)
        if isinstance(plan, KeyedPlan) and end_ms - start_ms > timing.size:
            heard, span = (
                {e.projection[0][-1] for *_, e in held},
                (start_ms, start_ms + timing.size),
            )
            for key in (each for each in self.expected if each not in heard):
                rows = self._productive([row_of_missed(plan, key, span)])
                yield StoredNotification("", 0, end_ms, "", rows, window=span, state="silent")

    def time_of(self, event: TrialEvent) -> int | None:
        """The time that the subscription takes it to have."""
        if isinstance(plan := self.plan, KeyedPlan) and self.options.latest:
            return self._run(event_time(plan, self._change(event), event.published_ms))
        if isinstance(plan, SubscriptionPlan) or not plan.timing.time_property:
            return event.published_ms
        return self._run(inferred_time_of(plan, self._change(event), plan.timing.time_property))

    def miss_of(self, event: TrialEvent) -> Miss | None:
        """Where the event fails the query, if it does."""
        change, inputs = self._change(event), self._inputs_for(event, self.time_of(event))
        return near_miss(self.plan, change.graph, change.added, self._run, inputs)

    def _matched(self, plan: SubscriptionPlan, event: TrialEvent) -> StoredNotification:
        change, inputs = self._change(event), self._inputs_for(event, None)
        rows = self._run(match_event(plan, IndexedEvent(change.graph, change.added), inputs))
        return self._of_event(event, rows)

    def _latest(
        self, plan: KeyedPlan, events: Iterable[TrialEvent]
    ) -> Iterator[StoredNotification]:
        newest: dict[Term, int] = {}
        for event in events:
            inputs = self._inputs_for(event, time_ms := self.time_of(event))
            results = self._run(newest_results(plan, self._change(event), time_ms, inputs))
            for key, (own_ms, rows) in results.items():
                known_ms = newest.get(key, MIN_TIME_MS)
                if reason := plan.timing.why_dropped(own_ms, event.published_ms, known_ms):
                    self.dropped[reason] += 1
                elif (found := self._of_event(event, rows)).rows:
                    newest[key] = own_ms or 0
                    yield found

    def _held(
        self, plan: TimedPlan, events: Iterable[TrialEvent], may_be_late: bool
    ) -> Iterator[tuple[int, int, TimedEvent]]:
        timing, newest_ms, arrival = plan.timing, MIN_TIME_MS, 0
        for event in events:
            inputs = self._inputs_for(event, own_ms := self.time_of(event))
            projections = self._run(inferred_projections(plan, self._change(event), inputs))
            open_ms = (
                timing.closed_by(newest_ms - timing.lateness_ms) if may_be_late else MIN_TIME_MS
            )
            earliest_ms = MIN_TIME_MS if timing.key else open_ms
            if reason := timing.why_dropped(own_ms, event.published_ms, earliest_ms):
                self.dropped[reason] += len(projections)
                continue
            assert own_ms is not None
            time_ms, newest_ms = max(own_ms, open_ms), max(own_ms, newest_ms)
            for each in projections:
                arrival += 1
                yield (
                    time_ms,
                    arrival,
                    TimedEvent(time_ms, arrival, *event[:4], each, own_ms, _LONG_AFTER_MS),
                )

    def _fired(self, operator: TimedOperator, firing: Firing) -> StoredNotification:
        inputs, last = replace(self._inputs, now=time_at(firing.end_ms)), firing.last
        rows = self._productive(self._run(operator.solutions(firing, inputs, None)))
        quads = operator.quads() if self._mode == "event" else None
        return StoredNotification(
            *(last.source, last.sequence, last.published_ms, last.graph, rows),
            event=None if quads is None else nquads([q for q in quads if not is_inferred(q[1])]),
            window=(firing.start_ms, firing.end_ms),
            state=firing.state,
            graphs=operator.graph_count(),
        )

    def _of_event(self, event: TrialEvent, rows: list[Row]) -> StoredNotification:
        triples = self._change(event).added if self._mode == "event" and rows else []
        text = nquads((*triple, event.graph) for triple in triples) or None
        return StoredNotification(*event[:4], self._productive(rows), text)

    def _productive(self, rows: list[Row]) -> list[Row]:
        return self.template.productive(rows) if self.template else rows

    def _change(self, event: TrialEvent) -> Change:
        change = Change(event.graph, 1, event.triples, [])
        if not self._mapping:
            return change
        return self.stored.run(seen_change(self._mapping, change, self.plan))[0]

    def _inputs_for(self, event: TrialEvent, time_ms: int | None) -> QueryInputs:
        known = event.source, event.published_ms if time_ms is None else time_ms
        return with_values(self._inputs, lambda _: known)

    def _run(self, evaluation: Evaluation[_Result]) -> _Result:
        mapping = self._mapping
        return self.stored.run(seen_through(mapping, evaluation) if mapping else evaluation)[0]


async def read_background(trial: Trial, store: Store, graphs: Iterable[Term]) -> None:
    """Gives the trial these graphs as the cloud has them."""
    for graph in graphs:
        async for page in store.pages((None, None, None, graph)):
            for quad in page:
                trial.stored.quads.add(quad)


async def read_graphs(store: Store, graphs: list[Term]) -> dict[Term, list[Triple]]:
    """The triples of many small graphs. One that is named by a blank node needs a call alone."""
    found: dict[Term, list[Triple]] = {graph: [] for graph in graphs}
    for some in runs_of(list(filter(is_iri, graphs)), _GRAPHS_AT_ONCE):
        text = f"SELECT ?g ?s ?p ?o {{ VALUES ?g {{ {' '.join(some)} }} GRAPH ?g {{ ?s ?p ?o }} }}"
        for graph, s, p, o in (await store.query_whole(SparqlText(text, "events")))[1]:
            found[str(graph)].append((str(s), str(p), str(o)))
    for graph in (each for each in graphs if not is_iri(each)):
        found[graph] = [q[:3] for q in await concatenate(store.pages((None, None, None, graph)))]
    return found
