"""The owner's duty to its timed subscriptions: move their watermarks as events and time go by."""

from functools import partial

import trio

from eventcloud.peers.dispatch import follows
from eventcloud.peers.overlay.router import keep_trying
from eventcloud.peers.storage.commands import Reloaded
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.streams.commands import GetLowWatermark, LowWatermark
from eventcloud.peers.subscriptions.changes import Discarded, NotificationsAdded, Subscribed
from eventcloud.peers.subscriptions.tables import mailboxes
from eventcloud.peers.windows.commands import AdvanceWatermark
from eventcloud.peers.windows.evaluator import Evaluator
from eventcloud.peers.windows.tables import timelines
from eventcloud.peers.windows.watermarks import Laggards, Outlook
from eventcloud.peers.zones.leadership import LeaderService, Leadership
from eventcloud.timing import MIN_TIME_MS, Timing
from eventcloud.waiting import Signal, task_group
from eventcloud.wire.messages.subscribing import MailboxState
from eventcloud.wire.messages.timeline import Front, Timeline

_TICK_S = 0.2
_SHORTEST_GAP_S = 0.02
_INLINE_FRONTS = 100
_TELL_EVERY_S = 10.0


class _Watch:
    """What is known of one timed mailbox."""

    def __init__(self) -> None:
        self.is_stale = True
        self.is_busy = False
        self.state: MailboxState | None = None
        self.next_event_ms: int | None = None
        self.fronts: dict[str, Front] = {}
        self.laggards = Laggards()
        self.evaluator: Evaluator | None = None
        self.told_at = float("-inf")
        self.waiting_since_ms: int | None = None
        """Since when it has waited for sources that had just been opened."""

    @property
    def owes_summary(self) -> bool:
        if not (self.state and self.state.timeline and self.state.timeline.untold):
            return False
        return trio.current_time() >= self.told_at + _TELL_EVERY_S

    @property
    def due_ms(self) -> int | None:
        """The least watermark that would give it work."""
        times = self.next_event_ms, self.evaluator.due_ms if self.evaluator else None
        return min((each for each in times if each is not None), default=None)


def _timed(state: MailboxState) -> tuple[Timing, Timeline]:
    timing = state.subscription.options.timing
    assert timing is not None
    assert state.timeline is not None
    return timing, state.timeline


class WatermarkService(LeaderService):
    def __init__(self, leadership: Leadership) -> None:
        super().__init__(leadership)
        self._watches: dict[str, _Watch] = {}
        self._needs_scan = False
        self._stirred = Signal()
        self._since_ms = leadership.environment.now_ms()
        self._settled = LowWatermark(0, set())
        self._settled_rounds = 0
        self._settling = trio.Lock()

    async def prepare(self) -> None:
        self._needs_scan = False
        for state in await self.leadership.read_local(mailboxes.all_states):
            self._watch(state)

    @follows(Subscribed)
    def _note_subscribed(self, change: Subscribed) -> None:
        self._watch(change.state)

    @follows(NotificationsAdded)
    def _note_mail(self, change: NotificationsAdded) -> None:
        self._stir(change.mailboxes)

    @follows(Discarded)
    def _forget(self, change: Discarded) -> None:
        for mailbox in change.mailboxes:
            self._watches.pop(mailbox, None)

    @follows(Reloaded)
    def _rescan(self, change: Reloaded) -> None:
        if change.table in ("mailboxes", "held"):
            self._needs_scan = True
            self._stirred.notify()

    async def run(self) -> None:
        async with task_group() as tasks:
            while True:
                await self._stirred.until(lambda: self._watches or self._needs_scan)
                if self._needs_scan:
                    await self.leadership.retry_forever(self.prepare)
                for mailbox, watch in self._watches.items():
                    if not watch.is_busy and self._has_work(watch):
                        watch.is_busy = True
                        tasks.start_soon(self._attend, mailbox, watch)
                with trio.move_on_after(_TICK_S):
                    await self._stirred.wait()

    def _watch(self, state: MailboxState) -> None:
        if state.timeline:
            self._watches.setdefault(state.subscription.id, _Watch())
            self._stir([state.subscription.id])

    def _stir(self, ids: list[str]) -> None:
        for watch in filter(None, map(self._watches.get, ids)):
            watch.is_stale = True
            self._stirred.notify()

    def _has_work(self, watch: _Watch) -> bool:
        is_ahead = watch.state and _timed(watch.state)[1].is_ahead_of(self._now_ms())
        return bool(watch.is_stale or is_ahead or watch.owes_summary or self._may_be_due(watch))

    def _now_ms(self) -> int:
        now_ms = self.leadership.environment.now_ms()
        self._since_ms = min(self._since_ms, now_ms)  # the clock may have stepped back
        return now_ms

    def _outlook(self, state: MailboxState, settled: LowWatermark) -> Outlook:
        return Outlook(_timed(state)[0], settled, self._since_ms, state.created_ms)

    def _may_be_due(self, watch: _Watch) -> bool:
        """Assumes that no source holds it back, and so needs to ask nobody."""
        if not watch.state or (due_ms := watch.due_ms) is None:
            return False
        at_best = self._outlook(watch.state, LowWatermark(self._now_ms(), set()))
        return at_best.watermark_ms(_timed(watch.state)[1], {}) >= due_ms

    async def _attend(self, mailbox: str, watch: _Watch) -> None:
        async def attempt() -> None:
            try:
                await self._step(mailbox, watch)
            except BaseException:
                watch.evaluator = None  # it may be ahead of what was logged
                raise

        await self.leadership.retry_forever(attempt)
        await trio.sleep(_SHORTEST_GAP_S)
        watch.is_busy = False
        if watch.is_stale:
            self._stirred.notify()

    async def _step(self, mailbox: str, watch: _Watch) -> None:
        if not (state := await self._refresh(mailbox, watch)):
            return
        timing, timeline = _timed(state)
        if timeline.is_ahead_of(self._now_ms()):
            await self.leadership.commit(AdvanceWatermark(mailbox, MIN_TIME_MS))
            watch.is_stale = True
            return
        if not (watch.evaluator and watch.evaluator.is_at(state)):
            watch.evaluator = await Evaluator.restored(self.leadership, state)
        if watch.owes_summary:
            await watch.evaluator.tell_dropped(timeline)
            watch.told_at = trio.current_time()
        if not self._may_be_due(watch):
            return
        # A restore brings the streams last, and they redo what is older than the clock.
        now_ms = self.leadership.environment.now_ms()
        if await self.leadership.read_local(
            partial(Tables.is_being_copied, now_ms=now_ms), inline=True
        ):
            return
        settled = await self._settle()
        outlook = self._outlook(state, settled)
        # Only now are the fronts sure to cover all that was published before `settled`.
        state = await self._refresh(mailbox, watch)
        read = partial(
            timelines.fronts, mailbox=mailbox, published_since_ms=outlook.active_since_ms
        )
        watch.fronts = await self.leadership.read_local(
            read, inline=len(watch.fronts) < _INLINE_FRONTS
        )
        if not state or (due_ms := watch.due_ms) is None:
            return
        timeline = _timed(state)[1]
        fronts = watch.laggards.without_slow_clocks(watch.fronts, timing, timeline)
        watermark_ms = outlook.watermark_ms(timeline, fronts)
        if watermark_ms < due_ms or self._awaits_newcomers(watch, timing, settled):
            return
        await watch.evaluator.work(
            await self.leadership.commit(AdvanceWatermark(mailbox, watermark_ms))
        )
        await self._refresh(mailbox, watch)
        watch.is_stale = True

    async def _refresh(self, mailbox: str, watch: _Watch) -> MailboxState | None:
        """None while there is nothing to do for it."""

        def read(tables: Tables) -> tuple[MailboxState | None, int | None]:
            state = mailboxes.states_of(tables, [mailbox]).get(mailbox)
            if not state or not state.timeline or not mailboxes.is_live(state):
                return None, None
            if not watch.evaluator and not timelines.is_whole(tables, mailbox, state.timeline):
                return None, None
            return state, timelines.next_time_ms(tables, mailbox, state.timeline.cursor)

        watch.is_stale, is_known = False, watch.evaluator is not None
        watch.state, watch.next_event_ms = await self.leadership.read_local(read, inline=is_known)
        return watch.state

    def _awaits_newcomers(self, watch: _Watch, timing: Timing, settled: LowWatermark) -> bool:
        """A source that was opened before this wait began may yet send older events."""
        now_ms = self._now_ms()
        since_ms = min(watch.waiting_since_ms or now_ms, now_ms)
        recent = range(settled.time_ms - timing.idle_ms, since_ms + 1)
        waits = bool(timing.time_property) and any(each in recent for each in settled.opened_ms)
        watch.waiting_since_ms = since_ms if waits else None
        return waits

    async def _settle(self) -> LowWatermark:
        """Asks every zone. Those who want to know at the same time share one round."""
        wanted = self._settled_rounds + 1 + self._settling.locked()
        async with self._settling:
            if self._settled_rounds < wanted:
                sources = {s: None for watch in self._watches.values() for s in watch.fronts}
                request = partial(GetLowWatermark, list(sources))
                replies = await self.router.gather(lambda _: request(), on_delay=keep_trying)
                self._settled = LowWatermark(
                    min(reply.time_ms for reply in replies),
                    set[str]().union(*(reply.closed for reply in replies)),
                    [each for reply in replies for each in reply.opened_ms],
                )
                self._settled_rounds = wanted
        return self._settled
