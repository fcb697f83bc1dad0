"""One worker of a consumer group: an inbox that holds its share, and the loop that keeps it.

It asks for work only while someone waits for a notification, and gives back what lies untaken, so
a worker that is busy or stuck keeps from the others only the sources that it has begun. It hands
out nothing unless it has lately been told that the share is still its own.
"""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import count

import trio
from msgspec.structs import replace

from eventcloud.errors import (
    AccessError,
    Error,
    InputError,
    MissedError,
    SubscriptionError,
    TakenOverError,
    UnavailableError,
)
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.subscribing.inbox import Inbox
from eventcloud.proxies.subscribing.notification import Notification
from eventcloud.waiting import Signal, background_tasks
from eventcloud.wire.messages.groups import MOST_NOTES, SILENCE_S, Pull, Work
from eventcloud.wire.messages.subscribing import MailboxState

_TRUSTED_FOR_S = SILENCE_S - 2
_HEARTBEAT_S = 1.0
_UNTAKEN_FOR_S = 1.0
_ANSWER_WITHIN_S = 5.0
_RETRY_AFTER_S = 0.1
_LEAVING_S = 3.0
_FIRST_ROOM = 16


class Worker(Inbox):
    def __init__(
        self,
        session: Session,
        lock: threading.Lock,
        state: MailboxState,
        variables: tuple[str, ...],
    ) -> None:
        super().__init__(state, variables)
        self.key = session.environment.new_id(64)
        self._session = session
        self._lock = lock
        """The listener's, under which other threads take."""
        self._turns = count(1)
        self._partition_of: dict[int, str] = {}
        """For each offset that is queued, or taken and not yet acknowledged."""
        self._begun: dict[str, deque[int]] = {}
        """Those that were taken, by lane."""
        self._owed: dict[int, None] = {}
        """Acknowledgements that are still to be logged."""
        self._fates: dict[int, bool | None] = {}
        """For those that someone waits on: whether they were accepted."""
        self._lost: dict[int, None] = {}
        """The latest that were taken, and then lost with their lanes."""
        self._missed: dict[int, None] = {}
        """Those that were errors or summaries, which leaves the caller nothing to acknowledge."""
        self._room = _FIRST_ROOM
        self._is_wanted = False
        self._filled_at = self._trusted_until = float("-inf")
        self._stirred = Signal()
        self._scope = trio.CancelScope()

    @property
    def has_news(self) -> bool:
        is_trusted = self._session.loop.now() < self._trusted_until
        return (bool(self._queue) and is_trusted) or self.ending is not None

    @property
    def wants_mail(self) -> bool:
        return False

    def awaited(self) -> None:
        if not self._is_wanted and not self._queue:
            self._is_wanted = True
            self._stirred.notify()

    def take(self, now: float) -> Notification | None:
        if self._queue:
            offset = self._queue[0][0]
            self._begun.setdefault(self._partition_of[offset], deque()).append(offset)
            self._lost.pop(offset, None)
        try:
            return super().take(now)
        except MissedError:
            self._pass_over()
            raise

    def _pass_over(self) -> None:
        self._missed[self.taken] = None

    # Acknowledging

    def ack_soon(self, offset: int) -> bool:
        """For any thread. Returns whether there is anything to log."""
        with self._lock:
            if not self._is_begun(offset):
                return False
            was_owing, self._owed[offset] = bool(self._owed), None
        if not was_owing:
            self._session.loop.soon(self._stirred.notify)
        return True

    async def ack(self, offset: int) -> None:
        if self.ending is not None:
            raise SubscriptionError(f"subscription {self.name!r} has ended: {self.ending}")
        if offset not in self._lost:
            if offset in self._partition_of and not self._is_begun(offset):
                raise InputError(f"this worker has not received notification {offset}")
            if not self.ack_soon(offset) or await self._is_accepted(offset):
                return
        raise TakenOverError(
            f"notification {offset} of {self.name!r} is no longer this worker's: it was silent "
            f"for {SILENCE_S:g} s, and its unacknowledged work went back to the group"
        )

    def _is_begun(self, offset: int) -> bool:
        begun = (
            self._begun.get(self._partition_of[offset]) if offset in self._partition_of else None
        )
        return begun is not None and offset <= begun[-1]

    async def _is_accepted(self, offset: int) -> bool:
        self._fates[offset] = None
        try:
            with trio.move_on_after(self._session.timeout_s):
                await self.changed.until(
                    lambda: self._fates.get(offset, True) is not None or self._refusal
                )
        finally:
            fate = self._fates.pop(offset, True)
        if fate is None:
            raise self._refusal or UnavailableError(
                f"the acknowledgement for {self.name!r} could not be logged in time"
            )
        return fate

    # Keeping its share

    async def run(self, on_news: Callable[[], None]) -> None:
        with self._scope:
            while self.ending is None:
                asked_at, pull = trio.current_time(), self._next_pull()
                try:
                    if work := await self._send(pull):
                        self._take_in(pull, work, asked_at)
                except AccessError as error:
                    with self._lock:
                        self.refuse(error)
                        self._owed.clear()
                except Error:
                    await trio.sleep(_RETRY_AFTER_S)
                    continue
                on_news()
                with trio.move_on_at(min(asked_at + _HEARTBEAT_S, self._stale_at())):
                    await self._stirred.until(lambda: self._owed or self._is_wanted)

    async def leave(self) -> None:
        """Logs what is owed, and gives back the rest."""
        self._scope.cancel()
        pull = replace(self._next_pull(), kept={}, room=0, stays=False)
        if pull.done:
            self._take_in(pull, await self._session.call(pull), float("-inf"))
            self.changed.notify()
            return
        with trio.move_on_after(_LEAVING_S), suppress(Error):  # its silence would do as well
            await self._session.call(pull)

    def _stale_at(self) -> float:
        stale_at = self._filled_at + _UNTAKEN_FOR_S
        return stale_at if self._queue and stale_at > trio.current_time() else float("inf")

    def _next_pull(self) -> Pull:
        with self._lock:
            self._owe_missed()
            # A lane that these acknowledgements finish goes back with them.
            open_partitions = {s for s, begun in self._begun.items() if begun[-1] not in self._owed}
            if self._queue and trio.current_time() >= self._filled_at + _UNTAKEN_FOR_S:
                self._room = max(1, self._room // 4)
                self._drop_queued(lambda lane: lane not in open_partitions)
            kept = {
                lane: begun[-1] for lane, begun in self._begun.items() if lane in open_partitions
            }
            kept |= {self._partition_of[offset]: offset for offset, _ in self._queue}
            done = list({self._partition_of[each]: each for each in sorted(self._owed)}.values())
        room = self._room if self._is_wanted else 0
        return Pull(self.name, self.id, self.key, next(self._turns), kept, done, room)

    def _owe_missed(self) -> None:
        for offset in list(self._missed):
            begun = (
                self._begun.get(self._partition_of[offset])
                if offset in self._partition_of
                else None
            )
            if begun and begun[0] == offset:
                self._owed[offset] = None
            elif not begun:
                del self._missed[offset]

    async def _send(self, pull: Pull) -> Work | None:
        """A pull that only waits for work makes way for acknowledgements."""
        async with background_tasks() as tasks:

            async def make_way() -> None:
                await self._stirred.until(lambda: self._owed)
                tasks.cancel_scope.cancel()

            if pull.room and not pull.done:
                tasks.start_soon(make_way)
            tasks.cancel_scope.relative_deadline = _ANSWER_WITHIN_S
            return await self._session.call_once(pull)
        return None

    def _take_in(self, pull: Pull, work: Work, asked_at: float) -> None:
        with self._lock:
            lost = set(work.lost)
            for offset in pull.done:
                lane = self._partition_of.get(offset)
                if lane is not None and offset in work.refused:
                    lost.add(lane)
                elif lane is not None:
                    self._settle(lane, offset, is_accepted=True)
            for lane in sorted(lost):
                self._settle(lane, None, is_accepted=False)
            if lost:
                self._drop_queued(lost.__contains__)
            self._trusted_until = asked_at + _TRUSTED_FOR_S
            if work.notes and not self.closed:
                self._enqueue(work.notes)
            if work.ending:
                self.end(work.ending, at_once=True)

    def _settle(self, lane: str, through: int | None, *, is_accepted: bool) -> None:
        begun = self._begun.get(lane, deque())
        while begun and (through is None or begun[0] <= through):
            offset = begun.popleft()
            del self._partition_of[offset]
            self._owed.pop(offset, None)
            if offset in self._fates:
                self._fates[offset] = is_accepted
            if not is_accepted:
                self._lost[offset] = None
                if len(self._lost) > 100 * MOST_NOTES:
                    del self._lost[next(iter(self._lost))]
        if not begun:
            self._begun.pop(lane, None)

    def _enqueue(self, notes: list[tuple[int, str, bytes]]) -> None:
        for offset, lane, note in notes:
            self._partition_of[offset] = lane
            self._queue.append((offset, note))
        if len(notes) == self._room:
            self._room = min(MOST_NOTES, 2 * self._room)
        self._is_wanted, self._filled_at = False, trio.current_time()

    def _drop_queued(self, is_dropped: Callable[[str], bool]) -> None:
        queued, self._queue = self._queue, deque()
        for offset, note in queued:
            if is_dropped(self._partition_of[offset]):
                del self._partition_of[offset]
            else:
                self._queue.append((offset, note))
