"""The mirror of a space, in rdflib's terms. Reads and writes touch only the local disk."""

from collections.abc import Iterator
from contextlib import suppress
from numbers import Real
from os import PathLike
from typing import NoReturn

import trio

from eventcloud.errors import Error, InputError, UnavailableError, UnsupportedError
from eventcloud.proxies.connection import inputs, styles
from eventcloud.proxies.connection.arguments import check_type
from eventcloud.proxies.connection.inputs import Contexts, Data, RdflibTriple, TermLike
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.connection.styles import operation
from eventcloud.proxies.offline.copy import LocalCopy
from eventcloud.proxies.offline.folder import FolderPath
from eventcloud.proxies.offline.syncing import Synced, Syncer

_LAST_SYNC_S = 5.0


class MirrorBase(styles.ApiObject):
    """The one definition of `Mirror` and `AsyncMirror`."""

    def __init__(
        self, session: Session, folder: FolderPath, space: TermLike, sync_every: float | None
    ) -> None:
        check_type("folder", folder, str | PathLike, "a path")
        check_type("sync_every", sync_every, Real | None, "a number of seconds")
        if sync_every is not None and not sync_every > 0:
            raise InputError("sync_every is a number of seconds above zero, or None")
        session.refuse_if_byzantine("mirrors")
        super().__init__(session)
        self._copy = LocalCopy(folder, inputs.term_of(space, "graph"))
        self._syncer = Syncer(session, self._copy)
        self._every_s = sync_every
        self._scope = trio.CancelScope()
        session.closers[self._close] = None
        if sync_every:
            session.loop.soon(lambda: session.loop.tasks.start_soon(self._keep_syncing, sync_every))
        self._opened_if_blocking()

    @property
    def version(self) -> int:
        """The version of the space's graph that was last fetched."""
        return self._copy.version

    @property
    def unsent(self) -> int:
        """How many written or removed triples the cloud has yet to acknowledge."""
        return self._copy.unsent()

    def write(
        self,
        data: Data,
        format: str | None = None,
        *,
        base: str | None = None,
        contexts: Contexts | None = None,
        encode_iris: bool = False,
    ) -> int:
        """Takes what `put` does, and returns how many triples, once they are on the local disk."""
        read = inputs.reader_of(
            data, format, self._copy.graph, base, contexts, encode_iris, self._session.limits
        )
        return self._copy.write(read())

    def read(
        self, subject: TermLike = None, predicate: TermLike = None, object: TermLike = None
    ) -> RdflibTriple | None:
        """One triple that matches, or None."""
        triple = self._copy.first(inputs.triple_pattern(subject, predicate, object))
        return inputs.rdflib_triple(triple) if triple else None

    def scan(
        self, subject: TermLike = None, predicate: TermLike = None, object: TermLike = None
    ) -> Iterator[RdflibTriple]:
        """All the triples that match."""
        for page in self._copy.pages(inputs.triple_pattern(subject, predicate, object)):
            yield from map(inputs.rdflib_triple, page)

    def count(
        self, subject: TermLike = None, predicate: TermLike = None, object: TermLike = None
    ) -> int:
        """How many triples match."""
        return self._copy.count(inputs.triple_pattern(subject, predicate, object))

    def remove(
        self,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        *,
        all: bool = False,
    ) -> int:
        """Removes those that match in the mirror now, and returns how many."""
        pattern = inputs.triple_pattern(subject, predicate, object)
        if not (any(pattern) or all):
            raise InputError("removing with no pattern would remove everything; pass all=True")
        return self._copy.remove(pattern)

    def take(self, *_: TermLike, **__: TermLike) -> NoReturn:
        """Always raises `UnsupportedError`: an offline copy cannot exclude other takers."""
        raise UnsupportedError(
            "only the cloud can give a triple to exactly one taker: take from the space itself, "
            "or read from the mirror and remove"
        )

    @operation
    async def sync(self) -> Synced:
        """Sends the mirror's changes, and fetches the space's."""
        return await self._run(self._syncer.sync)

    @operation
    async def reset(self) -> int:
        """Empties the mirror, and leaves the space as it is. Returns how many changes were unsent.

        The next sync fetches the whole space, from whichever cloud it is then connected to.
        """
        return await self._run(self._syncer.reset)

    @operation
    async def close(self) -> None:
        """Stops syncing. Changes that cannot be sent at once stay in the folder."""
        await self._leave(None)

    async def _open(self) -> None:
        await self._run(self._catch_up)

    async def _leave(self, error: BaseException | None) -> None:
        if self._close in self._session.closers:
            with suppress(*([Error] if error else [])):
                await self._run(self._close)

    async def _catch_up(self) -> None:
        """The first sync, if the cloud is in reach."""
        try:
            if self._every_s and self._session.cloud:
                with suppress(UnavailableError):
                    await self._syncer.sync()
        except Error:
            self._every_s = None
            await self._close()
            raise

    async def _keep_syncing(self, every_s: float) -> None:
        with self._scope:
            await self._syncer.keep_syncing(every_s)

    async def _close(self) -> None:
        if self._close not in self._session.closers:
            return
        del self._session.closers[self._close]
        self._scope.cancel()
        try:
            if self._every_s and self.unsent:
                with trio.move_on_after(_LAST_SYNC_S), suppress(UnavailableError):
                    await self._syncer.sync()
        finally:
            self._syncer.close()
            self._copy.close()


class Mirror(MirrorBase, styles.BlockingContext):
    """A local copy of a space, which works while the cloud is unreachable."""


class AsyncMirror(MirrorBase, styles.AsyncContext, styles.AsyncOpening):
    """`Mirror`, for trio and asyncio. What needs the cloud is awaited."""
