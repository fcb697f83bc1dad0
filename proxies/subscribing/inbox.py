"""The inbox: a client's queue of one subscription's notifications, between arrival and use.

It is the counterpart of a peer's mailbox, and does no I/O. Offsets tell it what it has seen, so a
batch that is pushed twice, or that overlaps the one before, adds nothing twice. Whatever stands in
a notification's place (a gap, an error, the end) is raised by `take` at that place in the order.
"""

import logging
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from eventcloud.errors import AccessError, IntegrityError, MissedError, SubscriptionError
from eventcloud.limits import MIB
from eventcloud.proxies.subscribing.notification import Notification
from eventcloud.proxies.subscribing.throttle import Throttle
from eventcloud.waiting import Signal
from eventcloud.wire.codec import decode
from eventcloud.wire.messages.fields import UNNAMED
from eventcloud.wire.messages.subscribing import (
    MailboxState,
    NotificationBatch,
    StoredNotification,
    subscription_name,
)
from eventcloud.wire.messages.timeline import Dropped

if TYPE_CHECKING:
    from eventcloud.proxies.signing.verifier import Verifier
    from eventcloud.proxies.subscribing.decryption import Decryptor

log = logging.getLogger(__name__)

_WANTS_MORE_BELOW_BYTES = MIB // 4


class EventsDroppedError(MissedError):
    """A timed subscription has dropped events. Only for a reader that sets `warn` to None."""

    def __init__(self, text: str, dropped: Dropped) -> None:
        super().__init__(text)
        self.dropped = dropped


def error_json(error: Exception) -> dict[str, Any]:
    """An error in a notification's place, as event streams and webhooks report it."""
    counts = {"dropped": error.dropped.counts} if isinstance(error, EventsDroppedError) else {}
    return {"error": str(error)} | counts


class Inbox:
    """The notifications of one subscription that have arrived and are not yet taken.

    Its offsets count from the mailbox's first notification, and `taken <= received`. Any thread
    may use it, under its listener's lock.
    """

    def __init__(self, state: MailboxState, variables: tuple[str, ...]) -> None:
        from eventcloud.sparql.continuous.construct import template_of

        self.id = state.subscription.id
        self.key = self.id
        """A listener has one inbox for each key."""
        self.name = subscription_name(self.id)
        self.is_named = not self.name.startswith(UNNAMED)
        self.created_ms = state.created_ms
        self.variables = variables
        self.template = template_of(state.subscription.query, variables)
        self.handle: Any = self
        """What notifications name as their subscription."""
        self.has_callback = False
        self.is_peeking = False
        """If so it acknowledges nothing, and may read beside a webhook."""
        self.closed = False
        """By its own reader, as opposed to ended by the cloud."""
        self.received = self.taken = state.acked
        """The last offset that has arrived, and the last that was handed out."""
        self.acked = self.to_ack = state.acked
        """The last offset whose acknowledgement is logged, and the last that is to be."""
        self.unacked_bytes = 0
        """Of what was taken. For an unnamed subscription, whose listener acknowledges."""
        self.dropped = Dropped().counts
        """The totals of the summaries that were taken."""
        self.warn: Callable[[str], None] | None = log.warning
        """Gets each summary of dropped events. With None, `take` raises `EventsDroppedError`."""
        self.throttle = Throttle()
        self.decryptor: Decryptor | None = None
        self.verifier: Verifier | None = None
        self.ending: str | None = None
        """Why nothing follows what is queued."""
        self.changed = Signal()
        """Wakes those who wait for this inbox alone."""
        self._refusal: AccessError | None = None
        self._queue: deque[tuple[int, bytes | None]] = deque()
        """None stands for all up to that offset, which retention took."""
        self._size_bytes = 0

    @property
    def is_ready(self) -> bool:
        """Whether `take` has something to return or to raise."""
        return bool(self._queue) or self.ending is not None

    @property
    def wants_more(self) -> bool:
        """Whether its mailbox should be given credit for another push."""
        return self._size_bytes < _WANTS_MORE_BELOW_BYTES and self.ending is None

    @property
    def not_before(self) -> float:
        """The time on the loop's clock until which `take` must not be called."""
        return self.throttle.due(self._queue[0][1] if self._queue else None)

    def on_wait(self) -> None:
        """Called whenever someone starts to wait for it."""

    def resume_after(self, offset: int) -> None:
        """Before it is listened to: starts there, rather than after the last acknowledgement."""
        self.received = self.taken = offset

    def receive(self, batch: NotificationBatch) -> None:
        """Queues those of the batch's notifications that are new."""
        if batch.gone:
            self.end("it was removed, replaced, or outlived its lease")
        # One asked for beyond what we have is meant for an earlier inbox of this subscription.
        if self.ending is not None or batch.asked > self.received:
            return
        if batch.after > self.received:
            self._queue.append((batch.after, None))
            self.received = batch.after
        for encoded in batch.notifications[self.received - batch.after :]:
            self.received += 1
            self._queue.append((self.received, encoded))
            self._size_bytes += len(encoded)

    def end(self, cause: str, *, at_once: bool = False) -> None:
        """Ends it after what is queued, or `at_once` in its place."""
        self.ending = self.ending or cause
        if at_once:
            self.ending, self._size_bytes = cause, 0
            self._queue.clear()

    def refuse(self, error: AccessError) -> None:
        """Ends it because the cloud no longer accepts the reader's token for it."""
        self.end(str(error), at_once=True)
        self._refusal = error

    def take(self, now: float) -> Notification | None:
        """Hands out the next notification, or raises what stands in its place. It must be ready.

        None stands for a summary of dropped events, which must not end a reader's loop.
        """
        if self._refusal:
            raise type(self._refusal)(str(self._refusal))
        if not self._queue:
            raise SubscriptionError(f"subscription {self.name!r} has ended: {self.ending}")
        offset, encoded = self._queue.popleft()
        if encoded is None:
            first, self.taken = self.taken + 1, offset
            raise MissedError(
                f"subscription {self.name!r} missed notifications {first} to {offset}: they were "
                "past the mailbox's retention, or another reader acknowledged them"
            )
        self._size_bytes -= len(encoded)
        self.unacked_bytes += len(encoded)
        stored = decode(encoded, StoredNotification)
        where = f"publication {stored.sequence} of source {stored.source!r}"
        if stored.final:
            self.end(
                f"at {where}, {stored.error}" if stored.sequence else str(stored.error),
                at_once=True,
            )
            return self.take(now)
        self.taken = offset
        if stored.dropped:
            self._take_summary(stored.dropped)
            return None
        if stored.error:
            raise MissedError(f"subscription {self.name!r} missed {where}: {stored.error}")
        if self.verifier:
            try:
                stored = self.verifier.verified(stored)
            except IntegrityError as error:
                raise IntegrityError(
                    f"subscription {self.name!r} refused {where}: {error}"
                ) from None
        self.throttle.taken(stored.time_ms, now)
        notification = Notification(
            self.handle, offset, stored, self.variables, self.template, self.id
        )
        if self.decryptor:
            self.decryptor.decrypt(notification)
        return notification

    def _take_summary(self, dropped: Dropped) -> None:
        self.dropped = {why: self.dropped[why] + count for why, count in dropped.counts.items()}
        text = f"subscription {self.name!r} {dropped}"
        if self.warn is None:
            raise EventsDroppedError(text, dropped)
        self.warn(text)
        self._ack_skipped()

    def _ack_skipped(self) -> None:
        """Acknowledges a summary, which the reader never sees, unless that would cover more."""
        if max(self.acked, self.to_ack) == self.taken - 1:
            self.to_ack = self.taken
