"""Credit-based flow control between a listener and its mailboxes, and its acknowledgements.

A mailbox pushes nothing unasked. A `Credit` names the offset that an inbox has reached, and allows
one push of what follows; the next is sent when that has arrived and the inbox has room. So a slow
reader's backlog waits on the peers' disks.

Credit is kept only in a leader's memory. All of it is sent again every second or so, and that is
the whole of failover: a batch that then comes twice is recognised by its offsets.
"""

from collections.abc import Callable, Mapping
from itertools import count
from typing import NoReturn

import trio

from eventcloud.errors import AccessError, AuthenticationError, Error, UnavailableError
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.subscribing.inbox import Inbox
from eventcloud.waiting import Signal, task_group
from eventcloud.wire.messages.subscribing import Acknowledge, Credit

_RENEW_EVERY_S = 1.0
_RENEWED_PER_S = 2500
_ACK_EVERY_S = 0.05
_ACK_ALL_EVERY_TURNS = 8
_FEW_MAILBOXES = 100
_WORTH_FREEING_BYTES = 2048


class FlowControl:
    """Sends the credit and the acknowledgements for one listener's inboxes."""

    def __init__(
        self,
        session: Session,
        reader: str,
        inboxes: Mapping[str, Inbox],
        on_outage: Callable[[], None],
        on_refused: Callable[[list[Inbox], AccessError], None],
    ) -> None:
        self._session = session
        self._reader = reader
        self._inboxes = inboxes
        self._on_outage = on_outage
        self._on_refused = on_refused
        self._needing_credit: dict[Inbox, None] = {}
        self._credit_wanted = Signal()
        self._ack_wanted = Signal()
        self._outage: tuple[UnavailableError, float] | None = None
        """While credit cannot be sent: why, and since when."""
        self._warned_at: dict[Inbox | None, float] = {}
        """When each waiter was last told of the outage."""
        self.scope = trio.CancelScope()

    def check_outage(self, waiter: Inbox | None) -> None:
        """Raises, once in each timeout, if the cloud has been out of reach for that long."""
        if self._outage:
            (error, since), now = self._outage, trio.current_time()
            if now - self._warned_at.get(waiter, since) > self._session.timeout_s:
                self._warned_at[waiter] = now
                raise UnavailableError(str(error))

    def forget(self, inbox: Inbox) -> None:
        self._warned_at.pop(inbox, None)

    def ack_soon(self, inbox: Inbox, offset: int) -> None:
        """Has an acknowledgement sent shortly, together with others. For any thread."""
        was_behind, inbox.to_ack = inbox.to_ack > inbox.acked, max(inbox.to_ack, offset)
        if not was_behind:
            self._session.loop.soon(self._ack_wanted.notify)

    async def acknowledge(self, offsets: dict[Inbox, int]) -> None:
        """Returns once the acknowledgements are logged."""
        if new := {inbox.id: offset for inbox, offset in offsets.items() if offset > inbox.acked}:
            # The cloud stops at the mailbox's last offset, so only what has come here is certain.
            certain = {inbox: min(offset, inbox.received) for inbox, offset in offsets.items()}
            await self._session.call(Acknowledge(new, by_reader=True))
            for inbox, offset in offsets.items():
                inbox.acked = max(inbox.acked, certain[inbox])
                if inbox.to_ack == offset:
                    inbox.to_ack = inbox.acked

    def grant_credit(self, inbox: Inbox) -> None:
        """Allows the inbox's mailbox another push, if the inbox has room."""
        if inbox.wants_more:
            self._needing_credit[inbox] = None
            self._credit_wanted.notify()

    async def run(self) -> None:
        with self.scope:
            async with task_group() as tasks:
                tasks.start_soon(self._renew_all, tasks)
                tasks.start_soon(self._send_acks)
                while True:
                    await self._credit_wanted.until(lambda: self._needing_credit)
                    inboxes, self._needing_credit = list(self._needing_credit), {}
                    # Not awaited: a zone that is down must not hold up the others.
                    tasks.start_soon(self._send_credit, inboxes)

    async def _renew_all(self, tasks: trio.Nursery) -> None:
        slots = trio.Semaphore(8)

        async def renew() -> None:
            try:
                if await self._send_credit(list(self._inboxes.values())):
                    self._outage, self._warned_at = None, {}
            finally:
                slots.release()

        for turn in count(1):
            await trio.sleep(_RENEW_EVERY_S + min(4, len(self._inboxes) / _RENEWED_PER_S))
            await slots.acquire()
            tasks.start_soon(renew)
            self._ack_unnamed(all_of_them=turn % _ACK_ALL_EVERY_TURNS == 0)

    def _ack_unnamed(self, all_of_them: bool) -> None:
        """Acknowledges what was taken from unnamed subscriptions, whose readers need not.

        That only frees disk, and costs a write for each mailbox. So if they are many, most wait.
        """
        inboxes = (each for each in self._inboxes.values() if each.taken > each.to_ack)
        behind = [each for each in inboxes if not each.is_named and each.ending is None]
        are_few = len(behind) <= _FEW_MAILBOXES
        for inbox in behind:
            if all_of_them or are_few or inbox.unacked_bytes >= _WORTH_FREEING_BYTES:
                inbox.unacked_bytes = 0
                self.ack_soon(inbox, inbox.taken)

    async def _send_credit(self, inboxes: list[Inbox]) -> bool:
        """Returns whether the cloud was reached. A full inbox only has its lease renewed."""
        offsets = {i.id: i.received if i.wants_more else None for i in inboxes if i.ending is None}
        try:
            if offsets:
                await self._session.call_once(Credit(self._reader, offsets))
        except AccessError as error:
            await self._refuse(inboxes, error)
        except Error as error:
            since = self._outage[1] if self._outage else trio.current_time()
            self._outage = UnavailableError(str(error)), since
            self._on_outage()
            return False
        return True

    async def _refuse(self, inboxes: list[Inbox], error: AccessError) -> None:
        """Ends those that the cloud will not serve. Unless the token is bad, that may be few."""
        if len(inboxes) > 1 and not isinstance(error, AuthenticationError):
            half = len(inboxes) // 2
            await self._send_credit(inboxes[:half])
            await self._send_credit(inboxes[half:])
        else:
            self._on_refused(inboxes, error)

    async def _send_acks(self) -> NoReturn:
        while True:
            with trio.move_on_after(_RENEW_EVERY_S):
                await self._ack_wanted.wait()
            while owed := {i: i.to_ack for i in self._inboxes.values() if i.to_ack > i.acked}:
                try:
                    await self.acknowledge(owed)
                except AccessError:
                    break  # sending credit will find out which inboxes are refused
                except Error:
                    pass
                await trio.sleep(_ACK_EVERY_S)
