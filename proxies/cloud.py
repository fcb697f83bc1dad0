"""A connection to a cloud, blocking or asynchronous, and the proxies that it gives."""

import atexit
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Self

import sniffio

from eventcloud.errors import Error
from eventcloud.proxies.admin import operations
from eventcloud.proxies.connection.arguments import check_path, check_seconds, check_type
from eventcloud.proxies.connection.inputs import TermLike, term_of
from eventcloud.proxies.connection.locating import KeysPath, find_addresses, find_credentials
from eventcloud.proxies.connection.loop import start_loop_thread
from eventcloud.proxies.connection.session import DEFAULT_TIMEOUT_S, Session, open_session
from eventcloud.proxies.publish import AsyncPublishProxy, PublishProxy
from eventcloud.proxies.putget import AsyncPutGetProxy, PutGetProxy, RdflibQuad
from eventcloud.proxies.spaces import handles
from eventcloud.proxies.spaces.awaited import AsyncSpace
from eventcloud.proxies.spaces.blocking import Space
from eventcloud.proxies.spaces.core import Spaces
from eventcloud.proxies.spaces.handles import Advertisement
from eventcloud.proxies.subscribe import AsyncSubscribeProxy, Spawn, SubscribeProxy
from eventcloud.rdf.terms import DEFAULT_GRAPH
from eventcloud.wire.transport.network import Environment

if TYPE_CHECKING:
    from eventcloud.proxies.contexts.declaration import Declared
    from eventcloud.proxies.offline.folder import FolderPath
    from eventcloud.proxies.offline.mirror import AsyncMirror, Mirror
    from eventcloud.proxies.signing.keys import Key, Keys


class Cloud:
    """A blocking connection. Any thread may use it, and the proxies that it gives."""

    def __init__(
        self,
        address: str | None,
        timeout_s: float,
        environment: Environment | None = None,
        offline: bool = False,
    ) -> None:
        addresses = find_addresses(address)
        self.address = ",".join(addresses)
        self._loop = start_loop_thread()
        self._session = Session(addresses, timeout_s, self._loop, environment or Environment())
        self._putget = PutGetProxy(self._session)
        self._spaces = Spaces(self._session)
        self._space_subscriber = cache(self.subscriber)
        try:
            self._loop.block(partial(self._session.open, offline))
        except BaseException:
            self._loop.stop()
            raise
        atexit.register(self.close)  # so that what was published is not lost for want of a flush

    def putget(self) -> PutGetProxy:
        return self._putget

    def publisher(
        self,
        source: str | None = None,
        *,
        context: "Declared | None" = None,
        spool: "FolderPath | None" = None,
        spool_bytes: int | None = None,
        signing_key: "Key | None" = None,
    ) -> PublishProxy:
        """With a `spool` folder, it keeps accepting events while the cloud is unreachable."""
        return PublishProxy(self._session, source, context, spool, spool_bytes, signing_key)

    def mirror(
        self, folder: "FolderPath", space: TermLike = None, *, sync_every: float | None = 1.0
    ) -> "Mirror":
        """A local copy of a space, whose IRI is needed only the first time."""
        from eventcloud.proxies.offline.mirror import Mirror

        return Mirror(self._session, folder, space, sync_every)

    def subscriber(self) -> SubscribeProxy:
        return SubscribeProxy(self._session)

    def space(self, iri: TermLike, *, writer: str | None = None) -> Space:
        """The triple space in the graph `iri`. What it writes has `writer` as source."""
        return Space(self._spaces.written_by(writer), iri, self._space_subscriber)

    def spaces(self) -> list[str]:
        """The IRIs of all spaces."""
        return self._loop.block(partial(handles.names, self._spaces))

    def advertisements(self) -> list[Advertisement]:
        """Who offers what, in all spaces."""
        return self._loop.block(partial(handles.advertisements, self._spaces))

    def status(self) -> dict[str, Any]:
        """What `eventcloud status --json` prints."""
        return self._loop.block(partial(operations.status, self._session))

    def subscriptions(self) -> list[dict[str, Any]]:
        """What `eventcloud subscriptions --json` prints."""
        return self._loop.block(partial(operations.subscriptions, self._session))

    def settings(self, **changes: Any) -> dict[str, Any]:
        """Changes the cloud's settings, if any are given, and returns them all."""
        return self._loop.block(partial(operations.settings, self._session, changes))

    def context(self, context: "Declared | None" = None) -> dict[str, Any]:
        """Sets the cloud's common context, if one is given, and returns it."""
        return self._loop.block(partial(_common_context, self._session, context))

    def verify(
        self, source: str, trust: "Keys | None" = None, *, head: str | None = None, after: int = 0
    ) -> dict[str, Any]:
        """Checks a signed source's history, and gives what `eventcloud verify --json` prints."""
        return self._loop.block(partial(_verify, self._session, source, trust, head, after))

    def original(self, graph: TermLike) -> list[RdflibQuad]:
        """An event as it was before its publisher's context converted it."""
        return self._loop.block(partial(_original, self._session, graph))

    def close(self) -> None:
        """Flushes the publishers and closes the subscribers that are still open."""
        atexit.unregister(self.close)
        try:
            if not self._session.closed:
                self._loop.block(self._session.close)
        finally:
            self._session.closed = True
            self._loop.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        with suppress(*([Error] if error else [])):
            self.close()


class AsyncCloud:
    """`Cloud`, to be awaited."""

    def __init__(self, session: Session, spawn: Spawn) -> None:
        self._session = session
        self._run = session.loop.run
        self._spawn = spawn
        self._putget = AsyncPutGetProxy(session)
        self._spaces = Spaces(session)
        self._space_subscriber = cache(self.subscriber)

    def putget(self) -> AsyncPutGetProxy:
        return self._putget

    def publisher(
        self,
        source: str | None = None,
        *,
        context: "Declared | None" = None,
        spool: "FolderPath | None" = None,
        spool_bytes: int | None = None,
        signing_key: "Key | None" = None,
    ) -> AsyncPublishProxy:
        return AsyncPublishProxy(self._session, source, context, spool, spool_bytes, signing_key)

    def mirror(
        self, folder: "FolderPath", space: TermLike = None, *, sync_every: float | None = 1.0
    ) -> "AsyncMirror":
        from eventcloud.proxies.offline.mirror import AsyncMirror

        return AsyncMirror(self._session, folder, space, sync_every)

    def subscriber(self) -> AsyncSubscribeProxy:
        return AsyncSubscribeProxy(self._session, self._spawn)

    def space(self, iri: TermLike, *, writer: str | None = None) -> AsyncSpace:
        return AsyncSpace(self._spaces.written_by(writer), iri, self._space_subscriber)

    async def spaces(self) -> list[str]:
        return await self._run(partial(handles.names, self._spaces))

    async def advertisements(self) -> list[Advertisement]:
        return await self._run(partial(handles.advertisements, self._spaces))

    async def status(self) -> dict[str, Any]:
        return await self._run(partial(operations.status, self._session))

    async def subscriptions(self) -> list[dict[str, Any]]:
        return await self._run(partial(operations.subscriptions, self._session))

    async def settings(self, **changes: Any) -> dict[str, Any]:
        return await self._run(partial(operations.settings, self._session, changes))

    async def context(self, context: "Declared | None" = None) -> dict[str, Any]:
        return await self._run(partial(_common_context, self._session, context))

    async def verify(
        self, source: str, trust: "Keys | None" = None, *, head: str | None = None, after: int = 0
    ) -> dict[str, Any]:
        return await self._run(partial(_verify, self._session, source, trust, head, after))

    async def original(self, graph: TermLike) -> list[RdflibQuad]:
        return await self._run(partial(_original, self._session, graph))


async def _common_context(session: Session, context: "Declared | None") -> dict[str, Any]:
    from eventcloud.proxies.contexts import common_context

    return await common_context(session, context)


async def _verify(
    session: Session, source: str, trust: "Keys | None", head: str | None, after: int
) -> dict[str, Any]:
    from eventcloud.proxies.signing.history import verify

    return await verify(session, source, trust, head, after)


async def _original(session: Session, graph: TermLike) -> list[RdflibQuad]:
    from eventcloud.proxies.contexts import original
    from eventcloud.rdf.interop import to_rdflib as node

    quads = await original(session, term_of(graph, "graph") or DEFAULT_GRAPH)
    return [(node(s), node(p), node(o), node(g)) for s, p, o, g in quads]


def _check_connection(address: object, timeout: float, keys: object, token: object) -> None:
    check_type("address", address, str | None, 'a string such as "127.0.0.1:7600"')
    check_seconds("timeout", timeout)
    check_path("keys", keys)
    check_type("token", token, str | None, "a string")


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
    _check_connection(address, timeout, keys, token)
    return Cloud(address, timeout, find_credentials(keys, token, address), offline)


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
    _check_connection(address, timeout, keys, token)
    environment = find_credentials(keys, token, address)
    if sniffio.current_async_library() == "trio":
        async with open_session(address, timeout, environment, offline=offline) as session:
            yield AsyncCloud(session, session.loop.tasks.start_soon)
        return
    import asyncio

    addresses, loop = find_addresses(address), start_loop_thread()
    session = Session(addresses, timeout, loop, environment)
    tasks: list[asyncio.Future[None]] = []
    try:
        await loop.run(partial(session.open, offline))
        try:
            yield AsyncCloud(session, lambda work: tasks.append(asyncio.ensure_future(work())))
        except Exception:
            with suppress(Error):
                await loop.run(session.close)
            raise
        await loop.run(session.close)
    finally:
        session.closed = True
        for task in tasks:
            task.cancel()
        loop.stop()
