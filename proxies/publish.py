"""The Publish proxy: one source's events, in order."""

import logging
from contextlib import nullcontext, suppress
from functools import partial
from numbers import Real
from os import PathLike
from typing import TYPE_CHECKING, Self
from uuid import UUID

import trio

from eventcloud.errors import Error, InputError
from eventcloud.proxies.connection.arguments import (
    check_path,
    check_reading,
    check_timeout,
    check_type,
)
from eventcloud.proxies.connection.face import AsyncFace
from eventcloud.proxies.connection.inputs import (
    Contexts,
    Data,
    TermLike,
    in_graph,
    reader_of,
    term_of,
)
from eventcloud.proxies.connection.loop import Loop
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.publishing.source import Publication, Source
from eventcloud.rdf.reading import parse_text
from eventcloud.rdf.terms import DEFAULT_GRAPH, iri

if TYPE_CHECKING:
    from eventcloud.proxies.contexts import Converter
    from eventcloud.proxies.contexts.declaration import Declared
    from eventcloud.proxies.offline.folder import FolderPath
    from eventcloud.proxies.offline.spooled import SpooledSource
    from eventcloud.proxies.signing.keys import Key

log = logging.getLogger(__name__)

_CHECKPOINT_EVERY = 64
_LONG_TEXT = 256 * 1024


class _Receipt:
    __slots__ = ("_loop", "_source", "sequence")

    def __init__(self, loop: Loop, source: "Source | SpooledSource", sequence: int) -> None:
        self._loop = loop
        self._source = source
        self.sequence = sequence

    @property
    def durable(self) -> bool:
        """Whether a majority of replicas has the publication on disk."""
        return self._source.durable >= self.sequence

    async def _wait(self, timeout: float | None) -> None:
        with trio.move_on_after(float("inf") if timeout is None else max(0, timeout)):
            await self._source.wait_until_durable(self.sequence)
            return
        raise TimeoutError(f"publication {self.sequence} was not acknowledged in time")


class Receipt(_Receipt):
    def wait(self, timeout: float | None = None) -> None:
        """Returns once the publication is durable."""
        check_timeout(timeout)
        if not self.durable:
            self._loop.block(partial(self._wait, timeout))


class AsyncReceipt(_Receipt):
    async def wait(self, timeout: float | None = None) -> None:
        check_timeout(timeout)
        await self._loop.run(partial(self._wait, timeout))


async def converter_for(
    session: Session, source: "Source | SpooledSource", context: "Declared"
) -> "Converter":
    from eventcloud.proxies.contexts import compile_for_publisher

    if isinstance(source, Source):
        return await compile_for_publisher(session, context)
    return await source.converter(context)


async def finish(source: "Source | SpooledSource") -> None:
    if isinstance(source, Source):
        await source.flush()
        await source.announce_end()
    else:
        await source.finish()


class _Publisher:
    def __init__(
        self,
        session: Session,
        source: str | None,
        context: "Declared | None" = None,
        spool: "FolderPath | None" = None,
        spool_bytes: int | None = None,
        signing_key: "Key | None" = None,
    ) -> None:
        check_path("spool", spool)
        check_type("spool_bytes", spool_bytes, Real | None, "a number of bytes")
        self._context = context
        self._convert: Converter | None = None
        self._session = session
        self._loop = session.loop
        self._source: Source | SpooledSource
        if spool is not None and signing_key is not None:
            raise InputError("a spool cannot be combined with a signing key")
        if spool is not None:
            from eventcloud.proxies.offline.spooled import open_spooled

            self._source = open_spooled(session, spool, source, spool_bytes)
        elif spool_bytes is not None:
            raise InputError("spool_bytes needs a spool")
        else:
            self._source = Source(session, source, signing_key)
        session.closers[self._close] = None

    @property
    def source(self) -> str:
        return self._source.name

    @property
    def sequence(self) -> int:
        """The number of the source's last publication, by this publisher or an earlier one."""
        return self._source.sequence

    @property
    def backlog(self) -> int:
        """How many publications the cloud has yet to acknowledge."""
        return self._source.sequence - self._source.durable

    @property
    def head(self) -> str | None:
        """If it signs, the last acknowledged link of its chain, to give to `verify` later."""
        signer = self._source.signer if isinstance(self._source, Source) else None
        return signer.latest.head if signer and signer.latest else None

    def _publication(
        self,
        data: Data,
        format: str | None,
        graph: TermLike,
        base: str | None,
        contexts: Contexts | None,
        encode_iris: bool,
    ) -> Publication:
        check_reading(format, base, contexts, encode_iris)
        limits, target = self._session.limits, term_of(graph, "graph")
        if isinstance(data, str | bytes) and not contexts and not encode_iris:
            quads = parse_text(data, format, base, limits)
        else:
            quads = list(reader_of(data, format, target, base, contexts, encode_iris, limits)())
        if not quads:
            raise InputError("there is nothing to publish: the event has no quads")
        if any(quad[3] == DEFAULT_GRAPH for quad in quads):
            quads = list(in_graph(quads, self._fresh_graph() if target is None else target))
        return Publication.of(self._convert(quads) if self._convert else quads, [], limits)

    async def _open(self) -> None:
        try:
            if self._context is not None and not self._convert:  # a bad one takes nothing over
                self._convert = await converter_for(self._session, self._source, self._context)
            await self._source.open()
        except Error:
            if not isinstance(self._source, Source):  # its folder must not stay locked
                await self._close(flush=False)
            raise

    async def _sync(self) -> None:
        if isinstance(self._source, Source):
            await self._source.wait_until_durable(self.sequence)
        else:
            self._source.sync()

    def _fresh_graph(self) -> str:
        return iri(UUID(int=self._session.environment.random.getrandbits(128), version=4).urn)

    async def _close(self, flush: bool = True) -> None:
        try:
            if flush and self._close in self._session.closers:
                await finish(self._source)
        finally:
            self._session.closers.pop(self._close, None)
            self._source.close()

    async def _leave(self, error: BaseException | None) -> None:
        """What was published before an error is still sent, but that error is the one to raise."""
        is_interrupt = not isinstance(error, Exception | SystemExit | GeneratorExit | None)
        if is_interrupt and self.backlog and isinstance(self._source, Source):
            log.warning("interrupted: %r may lack its last %d events", self.source, self.backlog)
        with suppress(Error) if error else nullcontext():
            await self._close(flush=not is_interrupt)


class PublishProxy(_Publisher):
    """Publishes as one source. Opening it takes the source over from any earlier publisher."""

    def __init__(
        self,
        session: Session,
        source: str | None,
        context: "Declared | None" = None,
        spool: "FolderPath | None" = None,
        spool_bytes: int | None = None,
        signing_key: "Key | None" = None,
    ) -> None:
        super().__init__(session, source, context, spool, spool_bytes, signing_key)
        self._loop.block(self._open)

    def publish(
        self,
        data: Data,
        format: str | None = None,
        *,
        graph: TermLike = None,
        base: str | None = None,
        contexts: Contexts | None = None,
        encode_iris: bool = False,
    ) -> Receipt:
        """Makes one publication, in which each named graph is an event.

        Triples go to `graph`, or else to a new graph. It returns at once, unless the cloud is
        several megabytes behind. With a spool, the publication by then outlives this process.
        """
        publication = self._publication(data, format, graph, base, contexts, encode_iris)
        while not (sequence := self._source.offer(publication)):
            self._loop.block(self._source.wait_for_room)
        return Receipt(self._loop, self._source, sequence)

    def sync(self) -> None:
        """Returns once everything published so far is on a disk: the spool's, or the cloud's."""
        self._loop.block(self._sync)

    def flush(self) -> None:
        """Returns once everything published so far is stored and matched."""
        self._loop.block(self._source.flush)

    def close(self) -> None:
        """Flushes, and publishes no more. A spool keeps what an outage holds back."""
        self.__exit__(None, None, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if self._close in self._session.closers:
            self._loop.block(partial(self._leave, error))


class AsyncPublishProxy(_Publisher, AsyncFace):
    """`PublishProxy`, to be awaited."""

    async def publish(
        self,
        data: Data,
        format: str | None = None,
        *,
        graph: TermLike = None,
        base: str | None = None,
        contexts: Contexts | None = None,
        encode_iris: bool = False,
    ) -> AsyncReceipt:
        if self._context is not None and not self._convert:
            await self._opened()
        prepare = partial(self._publication, data, format, graph, base, contexts, encode_iris)
        if _is_long_to_read(data):
            aside = partial(trio.to_thread.run_sync, prepare, abandon_on_cancel=True)
            publication = await self._loop.run(aside)
        else:
            publication = prepare()
        # Before it is queued, so that a cancelled call has published nothing.
        if self.sequence % _CHECKPOINT_EVERY == 0:
            await self._loop.run(trio.lowlevel.checkpoint)
        while not (sequence := self._source.offer(publication)):
            await self._loop.run(self._source.wait_for_room)
        return AsyncReceipt(self._loop, self._source, sequence)

    async def sync(self) -> None:
        await self._loop.run(self._sync)

    async def flush(self) -> None:
        await self._loop.run(self._source.flush)

    async def close(self) -> None:
        await self._loop.run(self._close)

    async def _opened(self) -> Self:
        await self._loop.run(self._open)
        return self

    async def __aenter__(self) -> Self:
        return await self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        await self._loop.run(partial(self._leave, error))


def _is_long_to_read(data: Data) -> bool:
    """The caller's own objects are not handed to another thread, however large."""
    return len(data) > _LONG_TEXT if isinstance(data, str | bytes) else isinstance(data, PathLike)
