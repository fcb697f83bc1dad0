"""The listener: a client's reader of any number of subscriptions, which share one connection.

Mailboxes know it by one reader id. It passes each pushed batch to that subscription's `Inbox`, and
has its `FlowControl` ask for more. `take` only needs a lock, so any thread may call it without a
trip to the event loop; only `wait` runs on the loop. They are separate so that a wait which is
cancelled or times out can never lose a notification.
"""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from weakref import WeakValueDictionary

import trio

from eventcloud.errors import AccessError, Error, SubscriptionError
from eventcloud.proxies.connection.loop import closed_error
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.subscribing.flow_control import FlowControl
from eventcloud.proxies.subscribing.inbox import Inbox
from eventcloud.proxies.subscribing.notification import Notification
from eventcloud.proxies.subscribing.opener import Opener
from eventcloud.proxies.subscribing.worker import WorkerInbox
from eventcloud.waiting import Signal, task_group
from eventcloud.wire.messages.subscribing import PushNotifications, Unsubscribe

_CLOSING_S = 3.0
_CLOSERS = 32


class Listener(Opener):
    """Receives for its inboxes. Only one made `for_webhooks` may read a mailbox that has one."""

    def __init__(self, session: Session, *, for_webhooks: bool = False) -> None:
        super().__init__(session)
        self._is_for_webhooks = for_webhooks
        try:  # peers remember each reader's id for a while, so ids are used again
            self._reader = session.spare_readers.pop()
        except IndexError:
            self._reader = session.environment.new_id(64)
        self._inboxes: dict[str, Inbox] = {}
        self._workers: dict[WorkerInbox, None] = {}
        self._ready: tuple[dict[Inbox, None], ...] = ({}, {})
        """The ready inboxes in round-robin order, indexed by `has_callback`. Under the lock."""
        self._any_changed = Signal()
        self._flow_control = FlowControl(
            session,
            self._reader,
            self._inboxes,
            on_outage=lambda: self._wake(self._inboxes.values()),
            on_refused=self._refuse,
        )
        self.closed = False

    def listen(self, inbox: Inbox) -> None:
        """Starts the flow of notifications to an inbox that this listener has opened."""
        if self.closed:
            raise closed_error()
        if self._reader not in self.session.readers:
            self.session.readers[self._reader] = self._receive
            self.session.closers[self.close] = None
            self.session.loop.tasks.start_soon(self._flow_control.run)
        if earlier := self._inboxes.get(inbox.key):
            self._drop(earlier, "it was subscribed to again")
        self._inboxes[inbox.key] = inbox
        if isinstance(inbox, WorkerInbox):
            self._workers[inbox] = None
            self.session.loop.tasks.start_soon(inbox.run, partial(self._worker_changed, inbox))
        self._flow_control.grant_credit(inbox)

    # Taking notifications

    def take(self, inbox: Inbox | None, for_callback: bool = False) -> Notification | None:
        """The next notification of one inbox, or of any, if one is there and due."""
        now = self.session.loop.now()
        with self._lock:
            ready = self._ready[inbox.has_callback if inbox else for_callback]
            waiting = [inbox] if inbox else ready
            for inbox in waiting:  # a generator would add a tenth to the cost of receiving
                if inbox.is_ready and inbox.not_before <= now:
                    break
            else:
                return None
            ready.pop(inbox, None)
            wanted_more = inbox.wants_more
            try:
                notification = inbox.take(now)
            except (SubscriptionError, AccessError):
                raise
            except Error:
                self._requeue(inbox)
                raise
            self._requeue(inbox)
        if inbox.wants_more and not wanted_more:
            self.session.loop.soon(lambda: self._flow_control.grant_credit(inbox))
        return notification

    async def wait(self, inbox: Inbox | None, deadline: float, for_callback: bool = False) -> None:
        """Returns when `take` may succeed. It takes nothing, so a cancelled wait loses nothing."""
        while True:
            with self._lock:
                waiting = [inbox] if inbox else self._ready[for_callback]
                due = min((i.not_before for i in waiting if i.is_ready), default=float("inf"))
            now = trio.current_time()
            if due <= now:
                return
            if self.closed:
                raise SubscriptionError("the subscriber has been closed")
            for each in [inbox] if inbox else self._workers:
                if inbox or each.has_callback == for_callback:
                    each.on_wait()
            self._flow_control.check_outage(inbox)
            if now >= deadline:
                raise TimeoutError("no notification came in time")
            with trio.move_on_at(min(due, deadline)):
                await (inbox.changed if inbox else self._any_changed).wait()

    async def next(self, inbox: Inbox | None, timeout_s: float | None = None) -> Notification:
        """Waits for the next notification of one inbox, or of any, and takes it."""
        deadline = self.deadline(timeout_s)
        while not (notification := self.take(inbox)):
            await self.wait(inbox, deadline)
        return notification

    def deadline(self, timeout_s: float | None) -> float:
        return float("inf") if timeout_s is None else self.session.loop.now() + timeout_s

    # Acknowledging and leaving

    async def ack(self, inbox: Inbox, offset: int) -> None:
        """Returns once the acknowledgement is logged."""
        if isinstance(inbox, WorkerInbox):
            await inbox.ack(offset)
        elif not inbox.is_peeking:
            await self._flow_control.acknowledge({inbox: offset})

    def ack_soon(self, inbox: Inbox, offset: int) -> None:
        """Acknowledges from any thread. It is logged within moments, and before `close` returns."""
        if isinstance(inbox, WorkerInbox):
            inbox.ack_soon(offset)
        elif not inbox.is_peeking:
            self._flow_control.ack_soon(inbox, offset)

    async def release(self, inbox: Inbox, *, remove: bool = False) -> None:
        """Stops listening. A durable subscription goes on collecting, unless it is removed."""
        self._drop(inbox, "it was closed")
        if remove or not inbox.is_named:
            await self.session.call(Unsubscribe(inbox.name, inbox.id))
        elif isinstance(inbox, WorkerInbox):
            await inbox.leave()
        else:
            await self._flow_control.acknowledge({inbox: inbox.to_ack})

    async def close(self) -> None:
        """Logs the acknowledgements that are owed, and removes the unnamed subscriptions."""
        inboxes = list(self._inboxes.values())
        for inbox in inboxes:
            self._drop(inbox, "it was closed")
        was_closed, self.closed = self.closed, True
        self._flow_control.scope.cancel()
        self._any_changed.notify()
        if not was_closed:  # or the id may have a new holder
            self.session.readers.pop(self._reader, None)
            self.session.spare_readers.append(self._reader)
        self.session.closers.pop(self.close, None)
        await self._flow_control.acknowledge(
            {each: each.to_ack for each in inboxes if each.is_named}
        )
        for inbox in inboxes:
            if isinstance(inbox, WorkerInbox):
                await inbox.leave()
        unnamed = [each for each in inboxes if not each.is_named]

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
        if isinstance(inbox, WorkerInbox):
            self._workers.pop(inbox, None)
        self._flow_control.forget(inbox)
        self._wake([inbox])

    def _wake(self, inboxes: Iterable[Inbox]) -> None:
        for inbox in inboxes:
            inbox.changed.notify()
        self._any_changed.notify()

    # Receiving

    def _receive(self, push: PushNotifications) -> None:
        for batch in push.batches:
            if (inbox := self._inboxes.get(batch.subscription)) and inbox.ending is None:
                with self._lock:
                    if batch.has_webhook and not (self._is_for_webhooks or inbox.is_peeking):
                        inbox.end("it is now delivered to a webhook", at_once=True)
                    inbox.receive(batch)
                    self._requeue(inbox)
                self._flow_control.grant_credit(inbox)
                inbox.changed.notify()
        self._any_changed.notify()

    def _worker_changed(self, worker: WorkerInbox) -> None:
        with self._lock:
            if not worker.closed:
                self._requeue(worker)
        self._wake([worker])

    def _refuse(self, inboxes: list[Inbox], error: AccessError) -> None:
        """Ends the inboxes for which the cloud refuses our token."""
        with self._lock:
            for inbox in inboxes:
                if not inbox.closed:
                    inbox.refuse(error)
                    inbox.to_ack = inbox.acked
                    self._requeue(inbox)
        self._wake(inboxes)

    def _requeue(self, inbox: Inbox) -> None:
        if inbox.is_ready:
            self._ready[inbox.has_callback][inbox] = None


_shared: WeakValueDictionary[int, Listener] = WeakValueDictionary()


def shared_listener(session: Session) -> Listener:
    """The listener that all users of a session share. It ends with the session."""
    # By id, as a key that held the session would keep both alive for ever.
    return _shared.get(id(session)) or _shared.setdefault(id(session), Listener(session))
