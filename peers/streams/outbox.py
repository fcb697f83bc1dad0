"""The last stage of the `Pipeline`: delivers a zone's notifications to their mailboxes.

A mailbox recognises repeats by the highest sequence that it has had from each source. For that to
drop nothing new, the outbox keeps two invariants:

- A mailbox has at most one delivery in flight, so none overtakes another.
- All of one publication's notifications to a mailbox travel in the same delivery.

Mailboxes do not wait for each other. The notifications for one that cannot be reached pile up
here, until their source has too many, and its matching pauses.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from eventcloud.errors import UnavailableError
from eventcloud.limits import MIB
from eventcloud.peers.matching.commands import Uninstall
from eventcloud.peers.overlay.payloads import AtPoints, region
from eventcloud.peers.overlay.router import keep_trying
from eventcloud.peers.streams.backlog import Backlog, Stage
from eventcloud.peers.subscriptions.commands import Deliver, OutgoingNotification, Run
from eventcloud.peers.zones.leadership import Leadership
from eventcloud.waiting import Signal, task_group
from eventcloud.wire.messages.cloud import ZoneInfo
from eventcloud.wire.messages.subscribing import subscription_name

_DELIVERY_BYTES = MIB


class _Queued(NamedTuple):
    backlog: Backlog
    notifications: list[OutgoingNotification]
    size_bytes: int


@dataclass(eq=False)
class Outbox:
    """A queue for each mailbox. A notification stays in it until the mailbox has logged it."""

    _leadership: Leadership
    _on_delivered: Callable[[Backlog], None]
    _queues: dict[str, deque[_Queued]] = field(default_factory=dict)
    _ready: dict[str, None] = field(default_factory=dict)
    """Mailboxes with notifications queued and none in flight."""
    _time: int = 0
    """The latest of the commits that they are about."""
    _added: Signal = field(default_factory=Signal)

    def add(self, runs: dict[str, list[Run]], backlogs: dict[str, Backlog], time: int) -> None:
        self._time = max(self._time, time)
        for mailbox, some in runs.items():
            if mailbox not in self._queues:
                self._queues[mailbox], self._ready[mailbox] = deque(), None
            for source, notifications in some:
                for queued in _in_pieces(backlogs[source], notifications):
                    self._queues[mailbox].append(queued)
                    queued.backlog.undelivered[queued.notifications[0].sequence] += 1
                    queued.backlog.undelivered_bytes += queued.size_bytes
        if runs:
            self._added.notify()

    async def run(self) -> None:
        async with task_group() as tasks:
            while True:
                await self._added.until(lambda: self._ready)
                tasks.start_soon(self._deliver, self._next_delivery())

    def _next_delivery(self) -> dict[str, list[_Queued]]:
        delivery: dict[str, list[_Queued]] = {}
        room = _DELIVERY_BYTES
        for mailbox in list(self._ready):
            if room <= 0:
                break
            del self._ready[mailbox]
            taken, queue = delivery.setdefault(mailbox, []), self._queues[mailbox]
            while queue and room > 0:
                taken.append(queue.popleft())
                room -= taken[-1].size_bytes
        return delivery

    async def _deliver(self, delivery: dict[str, list[_Queued]]) -> None:
        router, closed = self._leadership.router, list[str]()

        def request_for(_: ZoneInfo, share: AtPoints[str]) -> Deliver:
            runs = {
                mailbox: [(each.backlog.source, each.notifications) for each in delivery[mailbox]]
                for mailbox in share.items
            }
            return Deliver(runs, self._time)

        def on_reply(_: ZoneInfo, share: AtPoints[str], refused: list[str]) -> None:
            closed.extend(refused)
            delivered = [each for box in share.items for each in self._free(box, delivery)]
            for backlog in dict.fromkeys(delivered):
                self._on_delivered(backlog)
            self._added.notify()

        def on_delay(error: UnavailableError) -> None:
            stuck = (each for box in delivery for each in (*delivery[box], *self._queues[box]))
            for backlog in dict.fromkeys(each.backlog for each in stuck):
                backlog.note_delay(Stage.FINISHING, error)

        await self._leadership.retry_forever(
            lambda: router.scatter(
                AtPoints.by_name(delivery, subscription_name), request_for, on_reply, on_delay
            ),
            on_delay=on_delay,
        )
        if closed:  # they ended by themselves, or a late `Install` outlived them
            await self._leadership.retry_forever(
                lambda: router.scatter(region(), lambda *_: Uninstall(closed), None, keep_trying)
            )

    def _free(self, mailbox: str, delivery: dict[str, list[_Queued]]) -> Iterator[Backlog]:
        """Takes the mailbox's share out of the delivery. Yields whose it was."""
        assert mailbox not in self._ready, "one delivery is in flight at most"
        for backlog, notifications, size_bytes in delivery.pop(mailbox):
            backlog.undelivered_bytes -= size_bytes
            backlog.undelivered[first := notifications[0].sequence] -= 1
            if not backlog.undelivered[first]:
                del backlog.undelivered[first]
            yield backlog
        if self._queues[mailbox]:
            self._ready[mailbox] = None
        else:
            del self._queues[mailbox]


def _in_pieces(backlog: Backlog, notifications: list[OutgoingNotification]) -> Iterator[_Queued]:
    """Cuts between publications, so that no delivery has to be much too large."""
    start = size_bytes = 0
    for place, each in enumerate(notifications):
        if (
            size_bytes >= _DELIVERY_BYTES // 2
            and each.sequence != notifications[place - 1].sequence
        ):
            yield _Queued(backlog, notifications[start:place], size_bytes)
            start, size_bytes = place, 0
        size_bytes += len(each.encoded)
    yield _Queued(backlog, notifications[start:], size_bytes)
