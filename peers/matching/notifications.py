"""Evaluates one subscription against one change, and builds its notifications. No I/O.

Each kind of subscription makes something else of a change:

    an ordinary query   the solutions that are new
    a timed one         a projection of the event, which its mailbox holds for its windows
    a live query        word that something has changed
    a bridge            the quads to pass on

An evaluation is a generator, which yields a `Scan` when it needs to read. `matcher` drives it.
"""

from functools import cache, partial
from itertools import groupby

from msgspec.structs import replace

from eventcloud.limits import Limits
from eventcloud.peers.matching import forwarding
from eventcloud.peers.matching.plans import PlannedSubscription
from eventcloud.peers.matching.proofs import ProofBuilder
from eventcloud.peers.matching.timed import TimedChange
from eventcloud.peers.query.evaluator import inputs_at
from eventcloud.peers.streams.slices import Portion
from eventcloud.peers.subscriptions.commands import OutgoingNotification, Run
from eventcloud.rdf.batch import Change
from eventcloud.rdf.terms import Quad
from eventcloud.rdf.writing import nquads
from eventcloud.sparql.continuous.builtins import with_values
from eventcloud.sparql.continuous.contexts.mapping import ContextMapping
from eventcloud.sparql.continuous.contexts.subscriber_view import seen_change, seen_through
from eventcloud.sparql.continuous.live import LivePlan
from eventcloud.sparql.continuous.matching import (
    IndexedEvent,
    match_appends,
    match_event,
    match_extension,
    match_replace,
)
from eventcloud.sparql.continuous.subscription import SubscriptionPlan
from eventcloud.sparql.continuous.windows.plan import KeyedPlan, TimedPlan
from eventcloud.sparql.errors import DataError
from eventcloud.sparql.inputs import QueryInputs
from eventcloud.sparql.steps import Evaluation, Row, Scan
from eventcloud.wire.codec import encode
from eventcloud.wire.messages.subscribing import StoredNotification
from eventcloud.wire.transport.network import Environment

Outcome = StoredNotification | list[OutgoingNotification] | forwarding.Selected
"""What a change gives: a notification, the projections for a timed mailbox, or a bridge's quads."""
Matching = Evaluation[dict[int, Outcome]]
"""An evaluation that ends with the outcomes, by the index of their changes."""


class NotificationBuilder:
    """Makes the evaluations for one portion of a slice. A change goes by its index in that."""

    def __init__(self, portion: Portion, limits: Limits, environment: Environment) -> None:
        self._published = portion.published
        self._proofs = ProofBuilder()
        self._limits = limits
        self._inputs_at = cache(lambda ms: inputs_at(ms, limits, environment, False))

    def of_change(
        self, planned: PlannedSubscription, index: int, new: IndexedEvent | None
    ) -> Matching:
        """Matches one change. `new` is its event, if that is the first version of its graph."""
        published = self._published[index]
        if published.change.graph in published.batch.split_graphs and planned.needs_whole_changes:
            return _refusal("one write changed too much of this graph for it to be matched whole")
        if planned.mapping:
            return self._in_context(planned, planned.mapping, index)
        return self._evaluation(planned, index, self._published[index].change, new)

    def _in_context(
        self, planned: PlannedSubscription, mapping: ContextMapping, index: int
    ) -> Matching:
        """Matches the change as it looks in the subscriber's own units and terms."""
        change = yield from seen_change(mapping, self._published[index].change, planned.plan)
        new = IndexedEvent(change.graph, change.added) if change.version == 1 else None
        return (yield from seen_through(mapping, self._evaluation(planned, index, change, new)))

    def _evaluation(
        self, planned: PlannedSubscription, index: int, change: Change, new: IndexedEvent | None
    ) -> Matching:
        if isinstance(planned.plan, LivePlan):
            return self._wake_up(index)
        if isinstance(planned.plan, TimedPlan):
            return self._timed(planned, planned.plan, index, change)
        if planned.mode == "forward":
            return self._forwarded(planned, index, new)
        return self._solutions(planned, index, change, new)

    def _begin(
        self, planned: PlannedSubscription, indexes: list[int]
    ) -> tuple[SubscriptionPlan, QueryInputs]:
        assert isinstance(planned.plan, SubscriptionPlan)
        if self._published[indexes[0]].change.replaces:
            raise DataError("the publication replaced a graph that is past publication_bytes")
        planned.earn(len(indexes), sum(self._published[index].change.size for index in indexes))
        return planned.plan, self._inputs(planned, indexes[0])

    def _inputs(
        self, planned: PlannedSubscription, index: int, time_ms: int | None = None
    ) -> QueryInputs:
        """`time_ms` is the event's own time, if it is taken to have one."""
        batch = self._published[index].batch
        inputs = self._inputs_at(batch.time_ms)
        if not planned.reads_its_event:
            return inputs
        event = batch.source, batch.time_ms if time_ms is None else time_ms
        return with_values(inputs, lambda _: event)

    def _solutions(
        self, planned: PlannedSubscription, index: int, change: Change, new: IndexedEvent | None
    ) -> Matching:
        plan, inputs = self._begin(planned, [index])
        before = None if planned.mapping else self._published[index].before
        if new:
            rows = yield from match_event(plan, new, inputs)
        elif before is not None and planned.compares_events:
            rows = yield from match_replace(plan, change.graph, before, change.added, inputs)
        else:
            graph, added, removed = change.graph, change.added, change.removed
            rows = yield from match_extension(plan, graph, added, removed, inputs)
        return (yield from self._notify(planned, index, change, rows)) if rows else {}

    def _forwarded(
        self, planned: PlannedSubscription, index: int, new: IndexedEvent | None
    ) -> Matching:
        if forwarding.is_local(self._published[index].batch.source):
            return {}
        _, inputs = self._begin(planned, [index])
        published, header = self._published[index], self.notification(index)
        selected = yield from forwarding.select(planned, published, header, new, inputs)
        return {index: selected} if selected else {}

    def of_run(self, planned: PlannedSubscription, indexes: list[int]) -> Matching:
        """Matches consecutive additions to one graph in a single evaluation."""
        plan, inputs = self._begin(planned, indexes)
        changes = [self._published[index].change for index in indexes]
        found = yield from match_appends(plan, changes[0].graph, [c.added for c in changes], inputs)
        outcomes: dict[int, Outcome] = {}
        for index, change, rows in zip(indexes, changes, found, strict=True):
            outcomes |= (yield from self._notify(planned, index, change, rows)) if rows else {}
        return outcomes

    def _timed(
        self, planned: PlannedSubscription, plan: TimedPlan, index: int, change: Change
    ) -> Matching:
        published = self._published[index]
        timed = TimedChange(published, change, partial(self._inputs, planned, index))
        planned.earn(1, change.size)
        if not (isinstance(plan, KeyedPlan) and plan.timing.kind == "latest"):
            outgoing = yield from timed.projections(plan)
        elif planned.id in dict(published.lineage):
            return {}
        else:
            assert planned.template is not None
            outgoing = yield from timed.newest_results(plan, planned.template)
        return {index: outgoing} if outgoing else {}

    def _wake_up(self, index: int) -> Matching:
        """A live query then asks what has changed, which one snapshot can say of whole commits."""
        yield from ()
        return {index: self.notification(index)}

    def _notify(
        self, planned: PlannedSubscription, index: int, change: Change, rows: list[Row]
    ) -> Matching:
        """Makes a notification of the solutions, as the subscription's mode asks."""
        if planned.template and not (rows := planned.template.productive(rows)):
            return {}
        stored = self.notification(index, None if planned.mode == "signal" else rows)
        if planned.mode == "event":
            quads: list[Quad] = [(*triple, change.graph) for triple in change.added]
            if change.version > 1 and not self._published[index].replaces:
                quads = (yield Scan([(None, None, None, change.graph)], view="after")).quads
            stored = replace(stored, event=nquads(quads))
        if planned.wants_evidence:
            evidence = yield from self._proofs.evidence(planned, self._published[index])
            stored = replace(stored, evidence=evidence)
        return {index: stored}

    def notification(self, index: int, rows: list[Row] | None = None) -> StoredNotification:
        """A notification that says which change it is about, and holds at most the rows."""
        published = self._published[index]
        batch = published.batch
        where = batch.source, published.sequence, batch.time_ms, published.change.graph
        return StoredNotification(*where, rows, lineage=published.lineage, origin=published.origin)

    def outgoing(self, outcomes: dict[int, Outcome]) -> list[Run]:
        """One subscription's outcomes, encoded and in order. Too much for one becomes an error."""
        runs: list[Run] = []
        limit, published = self._limits.publication_bytes, self._published
        publications = groupby(
            sorted(outcomes), lambda i: (published[i].batch.source, published[i].sequence)
        )
        for (source, _), group in publications:
            if not runs or runs[-1][0] != source:
                runs.append((source, []))
            result = runs[-1][1]
            indexes = list(group)
            new = _encoded([outcomes[index] for index in indexes])
            if sum(len(each.encoded) for each in new) > limit:
                error = f"its notifications are past the publication_bytes limit of {limit}"
                new = _encoded([replace(self.notification(indexes[0]), error=error)])
            if result and new and _is_overtaken(result[-1], new[0]):
                result.pop()
            result += new
        return [run for run in runs if run[1]]


def _refusal(cause: str) -> Matching:
    yield from ()
    raise DataError(cause)


def _encoded(publication: list[Outcome]) -> list[OutgoingNotification]:
    result: list[OutgoingNotification] = []
    if selected := [each for each in publication if isinstance(each, forwarding.Selected)]:
        publication = [*forwarding.notifications_of(selected), *publication]
    for outcome in publication:
        if isinstance(outcome, StoredNotification):
            result.append(OutgoingNotification(outcome.sequence, encode(outcome), outcome.final))
        elif isinstance(outcome, list):
            result += outcome
    return result


def _is_overtaken(earlier: OutgoingNotification, later: OutgoingNotification) -> bool:
    """Whether `earlier` only tells its source's time, and `later` tells as much."""
    if (
        earlier.encoded
        or later.corrects
        or not earlier.times_ms
        or not later.times_ms
        or later.times_ms[1] is None
    ):
        return False
    return (earlier.times_ms[1] or 0) <= later.times_ms[1]
