"""A program's connection to a cloud: `connect` for blocking code, `open_cloud` for async code.

The connection gives out the three proxies, triple spaces and mirrors, which all share its session.
"""

import atexit
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING, Generic, TypeVar, cast

import sniffio

from eventcloud.errors import Error
from eventcloud.proxies.admin.api import CloudOperations
from eventcloud.proxies.connection import styles
from eventcloud.proxies.connection.arguments import check_path, check_seconds, check_type
from eventcloud.proxies.connection.inputs import TermLike
from eventcloud.proxies.connection.locating import (
    KeysPath,
    find_addresses,
    find_credentials,
    find_keys,
)
from eventcloud.proxies.connection.loop import start_loop_thread
from eventcloud.proxies.connection.session import DEFAULT_TIMEOUT_S, Session, open_session
from eventcloud.proxies.connection.styles import Spawn, operation
from eventcloud.proxies.publish import AsyncPublishProxy, PublishProxy
from eventcloud.proxies.putget import AsyncPutGetProxy, PutGetProxy
from eventcloud.proxies.spaces.api import (
    Advertisement,
    AsyncSpace,
    MirrorT,
    Space,
    SpaceT,
    advertisements,
)
from eventcloud.proxies.spaces.core import Spaces
from eventcloud.proxies.subscribe import AsyncSubscribeProxy, SubscribeProxy
from eventcloud.wire.transport.network import Environment

if TYPE_CHECKING:
    from eventcloud.proxies.contexts.declaration import Declared
    from eventcloud.proxies.offline.folder import FolderPath
    from eventcloud.proxies.offline.mirror import AsyncMirror, Mirror  # noqa: F401
    from eventcloud.proxies.signing.keys import Key

PutGetT = TypeVar("PutGetT")
PublisherT = TypeVar("PublisherT")
SubscriberT = TypeVar("SubscriberT")


class CloudBase(CloudOperations, Generic[PutGetT, PublisherT, SubscriberT, SpaceT, MirrorT]):
    """The one definition of `Cloud` and `AsyncCloud`."""

    def __init__(self, session: Session, spawn: Spawn, keys: KeysPath | None) -> None:
        super().__init__(session, keys)
        self._spawn = spawn
        self._putget: PutGetT = self._in_style(PutGetProxy, AsyncPutGetProxy)(session)
        self._spaces = Spaces(session)
        self._space_subscriber = cache(self.subscriber)

    def putget(self) -> PutGetT:
        """The PutGet proxy, which stores, finds, deletes and queries RDF."""
        return self._putget

    def publisher(
        self,
        source: str | None = None,
        *,
        context: "Declared | None" = None,
        spool: "FolderPath | None" = None,
        spool_bytes: int | None = None,
        signing_key: "Key | None" = None,
    ) -> PublisherT:
        """A new Publish proxy, which sends the events of one source in order.

        With a `context`, it converts its units and terms to the cloud's common ones. That has
        nothing to do with JSON-LD, whose contexts are given to `publish` as `contexts`.

        With a `spool` folder, it keeps accepting events while the cloud is unreachable. With a
        `signing_key`, it signs them.
        """
        new = self._in_style(PublishProxy, AsyncPublishProxy)
        return cast(
            PublisherT, new(self._session, source, context, spool, spool_bytes, signing_key)
        )

    def subscriber(self) -> SubscriberT:
        """A new Subscribe proxy, which holds any number of subscriptions."""
        new = self._in_style(SubscribeProxy, AsyncSubscribeProxy)
        return cast(SubscriberT, new(self._session, self._spawn))

    def space(self, iri: TermLike, *, writer: str | None = None) -> SpaceT:
        """The triple space in the graph `iri`. What it writes has `writer` as source."""
        new = self._in_style(Space, AsyncSpace)
        return cast(SpaceT, new(self._spaces.written_by(writer), iri, self._space_subscriber))

    def mirror(
        self, folder: "FolderPath", space: TermLike = None, *, sync_every: float | None = 1.0
    ) -> MirrorT:
        """A local copy of a space, whose IRI is needed only the first time."""
        from eventcloud.proxies.offline.mirror import AsyncMirror, Mirror

        new = self._in_style(Mirror, AsyncMirror)
        return cast(MirrorT, new(self._session, folder, space, sync_every))

    @operation
    async def spaces(self) -> list[str]:
        """The IRIs of all spaces."""
        return [space[1:-1] for space in await self._run(self._spaces.names)]

    @operation
    async def advertisements(self) -> list[Advertisement]:
        """Who offers what, in all spaces."""
        return await self._run(advertisements, self._spaces)


class Cloud(
    CloudBase[PutGetProxy, PublishProxy, SubscribeProxy, Space, "Mirror"], styles.BlockingContext
):
    """A blocking connection. Any thread may use it, and the proxies that it gives."""

    def __init__(
        self,
        address: str | None,
        timeout_s: float,
        environment: Environment,
        keys: KeysPath | None,
        offline: bool = False,
    ) -> None:
        addresses = find_addresses(address)
        self.address = ",".join(addresses)
        self._loop = start_loop_thread()
        super().__init__(
            Session(addresses, timeout_s, self._loop, environment), styles.spawn_thread, keys
        )
        try:
            self._loop.block(self._session.open, offline)
        except BaseException:
            self._loop.stop()
            raise
        atexit.register(self.close)  # so that what was published is not lost for want of a flush

    def close(self) -> None:
        """Flushes the publishers and closes the subscribers that are still open."""
        atexit.unregister(self.close)
        try:
            if not self._session.closed:
                self._loop.block(self._session.close)
        finally:
            self._session.closed = True
            self._loop.stop()

    async def _leave(self, error: BaseException | None) -> None:
        with suppress(*([Error] if error else [])):
            self.close()


class AsyncCloud(
    CloudBase[AsyncPutGetProxy, AsyncPublishProxy, AsyncSubscribeProxy, AsyncSpace, "AsyncMirror"],
    styles.Async,
):
    """`Cloud`, for trio and asyncio. It is closed when its `open_cloud` block ends."""


def _credentials(
    address: str | None, timeout: float, keys: KeysPath | None, token: str | None
) -> tuple[Environment, KeysPath | None]:
    """Checks the arguments of connecting. Returns the environment to use, and the keys' path."""
    check_type("address", address, str | None, 'a string such as "127.0.0.1:7600"')
    check_seconds("timeout", timeout)
    check_path("keys", keys)
    check_type("token", token, str | None, "a string")
    return find_credentials(keys, token, address), find_keys(keys, address)


def connect(
    address: str | None = None,
    *,
    timeout: float = DEFAULT_TIMEOUT_S,
    keys: KeysPath | None = None,
    token: str | None = None,
    offline: bool = False,
) -> Cloud:
    """Connects to `address`, else to $EVENTCLOUD, else to 127.0.0.1:7600.

    An address is the HOST:PORT of a tracker or a peer; several may be joined by commas. A call
    keeps trying for `timeout` seconds while the cloud, or a zone that it needs, is unavailable.

    A cloud with keys needs `keys`, its CA's certificate or a folder that holds it, and a `token`.
    They default to $EVENTCLOUD_KEYS and $EVENTCLOUD_TOKEN.

    A name from the config file stands for an address, with its keys and its token.

    With `offline`, a cloud that cannot be reached yet is no error: spools and mirrors work at once.
    """
    return Cloud(address, timeout, *_credentials(address, timeout, keys, token), offline)


@asynccontextmanager
async def open_cloud(
    address: str | None = None,
    *,
    timeout: float = DEFAULT_TIMEOUT_S,
    keys: KeysPath | None = None,
    token: str | None = None,
    offline: bool = False,
) -> AsyncIterator[AsyncCloud]:
    """As `connect`, for `async with`, under trio or asyncio."""
    environment, keys = _credentials(address, timeout, keys, token)
    if sniffio.current_async_library() == "trio":
        async with open_session(address, timeout, environment, offline=offline) as session:
            yield AsyncCloud(session, session.loop.tasks.start_soon, keys)
        return
    import asyncio

    addresses, loop = find_addresses(address), start_loop_thread()
    session = Session(addresses, timeout, loop, environment)
    tasks: list[asyncio.Future[None]] = []
    try:
        async with session.opened(offline):
            yield AsyncCloud(
                session, lambda work: tasks.append(asyncio.ensure_future(work())), keys
            )
    finally:
        for task in tasks:
            task.cancel()
        loop.stop()
