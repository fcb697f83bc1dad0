"""Hands out the notifications of any number of subscriptions, which share one connection.

Any thread may take notifications without a trip to the loop.
"""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from weakref import WeakValueDictionary

import trio

from eventcloud.errors import (
    AccessError,
    Error,
    SubscriptionError,
)
from eventcloud.proxies.connection.loop import closed_error
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.subscribing.flow_control import Supplier
from eventcloud.proxies.subscribing.inbox import Inbox
from eventcloud.proxies.subscribing.notification import Notification
from eventcloud.proxies.subscribing.opener import Opener
from eventcloud.proxies.subscribing.worker import Worker
from eventcloud.waiting import Signal, task_group
from eventcloud.wire.messages.subscribing import PushNotifications, Unsubscribe

_CLOSING_S = 3.0
_CLOSERS = 32


class Listener(Opener):
    def __init__(self, session: Session, *, for_webhooks: bool = False) -> None:
        super().__init__(session)
        self._is_for_webhooks = for_webhooks
        try:  # peers remember each reader's id for a while, so ids are used again
            self._reader = session.spare_readers.pop()
        except IndexError:
            self._reader = session.environment.new_id(64)
        self._inboxes: dict[str, Inbox] = {}
        self._workers: dict[Worker, None] = {}
        self._ready: tuple[dict[Inbox, None], ...] = ({}, {})
        """The inboxes with news, in turn: those read, and those that call back. Under the lock."""
        self._news = Signal()
        self._supplier = Supplier(
            session,
            self._reader,
            self._inboxes,
            on_trouble=lambda: self._wake(self._inboxes.values()),
            on_refused=self._refuse,
        )
        self.closed = False

    def listen(self, inbox: Inbox) -> None:
        if self.closed:
            raise closed_error()
        if self._reader not in self.session.readers:
            self.session.readers[self._reader] = self._receive
            self.session.closers[self.close] = None
            self.session.loop.tasks.start_soon(self._supplier.run)
        if earlier := self._inboxes.get(inbox.key):
            self._drop(earlier, "it was subscribed to again")
        self._inboxes[inbox.key] = inbox
        if isinstance(inbox, Worker):
            self._workers[inbox] = None
            self.session.loop.tasks.start_soon(inbox.run, partial(self._heard_for, inbox))
        self._supplier.want_mail(inbox)

    # Taking notifications

    def take(self, inbox: Inbox | None, for_callback: bool = False) -> Notification | None:
        """The next notification of one inbox, or of any, if one is there and due."""
        now = self.session.loop.now()
        with self._lock:
            ready = self._ready[inbox.has_callback if inbox else for_callback]
            waiting = [inbox] if inbox else ready
            inbox = next((i for i in waiting if i.has_news and i.not_before <= now), None)
            if inbox is None:
                return None
            ready.pop(inbox, None)
            wanted_mail = inbox.wants_mail
            try:
                notification = inbox.take(now)
            except (SubscriptionError, AccessError):
                raise
            except Error:
                self._requeue(inbox)
                raise
            self._requeue(inbox)
        if inbox.wants_mail and not wanted_mail:
            self.session.loop.soon(lambda: self._supplier.want_mail(inbox))
        return notification

    async def wait(self, inbox: Inbox | None, deadline: float, for_callback: bool = False) -> None:
        """Returns when `take` may succeed. It takes nothing, so a cancelled wait loses nothing."""
        while True:
            with self._lock:
                waiting = [inbox] if inbox else self._ready[for_callback]
                due = min((i.not_before for i in waiting if i.has_news), default=float("inf"))
            now = trio.current_time()
            if due <= now:
                return
            if self.closed:
                raise SubscriptionError("the subscriber has been closed")
            for each in [inbox] if inbox else self._workers:
                if inbox or each.has_callback == for_callback:
                    each.awaited()
            self._supplier.check_trouble(inbox)
            if now >= deadline:
                raise TimeoutError("no notification came in time")
            with trio.move_on_at(min(due, deadline)):
                await (inbox.changed if inbox else self._news).wait()

    async def next(self, inbox: Inbox | None, timeout_s: float | None = None) -> Notification:
        deadline = self.deadline(timeout_s)
        while not (notification := self.take(inbox)):
            await self.wait(inbox, deadline)
        return notification

    def deadline(self, timeout_s: float | None) -> float:
        return float("inf") if timeout_s is None else self.session.loop.now() + timeout_s

    # Acknowledging and leaving

    async def ack(self, inbox: Inbox, offset: int) -> None:
        if isinstance(inbox, Worker):
            await inbox.ack(offset)
        else:
            await self._supplier.acknowledge({inbox: offset})

    def ack_soon(self, inbox: Inbox, offset: int) -> None:
        """For any thread. It is logged within moments, and before `close` returns."""
        if isinstance(inbox, Worker):
            inbox.ack_soon(offset)
        else:
            self._supplier.ack_soon(inbox, offset)

    async def release(self, inbox: Inbox, *, remove: bool = False) -> None:
        """Stops listening. A durable subscription goes on collecting, unless it is removed."""
        self._drop(inbox, "it was closed")
        if remove or not inbox.is_durable:
            await self.session.call(Unsubscribe(inbox.name, inbox.id))
        elif isinstance(inbox, Worker):
            await inbox.leave()
        else:
            await self._supplier.acknowledge({inbox: inbox.to_ack})

    async def close(self) -> None:
        inboxes = list(self._inboxes.values())
        for inbox in inboxes:
            self._drop(inbox, "it was closed")
        was_closed, self.closed = self.closed, True
        self._supplier.scope.cancel()
        self._news.notify()
        if not was_closed:  # or the id may have a new holder
            self.session.readers.pop(self._reader, None)
            self.session.spare_readers.append(self._reader)
        self.session.closers.pop(self.close, None)
        await self._supplier.acknowledge({each: each.to_ack for each in inboxes if each.is_durable})
        for inbox in inboxes:
            if isinstance(inbox, Worker):
                await inbox.leave()
        unnamed = [each for each in inboxes if not each.is_durable]

        async def remove_some() -> None:
            with suppress(Error):
                while unnamed:
                    await self.release(unnamed.pop())

        with trio.move_on_after(_CLOSING_S):  # their leases see to any that are left
            async with task_group() as tasks:
                for _ in range(_CLOSERS):
                    tasks.start_soon(remove_some)

    def _drop(self, inbox: Inbox, cause: str) -> None:
        with self._lock:
            inbox.end(cause, at_once=True)
            inbox.closed = True
            self._ready[inbox.has_callback].pop(inbox, None)
        if self._inboxes.get(inbox.key) is inbox:
            del self._inboxes[inbox.key]
        if isinstance(inbox, Worker):
            self._workers.pop(inbox, None)
        self._supplier.forget(inbox)
        self._wake([inbox])

    def _wake(self, inboxes: Iterable[Inbox]) -> None:
        for inbox in inboxes:
            inbox.changed.notify()
        self._news.notify()

    # What comes in

    def _receive(self, mail: PushNotifications) -> None:
        for parcel in mail.parcels:
            if (inbox := self._inboxes.get(parcel.subscription)) and inbox.ending is None:
                with self._lock:
                    if parcel.has_webhook and not self._is_for_webhooks:
                        inbox.end("it is now delivered to a webhook", at_once=True)
                    inbox.receive(parcel)
                    self._requeue(inbox)
                self._supplier.want_mail(inbox)
                inbox.changed.notify()
        self._news.notify()

    def _heard_for(self, worker: Worker) -> None:
        with self._lock:
            if not worker.closed:
                self._requeue(worker)
        self._wake([worker])

    def _refuse(self, inboxes: list[Inbox], error: AccessError) -> None:
        with self._lock:
            for inbox in inboxes:
                if not inbox.closed:
                    inbox.refuse(error)
                    inbox.to_ack = inbox.acked
                    self._requeue(inbox)
        self._wake(inboxes)

    def _requeue(self, inbox: Inbox) -> None:
        if inbox.has_news:
            self._ready[inbox.has_callback][inbox] = None


_shared: WeakValueDictionary[int, Listener] = WeakValueDictionary()


def shared_listener(session: Session) -> Listener:
    """One for all users of a session, so that they share its messages. It ends with the session."""
    # By id, as a key that held the session would keep both alive for ever.
    return _shared.get(id(session)) or _shared.setdefault(id(session), Listener(session))
