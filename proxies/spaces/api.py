"""Triple spaces and their transactions as a program sees them, in rdflib's terms.

A triple space is a tuple space, as in Linda, whose tuples are the triples of one named graph:
programs write triples, and read or take them by pattern. These classes check arguments and convert
terms; core.py and transaction.py do the work.
"""

from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Self, TypeVar, cast

from eventcloud.durations import Duration, seconds_in
from eventcloud.errors import InputError
from eventcloud.proxies.connection import inputs, styles
from eventcloud.proxies.connection.inputs import Contexts, Data, RdflibTriple, TermLike
from eventcloud.proxies.connection.styles import operation
from eventcloud.proxies.publishing.reading import ReadOptions
from eventcloud.proxies.querying.past import Moment
from eventcloud.proxies.setup.documents import CloudContexts
from eventcloud.proxies.spaces.core import Spaces, check_space, inside
from eventcloud.proxies.spaces.waiting import subscription_to
from eventcloud.proxies.store import concatenate
from eventcloud.proxies.subscribe import AsyncSubscription, Subscription, SubscriptionT
from eventcloud.rdf.terms import Pattern, Quad, Term, Triple

if TYPE_CHECKING:
    from rdflib.term import Node

    from eventcloud.proxies.offline.folder import FolderPath
    from eventcloud.proxies.offline.mirror import AsyncMirror, Mirror  # noqa: F401

SpaceT = TypeVar("SpaceT")
TransactionT = TypeVar("TransactionT")
MirrorT = TypeVar("MirrorT")


class Advertisement(NamedTuple):
    """A writer's offer of triples that match a pattern, in which None is anything."""

    space: str
    writer: str
    pattern: tuple["Node | None", "Node | None", "Node | None"]


class SpaceBase(styles.ApiObject, Generic[SpaceT, TransactionT, SubscriptionT, MirrorT]):
    """The one definition of `Space` and `AsyncSpace`."""

    def __init__(self, spaces: Spaces, iri: TermLike, subscriber: Callable[[], Any]) -> None:
        super().__init__(spaces.session)
        self._term = check_space(inputs.term_of(iri, "graph"))
        self._spaces = spaces
        self._subscriber = subscriber

    @property
    def iri(self) -> str:
        """The IRI of the space, which is also that of its graph."""
        return self._term[1:-1]

    @property
    def writer(self) -> str:
        """The source of what it writes: as given, or else made up."""
        return self._spaces.writer

    def subspace(self, name: str) -> Self:
        """The space whose IRI is this one's, a slash and `name`. A whole such IRI will do, too."""
        prefix = inside(self._term)
        if not (rest := str(name).removeprefix(prefix[1:])):
            raise InputError("a sub-space needs a name")
        return type(self)(self._spaces, f"{prefix}{rest}>", self._subscriber)

    @operation
    async def create(self, name: str | None = None) -> SpaceT:
        """Lists this space, or its sub-space `name`, and returns it. Writing does that too."""
        space = self if name is None else self.subspace(name)
        await self._run(self._spaces.create, space._term)
        return cast(SpaceT, space)

    @operation
    async def empty(self) -> int:
        """Deletes its triples, and returns how many. Its sub-spaces keep theirs."""
        return await self._run(self._spaces.empty, self._term)

    @operation
    async def delete(self) -> int:
        """Deletes it and its sub-spaces, with their advertisements. Returns how many triples."""
        return await self._run(self._spaces.delete, self._term)

    @operation
    async def subspaces(self) -> list[str]:
        """The IRIs of its sub-spaces, at any depth."""
        return [space[1:-1] for space in await self._run(self._spaces.names, self._term)]

    @operation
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
        """Stores what `put` would, all in this space. Returns how many triples, once they are seen.

        With a `lease`, they are deleted after so long, unless they are written again.
        """
        read, known = await self._reader(data, ReadOptions(format, base, contexts, encode_iris))
        write = partial(self._spaces.write, self._term, read, seconds_in(lease))
        return await self._run(known.retrying, write)

    @operation
    async def read(
        self, subject: TermLike = None, predicate: TermLike = None, object: TermLike = None
    ) -> RdflibTriple | None:
        """One triple that matches, or None."""
        return await self._find(self._spaces.read, (subject, predicate, object))

    @operation
    async def take(
        self, subject: TermLike = None, predicate: TermLike = None, object: TermLike = None
    ) -> RdflibTriple | None:
        """Removes one triple that matches, and gives it to this caller alone; or None."""
        return await self._find(self._spaces.take, (subject, predicate, object))

    @operation
    async def wait_to_read(
        self,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        *,
        timeout: Duration | None = None,
    ) -> RdflibTriple | None:
        """As `read`, but waits for a match, and gives None only once `timeout` has passed."""
        return await self._find(self._spaces.read, (subject, predicate, object), timeout)

    @operation
    async def wait_to_take(
        self,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        *,
        timeout: Duration | None = None,
    ) -> RdflibTriple | None:
        """As `take`, but waits for a match, and gives None only once `timeout` has passed."""
        return await self._find(self._spaces.take, (subject, predicate, object), timeout)

    @operation
    async def scan(
        self,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        *,
        version: int | None = None,
        at: Moment = None,
    ) -> list[RdflibTriple]:
        """All the triples that match: now, or as the space was at a version or a time."""
        pattern = self._pattern(subject, predicate, object)
        pages = self._spaces.store.pages(pattern, version, at)
        return [inputs.rdflib_triple(quad[:3]) for quad in await self._run(concatenate, pages)]

    @operation
    async def count(
        self,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        *,
        version: int | None = None,
        at: Moment = None,
    ) -> int:
        """How many triples `scan` would return."""
        pattern = self._pattern(subject, predicate, object)
        return await self._run(self._spaces.store.count, pattern, version, at)

    @operation
    async def writer_of(self, triple: RdflibTriple) -> str | None:
        """Who last wrote the triple. None if it is not there, or its writer gave no name."""
        s, p, o, _ = self._pattern(triple, None, None)
        if s is None or p is None or o is None:
            raise InputError("a writer is known only for a whole triple, not for a pattern")
        return await self._run(self._spaces.writer_of, self._term, (s, p, o))

    def mirror(self, folder: "FolderPath", *, sync_every: float | None = 1.0) -> MirrorT:
        """A local copy, which can be read and written while the cloud is unreachable."""
        from eventcloud.proxies.offline.mirror import AsyncMirror, Mirror

        mirror = self._in_style(Mirror, AsyncMirror)
        return cast(MirrorT, mirror(self._session, folder, self._term, sync_every))

    @operation
    async def subscribe(
        self,
        /,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        **options: Any,
    ) -> SubscriptionT:
        """Notifies of new matches, bound to `s`, `p` and `o`. The options are a subscriber's."""
        query = subscription_to(self._pattern(subject, predicate, object))
        subscribed = self._subscriber().subscribe(query, **options)
        return cast(SubscriptionT, subscribed if self._blocks else await subscribed)

    @operation
    async def advertise(
        self, subject: TermLike = None, predicate: TermLike = None, object: TermLike = None
    ) -> None:
        """Lists this writer as one that offers such triples here."""
        template = self._pattern(subject, predicate, object)[:3]
        await self._run(self._spaces.advertise, self._term, template)

    @operation
    async def unadvertise(
        self, subject: TermLike = None, predicate: TermLike = None, object: TermLike = None
    ) -> bool:
        """Withdraws this writer's offer of that pattern. Returns whether there was one."""
        template = self._pattern(subject, predicate, object)[:3]
        return await self._run(self._spaces.advertise, self._term, template, offered=False)

    @operation
    async def advertisements(self) -> list[Advertisement]:
        """Who offers what in this space."""
        return await self._run(advertisements, self._spaces, self._term)

    def transaction(self) -> TransactionT:
        """Begins a transaction, for a `with` block."""
        return cast(TransactionT, self._in_style(Transaction, AsyncTransaction)(self))

    def __repr__(self) -> str:
        return f"<Space {self.iri}>"

    def _pattern(self, subject: TermLike, predicate: TermLike, object: TermLike) -> Pattern:
        return *inputs.triple_pattern(subject, predicate, object)[:3], self._term

    async def _reader(
        self, data: Data, reading: ReadOptions
    ) -> tuple[Callable[[], Iterable[Quad]], CloudContexts]:
        if isinstance(data, tuple) and data and isinstance(data[0], str):
            data = [data]  # one triple, as `take` gives it
        return await reading.reader(self, data, self._term)

    async def _find(
        self,
        find: Callable[[Pattern, float | None], Awaitable[Triple | None]],
        terms: tuple[TermLike, TermLike, TermLike],
        timeout: Duration | None = 0,
    ) -> RdflibTriple | None:
        triple = await self._run(find, self._pattern(*terms), seconds_in(timeout))
        return inputs.rdflib_triple(triple) if triple else None


class TransactionBase(styles.ApiObject):
    """The one definition of `Transaction` and `AsyncTransaction`."""

    def __init__(self, space: SpaceBase[Any, Any, Any, Any]) -> None:
        super().__init__(space._session)
        self._space = space
        self._core = space._spaces.begin()

    @operation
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
        """As the space's `write`, but nobody else sees the triples before the commit."""
        target = self._in(space)
        read, known = await target._reader(data, ReadOptions(format, base, contexts, encode_iris))

        async def parse() -> list[Triple]:
            return [quad[:3] for quad in read()]

        async def write() -> None:
            self._core.write(target._term, triples, seconds_in(lease))

        triples = await known.retrying(parse)
        await self._run(write)
        return len(triples)

    @operation
    async def read(
        self,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        *,
        space: TermLike = None,
    ) -> RdflibTriple | None:
        """One triple that matches, or None. It sees this transaction's writes and takes."""
        return await self._in(space)._find(self._core.read, (subject, predicate, object))

    @operation
    async def take(
        self,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        *,
        space: TermLike = None,
    ) -> RdflibTriple | None:
        """One triple that matches, or None. Nobody else can take it, and the commit removes it."""
        return await self._in(space)._find(self._core.take, (subject, predicate, object))

    @operation
    async def wait_to_read(
        self,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        *,
        timeout: Duration | None = None,
        space: TermLike = None,
    ) -> RdflibTriple | None:
        """As `read`, but waits for a match, and gives None only once `timeout` has passed."""
        return await self._in(space)._find(self._core.read, (subject, predicate, object), timeout)

    @operation
    async def wait_to_take(
        self,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        *,
        timeout: Duration | None = None,
        space: TermLike = None,
    ) -> RdflibTriple | None:
        """As `take`, but waits for a match, and gives None only once `timeout` has passed."""
        return await self._in(space)._find(self._core.take, (subject, predicate, object), timeout)

    @operation
    async def scan(
        self,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        *,
        space: TermLike = None,
    ) -> list[RdflibTriple]:
        """All the triples that match, as this transaction sees them."""
        pattern = self._in(space)._pattern(subject, predicate, object)
        return list(map(inputs.rdflib_triple, await self._run(self._core.scan, pattern)))

    @operation
    async def count(
        self,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        *,
        space: TermLike = None,
    ) -> int:
        """How many triples `scan` would return."""
        pattern = self._in(space)._pattern(subject, predicate, object)
        return len(await self._run(self._core.scan, pattern))

    @operation
    async def commit(self) -> None:
        """Removes what was taken and stores what was written, as one publication.

        `AbortedError` means that it did not happen. After `UnavailableError`, call it again.
        """
        await self._run(self._core.commit)

    @operation
    async def abort(self) -> None:
        """Gives back what was taken, and drops what was written."""
        await self._run(self._core.abort)

    def _in(self, space: TermLike) -> SpaceBase[Any, Any, Any, Any]:
        """The space that a `space=` argument stands for."""
        own = self._space
        if not isinstance(space, SpaceBase):
            return own if space is None else type(own)(own._spaces, space, own._subscriber)
        if space._session is not self._session:
            raise InputError("a transaction can span only the spaces of one connection")
        return space

    async def _leave(self, error: BaseException | None) -> None:
        if error and not self._session.closed:
            await self._run(self._core.abort)
        elif not error and self._core.state == "open":
            await self._run(self._core.commit)


class Space(SpaceBase["Space", "Transaction", Subscription, "Mirror"], styles.Blocking):
    """A triple space. A pattern is as `get` takes it, without the graph."""


class AsyncSpace(
    SpaceBase["AsyncSpace", "AsyncTransaction", AsyncSubscription, "AsyncMirror"],
    styles.AsyncOpening,
):
    """`Space`, for trio and asyncio."""


class Transaction(TransactionBase, styles.BlockingContext):
    """Commits when its block ends, and aborts on an error. `space=` reaches another space."""


class AsyncTransaction(TransactionBase, styles.AsyncContext):
    """`Transaction`, for trio and asyncio."""


async def advertisements(spaces: Spaces, space: Term | None = None) -> list[Advertisement]:
    """The advertisements of one space, or of all, in rdflib's terms."""
    from eventcloud.rdf.interop import to_rdflib

    def node(term: Term | None) -> "Node | None":
        return None if term is None else to_rdflib(term)

    offers = [
        (each.space[1:-1], each.writer, each.template)
        for each in await spaces.advertisements(space)
    ]
    return [Advertisement(iri, who, (node(s), node(p), node(o))) for iri, who, (s, p, o) in offers]
