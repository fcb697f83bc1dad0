"""The Subscribe proxy: standing SPARQL queries, and the notifications that they give."""

import inspect
import logging
import threading
from collections.abc import Awaitable, Callable
from datetime import datetime
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar, Unpack
from weakref import WeakSet

from eventcloud.errors import Error, InputError
from eventcloud.proxies.connection.arguments import check_sparql, check_timeout, check_type
from eventcloud.proxies.connection.face import AsyncFace
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.subscribing.follower import Follower, follow
from eventcloud.proxies.subscribing.inbox import Inbox
from eventcloud.proxies.subscribing.listener import Listener
from eventcloud.proxies.subscribing.live import AsyncLiveQuery, LiveQuery
from eventcloud.proxies.subscribing.notification import Notification
from eventcloud.proxies.subscribing.opener import unsubscribe
from eventcloud.proxies.subscribing.options import SubscriptionOptions, options_of
from eventcloud.wire.messages.subscribing import Mode

if TYPE_CHECKING:
    from eventcloud.proxies.signing.keys import Trust

log = logging.getLogger(__name__)

Callback: TypeAlias = Callable[[Notification], Any]
Spawn: TypeAlias = Callable[[Callable[[], Awaitable[None]]], None]


class _Subscription:
    def __init__(self, proxy: Any, inbox: Inbox, callback: Callback | None) -> None:
        self._proxy = proxy
        self._listener: Listener = proxy._listener
        self._loop = proxy._loop
        self._inbox = inbox
        self._callback = callback
        inbox.handle, inbox.has_callback = self, callback is not None

    @property
    def name(self) -> str:
        """As given, or else made up."""
        return self._inbox.name

    @property
    def dropped(self) -> dict[str, int]:
        """How many "late", "untimed" and "future" events this reader has been warned of."""
        return self._inbox.dropped

    def __eq__(self, other: object) -> bool:
        """A subscription is equal to itself and to its name."""
        return other == self.name if isinstance(other, str) else other is self

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<Subscription {self.name!r}>"

    def _offset_of(self, note: Notification | int) -> int:
        check_type("note", note, Notification | int, "a notification or its offset")
        if isinstance(note, Notification) and note._mailbox != self._inbox.id:
            which = "an earlier subscription" if note.subscription == self.name else "subscription"
            raise InputError(f"that notification is of {which} {note.subscription.name!r}")
        return note if isinstance(note, int) else note.offset

    @property
    def _was_closed(self) -> bool:
        return self._inbox.closed


class Subscription(_Subscription):
    """Iterating gives its notifications until it is closed."""

    def receive(self, timeout: float | None = None) -> Notification:
        """The next notification, or `TimeoutError`.

        `MissedError` stands in for notifications that cannot be given, and the next call goes on
        after them. `SubscriptionError` means that no more will come.
        """
        notification: Notification = self._proxy._receive(self._inbox, timeout)
        return notification

    def ack(self, note: Notification | int, *, wait: bool = True) -> None:
        """Lets go of all up to this one: a durable subscription resumes after it.

        In a group that is all of its source, and `TakenOverError` says that it went to another.
        Without `wait` it returns at once, and the acknowledgement is logged within moments.
        """
        if wait:
            self._loop.block(partial(self._listener.ack, self._inbox, self._offset_of(note)))
        else:
            self._listener.ack_soon(self._inbox, self._offset_of(note))

    def close(self) -> None:
        """Stops listening. A named subscription goes on collecting; an unnamed one is removed."""
        if not self._was_closed:
            self._loop.block(partial(self._listener.release, self._inbox))

    def unsubscribe(self) -> None:
        """Removes the subscription, with all that it has collected."""
        self._loop.block(partial(self._listener.release, self._inbox, remove=True))

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Notification:
        try:
            return self.receive()
        except Error:
            if self._was_closed:
                raise StopIteration from None
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncSubscription(_Subscription):
    """`Subscription`, to be awaited."""

    async def receive(self, timeout: float | None = None) -> Notification:
        notification: Notification = await self._proxy._receive(self._inbox, timeout)
        return notification

    async def ack(self, note: Notification | int, *, wait: bool = True) -> None:
        if wait:
            await self._loop.run(partial(self._listener.ack, self._inbox, self._offset_of(note)))
        else:
            self._listener.ack_soon(self._inbox, self._offset_of(note))

    async def close(self) -> None:
        if not self._was_closed:
            await self._loop.run(partial(self._listener.release, self._inbox))

    async def unsubscribe(self) -> None:
        await self._loop.run(partial(self._listener.release, self._inbox, remove=True))

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Notification:
        try:
            return await self.receive()
        except Error:
            if self._was_closed:
                raise StopAsyncIteration from None
            raise

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


_Handle = TypeVar("_Handle", bound=_Subscription)


class _Subscriber:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._loop = session.loop
        self._listener = Listener(session)
        self._followers: WeakSet[Follower] = WeakSet()
        self._calls_back = False

    async def _open(
        self,
        kind: type[_Handle],
        query: str,
        callback: Callback | None,
        given: SubscriptionOptions,
        **rest: Any,
    ) -> _Handle:
        check_sparql("query", query)
        check_type("max_rate", rest["max_rate"], Real | None, "a number per second")
        if callback is not None and not callable(callback):
            raise InputError(f"`on_notification` must be a function, not {type(callback).__name__}")
        options = await options_of(self._session, given)
        inbox = await self._listener.subscribe(query, options=options, **rest)
        subscription = kind(self, inbox, callback)
        self._listener.listen(inbox)
        return subscription

    async def _follow(self, query: str) -> Follower:
        check_sparql("query", query)
        follower = await follow(self._session, query)
        self._followers.add(follower)
        return follower

    async def _unsubscribe(self, name: str) -> None:
        check_type("name", name, str, "a subscription's name")
        await unsubscribe(self._session, name)

    async def _close(self) -> None:
        for follower in list(self._followers):
            await follower.close()
        await self._listener.close()

    def _needs_dispatcher(self, callback: Callback | None) -> bool:
        needed = callback is not None and not self._calls_back
        self._calls_back |= needed
        return needed

    def _report(self, error: Exception) -> None:
        """A callback has no caller to raise to."""
        if not self._listener.closed:
            log.error("%s", error, exc_info=not isinstance(error, Error))


class SubscribeProxy(_Subscriber):
    """Holds any number of subscriptions."""

    def subscribe(
        self,
        query: str,
        *,
        name: str | None = None,
        mode: Mode = "bindings",
        since: datetime | str = "now",
        replace: bool = False,
        max_rate: float | None = None,
        speed: float | None = None,
        on_notification: Callback | None = None,
        trust: "Trust | None" = None,
        **given: Unpack[SubscriptionOptions],
    ) -> Subscription:
        """Returns once every later publication will be matched against the query.

        A named subscription is durable: it collects while nobody listens. `since` ("start" or a
        time) replays history first, when the subscription is created; `speed` gives that its
        original spacing, so many times faster. `on_notification` is called
        on a thread of this proxy's, one notification at a time. The other options are those
        of `eventcloud subscribe`, such as `window="10m"`; its `--for` is `for_`.

        `trust` gives sources' public keys by their names, and demands signatures: `IntegrityError`
        then stands in for each notification that cannot be verified.
        """
        options = {"name": name, "mode": mode, "since": since, "replace": replace, "speed": speed}
        opening = partial(
            self._open, Subscription, query, on_notification, given, max_rate=max_rate
        )
        subscription = self._loop.block(partial(opening, trust=trust, **options))
        if self._needs_dispatcher(on_notification):
            threading.Thread(
                target=self._dispatch, name="eventcloud callbacks", daemon=True
            ).start()
        return subscription

    def live(self, query: str) -> LiveQuery:
        """Follows a query over all that is stored: its result first, then each difference."""
        return LiveQuery(self._loop.block(partial(self._follow, query)), self._loop)

    def receive(self, timeout: float | None = None) -> Notification:
        """The next notification of any subscription that has no callback."""
        return self._receive(None, timeout)

    def unsubscribe(self, name: str) -> None:
        self._loop.block(partial(self._unsubscribe, name))

    def close(self) -> None:
        if not self._listener.closed:
            self._loop.block(self._close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _receive(
        self, inbox: Inbox | None, timeout: float | None, for_callback: bool = False
    ) -> Notification:
        check_timeout(timeout)
        deadline = self._listener.deadline(timeout)
        while not (notification := self._listener.take(inbox, for_callback)):
            self._loop.block(partial(self._listener.wait, inbox, deadline, for_callback))
        return notification

    def _dispatch(self) -> None:
        while not self._listener.closed and not self._session.closed:
            try:
                notification = self._receive(None, None, for_callback=True)
                notification.subscription._callback(notification)
            except Exception as error:
                self._report(error)


class AsyncSubscribeProxy(_Subscriber, AsyncFace):
    """`SubscribeProxy`, to be awaited. Callbacks may be async, and run in the caller's own loop."""

    def __init__(self, session: Session, spawn: Spawn) -> None:
        super().__init__(session)
        self._spawn = spawn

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
        on_notification: Callback | None = None,
        trust: "Trust | None" = None,
        **given: Unpack[SubscriptionOptions],
    ) -> AsyncSubscription:
        options = {"name": name, "mode": mode, "since": since, "replace": replace, "speed": speed}
        opening = partial(
            self._open, AsyncSubscription, query, on_notification, given, max_rate=max_rate
        )
        subscription = await self._loop.run(partial(opening, trust=trust, **options))
        if self._needs_dispatcher(on_notification):
            self._spawn(self._dispatch)
        return subscription

    async def live(self, query: str) -> AsyncLiveQuery:
        return AsyncLiveQuery(await self._loop.run(partial(self._follow, query)), self._loop)

    async def receive(self, timeout: float | None = None) -> Notification:
        return await self._receive(None, timeout)

    async def unsubscribe(self, name: str) -> None:
        await self._loop.run(partial(self._unsubscribe, name))

    async def close(self) -> None:
        await self._loop.run(self._close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _receive(
        self, inbox: Inbox | None, timeout: float | None, for_callback: bool = False
    ) -> Notification:
        check_timeout(timeout)
        deadline = self._listener.deadline(timeout)
        while not (notification := self._listener.take(inbox, for_callback)):
            await self._loop.run(partial(self._listener.wait, inbox, deadline, for_callback))
        return notification

    async def _dispatch(self) -> None:
        while not self._listener.closed and not self._session.closed:
            try:
                notification = await self._receive(None, None, for_callback=True)
                outcome = notification.subscription._callback(notification)
                if inspect.isawaitable(outcome):
                    await outcome
            except Exception as error:
                self._report(error)
