"""The last stage of a `Pipeline`: delivers one source's notifications to their mailboxes.

A mailbox recognises repeats by the highest sequence that it has had from each source. For that to
drop nothing new, the outbox keeps two invariants:

- A mailbox has at most one delivery in flight, so none overtakes another.
- All of one publication's notifications to a mailbox travel in the same delivery.

Mailboxes do not wait for each other. The notifications for one that cannot be reached pile up
here, until the outbox is full and matching pauses.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from eventcloud.limits import MIB
from eventcloud.peers.matching.commands import Uninstall
from eventcloud.peers.matching.matcher import NotificationsByMailbox
from eventcloud.peers.overlay.payloads import AtPoints, region
from eventcloud.peers.overlay.router import OnDelay, keep_trying
from eventcloud.peers.subscriptions.commands import Deliver, OutgoingNotification
from eventcloud.peers.zones.leadership import Leadership
from eventcloud.waiting import Signal, task_group
from eventcloud.wire.messages.cloud import ZoneInfo
from eventcloud.wire.messages.subscribing import subscription_name

_FULL_BYTES = 16 * MIB
_DELIVERY_BYTES = MIB


@dataclass(eq=False)
class Outbox:
    """A queue for each mailbox. A notification stays in it until the mailbox has logged it."""

    _leadership: Leadership
    _source: str
    _on_delay: OnDelay
    _on_delivered: Callable[[], None]
    _queues: dict[str, deque[OutgoingNotification]] = field(default_factory=dict)
    _ready: dict[str, None] = field(default_factory=dict)
    """Mailboxes with notifications queued and none in flight."""
    _size_bytes: int = 0
    _added: Signal = field(default_factory=Signal)

    @property
    def is_full(self) -> bool:
        return self._size_bytes >= _FULL_BYTES

    def oldest_sequence(self) -> int | None:
        """Of the earliest publication that still has a notification here."""
        return min((queue[0].sequence for queue in self._queues.values()), default=None)

    def add(self, notifications: NotificationsByMailbox) -> None:
        for mailbox, some in notifications.items():
            if mailbox not in self._queues:
                self._queues[mailbox], self._ready[mailbox] = deque(), None
            queue = self._queues[mailbox]
            assert not queue or queue[-1].sequence < some[0].sequence, "a publication comes whole"
            queue.extend(some)
            self._size_bytes += sum(len(notification.encoded) for notification in some)
        if notifications:
            self._added.notify()

    async def run(self) -> None:
        async with task_group() as tasks:
            while True:
                await self._added.until(lambda: self._ready)
                tasks.start_soon(self._deliver, self._next_delivery())

    def _next_delivery(self) -> NotificationsByMailbox:
        delivery: NotificationsByMailbox = {}
        room = _DELIVERY_BYTES
        for mailbox in list(self._ready):
            if room <= 0:
                break
            del self._ready[mailbox]
            taken = delivery[mailbox] = []
            for notification in self._queues[mailbox]:
                if room <= 0 and notification.sequence != taken[-1].sequence:
                    break
                taken.append(notification)
                room -= len(notification.encoded)
        return delivery

    async def _deliver(self, delivery: NotificationsByMailbox) -> None:
        router, closed = self._leadership.router, list[str]()

        def request_for(_: ZoneInfo, share: AtPoints[str]) -> Deliver:
            return Deliver(self._source, {mailbox: delivery[mailbox] for mailbox in share.items})

        def on_reply(_: ZoneInfo, share: AtPoints[str], refused: list[str]) -> None:
            closed.extend(refused)
            for mailbox in share.items:
                self._remove(mailbox, len(delivery.pop(mailbox)))
            self._added.notify()
            self._on_delivered()

        await self._leadership.retry_forever(
            lambda: router.scatter(
                AtPoints.by_name(delivery, subscription_name), request_for, on_reply, self._on_delay
            )
        )
        if closed:  # they ended by themselves, or a late `Install` outlived them
            await self._leadership.retry_forever(
                lambda: router.scatter(region(), lambda *_: Uninstall(closed), None, keep_trying)
            )

    def _remove(self, mailbox: str, count: int) -> None:
        assert mailbox not in self._ready, "one delivery is in flight at most"
        queue = self._queues[mailbox]
        self._size_bytes -= sum(len(queue.popleft().encoded) for _ in range(count))
        if queue:
            self._ready[mailbox] = None
        else:
            del self._queues[mailbox]
