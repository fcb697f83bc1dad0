"""Keeps any number of subscriptions' inboxes supplied, over one connection.

It arms each mailbox with the offset that it has reached, and again after every parcel. All of them
are armed once more every second or so, which is the whole of its failover: parcels that come twice
are told by their offsets. Any thread may take notifications without a trip to the loop.
"""

import threading
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, NoReturn, get_args
from weakref import WeakValueDictionary

import trio
from msgspec import structs

from eventcloud.errors import (
    AccessError,
    AuthenticationError,
    Error,
    InputError,
    SubscriptionError,
    UnavailableError,
)
from eventcloud.options import PLAIN, Options
from eventcloud.proxies.inbox import Inbox
from eventcloud.proxies.loop import closed_error
from eventcloud.proxies.notification import Notification
from eventcloud.proxies.pace import Pace
from eventcloud.proxies.session import Session
from eventcloud.proxies.worker import Worker
from eventcloud.times import parse_time
from eventcloud.wire.requests import (
    UNNAMED,
    Acknowledge,
    Arm,
    FindMailbox,
    Mail,
    MailboxState,
    Mode,
    Subscribe,
    Unsubscribe,
    check_name,
)
from eventcloud.wire.waiting import Signal, task_group

if TYPE_CHECKING:
    from eventcloud.proxies.signing.keys import Trust

_REARM_EVERY_S = 1.0
_REARMED_PER_S = 2500
_ACK_EVERY_S = 0.05
_CLOSING_S = 3.0
_CLOSERS = 32


class Listener:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._reader = session.environment.new_id(64)
        self._inboxes: dict[str, Inbox] = {}
        self._workers: dict[Worker, None] = {}
        self._ready: tuple[dict[Inbox, None], ...] = ({}, {})
        """The inboxes with news, in turn: those that are read, and those that call back."""
        self._lock = threading.Lock()
        """Guards the inboxes' queues and `_ready`."""
        self._to_arm: dict[Inbox, None] = {}
        self._arm_wanted = Signal()
        self._ack_wanted = Signal()
        self._news = Signal()
        self._trouble: tuple[UnavailableError, float] | None = None
        self._warned_at: dict[Inbox | None, float] = {}
        """When each waiter was last told of the trouble."""
        self._scope = trio.CancelScope()
        self.closed = False

    async def subscribe(
        self,
        query: str,
        *,
        name: str | None = None,
        mode: Mode = "bindings",
        since: datetime | str = "now",
        replace: bool = False,
        max_rate: float | None = None,
        speed: float | None = None,
        query_name: str = "subscription",
        attachment: bytes | None = None,
        options: Options = PLAIN,
        trust: "Trust | None" = None,
    ) -> Inbox:
        """Mail starts to come once the inbox is given to `listen`."""
        from eventcloud.sparql.standing import plan_standing

        if mode not in get_args(Mode):
            raise InputError(f"there is no mode {mode!r}; use {', '.join(get_args(Mode))}")
        if max_rate is not None and not max_rate > 0:
            raise InputError("the maximum rate must be above zero")
        _check_sharing_and_speed(name, options, attachment, since, speed)
        plan = plan_standing(query, options, name=query_name, limits=self._session.limits)
        verifier = None
        if trust is not None:
            from eventcloud.proxies.signing.verifier import Verifier

            verifier = Verifier(trust, query, query_name, mode, options, self._session.limits)
            options = structs.replace(options, signed=True)
        unnamed = self._new_name()
        name = unnamed if name is None else check_name(name, "subscription")
        request = Subscribe(
            name, query, mode, since_ms(since), replace, attachment, options=options
        )
        state = await self._session.call(request)
        gap_s = 1 / max_rate if max_rate else 0
        if options.group:
            return Worker(self._session, self._lock, state, plan.variables, gap_s)
        if verifier:  # a CONSTRUCT is filled in from the query, so that must not be a peer's copy
            own = structs.replace(state.subscription, query=query)
            state = structs.replace(state, subscription=own)
        inbox = Inbox(state, plan.variables, gap_s)
        inbox.verifier = verifier
        inbox.pace = Pace(speed, state.created_ms) if speed else None
        return inbox

    async def subscribe_to_changes(self, query: str) -> Inbox:
        """Feeds a live query: each notification's `rows` are changed quads that it could use."""
        state = await self._session.call(Subscribe(self._new_name(), query, "changes"))
        return Inbox(state, (), 0)

    async def subscribe_to_forward(self, query: str, name: str, since: str) -> Inbox:
        """Feeds a bridge: each notification's `rows` are the quads of one publication."""
        request = Subscribe(check_name(name, "subscription"), query, "forward", since_ms(since))
        return Inbox(await self._session.call(request), (), 0)

    def inbox_of(self, state: MailboxState) -> Inbox:
        """For a mailbox that is known to exist. Unlike subscribing, this leaves it as it is."""
        from eventcloud.sparql.standing import plan_standing

        held = state.subscription
        plan = plan_standing(held.query, held.options, limits=self._session.limits)
        return Inbox(state, plan.variables, 0)

    def _new_name(self) -> str:
        return UNNAMED + self._session.environment.new_id(64)

    def listen(self, inbox: Inbox) -> None:
        if self.closed:
            raise closed_error()
        if self._reader not in self._session.readers:
            self._session.readers[self._reader] = self._receive
            self._session.closers[self.close] = None
            self._session.loop.tasks.start_soon(self._run)
        if earlier := self._inboxes.get(inbox.key):
            self._drop(earlier, "it was subscribed to again")
        self._inboxes[inbox.key] = inbox
        if isinstance(inbox, Worker):
            self._workers[inbox] = None
            self._session.loop.tasks.start_soon(inbox.run, partial(self._heard_for, inbox))
        self._want_mail(inbox)

    # Taking notifications

    def take(self, inbox: Inbox | None, for_callback: bool = False) -> Notification | None:
        """The next notification of one inbox, or of any, if one is there and due."""
        now = self._session.loop.now()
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
            self._session.loop.soon(lambda: self._want_mail(inbox))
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
            if self._trouble:
                error, since = self._trouble
                if now - self._warned_at.get(inbox, since) > self._session.timeout_s:
                    self._warned_at[inbox] = now
                    raise UnavailableError(str(error))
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
        return float("inf") if timeout_s is None else self._session.loop.now() + timeout_s

    # Acknowledging and leaving

    async def ack(self, inbox: Inbox, offset: int) -> None:
        if isinstance(inbox, Worker):
            await inbox.ack(offset)
        else:
            await self._acknowledge({inbox: offset})

    def ack_soon(self, inbox: Inbox, offset: int) -> None:
        """For any thread. It is logged within moments, and before `close` returns."""
        if isinstance(inbox, Worker):
            inbox.ack_soon(offset)
            return
        was_behind, inbox.to_ack = inbox.to_ack > inbox.acked, max(inbox.to_ack, offset)
        if not was_behind:
            self._session.loop.soon(self._ack_wanted.notify)

    async def release(self, inbox: Inbox, *, remove: bool = False) -> None:
        """Stops listening. A durable subscription goes on collecting, unless it is removed."""
        self._drop(inbox, "it was closed")
        if remove or not inbox.is_durable:
            await self._session.call(Unsubscribe(inbox.name, inbox.id))
        elif isinstance(inbox, Worker):
            await inbox.leave()
        else:
            await self._acknowledge({inbox: inbox.to_ack})

    async def close(self) -> None:
        inboxes = list(self._inboxes.values())
        for inbox in inboxes:
            self._drop(inbox, "it was closed")
        self.closed = True
        self._scope.cancel()
        self._news.notify()
        self._session.readers.pop(self._reader, None)
        self._session.closers.pop(self.close, None)
        await self._acknowledge({each: each.to_ack for each in inboxes if each.is_durable})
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

    async def _acknowledge(self, offsets: dict[Inbox, int]) -> None:
        if new := {inbox.id: offset for inbox, offset in offsets.items() if offset > inbox.acked}:
            await self._session.call(Acknowledge(new))
            for inbox, offset in offsets.items():
                inbox.acked = max(inbox.acked, offset)

    def _drop(self, inbox: Inbox, cause: str) -> None:
        with self._lock:
            inbox.end(cause, at_once=True)
            inbox.closed = True
            self._ready[inbox.has_callback].pop(inbox, None)
        if self._inboxes.get(inbox.key) is inbox:
            del self._inboxes[inbox.key]
        if isinstance(inbox, Worker):
            self._workers.pop(inbox, None)
        self._warned_at.pop(inbox, None)
        self._wake([inbox])

    def _wake(self, inboxes: Iterable[Inbox]) -> None:
        for inbox in inboxes:
            inbox.changed.notify()
        self._news.notify()

    # Keeping them supplied

    def _receive(self, mail: Mail) -> None:
        for parcel in mail.parcels:
            if (inbox := self._inboxes.get(parcel.subscription)) and inbox.ending is None:
                with self._lock:
                    inbox.receive(parcel)
                    self._requeue(inbox)
                self._want_mail(inbox)
                inbox.changed.notify()
        self._news.notify()

    def _heard_for(self, worker: Worker) -> None:
        with self._lock:
            if not worker.closed:
                self._requeue(worker)
        self._wake([worker])

    def _requeue(self, inbox: Inbox) -> None:
        if inbox.has_news:
            self._ready[inbox.has_callback][inbox] = None

    def _want_mail(self, inbox: Inbox) -> None:
        if inbox.wants_mail:
            self._to_arm[inbox] = None
            self._arm_wanted.notify()

    async def _run(self) -> None:
        with self._scope:
            async with task_group() as tasks:
                tasks.start_soon(self._rearm_all, tasks)
                tasks.start_soon(self._send_acks)
                while True:
                    await self._arm_wanted.until(lambda: self._to_arm)
                    inboxes, self._to_arm = list(self._to_arm), {}
                    # Not awaited: a zone that is down must not hold up the mail of the others.
                    tasks.start_soon(self._arm, inboxes)

    async def _rearm_all(self, tasks: trio.Nursery) -> NoReturn:
        slots = trio.Semaphore(8)

        async def rearm() -> None:
            try:
                if await self._arm(list(self._inboxes.values())):
                    self._trouble, self._warned_at = None, {}
            finally:
                slots.release()

        while True:
            await trio.sleep(_REARM_EVERY_S + min(4, len(self._inboxes) / _REARMED_PER_S))
            await slots.acquire()
            tasks.start_soon(rearm)
            for inbox in self._inboxes.values():
                if not inbox.is_durable and inbox.ending is None:
                    self.ack_soon(inbox, inbox.taken)

    async def _arm(self, inboxes: list[Inbox]) -> bool:
        offsets = {i.id: i.received if i.wants_mail else None for i in inboxes if i.ending is None}
        try:
            if offsets:
                await self._session.call_once(Arm(self._reader, offsets))
        except AccessError as error:
            await self._refuse(inboxes, error)
        except Error as error:
            since = self._trouble[1] if self._trouble else trio.current_time()
            self._trouble = UnavailableError(str(error)), since
            self._wake(self._inboxes.values())
            return False
        return True

    async def _refuse(self, inboxes: list[Inbox], error: AccessError) -> None:
        """Ends those that the cloud will not serve. Unless the token is bad, that may be few."""
        if len(inboxes) > 1 and not isinstance(error, AuthenticationError):
            half = len(inboxes) // 2
            await self._arm(inboxes[:half])
            await self._arm(inboxes[half:])
            return
        with self._lock:
            for inbox in inboxes:
                if not inbox.closed:
                    inbox.refuse(error)
                    inbox.to_ack = inbox.acked
                    self._requeue(inbox)
        self._wake(inboxes)

    async def _send_acks(self) -> NoReturn:
        while True:
            with trio.move_on_after(_REARM_EVERY_S):
                await self._ack_wanted.wait()
            while owed := {i: i.to_ack for i in self._inboxes.values() if i.to_ack > i.acked}:
                try:
                    await self._acknowledge(owed)
                except AccessError:
                    break  # arming will find out whose fault it is
                except Error:
                    pass
                await trio.sleep(_ACK_EVERY_S)


def _check_sharing_and_speed(
    name: str | None,
    options: Options,
    attachment: bytes | None,
    since: datetime | str,
    speed: float | None,
) -> None:
    if options.group and name is None:
        raise InputError("a group needs a name, by which its workers find it")
    if options.group and (attachment or options.publish_as or speed is not None):
        other = "a webhook" if attachment else "`publish-as`" if options.publish_as else "`speed`"
        raise InputError(f"a group cannot be combined with {other}")
    if speed is not None and not (isinstance(speed, int | float) and speed > 0):
        raise InputError("the speed must be a number above zero")
    if speed is not None and since == "now" and name is None:
        raise InputError("`speed` is that of a replay, and needs `since`")


_shared: WeakValueDictionary[int, Listener] = WeakValueDictionary()


def shared_listener(session: Session) -> Listener:
    """One for all users of a session, so that they share its messages. It ends with the session."""
    # By id, as a key that held the session would keep both alive for ever.
    return _shared.setdefault(id(session), Listener(session))


async def unsubscribe(session: Session, name: str) -> None:
    state = await session.call(FindMailbox(name)) if name.isprintable() else None
    if state is None:
        raise InputError(f"there is no subscription named {name!r}")
    await session.call(Unsubscribe(name, state.subscription.id))


def since_ms(since: datetime | str) -> int | None:
    if since in ("now", "start"):
        return None if since == "now" else 0
    moment = parse_time(since, "now, start, or ")
    return max(0, round(moment.timestamp() * 1000))
