"""Triple spaces and their transactions, to be awaited."""

from functools import partial
from typing import TYPE_CHECKING, Any, Self

from eventcloud.proxies.connection.face import AsyncFace
from eventcloud.proxies.connection.inputs import Contexts, Data, TermLike
from eventcloud.proxies.querying.past import Moment
from eventcloud.proxies.spaces.handles import (
    Advertisement,
    RdflibTriple,
    SpaceHandle,
    TransactionHandle,
    advertisements,
    names,
    seconds,
)
from eventcloud.proxies.spaces.waiting import subscription_to
from eventcloud.proxies.subscribe import AsyncSubscription
from eventcloud.proxies.subscribing.options import Duration

if TYPE_CHECKING:
    from eventcloud.proxies.offline.folder import FolderPath
    from eventcloud.proxies.offline.mirror import AsyncMirror


class AsyncSpace(SpaceHandle, AsyncFace):
    """`Space`, to be awaited."""

    async def create(self, name: str | None = None) -> Self:
        space = self if name is None else self.subspace(name)
        await self._loop.run(partial(self._spaces.create, space._term))
        return space

    async def empty(self) -> int:
        return await self._loop.run(partial(self._spaces.empty, self._term))

    async def delete(self) -> int:
        return await self._loop.run(partial(self._spaces.delete, self._term))

    async def subspaces(self) -> list[str]:
        return await self._loop.run(partial(names, self._spaces, self._term))

    async def write(
        self,
        data: Data,
        format: str | None = None,
        *,
        lease: Duration | None = None,
        base: str | None = None,
        contexts: Contexts | None = None,
        encode_iris: bool = False,
    ) -> int:
        read = self._reader(data, format, base, contexts, encode_iris)
        return await self._loop.run(partial(self._spaces.write, self._term, read, seconds(lease)))

    async def read(
        self, subject: TermLike = None, predicate: TermLike = None, object: TermLike = None
    ) -> RdflibTriple | None:
        return await self._loop.run(self._finding(self._spaces.read, (subject, predicate, object)))

    async def take(
        self, subject: TermLike = None, predicate: TermLike = None, object: TermLike = None
    ) -> RdflibTriple | None:
        return await self._loop.run(self._finding(self._spaces.take, (subject, predicate, object)))

    async def wait_to_read(
        self,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        *,
        timeout: Duration | None = None,
    ) -> RdflibTriple | None:
        return await self._loop.run(
            self._finding(self._spaces.read, (subject, predicate, object), timeout)
        )

    async def wait_to_take(
        self,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        *,
        timeout: Duration | None = None,
    ) -> RdflibTriple | None:
        return await self._loop.run(
            self._finding(self._spaces.take, (subject, predicate, object), timeout)
        )

    async def scan(
        self,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        *,
        version: int | None = None,
        at: Moment = None,
    ) -> list[RdflibTriple]:
        return await self._loop.run(
            partial(self._scan, self._pattern(subject, predicate, object), version, at)
        )

    async def count(
        self,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        *,
        version: int | None = None,
        at: Moment = None,
    ) -> int:
        return await self._loop.run(
            partial(self._count, self._pattern(subject, predicate, object), version, at)
        )

    async def writer_of(self, triple: RdflibTriple) -> str | None:
        return await self._loop.run(self._asking_for_writer(triple))

    def mirror(self, folder: "FolderPath", *, sync_every: float | None = 1.0) -> "AsyncMirror":
        from eventcloud.proxies.offline.mirror import AsyncMirror

        return AsyncMirror(self._spaces.session, folder, self._term, sync_every)

    async def subscribe(
        self,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        **options: Any,
    ) -> AsyncSubscription:
        query = subscription_to(self._pattern(subject, predicate, object))
        subscription: AsyncSubscription = await self._subscriber().subscribe(query, **options)
        return subscription

    async def advertise(
        self, subject: TermLike = None, predicate: TermLike = None, object: TermLike = None
    ) -> None:
        await self._loop.run(self._advertising((subject, predicate, object), offered=True))

    async def unadvertise(
        self, subject: TermLike = None, predicate: TermLike = None, object: TermLike = None
    ) -> bool:
        return await self._loop.run(self._advertising((subject, predicate, object), offered=False))

    async def advertisements(self) -> list[Advertisement]:
        return await self._loop.run(partial(advertisements, self._spaces, self._term))

    def transaction(self) -> "AsyncTransaction":
        return AsyncTransaction(self)


class AsyncTransaction(TransactionHandle):
    """`Transaction`, to be awaited."""

    async def write(
        self,
        data: Data,
        format: str | None = None,
        *,
        lease: Duration | None = None,
        base: str | None = None,
        contexts: Contexts | None = None,
        encode_iris: bool = False,
        space: TermLike = None,
    ) -> int:
        return await self._loop.run(
            self._writing(space, lease, data, format, base, contexts, encode_iris)
        )

    async def read(
        self,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        *,
        space: TermLike = None,
    ) -> RdflibTriple | None:
        return await self._loop.run(
            self._in(space)._finding(self._core.read, (subject, predicate, object))
        )

    async def take(
        self,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        *,
        space: TermLike = None,
    ) -> RdflibTriple | None:
        return await self._loop.run(
            self._in(space)._finding(self._core.take, (subject, predicate, object))
        )

    async def wait_to_read(
        self,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        *,
        timeout: Duration | None = None,
        space: TermLike = None,
    ) -> RdflibTriple | None:
        terms = subject, predicate, object
        return await self._loop.run(self._in(space)._finding(self._core.read, terms, timeout))

    async def wait_to_take(
        self,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        *,
        timeout: Duration | None = None,
        space: TermLike = None,
    ) -> RdflibTriple | None:
        terms = subject, predicate, object
        return await self._loop.run(self._in(space)._finding(self._core.take, terms, timeout))

    async def scan(
        self,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        *,
        space: TermLike = None,
    ) -> list[RdflibTriple]:
        return await self._loop.run(
            partial(self._scan, self._in(space)._pattern(subject, predicate, object))
        )

    async def count(
        self,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        *,
        space: TermLike = None,
    ) -> int:
        return len(await self.scan(subject, predicate, object, space=space))

    async def commit(self) -> None:
        await self._loop.run(self._core.commit)

    async def abort(self) -> None:
        await self._loop.run(self._core.abort)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        if not (error and self._core.session.closed):
            await self._loop.run(partial(self._leave, error))
