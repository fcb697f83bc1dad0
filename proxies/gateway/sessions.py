"""The gateway's sessions with the cloud: one for each token, shared by all who show it.

The gateway judges no token. It passes each on, and the peers allow or refuse. A session that has
lost the cloud, or whose token went bad, is retired: its users keep it, and the next get a new one.
"""

import base64
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field

import trio
from starlette.requests import HTTPConnection

from eventcloud.errors import AuthenticationError, Error, UnavailableError
from eventcloud.proxies.connection.session import Session, open_session
from eventcloud.proxies.gateway.config import GatewayConfig
from eventcloud.proxies.gateway.http.exchange import log
from eventcloud.proxies.gateway.http.responses import Refusal
from eventcloud.proxies.store import Store
from eventcloud.wire.messages.cloud import Introduce
from eventcloud.wire.transport.network import Environment

MAX_SESSIONS = 256
_LANES = 8
_LANE_USERS = 48
"""A peer allows a connection 64 unfinished queries, so a busy token gets further sessions."""
_LIMITS_FRESH_S = 1.0


@dataclass(eq=False)
class _Shared:
    token: str | None
    lane: int
    users: int = 0
    session: Session | None = None
    failure: Error = field(default_factory=lambda: UnavailableError("the session has ended"))
    opened: trio.Event = field(default_factory=trio.Event)
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    limits_read_at: float = field(default_factory=trio.current_time)
    idle_stores: list[Store] = field(default_factory=list)


class Gateway:
    """What every route shares."""

    def __init__(
        self, config: GatewayConfig, tasks: trio.Nursery, environment: Environment | None = None
    ) -> None:
        self.config = config
        self.tasks = tasks
        self._open: dict[tuple[str | None, int], _Shared] = {}
        """By token and lane, the least recently used first. None stands for the gateway itself."""
        self._retired: set[_Shared] = set()
        self._environment = environment
        """Every session shares what this knows of revoked certificates."""

    @asynccontextmanager
    async def session(
        self, connection: HTTPConnection | None, *, token: str | None = None
    ) -> AsyncIterator[Session]:
        """A session with the rights of the caller's token, or of `token`."""
        async with self._borrow(self._token(connection, token)) as (session, _):
            yield session

    @asynccontextmanager
    async def own_session(self) -> AsyncIterator[Session]:
        """Unrestricted, so never for what a caller asks."""
        async with self._borrow(None) as (session, _):
            yield session

    @asynccontextmanager
    async def store(self, connection: HTTPConnection) -> AsyncIterator[Store]:
        """A store for one request alone, so that a refused write fails nobody else's."""
        token = self._token(connection, None)
        async with self._borrow(token, self._free_partition(token)) as (session, idle):
            store = idle.pop() if idle else Store(session)
            try:
                yield store
            finally:
                idle.append(store)

    def _free_partition(self, token: str) -> int:
        for lane in range(1, _LANES + 1):  # lane 0 is for all but stores
            if (token, lane) not in self._open or self._open[token, lane].users < _LANE_USERS:
                return lane
        raise Refusal(503, f"{_LANES * _LANE_USERS} queries and writes are under way already")

    def _token(self, connection: HTTPConnection | None, token: str | None) -> str:
        if self.config.keys is None:
            return ""
        return token if token is not None else token_of(connection) if connection else ""

    @asynccontextmanager
    async def _borrow(
        self, token: str | None, lane: int = 0
    ) -> AsyncIterator[tuple[Session, list[Store]]]:
        shared = self._open.pop((token, lane), None) or self._start(token, lane)
        self._open[token, lane] = shared
        shared.users += 1
        try:
            await shared.opened.wait()
            if (session := shared.session) is None:
                raise type(shared.failure)(str(shared.failure))
            if trio.current_time() > shared.limits_read_at + _LIMITS_FRESH_S:
                shared.limits_read_at = trio.current_time()
                session.limits = (await session.call(Introduce())).limits
            yield session, shared.idle_stores
        except (UnavailableError, AuthenticationError):
            self._retire(shared)
            raise
        finally:
            shared.users -= 1
            self._close_if_over(shared)

    def _start(self, token: str | None, lane: int) -> _Shared:
        if token is not None and len(self._open) + len(self._retired) >= MAX_SESSIONS:
            idle = next((each for each in self._open.values() if not each.users), None)
            if idle is None:
                raise UnavailableError(f"all {MAX_SESSIONS} sessions of this gateway are in use")
            self._retire(idle)
        shared = _Shared(token, lane)
        self.tasks.start_soon(self._hold, shared)
        return shared

    async def _hold(self, shared: _Shared) -> None:
        try:
            with shared.scope:
                async with self._connect(shared.token) as shared.session:
                    shared.opened.set()
                    await trio.sleep_forever()
        except Error as error:
            shared.failure = error
        except Exception:  # one session's trouble must not end the gateway
            log.exception("a session failed unexpectedly")
        finally:
            shared.session = None
            shared.opened.set()
            self._retire(shared)

    def _connect(self, token: str | None) -> AbstractAsyncContextManager[Session]:
        config = self.config
        return open_session(
            config.cloud, config.timeout_s, self._environment, keys=config.keys, token=token
        )

    def _retire(self, shared: _Shared) -> None:
        if self._open.get((shared.token, shared.lane)) is shared:
            self._retired.add(self._open.pop((shared.token, shared.lane)))
            self._close_if_over(shared)

    def _close_if_over(self, shared: _Shared) -> None:
        if shared in self._retired and not shared.users:
            self._retired.remove(shared)
            shared.scope.cancel()


def gateway_of(connection: HTTPConnection) -> Gateway:
    gateway: Gateway = connection.app.state.gateway
    return gateway


def token_of(connection: HTTPConnection) -> str:
    """A Bearer token, or Basic's password, for clients that know nothing else. Empty if none."""
    scheme, _, credentials = connection.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        try:
            return base64.b64decode(credentials).decode().partition(":")[2]
        except ValueError:
            raise AuthenticationError("the Basic credentials are not base64 of UTF-8") from None
    return credentials.strip() if scheme.lower() == "bearer" else ""
