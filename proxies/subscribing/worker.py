"""One worker of a consumer group: an inbox that pulls its share of a mailbox.

A group's notifications are partitioned by source, and each partition is assigned to one worker at
a time. A worker is pushed nothing. It sends `Pull` requests, each of which acknowledges, says which
partitions it keeps, asks for more, and serves as its heartbeat.

It asks for work only while someone waits for a notification, and gives back what lies untaken, so
a worker that is busy or stuck keeps from the others only the sources that it has begun. It hands
out nothing unless a recent reply has confirmed that the partitions are still its own.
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
from eventcloud.wire.messages.groups import MAX_PULL_SIZE, SILENCE_S, Pull, Work
from eventcloud.wire.messages.subscribing import MailboxState

_LEASE_S = SILENCE_S - 2
_HEARTBEAT_S = 1.0
_UNTAKEN_FOR_S = 1.0
_ANSWER_WITHIN_S = 5.0
_RETRY_AFTER_S = 0.1
_LEAVING_S = 3.0
_FIRST_ROOM = 16


class WorkerInbox(Inbox):
    """The inbox of one member of a consumer group. Its `key` is its id as a worker."""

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
        self._taken_offsets: dict[str, deque[int]] = {}
        """Of those, the ones that were taken, by partition."""
        self._unsent_acks: dict[int, None] = {}
        """Acknowledgements that are still to be logged."""
        self._ack_results: dict[int, bool | None] = {}
        """For those that `ack` waits on: whether they were accepted, once that is known."""
        self._lost: dict[int, None] = {}
        """The latest offsets that were taken, and then lost with their partitions."""
        self._errors: dict[int, None] = {}
        """The offsets of errors and summaries, which leave the caller nothing to acknowledge."""
        self._room = _FIRST_ROOM
        """How many to ask for. It grows while all are taken, and shrinks when they lie untaken."""
        self._is_wanted = False
        self._filled_at = self._lease_until = float("-inf")
        self._pull_wanted = Signal()
        self._scope = trio.CancelScope()

    @property
    def is_ready(self) -> bool:
        has_lease = self._session.loop.now() < self._lease_until
        return (bool(self._queue) and has_lease) or self.ending is not None

    @property
    def wants_more(self) -> bool:
        return False

    def on_wait(self) -> None:
        if not self._is_wanted and not self._queue:
            self._is_wanted = True
            self._pull_wanted.notify()

    def take(self, now: float) -> Notification | None:
        if self._queue:
            offset = self._queue[0][0]
            self._taken_offsets.setdefault(self._partition_of[offset], deque()).append(offset)
            self._lost.pop(offset, None)
        try:
            return super().take(now)
        except MissedError:
            self._ack_skipped()
            raise

    def _ack_skipped(self) -> None:
        self._errors[self.taken] = None

    # Acknowledging

    def ack_soon(self, offset: int) -> bool:
        """Acknowledges with the next pull, from any thread. Returns whether that is needed."""
        with self._lock:
            if not self._was_taken(offset):
                return False
            was_owing, self._unsent_acks[offset] = bool(self._unsent_acks), None
        if not was_owing:
            self._session.loop.soon(self._pull_wanted.notify)
        return True

    async def ack(self, offset: int) -> None:
        """Returns once the acknowledgement is logged, or raises if the partition was lost."""
        if self.ending is not None:
            raise SubscriptionError(f"subscription {self.name!r} has ended: {self.ending}")
        if offset not in self._lost:
            if offset in self._partition_of and not self._was_taken(offset):
                raise InputError(f"this worker has not received notification {offset}")
            if not self.ack_soon(offset) or await self._is_accepted(offset):
                return
        raise TakenOverError(
            f"notification {offset} of {self.name!r} is no longer this worker's: it was silent "
            f"for {SILENCE_S:g} s, and its unacknowledged work went back to the group"
        )

    def _taken_beside(self, offset: int) -> deque[int] | None:
        """The offsets that were taken from this one's partition, if there are any."""
        partition = self._partition_of.get(offset)
        return None if partition is None else self._taken_offsets.get(partition)

    def _was_taken(self, offset: int) -> bool:
        taken = self._taken_beside(offset)
        return taken is not None and offset <= taken[-1]

    async def _is_accepted(self, offset: int) -> bool:
        self._ack_results[offset] = None
        try:
            with trio.move_on_after(self._session.timeout_s):
                await self.changed.until(
                    lambda: self._ack_results.get(offset, True) is not None or self._refusal
                )
        finally:
            result = self._ack_results.pop(offset, True)
        if result is None:
            raise self._refusal or UnavailableError(
                f"the acknowledgement for {self.name!r} could not be logged in time"
            )
        return result

    # Pulling

    async def run(self, on_change: Callable[[], None]) -> None:
        """Pulls until it ends, and at least once in each heartbeat."""
        with self._scope:
            while self.ending is None:
                asked_at, pull = trio.current_time(), self._next_pull()
                try:
                    if work := await self._send(pull):
                        self._apply_reply(pull, work, asked_at)
                except AccessError as error:
                    with self._lock:
                        self.refuse(error)
                        self._unsent_acks.clear()
                except Error:
                    await trio.sleep(_RETRY_AFTER_S)
                    continue
                on_change()
                with trio.move_on_at(min(asked_at + _HEARTBEAT_S, self._stale_at())):
                    await self._pull_wanted.until(lambda: self._unsent_acks or self._is_wanted)

    async def leave(self) -> None:
        """Logs what is owed, and gives back the rest."""
        self._scope.cancel()
        pull = replace(self._next_pull(), kept={}, room=0, stays=False)
        if pull.done:
            self._apply_reply(pull, await self._session.call(pull), float("-inf"))
            self.changed.notify()
            return
        with trio.move_on_after(_LEAVING_S), suppress(Error):  # its silence would do as well
            await self._session.call(pull)

    def _stale_at(self) -> float:
        """When what is queued will have lain untaken for too long."""
        stale_at = self._filled_at + _UNTAKEN_FOR_S
        return stale_at if self._queue and stale_at > trio.current_time() else float("inf")

    def _next_pull(self) -> Pull:
        with self._lock:
            self._ack_errors()
            # A partition that these acknowledgements finish goes back with them.
            lasts = {partition: taken[-1] for partition, taken in self._taken_offsets.items()}
            kept = {each: last for each, last in lasts.items() if last not in self._unsent_acks}
            if self._queue and trio.current_time() >= self._filled_at + _UNTAKEN_FOR_S:
                self._room = max(1, self._room // 4)
                self._drop_queued(lambda partition: partition not in kept)
            kept |= {self._partition_of[offset]: offset for offset, _ in self._queue}
            done = {self._partition_of[each]: each for each in sorted(self._unsent_acks)}
        room = self._room if self._is_wanted else 0
        return Pull(
            self.name, self.id, self.key, next(self._turns), kept, list(done.values()), room
        )

    def _ack_errors(self) -> None:
        """Acknowledges each error that no unacknowledged notification precedes."""
        for offset in list(self._errors):
            taken = self._taken_beside(offset)
            if taken and taken[0] == offset:
                self._unsent_acks[offset] = None
            elif not taken:
                del self._errors[offset]

    async def _send(self, pull: Pull) -> Work | None:
        """A pull that only waits for work makes way for acknowledgements."""
        async with background_tasks() as tasks:

            async def make_way() -> None:
                await self._pull_wanted.until(lambda: self._unsent_acks)
                tasks.cancel_scope.cancel()

            if pull.room and not pull.done:
                tasks.start_soon(make_way)
            tasks.cancel_scope.relative_deadline = _ANSWER_WITHIN_S
            return await self._session.call_once(pull)
        return None

    def _apply_reply(self, pull: Pull, work: Work, asked_at: float) -> None:
        with self._lock:
            lost = set(work.lost)
            for offset in pull.done:
                partition = self._partition_of.get(offset)
                if partition is not None and offset in work.refused:
                    lost.add(partition)
                elif partition is not None:
                    self._finish(partition, offset, is_accepted=True)
            for partition in sorted(lost):
                self._finish(partition, None, is_accepted=False)
            if lost:
                self._drop_queued(lost.__contains__)
            self._lease_until = asked_at + _LEASE_S
            if work.notifications and not self.closed:
                self._enqueue(work.notifications)
            if work.ending:
                self.end(work.ending, at_once=True)

    def _finish(self, partition: str, through: int | None, *, is_accepted: bool) -> None:
        """Forgets a partition's taken offsets up to `through`, or all, as acknowledged or lost."""
        taken = self._taken_offsets.get(partition, deque())
        while taken and (through is None or taken[0] <= through):
            offset = taken.popleft()
            del self._partition_of[offset]
            self._unsent_acks.pop(offset, None)
            if offset in self._ack_results:
                self._ack_results[offset] = is_accepted
            if not is_accepted:
                self._lost[offset] = None
                if len(self._lost) > 100 * MAX_PULL_SIZE:
                    del self._lost[next(iter(self._lost))]
        if not taken:
            self._taken_offsets.pop(partition, None)

    def _enqueue(self, notifications: list[tuple[int, str, bytes]]) -> None:
        for offset, partition, encoded in notifications:
            self._partition_of[offset] = partition
            self._queue.append((offset, encoded))
        if len(notifications) == self._room:
            self._room = min(MAX_PULL_SIZE, 2 * self._room)
        self._is_wanted, self._filled_at = False, trio.current_time()

    def _drop_queued(self, is_dropped: Callable[[str], bool]) -> None:
        queued, self._queue = self._queue, deque()
        for offset, encoded in queued:
            if is_dropped(self._partition_of[offset]):
                del self._partition_of[offset]
            else:
                self._queue.append((offset, encoded))
