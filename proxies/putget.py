"""The PutGet proxy: stores, finds, deletes and queries RDF, in rdflib's terms."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from eventcloud.errors import InputError
from eventcloud.proxies.connection.arguments import check_sparql
from eventcloud.proxies.connection.face import AsyncFace
from eventcloud.proxies.connection.inputs import (
    Contexts,
    Data,
    TermLike,
    pattern_of,
    reader_of,
    term_of,
)
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.querying.past import Moment, Version, find_version, version_pages
from eventcloud.proxies.store import Results, Store
from eventcloud.rdf.terms import ANY_QUAD, Pattern
from eventcloud.sparql.steps import Row
from eventcloud.wire.messages.reading import SparqlText

if TYPE_CHECKING:
    from rdflib.query import Result
    from rdflib.term import Node

RdflibQuad = tuple["Node", "Node", "Node", "Node"]


class Updated(NamedTuple):
    """How many quads an update added and removed."""

    added: int
    removed: int


def _to_result(results: Results, rows: list[Row]) -> "Result":
    from eventcloud.rdf.interop import to_result

    return to_result(results.form, results.variables, rows)


class AsyncPutGetProxy(AsyncFace):
    """`PutGetProxy`, to be awaited."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._run = session.loop.run
        self._store = Store(session, federates=True)

    async def put(
        self,
        data: Data,
        format: str | None = None,
        *,
        graph: TermLike = None,
        replace: bool = False,
        base: str | None = None,
        contexts: Contexts | None = None,
        encode_iris: bool = False,
    ) -> int:
        return await self._run(
            self._putting(data, format, graph, replace, base, contexts, encode_iris)
        )

    async def get(
        self,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        graph: TermLike = None,
        *,
        version: int | None = None,
        at: Moment = None,
    ) -> list[RdflibQuad]:
        quads = self.scan(subject, predicate, object, graph, version=version, at=at)
        return [quad async for quad in quads]

    async def scan(
        self,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        graph: TermLike = None,
        *,
        version: int | None = None,
        at: Moment = None,
    ) -> AsyncIterator[RdflibQuad]:
        pattern, cursor = pattern_of(subject, predicate, object, graph), None
        version = await self._version(pattern, version, at)
        while True:
            quads, cursor = await self._page(pattern, cursor, version)
            for quad in quads:
                yield quad
            if cursor is None:
                return

    async def count(
        self,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        graph: TermLike = None,
        *,
        version: int | None = None,
        at: Moment = None,
    ) -> int:
        pattern = pattern_of(subject, predicate, object, graph)
        version = await self._version(pattern, version, at)
        return await self._run(partial(self._store.count, pattern, version=version))

    async def versions(self, graph: TermLike) -> list[Version]:
        async def gather() -> list[Version]:
            pages = version_pages(self._session, term_of(graph, "graph"))
            return [version async for page in pages for version in page]

        return await self._run(gather)

    async def contains(
        self,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        graph: TermLike = None,
    ) -> bool:
        pattern = pattern_of(subject, predicate, object, graph)
        return await self._run(partial(self._store.count, pattern, cap=1)) > 0

    async def delete(
        self,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        graph: TermLike = None,
        *,
        all: bool = False,
    ) -> int:
        pattern = pattern_of(subject, predicate, object, graph)
        if pattern == ANY_QUAD and not all:
            raise InputError("deleting with no pattern would delete everything; pass all=True")
        return await self._run(partial(self._store.delete, pattern))

    async def query(
        self, query: str, *, base: str | None = None, strict_default_graph: bool = False
    ) -> "Result":
        check_sparql("query", query, base)
        source = SparqlText(query, "query", base, strict_default_graph)
        return _to_result(*await self._run(partial(self._store.query_whole, source)))

    async def update(self, update: str, *, base: str | None = None) -> Updated:
        check_sparql("update", update, base)
        source = SparqlText(update, "update", base)
        return Updated(*await self._run(partial(self._store.update, source)))

    def _putting(
        self,
        data: Data,
        format: str | None,
        graph: TermLike,
        replace: bool,
        base: str | None,
        contexts: Contexts | None,
        encode_iris: bool,
    ) -> Callable[[], Awaitable[int]]:
        """Runs in the caller's thread, since iterating its data may itself use the cloud."""
        target = term_of(graph, "graph")
        read = reader_of(data, format, target, base, contexts, encode_iris, self._session.limits)
        replacing = ([] if target is None else [target]) if replace else None
        return partial(self._store.put, read, replacing)

    async def _version(self, pattern: Pattern, version: int | None, at: Moment) -> int | None:
        return await self._run(partial(find_version, self._session, pattern[3], version, at))

    async def _page(
        self, pattern: Pattern, cursor: bytes | None, version: int | None = None
    ) -> tuple[list[RdflibQuad], bytes | None]:
        from eventcloud.rdf.interop import to_rdflib as node

        quads, cursor = await self._run(partial(self._store.page, pattern, cursor, version))
        return [(node(s), node(p), node(o), node(g)) for s, p, o, g in quads], cursor


class PutGetProxy:
    """Stores and finds RDF. A term is rdflib's, or a string as typed on the command line."""

    def __init__(self, session: Session) -> None:
        self._block = session.loop.block
        self._async = AsyncPutGetProxy(session)

    def put(
        self,
        data: Data,
        format: str | None = None,
        *,
        graph: TermLike = None,
        replace: bool = False,
        base: str | None = None,
        contexts: Contexts | None = None,
        encode_iris: bool = False,
    ) -> int:
        """Stores RDF text, a `Path`, an rdflib Graph or Dataset, or quads; returns how many.

        It returns once they can be queried. Triples go to `graph`, or else to the default graph.
        With `replace`, the graphs written to lose whatever else they held. `encode_iris`
        percent-encodes invalid IRIs in text or a file, instead of refusing them.
        """
        return self._block(
            self._async._putting(data, format, graph, replace, base, contexts, encode_iris)
        )

    def get(
        self,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        graph: TermLike = None,
        *,
        version: int | None = None,
        at: Moment = None,
    ) -> list[RdflibQuad]:
        """The quads that match, in no set order. None matches anything.

        With `version`, or a time as `at`, it reads `graph` as it was then.
        """
        return list(self.scan(subject, predicate, object, graph, version=version, at=at))

    def scan(
        self,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        graph: TermLike = None,
        *,
        version: int | None = None,
        at: Moment = None,
    ) -> Iterator[RdflibQuad]:
        """As `get`, but a page at a time, for results of any size."""
        pattern, cursor = pattern_of(subject, predicate, object, graph), None
        if version is not None or at is not None:
            version = self._block(partial(self._async._version, pattern, version, at))
        while True:
            quads, cursor = self._block(partial(self._async._page, pattern, cursor, version))
            yield from quads
            if cursor is None:
                return

    def count(
        self,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        graph: TermLike = None,
        *,
        version: int | None = None,
        at: Moment = None,
    ) -> int:
        terms = subject, predicate, object, graph
        return self._block(partial(self._async.count, *terms, version=version, at=at))

    def versions(self, graph: TermLike) -> list[Version]:
        """The versions of a graph that can still be read, oldest first."""
        return self._block(partial(self._async.versions, graph))

    def contains(
        self,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        graph: TermLike = None,
    ) -> bool:
        return self._block(partial(self._async.contains, subject, predicate, object, graph))

    def delete(
        self,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        graph: TermLike = None,
        *,
        all: bool = False,
    ) -> int:
        """Deletes the quads that match, and returns how many. With no pattern it needs `all`."""
        return self._block(partial(self._async.delete, subject, predicate, object, graph, all=all))

    def query(
        self, query: str, *, base: str | None = None, strict_default_graph: bool = False
    ) -> "Result":
        check_sparql("query", query, base)
        source = SparqlText(query, "query", base, strict_default_graph)
        return _to_result(*self._block(partial(self._async._store.query_whole, source)))

    def update(self, update: str, *, base: str | None = None) -> Updated:
        """Evaluates a SPARQL Update once, and stores its changes as one publication."""
        return self._block(partial(self._async.update, update, base=base))
