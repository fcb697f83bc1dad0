"""What the blocking and the asynchronous faces of spaces share: turning arguments into work."""

from collections.abc import Awaitable, Callable, Iterable
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

from eventcloud.durations import parse_duration
from eventcloud.errors import InputError
from eventcloud.proxies.connection.inputs import (
    Contexts,
    Data,
    TermLike,
    pattern_of,
    reader_of,
    term_of,
)
from eventcloud.proxies.querying.past import Moment, find_version
from eventcloud.proxies.spaces.core import Spaces, check_space, inside
from eventcloud.proxies.subscribing.options import Duration
from eventcloud.rdf.terms import Pattern, Quad, Term, Triple

if TYPE_CHECKING:
    from rdflib.term import Node

RdflibTriple: TypeAlias = tuple["Node", "Node", "Node"]


class Advertisement(NamedTuple):
    """A writer's offer of triples that match a pattern, in which None is anything."""

    space: str
    writer: str
    pattern: tuple["Node | None", "Node | None", "Node | None"]


def as_rdflib(triple: Triple) -> RdflibTriple:
    from eventcloud.rdf.interop import to_rdflib as node

    return node(triple[0]), node(triple[1]), node(triple[2])


def triple_pattern(subject: TermLike, predicate: TermLike, object: TermLike) -> Pattern:
    """The three may also come as one tuple."""
    if type(subject) is tuple and len(subject) == 3 and predicate is object is None:
        subject, predicate, object = subject
    return pattern_of(subject, predicate, object, None)


def seconds(duration: Duration | None) -> float | None:
    if isinstance(duration, timedelta):
        return duration.total_seconds()
    return parse_duration(duration) if isinstance(duration, str) else duration


async def one(finding: Callable[[], Awaitable[Triple | None]]) -> RdflibTriple | None:
    triple = await finding()
    return as_rdflib(triple) if triple else None


async def names(spaces: Spaces, parent: Term | None = None) -> list[str]:
    return [space[1:-1] for space in await spaces.names(parent)]


async def advertisements(spaces: Spaces, space: Term | None = None) -> list[Advertisement]:
    from eventcloud.rdf.interop import to_rdflib

    def node(term: Term | None) -> "Node | None":
        return None if term is None else to_rdflib(term)

    offers = [(each.space[1:-1], each.writer, each.template) for each in await spaces.offers(space)]
    return [Advertisement(iri, who, (node(s), node(p), node(o))) for iri, who, (s, p, o) in offers]


class SpaceHandle:
    def __init__(self, spaces: Spaces, iri: TermLike, subscriber: Callable[[], Any]) -> None:
        self._term = check_space(term_of(iri, "graph"))
        self._spaces = spaces
        self._subscriber = subscriber
        self._loop = spaces.session.loop

    @property
    def iri(self) -> str:
        return self._term[1:-1]

    @property
    def writer(self) -> str:
        """As given, or else made up."""
        return self._spaces.writer

    def subspace(self, name: str) -> Self:
        """The space whose IRI is this one's, a slash and `name`. A whole such IRI will do, too."""
        prefix = inside(self._term)
        if not (rest := str(name).removeprefix(prefix[1:])):
            raise InputError("a sub-space needs a name")
        return type(self)(self._spaces, f"{prefix}{rest}>", self._subscriber)

    def __repr__(self) -> str:
        return f"<Space {self.iri}>"

    def _pattern(self, subject: TermLike, predicate: TermLike, object: TermLike) -> Pattern:
        return *triple_pattern(subject, predicate, object)[:3], self._term

    def _reader(
        self,
        data: Data,
        format: str | None,
        base: str | None,
        contexts: Contexts | None,
        encode_iris: bool,
    ) -> Callable[[], Iterable[Quad]]:
        """Runs in the caller's thread, since iterating its data may itself use the cloud."""
        if isinstance(data, tuple) and data and isinstance(data[0], str):
            data = [data]  # one triple, as `take` gives it
        return reader_of(
            data, format, self._term, base, contexts, encode_iris, self._spaces.session.limits
        )

    def _finding(
        self,
        find: Callable[[Pattern, float | None], Awaitable[Triple | None]],
        terms: tuple[TermLike, TermLike, TermLike],
        timeout: Duration | None = 0,
    ) -> Callable[[], Awaitable[RdflibTriple | None]]:
        return partial(one, partial(find, self._pattern(*terms), seconds(timeout)))

    async def _scan(self, pattern: Pattern, version: int | None, at: Moment) -> list[RdflibTriple]:
        version = await find_version(self._spaces.session, self._term, version, at)
        pages = self._spaces.store.pages(pattern, version)
        return [as_rdflib(quad[:3]) async for page in pages for quad in page]

    async def _count(self, pattern: Pattern, version: int | None, at: Moment) -> int:
        version = await find_version(self._spaces.session, self._term, version, at)
        return await self._spaces.store.count(pattern, version=version)

    def _asking_for_writer(self, triple: RdflibTriple) -> Callable[[], Awaitable[str | None]]:
        s, p, o, _ = self._pattern(triple, None, None)
        if s is None or p is None or o is None:
            raise InputError("a writer is known only for a whole triple, not for a pattern")
        return partial(self._spaces.writer_of, self._term, (s, p, o))

    def _advertising(
        self, terms: tuple[TermLike, TermLike, TermLike], offered: bool
    ) -> Callable[[], Awaitable[bool]]:
        template = self._pattern(*terms)[:3]
        return partial(self._spaces.advertise, self._term, template, offered=offered)


class TransactionHandle:
    def __init__(self, space: SpaceHandle) -> None:
        self._space = space
        self._loop = space._loop
        self._core = space._spaces.begin()

    def _in(self, space: SpaceHandle | TermLike) -> SpaceHandle:
        if isinstance(space, SpaceHandle) and space._spaces.session is not self._core.session:
            raise InputError("a transaction can span only the spaces of one connection")
        if space is None or isinstance(space, SpaceHandle):
            return space or self._space
        return SpaceHandle(self._space._spaces, space, self._space._subscriber)

    def _writing(
        self,
        space: SpaceHandle | TermLike,
        lease: Duration | None,
        *source: Any,
    ) -> Callable[[], Awaitable[int]]:
        target = self._in(space)
        triples = [quad[:3] for quad in target._reader(*source)()]

        async def write() -> int:
            self._core.write(target._term, triples, seconds(lease))
            return len(triples)

        return write

    async def _scan(self, pattern: Pattern) -> list[RdflibTriple]:
        return list(map(as_rdflib, await self._core.scan(pattern)))

    async def _leave(self, error: BaseException | None) -> None:
        if error:
            await self._core.abort()
        elif self._core.state == "open":
            await self._core.commit()
