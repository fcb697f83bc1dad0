"""Takes one timed subscription's held events up to its watermark, and logs what they give.

Each step is logged whole: its notifications, the events that it took and those that it released.
The mailbox accepts only the step that follows its last, so none counts twice.
"""

import logging
from collections.abc import Iterator
from contextlib import suppress
from typing import Self

import trio

from eventcloud.errors import Error, InputError, QueryError
from eventcloud.limits import MIB
from eventcloud.peers.matching.lookups import Lookups, limited_to
from eventcloud.peers.matching.plans import plan_ahead, plan_of, template_for
from eventcloud.peers.overlay.router import keep_trying
from eventcloud.peers.query.coordinator import context_at
from eventcloud.peers.subscriptions.commands import OutgoingNotification
from eventcloud.peers.windows.commands import EmitWindowResults
from eventcloud.peers.windows.lineages import Ancestry
from eventcloud.peers.windows.tables import timelines
from eventcloud.peers.windows.tables.timelines import Held
from eventcloud.peers.zones.leadership import Leadership
from eventcloud.rdf.writing import nquads
from eventcloud.sparql.continuous.contexts.subscriber_view import mapping_of, seen_through
from eventcloud.sparql.continuous.vocabulary.inference import is_inferred, with_inferred_scans
from eventcloud.sparql.continuous.windows.keyed import Episodes, Silence
from eventcloud.sparql.continuous.windows.operators import (
    Firing,
    TimedEvent,
    TimedOperator,
    joining_operator,
)
from eventcloud.sparql.continuous.windows.plan import JoinPlan, KeyedPlan
from eventcloud.sparql.steps import Evaluation, Page, Row, Scan
from eventcloud.timing import MIN_TIME_MS
from eventcloud.wire.codec import decode, encode
from eventcloud.wire.messages.subscribing import MailboxState, StoredNotification
from eventcloud.wire.messages.timeline import Timeline

log = logging.getLogger(__name__)

_STEP_BYTES = MIB
_EVENTS_PER_TURN = 200
_MEMORY_PER_HELD_BYTE = 8
_LAST_ARRIVAL = 1 << 62


class _Refused(Exception):
    """The mailbox took no further step: it has ended, or its timeline was rewound."""


class Evaluator:
    def __init__(
        self, leadership: Leadership, state: MailboxState, operator: TimedOperator
    ) -> None:
        assert state.timeline is not None
        self._leadership = leadership
        self._subscription = state.subscription
        self._operator = operator
        self._template = template_for(state.subscription)
        self._ancestry = Ancestry()
        self._steps = state.timeline.steps
        self._cursor = state.timeline.cursor
        self._reached_ms = state.timeline.reached_ms
        self._rewound = state.timeline.rewound
        self._upgraded_ms = _upgraded_ms(state.timeline)
        self._taken = 0
        """Those not yet logged as taken. One that waits in the operator does not count yet."""
        self._letters: list[OutgoingNotification] = []
        self._letter_bytes = 0
        self._sizes: dict[int, int] = {}
        """Of the events that the operator keeps, by arrival."""
        self._kept_bytes = 0
        self._lookups = self._fresh_lookups()

    @classmethod
    async def restored(cls, leadership: Leadership, state: MailboxState) -> Self:
        await plan_ahead(state.subscription)
        plan, timeline = plan_of(state.subscription), state.timeline
        assert isinstance(plan, JoinPlan | KeyedPlan)
        assert timeline is not None
        evaluator = cls(
            leadership, state, operator := _operator_of(plan, timeline, state.created_ms)
        )
        operator.is_restoring = True
        after = MIN_TIME_MS, 0
        while page := await evaluator._page(after, timeline.cursor):
            for turn, held in enumerate(page, 1):
                list(evaluator._take(held))
                if turn % _EVENTS_PER_TURN == 0:
                    await trio.lowlevel.checkpoint()
            after = page[-1][:2]
        list(operator.reach(timeline.reached_ms))
        operator.is_restoring, evaluator._taken = False, operator.waiting
        return evaluator

    def is_at(self, state: MailboxState) -> bool:
        """False once a step was taken without it, or its durations were changed."""
        is_same = state.subscription.options == self._subscription.options
        return is_same and state.timeline is not None and state.timeline.steps == self._steps

    @property
    def due_ms(self) -> int | None:
        return self._operator.due_ms

    async def work(self, timeline: Timeline | None) -> None:
        """Goes as far as the timeline's watermark."""
        if timeline and timeline.steps == self._steps:
            self._rewound = timeline.rewound
            with suppress(_Refused):
                await self._work(timeline)

    async def tell_dropped(self, timeline: Timeline) -> None:
        if dropped := timeline.untold:
            where = dropped.source, dropped.sequence, self._leadership.environment.now_ms(), ""
            note = StoredNotification(*where, error=str(dropped), dropped=dropped)
            self._letters.append(OutgoingNotification(dropped.sequence, encode(note)))
            with suppress(_Refused):
                await self._conclude(told=(timeline.late, timeline.untimed, timeline.future))

    async def _work(self, timeline: Timeline) -> None:
        while page := await self._page(self._cursor, (timeline.watermark_ms, _LAST_ARRIVAL)):
            for turn, held in enumerate(page, 1):
                await self._reach(held[0])
                for finding in self._take(held):
                    await self._notify(finding)
                self._cursor, self._taken = held[:2], self._taken + 1
                if self._letter_bytes > _STEP_BYTES:
                    await self._conclude()
                if turn % _EVENTS_PER_TURN == 0:
                    await trio.lowlevel.checkpoint()
            await self._conclude()
        await self._reach(timeline.watermark_ms)
        await self._conclude()

    async def _page(self, after: tuple[int, int], through: tuple[int, int]) -> list[Held]:
        mailbox = self._subscription.id
        page = await self._leadership.read_local(
            lambda t: timelines.page(t, mailbox, after, through)
        )
        self._lookups = self._fresh_lookups()  # background knowledge is no older than these events
        return page

    def _fresh_lookups(self) -> Lookups:
        max_bytes = self._leadership.settings.limits.query_memory_bytes
        return Lookups(self._leadership.router, keep_trying, max_bytes)

    def _take(self, held: Held) -> Iterator[Firing]:
        time_ms, arrival, encoded = held
        note = decode(encoded, StoredNotification)
        where = note.source, note.sequence, note.time_ms, note.graph
        own_ms = note.window[0] if note.window else time_ms
        arrived_ms = note.time_ms if self._operator.timing.time_property else time_ms
        if arrival <= self._rewound[0]:
            arrived_ms = min(arrived_ms, self._rewound[1])
        event = TimedEvent(time_ms, arrival, *where, note.rows or [], own_ms, arrived_ms)
        self._ancestry.add(arrival, note.lineage)
        self._sizes[arrival] = len(encoded)
        self._kept_bytes += len(encoded)
        yield from self._operator.reach(time_ms)
        yield from self._operator.take(event)

    async def _reach(self, time_ms: int) -> None:
        """In stages, since a fine step can put any number of windows between two events."""
        while True:
            stop_ms = self._operator.next_stop_ms(time_ms)
            for finding in self._operator.reach(stop_ms):
                await self._notify(finding)
            self._reached_ms = stop_ms
            if stop_ms == time_ms:
                return
            if self._letter_bytes > _STEP_BYTES:
                await self._conclude()

    async def _notify(self, finding: Firing) -> None:
        last, mode, limits = finding.last, self._subscription.mode, self._leadership.settings.limits
        rows, event, error = finding.rows, None, None
        if not isinstance(rows, list):
            context = context_at(finding.end_ms, limits, self._leadership.environment, False)
            try:
                rows = await self._evaluate(with_inferred_scans(rows(context)))
            except (QueryError, InputError) as failure:
                rows, error = [], str(failure)
            except Error:
                raise
            except Exception as failure:  # which must not stop each owner in turn
                log.exception("subscription %s failed", self._subscription.id)
                rows, error = [], f"internal error: {failure!r}"
        if self._template:
            rows = self._template.productive(rows)
        if not rows and not error:
            return
        if mode == "event" and not error:
            event = nquads([quad for quad in self._operator.quads() if not is_inferred(quad[1])])
        where = last.source, last.sequence, last.published_ms, last.graph
        span = finding.start_ms, finding.end_ms
        shown = None if mode == "signal" or error else rows
        if self._operator.timing.key:
            lineage = self._ancestry.of_event(last.arrival)
        else:
            lineage = self._ancestry.of_all_but(self._operator.released)
        note = encode(
            StoredNotification(*where, shown, event, error, False, span, finding.state, lineage)
        )
        if len(note) > limits.publication_bytes:
            error = f"its window is past the publication_bytes limit of {limits.publication_bytes}"
            note = encode(StoredNotification(*where, error=error, window=span))
        self._letters.append(OutgoingNotification(last.sequence, note))
        self._letter_bytes += len(note)

    async def _evaluate(self, evaluation: Evaluation[list[Row]]) -> list[Row]:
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
                answer = None
                await trio.lowlevel.checkpoint()
        raise QueryError(f"stopped at the query_time_s limit of {limits.query_time_s:g} s")

    async def _look_up(self, scan: Scan) -> Page:
        scan = limited_to(self._subscription.graph_prefixes, scan)
        if page := self._lookups.cached(scan):
            return page
        (answer,) = await self._lookups.answer([(scan, range(1, 2))])
        if isinstance(answer, QueryError):
            raise answer
        return answer

    async def _conclude(self, told: tuple[int, int, int] | None = None) -> None:
        released, self._operator.released = self._operator.released, []
        self._ancestry.conclude(released)
        self._kept_bytes -= sum(map(self._sizes.pop, released))
        limit = self._leadership.settings.limits.query_memory_bytes
        if self._kept_bytes * _MEMORY_PER_HELD_BYTE > limit:
            error = f"the events that it keeps are past the query_memory_bytes limit of {limit}"
            note = StoredNotification(
                "", 0, self._leadership.environment.now_ms(), "", error=error, final=True
            )
            self._letters.append(OutgoingNotification(0, encode(note), final=True))
        waiting, late = self._operator.waiting, self._operator.late
        progress = self._steps, self._cursor, self._reached_ms, self._taken - waiting
        drops = len(late), late[-1] if late else None, told
        command = EmitWindowResults(
            self._subscription.id, *progress, released, self._letters, *drops, self._upgraded_ms
        )
        self._taken, self._letters, self._letter_bytes, self._operator.late = waiting, [], 0, []
        if not await self._leadership.commit(command):
            self._steps = -1
            raise _Refused
        self._steps += 1


def _operator_of(plan: JoinPlan | KeyedPlan, timeline: Timeline, created_ms: int) -> TimedOperator:
    upgraded_ms = _upgraded_ms(timeline)
    if isinstance(plan, JoinPlan):
        return joining_operator(plan, timeline.released, created_ms, upgraded_ms)
    return Silence(plan) if plan.condition is None else Episodes(plan, upgraded_ms)


def _upgraded_ms(timeline: Timeline) -> int:
    return timeline.reached_ms if timeline.upgraded_ms is None else timeline.upgraded_ms
