"""One source's notifications on their way to mailboxes.

A mailbox has one delivery in flight at most, so none overtakes another, and a publication's letters
to it always travel together. Mailboxes do not wait for each other: those that cannot be reached
just let their letters pile up here.
"""

from collections import deque
from collections.abc import Callable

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


class Outbox:
    def __init__(
        self,
        leadership: Leadership,
        source: str,
        on_delay: OnDelay,
        on_delivered: Callable[[], None],
    ) -> None:
        self._leadership = leadership
        self._source = source
        self._on_delay = on_delay
        self._on_delivered = on_delivered
        self._queues: dict[str, deque[OutgoingNotification]] = {}
        self._ready: dict[str, None] = {}
        """Mailboxes with letters queued and none in flight."""
        self._size_bytes = 0
        self._added = Signal()

    @property
    def is_full(self) -> bool:
        return self._size_bytes >= _FULL_BYTES

    def oldest_sequence(self) -> int | None:
        return min((queue[0].sequence for queue in self._queues.values()), default=None)

    def add(self, letters: NotificationsByMailbox) -> None:
        for mailbox, some in letters.items():
            if mailbox not in self._queues:
                self._queues[mailbox], self._ready[mailbox] = deque(), None
            self._queues[mailbox].extend(some)
            self._size_bytes += sum(len(letter.encoded) for letter in some)
        if letters:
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
            for letter in self._queues[mailbox]:
                if room <= 0 and letter.sequence != taken[-1].sequence:
                    break
                taken.append(letter)
                room -= len(letter.encoded)
        return delivery

    async def _deliver(self, delivery: NotificationsByMailbox) -> None:
        router, closed = self._leadership.router, list[str]()

        def request_for(_: ZoneInfo, share: AtPoints[str]) -> Deliver:
            return Deliver(self._source, {mailbox: delivery[mailbox] for mailbox in share.items})

        def settle(_: ZoneInfo, share: AtPoints[str], refused: list[str]) -> None:
            closed.extend(refused)
            for mailbox in share.items:
                self._remove(mailbox, len(delivery.pop(mailbox)))
            self._added.notify()
            self._on_delivered()

        await self._leadership.retry_forever(
            lambda: router.scatter(
                AtPoints.by_name(delivery, subscription_name), request_for, settle, self._on_delay
            )
        )
        if closed:  # it ended by itself, or a late install outlived it
            await self._leadership.retry_forever(
                lambda: router.scatter(region(), lambda *_: Uninstall(closed), None, keep_trying)
            )

    def _remove(self, mailbox: str, count: int) -> None:
        queue = self._queues[mailbox]
        self._size_bytes -= sum(len(queue.popleft().encoded) for _ in range(count))
        if queue:
            self._ready[mailbox] = None
        else:
            del self._queues[mailbox]
