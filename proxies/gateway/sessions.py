"""The gateway's pool of sessions with the cloud, shared by all requests with the same token.

The gateway checks no token itself. It passes each on, and the peers allow or refuse. A session that
has lost the cloud, or whose token went bad, is retired: its users keep it, and the next get a new
one.
"""

import base64
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field

import trio
from starlette.requests import HTTPConnection, Request
from starlette.responses import Response

from eventcloud.errors import AuthenticationError, Error, UnavailableError
from eventcloud.proxies.connection.session import Session, open_session
from eventcloud.proxies.gateway.config import GatewayConfig
from eventcloud.proxies.gateway.http.responses import Refusal, log
from eventcloud.proxies.store import Store
from eventcloud.wire.messages.cloud import Introduce
from eventcloud.wire.transport.network import Environment

MAX_SESSIONS = 256
_STORE_SESSIONS = 8
_USERS_PER_SESSION = 48
"""A peer allows a connection 64 unfinished queries, so a busy token gets further sessions."""
_LIMITS_FRESH_S = 1.0


@dataclass(eq=False)
class _PooledSession:
    """One session of the pool, with the number of requests that are using it."""

    token: str | None
    slot: int
    users: int = 0
    session: Session | None = None
    failure: Error = field(default_factory=lambda: UnavailableError("the session has ended"))
    opened: trio.Event = field(default_factory=trio.Event)
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    limits_read_at: float = field(default_factory=trio.current_time)
    store: Store | None = None


class Gateway:
    """What every route shares: the configuration, a nursery, and the pool of sessions."""

    def __init__(
        self, config: GatewayConfig, tasks: trio.Nursery, environment: Environment | None = None
    ) -> None:
        self.config = config
        self.tasks = tasks
        self._open: dict[tuple[str | None, int], _PooledSession] = {}
        """By token and slot, the least recently used first. The token None is the gateway's own."""
        self._retired: set[_PooledSession] = set()
        self._environment = environment
        """Every session shares what this knows of revoked certificates."""

    def session(
        self, connection: HTTPConnection, *, token: str | None = None
    ) -> AbstractAsyncContextManager[Session]:
        """A session with the rights of the caller's token, or of `token`."""
        return self._borrow(self._pooled(self._token(connection, token)))

    def own_session(self) -> AbstractAsyncContextManager[Session]:
        """A session with the gateway's own unrestricted rights.

        Never use it for what a caller asks.
        """
        return self._borrow(self._pooled(None))

    @asynccontextmanager
    async def store(self, connection: HTTPConnection) -> AsyncIterator[Store]:
        """A store with the rights of the caller's token. Its users' puts travel together."""
        token = self._token(connection, None)
        pooled = self._pooled(token, self._free_slot(token))
        async with self._borrow(pooled) as session:
            pooled.store = pooled.store or Store(session)
            yield pooled.store

    def _free_slot(self, token: str) -> int:
        """The first of a token's sessions for stores that has room for another request."""
        for slot in range(1, _STORE_SESSIONS + 1):  # slot 0 is for all but stores
            pooled = self._open.get((token, slot))
            if pooled is None or pooled.users < _USERS_PER_SESSION:
                return slot
        most = _STORE_SESSIONS * _USERS_PER_SESSION
        raise Refusal(503, f"{most} queries and writes are under way already")

    def _token(self, connection: HTTPConnection, token: str | None) -> str:
        if self.config.keys is None:
            return ""
        return token_of(connection) if token is None else token

    def _pooled(self, token: str | None, slot: int = 0) -> _PooledSession:
        """Finds or starts a session, and marks it as the most recently used."""
        pooled = self._open.pop((token, slot), None) or self._start(token, slot)
        self._open[token, slot] = pooled
        return pooled

    @asynccontextmanager
    async def _borrow(self, pooled: _PooledSession) -> AsyncIterator[Session]:
        pooled.users += 1
        try:
            await pooled.opened.wait()
            if (session := pooled.session) is None:
                raise type(pooled.failure)(str(pooled.failure))
            if trio.current_time() > pooled.limits_read_at + _LIMITS_FRESH_S:
                pooled.limits_read_at = trio.current_time()
                session.limits = (await session.call(Introduce())).limits
            yield session
        except (UnavailableError, AuthenticationError):
            self._retire(pooled)
            raise
        finally:
            pooled.users -= 1
            self._close_if_over(pooled)

    def _start(self, token: str | None, slot: int) -> _PooledSession:
        if token is not None and len(self._open) + len(self._retired) >= MAX_SESSIONS:
            idle = next((each for each in self._open.values() if not each.users), None)
            if idle is None:
                raise UnavailableError(f"all {MAX_SESSIONS} sessions of this gateway are in use")
            self._retire(idle)
        pooled = _PooledSession(token, slot)
        self.tasks.start_soon(self._hold, pooled)
        return pooled

    async def _hold(self, pooled: _PooledSession) -> None:
        """Opens a pooled session, and keeps it open until it is retired and unused."""
        config, token = self.config, pooled.token
        try:
            with pooled.scope:
                async with open_session(
                    config.cloud, config.timeout_s, self._environment, keys=config.keys, token=token
                ) as pooled.session:
                    pooled.opened.set()
                    await trio.sleep_forever()
        except Error as error:
            pooled.failure = error
        except Exception:  # one session's trouble must not end the gateway
            log.exception("a session failed unexpectedly")
        finally:
            pooled.session = None
            pooled.opened.set()
            self._retire(pooled)

    def _retire(self, pooled: _PooledSession) -> None:
        if self._open.get((pooled.token, pooled.slot)) is pooled:
            self._retired.add(self._open.pop((pooled.token, pooled.slot)))
            self._close_if_over(pooled)

    def _close_if_over(self, pooled: _PooledSession) -> None:
        if pooled in self._retired and not pooled.users:
            self._retired.remove(pooled)
            pooled.scope.cancel()


def gateway_of(connection: HTTPConnection) -> Gateway:
    gateway: Gateway = connection.app.state.gateway
    return gateway


def with_session(
    answer: Callable[[Request, Session], Awaitable[Response]],
) -> Callable[[Request], Awaitable[Response]]:
    """Makes an endpoint of a function that needs a session with the caller's rights."""

    async def endpoint(request: Request) -> Response:
        async with gateway_of(request).session(request) as session:
            return await answer(request, session)

    return endpoint


def token_of(connection: HTTPConnection) -> str:
    """A Bearer token, or Basic's password, for clients that know nothing else. Empty if none."""
    scheme, _, credentials = connection.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        try:
            return base64.b64decode(credentials).decode().partition(":")[2]
        except ValueError:
            raise AuthenticationError("the Basic credentials are not base64 of UTF-8") from None
    return credentials.strip() if scheme.lower() == "bearer" else ""
