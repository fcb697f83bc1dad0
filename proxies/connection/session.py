"""A client's session: its connection to a cloud, which outlives any one peer.

A client talks to one *entry peer* at a time, which routes its requests. The session starts from the
addresses that it was given, of trackers or peers, and learns more from each that answers. When the
entry peer fails, or reports a zone as unavailable, the session picks another and sends the request
again, until its timeout has passed. So every request sent with `call` must be safe to repeat.

With a Byzantine cloud, a `ZoneRouter` stands in for the entry peer.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, TypeVar, cast

import trio

from eventcloud.errors import AuthenticationError, Error, ProtocolError, UnavailableError
from eventcloud.limits import DEFAULT_LIMITS
from eventcloud.proxies.connection.locating import KeysPath, find_addresses, secured
from eventcloud.proxies.connection.loop import Loop, closed_error
from eventcloud.waiting import background_tasks, task_group
from eventcloud.wire.codec import Reply, Request
from eventcloud.wire.messages.cloud import Introduce
from eventcloud.wire.messages.subscribing import PushNotifications
from eventcloud.wire.security.faults import refusal
from eventcloud.wire.security.tls import certificate_of, revocations_of
from eventcloud.wire.transport.connection import Connection, Target, dial
from eventcloud.wire.transport.handshake import ConnectionLostError, Hello, MismatchError
from eventcloud.wire.transport.network import Environment

if TYPE_CHECKING:
    from eventcloud.proxies.byzantine.routing import ZoneRouter

DEFAULT_TIMEOUT_S = 30.0
_FIRST_CONTACT_S = 1.5
_NEXT_ADDRESS_AFTER_S = 0.25
_RETRY_AFTER_S = 0.1
_REMEMBERED_ADDRESSES = 64
_POLL_EVERY_S = 1.0

_Helper = TypeVar("_Helper")


class Entry(Protocol):
    """What takes a session's requests: an entry peer's connection, or a `ZoneRouter`."""

    async def call(self, request: Request[Reply]) -> Reply: ...


class Session:
    """Sends requests to a cloud. All the proxies of one connection share one session."""

    def __init__(
        self, addresses: list[str], timeout_s: float, loop: Loop, environment: Environment
    ) -> None:
        self.loop = loop
        self.environment = environment
        self.timeout_s = timeout_s
        self.limits = DEFAULT_LIMITS
        self.readers: dict[str, Callable[[PushNotifications], None]] = {}
        """Who is given the notifications that are pushed, by reader id."""
        self.spare_readers: list[str] = []
        """The ids of closed readers. They are used again, as peers remember each for a while."""
        self.closers: dict[Callable[[], Awaitable[None]], None] = {}
        """What the proxies still have to do, such as flushing, before the session may end."""
        self.cloud = ""
        """The cloud's id; empty until it has been reached."""
        self.closed = False
        self.failed_at = float("-inf")
        """When an attempt last found the cloud, or a zone, unavailable."""
        self._seeds = addresses
        self._learned: list[str] = []
        self._revocations = revocations_of(environment.network)
        self._connections: dict[str, Connection] = {}
        self._entry: Connection | None = None
        self._used: list[str] = []
        """The addresses of past entry peers, the latest last. They are tried after all others."""
        self._choosing = trio.Lock()
        self._shared: dict[object, Any] = {}
        self._router: ZoneRouter | None = None
        self._view: object = None
        if environment.credentials:
            from eventcloud.proxies.byzantine import routing

            self._router = routing.ZoneRouter(
                addresses, timeout_s, environment, lambda: loop.tasks, self._deliver
            )

    def refuse_if_byzantine(self, feature: str) -> None:
        """For a feature that would do something before its first request could be refused."""
        if self._router:
            raise refusal(feature)

    def shared(self, kind: "Callable[[Session], _Helper]") -> _Helper:
        """The one helper of this kind that all the session's proxies use."""
        if kind not in self._shared:
            self._shared[kind] = kind(self)
        return cast(_Helper, self._shared[kind])

    async def open(self, offline: bool = False) -> None:
        """Finds an entry peer. With `offline` it tries only briefly, and failing is no error."""
        if not offline:
            await self._retry(self.entry, min(self.timeout_s, _FIRST_CONTACT_S))
            return
        with trio.move_on_after(_FIRST_CONTACT_S), suppress(UnavailableError):
            await self.entry()

    @asynccontextmanager
    async def opened(self, offline: bool) -> AsyncIterator[None]:
        """Opens the session for a block, from trio or asyncio. An error of the block wins."""
        try:
            await self.loop.run(self.open, offline)
            try:
                yield
            except Exception:
                with suppress(Error):
                    await self.loop.run(self.close)
                raise
            await self.loop.run(self.close)
        finally:
            self.closed = True

    async def close(self) -> None:
        """Runs every closer, and raises the first error among them."""
        errors = []
        try:
            ran: set[object] = set()
            while closers := [each for each in self.closers if each not in ran]:  # one may add one
                ran.update(closers)
                for closer in closers:
                    try:
                        await closer()
                    except Error as error:
                        errors.append(error)
        finally:
            self.closed = True
        if errors:
            raise errors[0]

    async def call(self, request: Request[Reply]) -> Reply:
        """Sends a request, and again through other peers, until it succeeds or time runs out."""
        return (await self.call_with_connection(request))[1]

    async def call_once(self, request: Request[Reply]) -> Reply:
        """Sends a request without trying again."""
        return (await self._call_entry(request))[1]

    async def call_with_connection(self, request: Request[Reply]) -> tuple[Entry, Reply]:
        """As `call`, but also returns the connection, for a sequel that needs the same peer."""
        return await self._retry(lambda: self._call_entry(request), self.timeout_s)

    async def _call_entry(self, request: Request[Reply]) -> tuple[Entry, Reply]:
        entry = await self.entry()
        try:
            return entry, await entry.call(request)
        except UnavailableError:
            # The entry peer itself may be the one that is cut off.
            if self._entry is entry:
                self._entry = None
            raise

    async def _retry(self, attempt: Callable[[], Awaitable[Reply]], patience_s: float) -> Reply:
        deadline = None
        while True:
            try:
                return await attempt()
            except UnavailableError as error:
                self.failed_at = trio.current_time()
                deadline = deadline or self.failed_at + patience_s
                if trio.current_time() >= deadline:
                    raise UnavailableError(str(error)) from None
            await trio.sleep(_RETRY_AFTER_S)

    async def entry(self) -> Entry:
        """The connection to the entry peer, which is chosen now if there is none."""
        if self.closed:
            raise closed_error()
        if self._router:
            if (view := await self._router.view()) != self._view:
                self._view, self.cloud, self.limits = view, view.cloud, view.limits
            return self._router
        if self._entry and not self._entry.closed:
            return self._entry
        async with self._choosing:
            if not self._entry or self._entry.closed:
                self._entry = await self._choose_entry()
            return self._entry

    async def _choose_entry(self) -> Connection:
        """Connects to the first peer that answers. Attempts overlap, as most may fail."""
        rank = {address: place for place, address in enumerate(self._used, 1)}
        tried: set[str] = set()
        failures: dict[str, Error] = {}
        found: list[tuple[str, Connection]] = []

        async def attempt(address: str, over: trio.Event) -> None:
            try:
                found.append((address, await self._reach(address)))
                tasks.cancel_scope.cancel()
            except (UnavailableError, ProtocolError) as error:
                failures[address] = error
            over.set()

        while not found and (untried := self._untried(tried)):
            async with task_group() as tasks:
                while untried:
                    address, over = min(untried, key=lambda a: rank.get(a, 0)), trio.Event()
                    tried.add(address)
                    tasks.start_soon(attempt, address, over)
                    with trio.move_on_after(_NEXT_ADDRESS_AFTER_S):
                        await over.wait()
                    untried = self._untried(tried)
        if not found:
            self._check_own_certificate()
            causes = "; ".join(map(str, list(failures.values())[:3]))
            if not self.cloud and all(isinstance(e, MismatchError) for e in failures.values()):
                raise AuthenticationError(f"cannot connect to {causes}")
            raise ConnectionLostError(f"cannot reach the cloud ({causes})")
        address, connection = found[0]
        others = [each for each in self._used if each != address]
        self._used = [*others, address][-_REMEMBERED_ADDRESSES:]
        return connection

    async def poll_revocations(self) -> NoReturn:
        """Keeps asking peers at random for an introduction, and so for their revocations."""
        while True:
            with suppress(Error):
                await self._reach(self.environment.random.choice(self._untried(set())))
            self._check_own_certificate()
            await trio.sleep(_POLL_EVERY_S)

    def _check_own_certificate(self) -> None:
        if refusal := self._revocations.refusal(certificate_of(self.environment.network)):
            raise AuthenticationError(f"this side's {refusal}")

    def _untried(self, tried: set[str]) -> list[str]:
        return [address for address in (*self._seeds, *self._learned) if address not in tried]

    async def _reach(self, address: str) -> Connection:
        """Connects to one address, and learns what it knows. Raises if it cannot be the entry."""
        connection = self._connections.get(address)
        if connection is None or connection.closed:
            connection = await dial(self.environment.network, address, Hello("client"))
            self._connections = {a: c for a, c in self._connections.items() if not c.closed}
            self._connections[address] = connection
            self.loop.tasks.start_soon(connection.run, self)
        introduction = await connection.call(Introduce())
        # An address that we only heard of may have passed to a peer of some other cloud.
        is_ours = self.cloud in ("", introduction.cloud)
        if is_ours:
            known = [*(peer.address for peer in introduction.peers), *self._learned]
            self._learned = list(dict.fromkeys(known))[:_REMEMBERED_ADDRESSES]
        if is_ours and connection.remote.role == "peer":
            self.cloud, self.limits = introduction.cloud, introduction.limits
            self._revocations.learn(introduction.revoked)
            return connection
        connection.close()
        if introduction.cloud and not is_ours:
            raise UnavailableError(f"{address}: it now belongs to another cloud")
        cause = "none of its peers answers" if introduction.peers else "it knows no peer"
        raise UnavailableError(f"{address}: a tracker, and {cause}")

    async def answer(self, _: Connection, request: Request[Any], __: Target | None) -> object:
        raise ProtocolError("a client answers no requests")

    def hear(self, _: Connection, message: Request[Any]) -> None:
        if isinstance(message, PushNotifications):
            self._deliver(message)

    def _deliver(self, push: PushNotifications) -> None:
        if push.reader in self.readers:
            self.readers[push.reader](push)


@asynccontextmanager
async def open_session(
    address: str | None,
    timeout_s: float = DEFAULT_TIMEOUT_S,
    environment: Environment | None = None,
    *,
    keys: KeysPath | None = None,
    token: str | None = None,
    offline: bool = False,
) -> AsyncIterator[Session]:
    """A session on the caller's own trio loop.

    It has the token's rights and no others. Only with None, not with an empty token, does it show
    the peer certificate among the keys.
    """
    addresses = find_addresses(address)
    environment = secured(environment or Environment(), keys, token)
    async with background_tasks() as tasks:
        session = Session(addresses, timeout_s, Loop(tasks), environment)
        async with session.opened(offline):
            yield session


async def follow_revocations(address: str | None, environment: Environment) -> None:
    """Keeps a long-lived client's environment informed of revoked certificates.

    A session hears of them only as it connects, and a stolen peer would not tell. This raises once
    the environment's own certificate is revoked.
    """
    async with background_tasks() as tasks:
        await Session(find_addresses(address), 0, Loop(tasks), environment).poll_revocations()
