"""Evaluates one timed subscription: feeds its held events to its operator, and logs the results.

Each step is logged whole: its notifications, the events that it took and those that it released.
The mailbox accepts only the step that follows its last, so none counts twice. The operator's state
is not logged. A new leader rebuilds it by feeding it the events that are taken and still held.
"""

import logging
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Self

import trio
from msgspec.structs import replace

from eventcloud.errors import Error, InputError, QueryError
from eventcloud.limits import MIB
from eventcloud.peers.matching.lookups import Lookups, PendingScan, limited_to
from eventcloud.peers.matching.plans import plan_ahead, plan_of, template_for
from eventcloud.peers.overlay.router import keep_trying
from eventcloud.peers.query.evaluator import inputs_at
from eventcloud.peers.subscriptions.commands import OutgoingNotification
from eventcloud.peers.windows.commands import EmitWindowResults, VersionedNotification
from eventcloud.peers.windows.lineages import LineageTracker
from eventcloud.peers.windows.tables import timelines
from eventcloud.peers.windows.tables.timelines import HeldEvent, timing_and_timeline
from eventcloud.peers.zones.leadership import Leadership
from eventcloud.rdf.writing import nquads
from eventcloud.sparql.continuous.contexts.subscriber_view import mapping_of, seen_through
from eventcloud.sparql.continuous.planning import background_of
from eventcloud.sparql.continuous.vocabulary.inference import is_inferred
from eventcloud.sparql.continuous.vocabulary.links import VOCABULARY
from eventcloud.sparql.continuous.windows.keyed import operator_of
from eventcloud.sparql.continuous.windows.operators import (
    Firing,
    TimedEvent,
)
from eventcloud.sparql.continuous.windows.plan import JoinPlan, KeyedPlan
from eventcloud.sparql.steps import Blocking, Evaluation, Page, Row, Scan
from eventcloud.timing import MIN_TIME_MS
from eventcloud.wire.codec import decode, encode
from eventcloud.wire.messages.subscribing import MailboxState, StoredNotification
from eventcloud.wire.messages.timeline import Timeline

log = logging.getLogger(__name__)

_STEP_BYTES = MIB
_EVENTS_PER_TURN = 200
_MEMORY_PER_HELD_BYTE = 8
_LAST_ARRIVAL = 1 << 62


class _StepRefusedError(Exception):
    """The mailbox took no further step: it has ended, or its timeline was rewound."""


class WindowEvaluator:
    """One subscription's operator, and the step that is not yet logged. Made by `restored`."""

    def __init__(self, leadership: Leadership, state: MailboxState) -> None:
        plan, timeline = plan_of(state.subscription), timing_and_timeline(state)[1]
        assert isinstance(plan, JoinPlan | KeyedPlan)
        self._leadership = leadership
        self._subscription = state.subscription
        released = timeline.released - timeline.uncounted
        self._operator = operator_of(plan, released, state.created_ms, _upgraded_ms(timeline))
        self._template = template_for(state.subscription)
        self._lineages = LineageTracker()
        self._steps = timeline.steps
        self._cursor = timeline.cursor
        self._reached_ms = timeline.reached_ms
        self._rewound = timeline.rewound
        self._upgraded_ms = _upgraded_ms(timeline)
        self._taken = 0
        """How many events this step has taken. One that waits in the operator does not count."""
        self._notifications: list[OutgoingNotification] = []
        self._notification_bytes = 0
        self._sizes: dict[int, int] = {}
        """Of the events that the operator keeps, by arrival."""
        self._kept_bytes = 0
        self._lookups = self._fresh_lookups()
        self._background = background_of(plan_of(self._subscription))

    @classmethod
    async def restored(cls, leadership: Leadership, state: MailboxState) -> Self:
        """An evaluator whose operator is as it was after the mailbox's last logged step."""
        await plan_ahead(state.subscription)
        evaluator = cls(leadership, state)
        operator = evaluator._operator
        operator.is_restoring = True
        after = MIN_TIME_MS, 0
        while page := await evaluator._page(after, evaluator._cursor):
            for turn, held in enumerate(page, 1):
                list(evaluator._take(held))
                if turn % _EVENTS_PER_TURN == 0:
                    await trio.lowlevel.checkpoint()
            after = page[-1][:2]
        list(operator.reach(evaluator._reached_ms))
        operator.is_restoring, evaluator._taken = False, operator.waiting
        return evaluator

    def is_at(self, state: MailboxState) -> bool:
        """False once a step was taken without it, or its durations were changed."""
        is_same = state.subscription.options == self._subscription.options
        return is_same and state.timeline is not None and state.timeline.steps == self._steps

    @property
    def due_ms(self) -> int | None:
        """The next time at which the operator fires, even if no event comes."""
        return self._operator.due_ms

    async def work(self, timeline: Timeline | None) -> None:
        """Goes as far as the timeline's watermark."""
        if timeline and timeline.steps == self._steps:
            self._rewound = timeline.rewound
            with suppress(_StepRefusedError):
                await self._work(timeline)

    async def report_dropped(self, timeline: Timeline) -> None:
        """Logs a summary of the events that were dropped since the last one."""
        if dropped := timeline.unreported:
            self._add_error(str(dropped), dropped.source, dropped.sequence, dropped=dropped)
            with suppress(_StepRefusedError):
                await self._commit_step(reported=(timeline.late, timeline.untimed, timeline.future))

    async def _work(self, timeline: Timeline) -> None:
        while page := await self._page(self._cursor, (timeline.watermark_ms, _LAST_ARRIVAL)):
            for turn, held in enumerate(page, 1):
                await self._reach(held[0])
                for firing in self._take(held):
                    await self._notify(firing)
                self._cursor, self._taken = held[:2], self._taken + 1
                if turn == len(page) or self._notification_bytes > _STEP_BYTES:
                    # A restored operator is moved to the logged time, and notifies nothing on the
                    # way. So what this event has made due by then belongs to this step.
                    await self._reach(held[0])
                    await self._commit_step()
                if turn % _EVENTS_PER_TURN == 0:
                    await trio.lowlevel.checkpoint()
        await self._reach(timeline.watermark_ms)
        await self._commit_step()

    async def _page(self, after: tuple[int, int], through: tuple[int, int]) -> list[HeldEvent]:
        mailbox = self._subscription.id
        page = await self._leadership.read_local(timelines.page, mailbox, after, through)
        self._lookups = self._fresh_lookups()  # background knowledge is no older than these events
        return page

    def _fresh_lookups(self) -> Lookups:
        max_bytes = self._leadership.settings.limits.query_memory_bytes
        return Lookups(self._leadership.router, keep_trying, max_bytes)

    def _take(self, held: HeldEvent) -> Iterator[Firing]:
        """Gives one event to the operator."""
        time_ms, arrival, encoded = held
        stored = decode(encoded, VersionedNotification)
        where = stored.source, stored.sequence, stored.time_ms, stored.graph
        own_ms = stored.window[0] if stored.window else time_ms
        arrived_ms = stored.time_ms if self._operator.timing.time_property else time_ms
        if arrival <= self._rewound[0]:
            arrived_ms = min(arrived_ms, self._rewound[1])
        event = TimedEvent(time_ms, arrival, *where, stored.rows or [], own_ms, arrived_ms)
        event.version, event.removed = stored.version, stored.removed
        event.reports_if_late = stored.reports_if_late
        self._lineages.add(arrival, stored.lineage)
        self._sizes[arrival] = len(encoded)
        self._kept_bytes += len(encoded)
        yield from self._operator.reach(time_ms)
        yield from self._operator.take(event)

    async def _reach(self, time_ms: int) -> None:
        """Moves the operator's time on. In stages, as any number of windows may close meanwhile."""
        while True:
            stop_ms = self._operator.next_stop_ms(time_ms)
            for firing in self._operator.reach(stop_ms):
                await self._notify(firing)
            self._reached_ms = stop_ms
            if stop_ms == time_ms:
                return
            if self._notification_bytes > _STEP_BYTES:
                await self._commit_step()

    async def _notify(self, firing: Firing) -> None:
        """Evaluates the query for a firing, and adds a notification if it has solutions."""
        last, mode, limits = firing.last, self._subscription.mode, self._leadership.settings.limits
        rows, event, error = list[Row](), None, None
        inputs = inputs_at(firing.end_ms, limits, self._leadership.environment, False)
        versions = await self._background_versions()
        try:
            rows = await self._evaluate(self._operator.solutions(firing, inputs, versions))
        except (QueryError, InputError) as failure:
            error = str(failure)
        except Error:
            raise
        except Exception as failure:  # which must not stop each leader in turn
            log.exception("subscription %s failed", self._subscription.id)
            error = f"internal error: {failure!r}"
        if self._template:
            rows = self._template.productive(rows)
        if not rows and not error:
            return
        if mode == "event" and not error:
            event = nquads([quad for quad in self._operator.quads() if not is_inferred(quad[1])])
        where = last.source, last.sequence, last.published_ms, last.graph
        span = firing.start_ms, firing.end_ms
        shown = None if mode == "signal" or error else rows
        if self._operator.timing.key:
            lineage = self._lineages.of_event(last.arrival)
        else:
            lineage = self._lineages.of_all_but(self._operator.released)
        result = StoredNotification(*where, shown, event, error, False, span, firing.state, lineage)
        if self._subscription.options.publish_as:
            result = replace(result, graphs=self._operator.graph_count())
        if len(encoded := encode(result)) > limits.publication_bytes:
            error = f"its window is past the publication_bytes limit of {limits.publication_bytes}"
            encoded = encode(StoredNotification(*where, error=error, window=span))
        self._notifications.append(OutgoingNotification(last.sequence, encoded))
        self._notification_bytes += len(encoded)

    async def _background_versions(self) -> list[int]:
        """Only overlapping windows keep solutions, which another version would outdate."""
        timing, graphs = self._operator.timing, self._background
        if not graphs or timing.step >= timing.size:
            return []
        read = [*graphs, VOCABULARY] if self._subscription.options.vocabulary else graphs
        return [await self._lookups.version_of(graph, graphs) for graph in read]

    def _add_error(self, error: str, source: str = "", sequence: int = 0, **more: Any) -> None:
        now_ms = self._leadership.environment.now_ms()
        stored = StoredNotification(source, sequence, now_ms, "", error=error, **more)
        self._notifications.append(OutgoingNotification(sequence, encode(stored), stored.final))

    async def _evaluate(self, evaluation: Evaluation[list[Row]]) -> list[Row]:
        """Runs an evaluation to its end, and answers its scans of background graphs."""
        if mapping := mapping_of(self._subscription.options.context):
            evaluation = seen_through(mapping, evaluation)
        limits, answer = self._leadership.settings.limits, None
        left_s = limits.query_time_s
        while left_s > 0:
            started = trio.current_time()
            try:
                step = evaluation.send(answer)
            except StopIteration as stop:
                rows: list[Row] = stop.value
                await trio.lowlevel.checkpoint()
                return rows
            left_s -= trio.current_time() - started  # waiting for a zone is not the query's fault
            if isinstance(step, Scan):
                answer = await self._look_up(step)
            else:
                answer = step.work() if isinstance(step, Blocking) else None
                await trio.lowlevel.checkpoint()
        raise QueryError(f"stopped at the query_time_s limit of {limits.query_time_s:g} s")

    async def _look_up(self, scan: Scan) -> Page:
        scan = limited_to(self._subscription.graph_prefixes, scan)
        if page := self._lookups.cached(scan, self._background):
            return page
        (answer,) = await self._lookups.answer([PendingScan(scan, range(1, 2), self._background)])
        if isinstance(answer, QueryError):
            raise answer
        return answer

    async def _commit_step(self, reported: tuple[int, int, int] | None = None) -> None:
        """Logs what has been done since the last step."""
        released, self._operator.released = self._operator.released, []
        self._lineages.end_step(released)
        self._kept_bytes -= sum(map(self._sizes.pop, released))
        limit = self._leadership.settings.limits.query_memory_bytes
        if self._kept_bytes * _MEMORY_PER_HELD_BYTE > limit:
            error = f"the events that it keeps are past the query_memory_bytes limit of {limit}"
            self._add_error(error, final=True)
        waiting, late = self._operator.waiting, self._operator.late
        progress = self._steps, self._cursor, self._reached_ms, self._taken - waiting
        drops = len(late), late[-1] if late else None, reported, self._upgraded_ms
        uncounted, self._operator.uncounted = self._operator.uncounted, 0
        command = EmitWindowResults(
            self._subscription.id, *progress, released, self._notifications, *drops, uncounted
        )
        self._notifications, self._notification_bytes = [], 0
        self._taken, self._operator.late = waiting, []
        if not await self._leadership.commit(command):
            self._steps = -1
            raise _StepRefusedError
        self._steps += 1


def _upgraded_ms(timeline: Timeline) -> int:
    return timeline.reached_ms if timeline.upgraded_ms is None else timeline.upgraded_ms
