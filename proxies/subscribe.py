"""The Subscribe proxy: standing SPARQL queries, and the notifications that they give.

The cloud keeps each subscription's notifications in a mailbox, and pushes them to this client. A
`Listener` (subscribing/listener.py) queues them in one `Inbox` for each subscription, from which
`receive` takes them in the caller's thread. Only an empty inbox costs a trip to the loop.
"""

import inspect
import logging
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping, Sequence
from itertools import takewhile
from typing import Any, Generic, TypeAlias, TypeVar, Unpack
from weakref import WeakSet

from eventcloud.errors import Error, InputError
from eventcloud.proxies.connection import styles
from eventcloud.proxies.connection.arguments import (
    check_seconds,
    check_sparql,
    check_timeout,
    check_type,
)
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.connection.styles import Spawn, iteration, operation
from eventcloud.proxies.subscribing.idleness import wait_unless_idle
from eventcloud.proxies.subscribing.inbox import Inbox
from eventcloud.proxies.subscribing.listener import Listener
from eventcloud.proxies.subscribing.live import AsyncLiveQuery, LiveQuery, LiveQueryBase
from eventcloud.proxies.subscribing.live_runner import LiveQueryRunner, follow
from eventcloud.proxies.subscribing.notification import Notification
from eventcloud.proxies.subscribing.opener import unsubscribe
from eventcloud.subscription_options import SubscriptionOptions, documents_options
from eventcloud.waiting import task_group

log = logging.getLogger(__name__)

Callback: TypeAlias = Callable[[Notification], Any]


class SubscriptionBase(styles.Receiver):
    """The one definition of `Subscription` and `AsyncSubscription`."""

    def __init__(
        self, proxy: "SubscriberBase[Any, Any]", inbox: Inbox, callback: Callback | None
    ) -> None:
        super().__init__(proxy._session)
        self._proxy = proxy
        self._listener = proxy._listener
        self._inbox = inbox
        self._callback = callback
        self.secret: str | None = None
        """What signs its webhook's calls, if that was made up just now. It is not shown again."""
        inbox.handle, inbox.has_callback = self, callback is not None

    @property
    def name(self) -> str:
        """As given, or else made up."""
        return self._inbox.name

    @property
    def dropped(self) -> dict[str, int]:
        """How many "late", "untimed" and "future" events this reader has been warned of."""
        return self._inbox.dropped

    @operation
    async def receive(self, timeout: float | None = None) -> Notification:
        """The next notification, or `TimeoutError`.

        `MissedError` stands in for notifications that cannot be given, and the next call goes on
        after them. `SubscriptionError` means that no more will come.
        """
        check_timeout(timeout)
        return self._listener.take(self._inbox) or await self._proxy._wait(self._inbox, timeout)

    @iteration
    async def until_idle(self, seconds: float) -> AsyncGenerator[Notification, None]:
        """Gives notifications until none has come for so long, and none is on its way.

        Unlike a timeout, it outlasts a slow replay or a failover.
        """
        check_seconds("seconds", seconds)
        listener, inbox, quiet_since = self._listener, self._inbox, self._session.loop.now()
        while await self._run(wait_unless_idle, listener, inbox, seconds, quiet_since):
            while notification := listener.take(inbox):
                yield notification
                quiet_since = self._session.loop.now()

    @operation
    async def ack(self, note: Notification | int, *, wait: bool = True) -> None:
        """Acknowledges all up to this notification: a durable subscription resumes after it.

        In a group that is all of its source, and `TakenOverError` says that it went to another.
        Without `wait` it returns at once, and the acknowledgement is logged within moments.
        """
        if wait:
            await self._run(self._listener.ack, self._inbox, self._offset_of(note))
        else:
            self._listener.ack_soon(self._inbox, self._offset_of(note))

    @operation
    async def close(self) -> None:
        """Stops listening. A named subscription goes on collecting; an unnamed one is removed."""
        await self._leave(None)

    @operation
    async def unsubscribe(self) -> None:
        """Removes the subscription, with all that it has collected."""
        await self._run(self._listener.release, self._inbox, remove=True)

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
    def _closed(self) -> bool:
        return self._inbox.closed

    async def _leave(self, error: BaseException | None) -> None:
        if not self._closed:
            await self._run(self._listener.release, self._inbox)


class Subscription(SubscriptionBase, styles.BlockingReceiver[Notification]):
    """A standing query. Iterating gives its notifications until it is closed."""


class AsyncSubscription(SubscriptionBase, styles.AsyncReceiver[Notification]):
    """`Subscription`, for trio and asyncio."""


def _check_callback(callback: object) -> None:
    if callback is not None and not callable(callback):
        raise InputError(f"`on_notification` must be a function, not {type(callback).__name__}")


_SUBSCRIBING_AT_ONCE = 1000

SubscriptionT = TypeVar("SubscriptionT", bound=SubscriptionBase)
LiveQueryT = TypeVar("LiveQueryT", bound=LiveQueryBase)


class SubscriberBase(styles.ApiObject, Generic[SubscriptionT, LiveQueryT]):
    """The one definition of `SubscribeProxy` and `AsyncSubscribeProxy`."""

    _subscription: type[SubscriptionT]
    _live_query: type[LiveQueryT]

    def __init__(self, session: Session, spawn: Spawn) -> None:
        super().__init__(session)
        self._spawn = spawn
        self._listener = Listener(session)
        self._runners: WeakSet[LiveQueryRunner] = WeakSet()
        self._is_calling_back = False

    @operation
    @documents_options
    async def subscribe(
        self,
        query: str | None = None,
        *,
        on_notification: Callback | None = None,
        webhook: str | None = None,
        secret: str | None = None,
        **options: Unpack[SubscriptionOptions],
    ) -> SubscriptionT:
        """Makes a subscription, and returns it once every later publication will be matched.

        A named subscription is durable: it collects while nobody listens, and once it exists its
        name alone will do. `on_notification` is called with one notification at a time. With
        `trust`, `IntegrityError` stands in for each notification that cannot be verified.

        With `webhook`, a gateway sends the notifications to that URL, and nothing is received here.
        It signs them with `secret`, or with a new one, which is then the subscription's `secret`.

        The options are those of `eventcloud subscribe`, such as `window="10m"`:
        """
        if query is not None:
            check_sparql("query", query)
        _check_callback(on_notification)
        if webhook is not None or secret is not None:
            if query is None or webhook is None or on_notification:
                raise InputError("a webhook needs its URL and the query, and takes no callback")
            return await self._run(self._register_webhook, query, webhook, secret, options)
        subscription = await self._run(self._register, query, on_notification, options)
        self._start_calling_back(on_notification)
        return subscription

    @operation
    async def subscribe_all(
        self,
        queries: Iterable[str] | Mapping[str, str],
        *,
        on_notification: Callback | None = None,
        **options: Unpack[SubscriptionOptions],
    ) -> list[SubscriptionT]:
        """Makes many subscriptions, far sooner than one by one, and returns them in their order.

        Each is as `subscribe` makes it. A mapping gives their names, and so makes them durable. If
        one fails, those that it has opened are closed again.
        """
        if isinstance(queries, str | bytes) or not isinstance(queries, Iterable):
            raise InputError("`queries` must be a list of queries, or a mapping from names to them")
        if options.get("name") is not None:
            raise InputError("give each subscription its own name, in a mapping to its query")
        named = queries.items() if isinstance(queries, Mapping) else ((None, q) for q in queries)
        wanted = list(named)
        for _, query in wanted:
            check_sparql("query", query)
        _check_callback(on_notification)
        subscriptions = await self._run(self._register_all, wanted, on_notification, options)
        self._start_calling_back(on_notification)
        return subscriptions

    @operation
    async def live(self, query: str) -> LiveQueryT:
        """Follows a query over all that is stored: its result first, then each difference."""
        check_sparql("query", query)
        return self._live_query(self._session, await self._run(self._follow, query))

    @operation
    async def receive(self, timeout: float | None = None) -> Notification:
        """The next notification of any subscription that has no callback, or `TimeoutError`."""
        check_timeout(timeout)
        return self._listener.take(None) or await self._wait(None, timeout)

    @operation
    async def unsubscribe(self, name: str) -> None:
        """Removes a named subscription, with all that it has collected."""
        check_type("name", name, str, "a subscription's name")
        await self._run(unsubscribe, self._session, name)

    @operation
    async def close(self) -> None:
        """Closes all its subscriptions and live queries."""
        await self._leave(None)

    async def _register(
        self, query: str | None, callback: Callback | None, options: SubscriptionOptions
    ) -> SubscriptionT:
        if query is None:
            inbox = await self._listener.resume(**options)
        else:
            inbox = await self._listener.subscribe(query, **options)
        subscription = self._subscription(self, inbox, callback)
        self._listener.listen(inbox)
        return subscription

    async def _register_webhook(
        self, query: str, url: str, secret: str | None, options: SubscriptionOptions
    ) -> SubscriptionT:
        from eventcloud.proxies.subscribing.webhooks import subscribe_webhook

        inbox, made_up = await subscribe_webhook(self._listener, query, url, secret, options)
        inbox.ending = "its notifications go to its webhook"
        subscription = self._subscription(self, inbox, None)
        subscription.secret = made_up
        return subscription

    async def _register_all(
        self,
        wanted: Sequence[tuple[str | None, str]],
        callback: Callback | None,
        options: SubscriptionOptions,
    ) -> list[SubscriptionT]:
        made: dict[int, SubscriptionT] = {}
        left, failures = iter(enumerate(wanted)), list[Error]()

        async def register_some() -> None:
            for place, (name, query) in takewhile(lambda _: not failures, left):
                try:
                    made[place] = await self._register(query, callback, {**options, "name": name})
                except Error as error:
                    failures.append(type(error)(f"{name or f'query {place + 1}'}: {error}"))

        async with task_group() as tasks:
            for _ in range(min(len(wanted), _SUBSCRIBING_AT_ONCE)):
                tasks.start_soon(register_some)
        if failures:
            for subscription in made.values():
                await self._listener.release(subscription._inbox)
            raise failures[0]
        return [made[place] for place in range(len(wanted))]

    def _start_calling_back(self, callback: Callback | None) -> None:
        if callback is not None and not self._is_calling_back:
            self._is_calling_back = True
            self._spawn(self._call_back)

    async def _follow(self, query: str) -> LiveQueryRunner:
        runner = await follow(self._session, query)
        self._runners.add(runner)
        return runner

    async def _wait(
        self, inbox: Inbox | None, timeout: float | None, for_callback: bool = False
    ) -> Notification:
        """Waits for the next notification of one inbox, or of any, and takes it."""
        deadline = self._listener.deadline(timeout)
        while not (notification := self._listener.take(inbox, for_callback)):
            await self._run(self._listener.wait, inbox, deadline, for_callback)
        return notification

    async def _call_back(self) -> None:
        """Passes each notification to its subscription's callback, until the proxy is closed."""
        while not self._listener.closed and not self._session.closed:
            try:
                notification = await self._wait(None, None, for_callback=True)
                outcome = notification.subscription._callback(notification)
                if not self._blocks and inspect.isawaitable(outcome):
                    await outcome
            except Exception as error:  # a callback has no caller to raise to
                if not self._listener.closed:
                    log.error("%s", error, exc_info=not isinstance(error, Error))

    async def _leave(self, error: BaseException | None) -> None:
        if not self._listener.closed:
            await self._run(self._close)

    async def _close(self) -> None:
        for runner in list(self._runners):
            await runner.close()
        await self._listener.close()


class SubscribeProxy(SubscriberBase[Subscription, LiveQuery], styles.BlockingContext):
    """Holds any number of subscriptions. Callbacks run on one thread of this proxy's."""

    _subscription, _live_query = Subscription, LiveQuery


class AsyncSubscribeProxy(
    SubscriberBase[AsyncSubscription, AsyncLiveQuery], styles.AsyncContext, styles.AsyncOpening
):
    """`SubscribeProxy`, for trio and asyncio. Callbacks may be async; they run in the same loop."""

    _subscription, _live_query = AsyncSubscription, AsyncLiveQuery
