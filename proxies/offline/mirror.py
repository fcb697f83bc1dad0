"""The mirror of a space, in rdflib's terms. Reads and writes touch only the local disk."""

from collections.abc import Iterator
from contextlib import suppress
from numbers import Real
from os import PathLike
from typing import NoReturn, Self

import trio

from eventcloud.errors import Error, InputError, UnavailableError, UnsupportedError
from eventcloud.proxies.connection.arguments import check_type
from eventcloud.proxies.connection.face import AsyncFace
from eventcloud.proxies.connection.inputs import Contexts, Data, TermLike, reader_of, term_of
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.offline.copy import Copy
from eventcloud.proxies.offline.folder import FolderPath
from eventcloud.proxies.offline.syncing import Synced, Syncer
from eventcloud.proxies.spaces.handles import RdflibTriple, as_rdflib, triple_pattern

_PARTING_S = 5.0


class _Mirror:
    def __init__(
        self, session: Session, folder: FolderPath, space: TermLike, sync_every: float | None
    ) -> None:
        check_type("folder", folder, str | PathLike, "a path")
        check_type("sync_every", sync_every, Real | None, "a number of seconds")
        if sync_every is not None and not sync_every > 0:
            raise InputError("sync_every is a number of seconds above zero, or None")
        self._session = session
        self._loop = session.loop
        self._copy = Copy(folder, term_of(space, "graph"))
        self._syncer = Syncer(session, self._copy)
        self._every_s = sync_every
        self._scope = trio.CancelScope()
        session.closers[self._close] = None
        if sync_every:
            self._loop.soon(lambda: self._loop.tasks.start_soon(self._keep_syncing, sync_every))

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
        read = reader_of(
            data, format, self._copy.graph, base, contexts, encode_iris, self._session.limits
        )
        return self._copy.write(read())

    def read(
        self, subject: TermLike = None, predicate: TermLike = None, object: TermLike = None
    ) -> RdflibTriple | None:
        triples, _ = self._copy.page(triple_pattern(subject, predicate, object), 0, 1)
        return as_rdflib(triples[0]) if triples else None

    def scan(
        self, subject: TermLike = None, predicate: TermLike = None, object: TermLike = None
    ) -> Iterator[RdflibTriple]:
        pattern, after = triple_pattern(subject, predicate, object), 0
        while True:
            triples, after = self._copy.page(pattern, after)
            yield from map(as_rdflib, triples)
            if not after:
                return

    def count(
        self, subject: TermLike = None, predicate: TermLike = None, object: TermLike = None
    ) -> int:
        return self._copy.count(triple_pattern(subject, predicate, object))

    def remove(
        self,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        *,
        all: bool = False,
    ) -> int:
        """Removes those that match in the mirror now, and returns how many."""
        pattern = triple_pattern(subject, predicate, object)
        if not (any(pattern) or all):
            raise InputError("removing with no pattern would remove everything; pass all=True")
        return self._copy.remove(pattern)

    def take(self, *_: TermLike, **__: TermLike) -> NoReturn:
        raise UnsupportedError(
            "only the cloud can give a triple to exactly one taker: take from the space itself, "
            "or read from the mirror and remove"
        )

    async def _catch_up(self) -> None:
        """At first, if there is a cloud to catch up with."""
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
                with trio.move_on_after(_PARTING_S), suppress(UnavailableError):
                    await self._syncer.sync()
        finally:
            self._syncer.close()
            self._copy.folder.close()


class Mirror(_Mirror):
    """A local copy of a space, which works while the cloud is unreachable."""

    def __init__(
        self, session: Session, folder: FolderPath, space: TermLike, sync_every: float | None
    ) -> None:
        super().__init__(session, folder, space, sync_every)
        self._loop.block(self._catch_up)

    def sync(self) -> Synced:
        """Sends the mirror's changes, and fetches the space's."""
        return self._loop.block(self._syncer.sync)

    def close(self) -> None:
        """Whatever cannot be sent at once stays in the folder."""
        if self._close in self._session.closers:
            self._loop.block(self._close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        with suppress(*([Error] if error else [])):
            self.close()


class AsyncMirror(_Mirror, AsyncFace):
    """`Mirror`, in which what needs the cloud is to be awaited."""

    async def sync(self) -> Synced:
        return await self._loop.run(self._syncer.sync)

    async def close(self) -> None:
        await self._loop.run(self._close)

    async def _opened(self) -> Self:
        await self._loop.run(self._catch_up)
        return self

    async def __aenter__(self) -> Self:
        return await self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        with suppress(*([Error] if error else [])):
            await self.close()
