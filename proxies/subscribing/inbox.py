"""One subscription's notifications between their arrival and their being taken. No I/O."""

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


class DroppedError(MissedError):
    """A summary of dropped events, for a reader that passes it on as it does what it missed."""

    def __init__(self, text: str, dropped: Dropped) -> None:
        super().__init__(text)
        self.dropped = dropped


def error_json(error: Exception) -> dict[str, Any]:
    """As a notice over HTTP carries it."""
    counts = {"dropped": error.dropped.counts} if isinstance(error, DroppedError) else {}
    return {"error": str(error)} | counts


class Inbox:
    def __init__(self, state: MailboxState, variables: tuple[str, ...]) -> None:
        from eventcloud.sparql.continuous.construct import template_of

        self.id = state.subscription.id
        self.key = self.id
        """A listener has one inbox for each key."""
        self.name = subscription_name(self.id)
        self.is_durable = not self.name.startswith(UNNAMED)
        self.created_ms = state.created_ms
        self.variables = variables
        self.template = template_of(state.subscription.query, variables)
        self.handle: Any = self
        """What notifications name as their subscription."""
        self.has_callback = False
        self.closed = False
        """By its own reader, as opposed to ended by the cloud."""
        self.received = self.taken = self.acked = self.to_ack = state.acked
        self.unacked_bytes = 0
        """Of what was taken. For an unnamed subscription, whose listener acknowledges."""
        self.dropped = Dropped().counts
        """The totals of the summaries that were taken."""
        self.warn: Callable[[str], None] | None = log.warning
        """Is given each summary of dropped events. With None, `take` raises a `DroppedError`."""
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
    def has_news(self) -> bool:
        return bool(self._queue) or self.ending is not None

    @property
    def wants_mail(self) -> bool:
        return self._size_bytes < _WANTS_MORE_BELOW_BYTES and self.ending is None

    @property
    def not_before(self) -> float:
        return self.throttle.due(self._queue[0][1] if self._queue else None)

    def awaited(self) -> None:
        """Told whenever someone starts to wait for it."""

    def resume_after(self, offset: int) -> None:
        """Before it is listened to: starts there, rather than after the last acknowledgement."""
        self.received = self.taken = offset

    def receive(self, parcel: NotificationBatch) -> None:
        if parcel.gone:
            self.end("it was removed, replaced, or outlived its lease")
        # One asked for beyond what we have is meant for an earlier inbox of this subscription.
        if self.ending is not None or parcel.asked > self.received:
            return
        if parcel.after > self.received:
            self._queue.append((parcel.after, None))
            self.received = parcel.after
        for note in parcel.notes[self.received - parcel.after :]:
            self.received += 1
            self._queue.append((self.received, note))
            self._size_bytes += len(note)

    def end(self, cause: str, *, at_once: bool = False) -> None:
        self.ending = self.ending or cause
        if at_once:
            self.ending, self._size_bytes = cause, 0
            self._queue.clear()

    def refuse(self, error: AccessError) -> None:
        self.end(str(error), at_once=True)
        self._refusal = error

    def take(self, now: float) -> Notification | None:
        """Only if it `has_news`. What cannot be given is raised, in its place in the order.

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
        note = decode(encoded, StoredNotification)
        where = f"publication {note.sequence} of source {note.source!r}"
        if note.final:
            self.end(
                f"at {where}, {note.error}" if note.sequence else str(note.error), at_once=True
            )
            return self.take(now)
        self.taken = offset
        if note.dropped:
            self._take_summary(note.dropped)
            return None
        if note.error:
            raise MissedError(f"subscription {self.name!r} missed {where}: {note.error}")
        if self.verifier:
            try:
                note = self.verifier.verified(note)
            except IntegrityError as error:
                raise IntegrityError(
                    f"subscription {self.name!r} refused {where}: {error}"
                ) from None
        self.throttle.taken(note.time_ms, now)
        notification = Notification(
            self.handle, offset, note, self.variables, self.template, self.id
        )
        if self.decryptor:
            self.decryptor.decrypt(notification)
        return notification

    def _take_summary(self, dropped: Dropped) -> None:
        self.dropped = {why: self.dropped[why] + count for why, count in dropped.counts.items()}
        text = f"subscription {self.name!r} {dropped}"
        if self.warn is None:
            raise DroppedError(text, dropped)
        self.warn(text)
        self._pass_over()

    def _pass_over(self) -> None:
        """Acknowledges what was just taken, if that lets go of nothing else: the reader cannot."""
        if max(self.acked, self.to_ack) == self.taken - 1:
            self.to_ack = self.taken
