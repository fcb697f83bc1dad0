"""Moves the watermarks of a zone's timed subscriptions on. Runs on the zone's leader.

A subscription has work when its watermark can pass its next held event, or the time at which its
operator next fires. Finding the true watermark takes a round of all zones, so the service first
checks whether the best possible one would do. If the true one does, it logs it, and has the
subscription's `WindowEvaluator` work up to there.
"""

from copy import copy
from dataclasses import dataclass, field

import trio

from eventcloud.peers.dispatch import follows, serves
from eventcloud.peers.overlay.router import keep_trying
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.streams.commands import GetLowWatermark, LowWatermark
from eventcloud.peers.subscriptions.effects import Discarded, NotificationsAdded, Subscribed
from eventcloud.peers.subscriptions.tables import mailboxes
from eventcloud.peers.windows.commands import AdvanceWatermark
from eventcloud.peers.windows.evaluator import WindowEvaluator
from eventcloud.peers.windows.tables import timelines
from eventcloud.peers.windows.tables.timelines import timing_and_timeline
from eventcloud.peers.windows.watermarks import SlowClockFilter, WatermarkRule
from eventcloud.peers.zones.leadership import LeaderService, Leadership
from eventcloud.timing import MIN_TIME_MS, Timing
from eventcloud.waiting import Signal
from eventcloud.wire.messages.diagnosis import GetHoldup, Holdup
from eventcloud.wire.messages.subscribing import MailboxState
from eventcloud.wire.messages.timeline import Frontier

_TICK_S = 0.2
_PATIENCE_S = 3.0
_SHORTEST_GAP_S = 0.02
_INLINE_FRONTIERS = 100
_REPORT_EVERY_S = 10.0


@dataclass(eq=False)
class _TimedMailbox:
    """What the leader remembers of one timed subscription's mailbox."""

    is_stale: bool = True
    """The mailbox has changed since `state` was read."""
    is_busy: bool = False
    state: MailboxState | None = None
    next_event_ms: int | None = None
    frontiers: dict[str, Frontier] = field(default_factory=dict)
    slow_clocks: SlowClockFilter = field(default_factory=SlowClockFilter)
    evaluator: WindowEvaluator | None = None
    reported_at: float = float("-inf")
    waiting_since_ms: int | None = None
    """Since when it has waited for sources that had just been opened."""

    @property
    def owes_summary(self) -> bool:
        if not (self.state and self.state.timeline and self.state.timeline.unreported):
            return False
        return trio.current_time() >= self.reported_at + _REPORT_EVERY_S

    @property
    def due_ms(self) -> int | None:
        """The least watermark that would give it work."""
        times = self.next_event_ms, self.evaluator.due_ms if self.evaluator else None
        return min((each for each in times if each is not None), default=None)


class WatermarkService(LeaderService):
    """Has one task at a time work on each timed subscription that has something due."""

    prepared_from = "mailboxes", "held"

    def __init__(self, leadership: Leadership) -> None:
        super().__init__(leadership)
        self._mailboxes: dict[str, _TimedMailbox] = {}
        self._changed = Signal()
        self._since_ms = leadership.environment.now_ms()
        self._low = LowWatermark(0, set())
        self._rounds = 0
        self._asking = trio.Lock()

    async def prepare(self) -> None:
        for state in await self.leadership.read_local(mailboxes.all_states):
            self._track(state)

    @follows(Discarded)
    def _forget(self, ids: list[str]) -> None:
        for mailbox in ids:
            self._mailboxes.pop(mailbox, None)

    async def run(self) -> None:
        while True:
            await self._changed.until(lambda: self._mailboxes)
            for mailbox, timed in self._mailboxes.items():
                if not timed.is_busy and self._has_work(timed):
                    timed.is_busy = True
                    self.leadership.start_soon(self._work_on, mailbox, timed)
            with trio.move_on_after(_TICK_S):
                await self._changed.wait()

    @follows(Subscribed)
    def _track(self, state: MailboxState) -> None:
        if state.timeline and not state.subscription.options.latest:
            self._mailboxes.setdefault(state.subscription.id, _TimedMailbox())
            self._mark_stale([state.subscription.id])

    @follows(NotificationsAdded)
    def _mark_stale(self, ids: list[str]) -> None:
        for timed in filter(None, map(self._mailboxes.get, ids)):
            timed.is_stale = True
            self._changed.notify()

    @serves(GetHoldup, rights=["subscribe"])
    async def _holdup(self, request: GetHoldup) -> Holdup:
        state = await self.leadership.read_local(mailboxes.find, request)
        timed = self._mailboxes.get(state.subscription.id) if state else None
        if not state or not timed or (due_ms := timed.due_ms) is None:
            return Holdup()
        with trio.move_on_after(_PATIENCE_S):
            rule = self._rule(state, await self.low_watermark())
            frontiers = await self.leadership.read_local(
                timelines.frontiers, state.subscription.id, rule.active_since_ms
            )
            timing, timeline = timing_and_timeline(state)
            frontiers = copy(timed.slow_clocks).without_slow_clocks(frontiers, timing, timeline)
            if timing.closed_by(due_ms) < due_ms:  # it moves from one window's end to the next
                due_ms = timing.end_of_window_after(due_ms)
            source = rule.holding_back(frontiers, due_ms)
            return Holdup(due_ms, source, frontiers.get(source))
        return Holdup(due_ms, is_cut_off=True)

    def _has_work(self, timed: _TimedMailbox) -> bool:
        is_ahead = timed.state and timing_and_timeline(timed.state)[1].is_ahead_of(self._now_ms())
        return bool(timed.is_stale or is_ahead or timed.owes_summary or self._may_be_due(timed))

    def _now_ms(self) -> int:
        now_ms = self.leadership.environment.now_ms()
        self._since_ms = min(self._since_ms, now_ms)  # the clock may have stepped back
        return now_ms

    def _rule(self, state: MailboxState, low: LowWatermark) -> WatermarkRule:
        return WatermarkRule(timing_and_timeline(state)[0], low, self._since_ms, state.created_ms)

    def _may_be_due(self, timed: _TimedMailbox) -> bool:
        """Whether it would have work if no source held it back. This asks no other zone."""
        if not timed.state or (due_ms := timed.due_ms) is None:
            return False
        at_best = self._rule(timed.state, LowWatermark(self._now_ms(), set()))
        return at_best.watermark_ms(timing_and_timeline(timed.state)[1], {}) >= due_ms

    async def _work_on(self, mailbox: str, timed: _TimedMailbox) -> None:
        async def attempt() -> None:
            try:
                await self._step(mailbox, timed)
            except BaseException:
                timed.evaluator = None  # it may be ahead of what was logged
                raise

        await self.leadership.retry_forever(attempt)
        await trio.sleep(_SHORTEST_GAP_S)
        timed.is_busy = False
        if timed.is_stale:
            self._changed.notify()

    async def _step(self, mailbox: str, timed: _TimedMailbox) -> None:
        """Does what is due: follows a clock that has stepped back, reports drops, or evaluates."""
        if not (state := await self._refresh(mailbox, timed)):
            return
        timing, timeline = timing_and_timeline(state)
        if timeline.is_ahead_of(self._now_ms()):
            await self.leadership.commit(AdvanceWatermark(mailbox, MIN_TIME_MS))
            timed.is_stale = True
            return
        if not (timed.evaluator and timed.evaluator.is_at(state)):
            timed.evaluator = await WindowEvaluator.restored(self.leadership, state)
        if timed.owes_summary:
            await timed.evaluator.report_dropped(timeline)
            timed.reported_at = trio.current_time()
        if not self._may_be_due(timed):
            return
        # A restore brings the streams last, and they redo what is older than the clock.
        if await self.leadership.read_local(Tables.is_being_copied, self._now_ms(), inline=True):
            return
        low = await self.low_watermark()
        rule = self._rule(state, low)
        # Only now are the frontiers sure to cover all that was published before `low`.
        state = await self._refresh(mailbox, timed)
        inline = len(timed.frontiers) < _INLINE_FRONTIERS
        timed.frontiers = await self.leadership.read_local(
            timelines.frontiers, mailbox, rule.active_since_ms, inline=inline
        )
        if not state or (due_ms := timed.due_ms) is None:
            return
        timeline = timing_and_timeline(state)[1]
        frontiers = timed.slow_clocks.without_slow_clocks(timed.frontiers, timing, timeline)
        watermark_ms = rule.watermark_ms(timeline, frontiers)
        if watermark_ms < due_ms or self._awaits_newcomers(timed, timing, low):
            return
        advanced = await self.leadership.commit(AdvanceWatermark(mailbox, watermark_ms))
        await timed.evaluator.work(advanced)
        await self._refresh(mailbox, timed)
        timed.is_stale = True

    async def _refresh(self, mailbox: str, timed: _TimedMailbox) -> MailboxState | None:
        """Reads the mailbox again. None while it is replaying, being restored, or over."""

        def read(tables: Tables) -> tuple[MailboxState | None, int | None]:
            state = mailboxes.state_of(tables, mailbox)
            if not state or not state.timeline or not mailboxes.is_live(state):
                return None, None
            if not timed.evaluator and not timelines.is_complete(tables, mailbox, state.timeline):
                return None, None
            return state, timelines.next_time_ms(tables, mailbox, state.timeline.cursor)

        timed.is_stale, is_known = False, timed.evaluator is not None
        timed.state, timed.next_event_ms = await self.leadership.read_local(read, inline=is_known)
        return timed.state

    def _awaits_newcomers(self, timed: _TimedMailbox, timing: Timing, low: LowWatermark) -> bool:
        """Whether to wait for sources that were only just opened, and may send older events."""
        now_ms = self._now_ms()
        since_ms = min(timed.waiting_since_ms or now_ms, now_ms)
        recent = range(low.time_ms - timing.idle_ms, since_ms + 1)
        waits = bool(timing.time_property) and any(each in recent for each in low.opened_ms)
        timed.waiting_since_ms = since_ms if waits else None
        return waits

    async def low_watermark(self) -> LowWatermark:
        """How far all streams have delivered. Those who ask at once share a round of the zones."""
        wanted = self._rounds + 1 + self._asking.locked()
        async with self._asking:
            if self._rounds < wanted:
                sources = {s: None for timed in self._mailboxes.values() for s in timed.frontiers}
                request = GetLowWatermark(list(sources))
                replies = await self.router.gather(lambda _: request, on_delay=keep_trying)
                self._low = LowWatermark(
                    min(reply.time_ms for reply in replies),
                    set[str]().union(*(reply.closed for reply in replies)),
                    [each for reply in replies for each in reply.opened_ms],
                )
                self._rounds = wanted
        return self._low
