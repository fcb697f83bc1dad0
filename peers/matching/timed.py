"""What one change gives a timed subscription's mailbox: projections, or keys' results."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from eventcloud.peers.streams.slices import PublishedChange
from eventcloud.peers.subscriptions.commands import OutgoingNotification
from eventcloud.peers.windows.commands import VersionedNotification
from eventcloud.rdf.batch import Change
from eventcloud.rdf.terms import Term, Triple
from eventcloud.sparql.continuous.construct import ConstructTemplate
from eventcloud.sparql.continuous.vocabulary.projections import (
    inferred_projections,
    inferred_removals,
    inferred_time_of,
    time_predicates,
)
from eventcloud.sparql.continuous.windows.attribution import by_event
from eventcloud.sparql.continuous.windows.corrections import (
    Correction,
    backwards,
    correction_of,
)
from eventcloud.sparql.continuous.windows.latest import event_time, newest_results, stated_time
from eventcloud.sparql.continuous.windows.plan import KeyedPlan, TimedPlan
from eventcloud.sparql.inputs import QueryInputs
from eventcloud.sparql.steps import Evaluation, Row
from eventcloud.wire.codec import encode
from eventcloud.wire.messages.subscribing import StoredNotification

Outgoing = Evaluation[list[OutgoingNotification]]


@dataclass(slots=True)
class TimedChange:
    """A change, as one subscription sees it."""

    published: PublishedChange
    change: Change
    inputs_at: Callable[[int | None], QueryInputs]
    """Is given the event's own time."""

    def projections(self, plan: TimedPlan) -> Outgoing:
        timing, change = plan.timing, self.change
        time_ms: int | None = self.published.batch.time_ms
        if timing.time_property:
            if change.removed and timing.takes_corrections:
                time_of = partial(inferred_time_of, plan, time_property=timing.time_property)
                if correction := (yield from correction_of(change, time_of)):
                    return (yield from self._corrections(plan, timing.time_property, correction))
            time_ms = yield from inferred_time_of(plan, change, timing.time_property)
        projections = yield from inferred_projections(plan, change, self.inputs_at(time_ms))
        has_keys = timing.kind == "silence"
        held = [
            self._outgoing(each, time_ms, str(each[0][-1]) if has_keys else "")
            for each in projections
        ]
        if not held and timing.time_property and time_ms is not None:  # its source's time moves on
            times_ms = self.published.batch.time_ms, time_ms
            return [OutgoingNotification(self.published.sequence, b"", times_ms=times_ms)]
        return held

    def _corrections(self, plan: TimedPlan, time_property: Term, whole: Correction) -> Outgoing:
        """One for each event that it mends.

        The graph's latest event loses the triples too: an extension repeats those that it joins.
        """
        predicates = yield from time_predicates(plan, time_property)
        graphs_ms = yield from inferred_time_of(plan, self.change, time_property)
        rows: dict[int | None, list[Row]] = defaultdict(list)
        gone: dict[int | None, list[Triple]] = defaultdict(list)
        used: set[int | None] = set()
        for time_ms, removed, new_ms, change in (
            yield from by_event(whole, self.change, predicates)
        ):
            if time_ms is not None and (held := (yield from inferred_removals(plan, removed))):
                for each in {time_ms, max(time_ms, graphs_ms or time_ms)}:
                    gone[each] += held
            for added in (yield from inferred_projections(plan, change, self.inputs_at(new_ms))):
                rows[new_ms] += added
            undone = Change(change.graph, self.change.version, removed, [])
            if (yield from backwards(inferred_projections(plan, undone, self.inputs_at(time_ms)))):
                used.add(time_ms)
        return [
            self._outgoing(
                rows[ms], ms, removed=gone[ms], reports_if_late=bool(rows[ms]) or ms in used
            )
            for ms in [*{**gone, **rows}]
        ]

    def newest_results(self, plan: KeyedPlan, template: ConstructTemplate) -> Outgoing:
        """For `latest`. A key whose reading was deleted or dated back is withdrawn."""
        change, published_ms = self.change, self.published.batch.time_ms
        correction = yield from correction_of(change, partial(stated_time, plan))
        change = correction.change if correction else change
        time_ms = yield from event_time(plan, change, published_ms)
        found = yield from newest_results(plan, change, time_ms, self.inputs_at(time_ms))
        results = {
            key: (own_ms, rows)
            for key, (own_ms, solutions) in found.items()
            if (rows := template.productive(solutions))
        }
        withdrawn = {}
        if correction:
            time_ms = published_ms if correction.time_ms is None else correction.time_ms
            undone = Change(change.graph, self.change.version, correction.removed, change.added)
            lost = newest_results(plan, undone, time_ms, self.inputs_at(time_ms))
            for key, (old_ms, _) in (yield from backwards(lost)).items():
                new_ms = results.get(key, (None,))[0]
                if old_ms is not None and (new_ms is None or new_ms < old_ms):
                    withdrawn[key] = self._outgoing([], old_ms, key, removed=[])
        kept = (self._outgoing(rows, ms, key) for key, (ms, rows) in results.items())
        return [*withdrawn.values(), *(each for each in kept if each.key not in withdrawn)]

    def _outgoing(
        self,
        rows: list[Row],
        time_ms: int | None,
        key: str = "",
        removed: list[Triple] | None = None,
        reports_if_late: bool = True,
    ) -> OutgoingNotification:
        """With `removed`, even if that is empty, it is of a correction."""
        published, version = self.published, self.change.version
        batch, sequence = published.batch, published.sequence
        where = batch.source, sequence, batch.time_ms, self.change.graph, rows
        if version == 1:
            stored = StoredNotification(*where, lineage=published.lineage, origin=published.origin)
        else:
            stored = VersionedNotification(
                *where,
                lineage=published.lineage,
                origin=published.origin,
                version=version,
                removed=removed or (),
                reports_if_late=reports_if_late,
            )
        times_ms = batch.time_ms, time_ms
        return OutgoingNotification(
            sequence, encode(stored), False, times_ms, key, removed is not None
        )
