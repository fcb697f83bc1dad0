"""The PutGet proxy: stores, finds, deletes and queries RDF, in rdflib's terms.

It checks arguments and converts terms; the `Store` in store.py does the work.
"""

from collections.abc import AsyncGenerator, Mapping
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, NamedTuple

from eventcloud.errors import InputError
from eventcloud.proxies.connection import inputs, styles
from eventcloud.proxies.connection.arguments import check_sparql
from eventcloud.proxies.connection.inputs import Contexts, Data, RdflibQuad, TermLike
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.connection.styles import iteration, operation
from eventcloud.proxies.publishing.reading import ReadOptions
from eventcloud.proxies.querying.past import Moment, Version, find_version, version_pages
from eventcloud.proxies.store import Store, concatenate
from eventcloud.proxies.writing import at_version
from eventcloud.rdf.terms import ANY_QUAD, DEFAULT_GRAPH
from eventcloud.wire.messages.reading import SparqlText

if TYPE_CHECKING:
    from eventcloud.proxies.querying.result import QueryResult


class Updated(NamedTuple):
    """How many quads an update added and removed."""

    added: int
    removed: int


class PutGetBase(styles.ApiObject):
    """The one definition of `PutGetProxy` and `AsyncPutGetProxy`."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._store = Store(session, federates=True)

    @operation
    async def put(
        self,
        data: Data,
        format: str | None = None,
        *,
        graph: TermLike = None,
        replace: bool = False,
        if_version: int | None = None,
        base: str | None = None,
        contexts: Contexts | None = None,
        encode_iris: bool = False,
        template: str | PathLike[str] | None = None,
        lift: Mapping[str, object] | None = None,
    ) -> int:
        """Stores RDF text, a `Path`, an rdflib Graph or Dataset, or quads; returns how many.

        It returns once they can be queried. Triples go to `graph`, or else to the default graph.
        With `replace`, the graphs written to lose whatever else they held. With `if_version`, it
        raises `ConflictError` and stores nothing unless `graph` is at that version. `encode_iris`
        percent-encodes invalid IRIs in text or a file, instead of refusing them. `contexts` has
        local copies of remote JSON-LD contexts, by URL; units are not converted here. `template`
        and `lift` are as for `publish`.
        """
        target = inputs.term_of(graph, "graph")
        reading = ReadOptions(format, base, contexts, encode_iris, template, lift)
        read, known = await reading.reader(
            self, data, (target or DEFAULT_GRAPH) if template else target
        )
        replacing = ([] if target is None else [target]) if replace else None
        condition = at_version(target, if_version)
        return await self._run(
            known.retrying, partial(self._store.put, read, replacing, condition=condition)
        )

    @operation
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
        """The quads that match a pattern, in no set order. None matches anything.

        With `version`, or a time as `at`, it reads `graph` as it was then.
        """
        pattern = inputs.pattern_of(subject, predicate, object, graph)
        pages = self._store.pages(pattern, version, at)
        return inputs.rdflib_quads(await self._run(concatenate, pages))

    @iteration
    async def scan(
        self,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        graph: TermLike = None,
        *,
        version: int | None = None,
        at: Moment = None,
    ) -> AsyncGenerator[RdflibQuad, None]:
        """As `get`, but an iterator that fetches a page at a time, for results of any size."""
        pattern, cursor = inputs.pattern_of(subject, predicate, object, graph), None
        if version is not None or at is not None:
            version = await self._run(find_version, self._session, pattern[3], version, at)
        while True:
            quads, cursor = await self._run(self._store.page, pattern, cursor, version)
            for quad in inputs.rdflib_quads(quads):
                yield quad
            if cursor is None:
                return

    @operation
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
        """How many quads `get` would return."""
        pattern = inputs.pattern_of(subject, predicate, object, graph)
        return await self._run(self._store.count, pattern, version, at)

    @operation
    async def contains(
        self,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        graph: TermLike = None,
    ) -> bool:
        """Whether any quad matches the pattern."""
        pattern = inputs.pattern_of(subject, predicate, object, graph)
        return await self._run(self._store.count, pattern, cap=1) > 0

    @operation
    async def versions(self, graph: TermLike) -> list[Version]:
        """The versions of a graph that can still be read, oldest first."""
        return await self._run(
            concatenate, version_pages(self._session, inputs.term_of(graph, "graph"))
        )

    @operation
    async def delete(
        self,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        graph: TermLike = None,
        *,
        all: bool = False,
        if_version: int | None = None,
    ) -> int:
        """Deletes the quads that match, and returns how many. With no pattern it needs `all`.

        With `if_version`, it raises `ConflictError` unless `graph` is at that version.
        """
        pattern = inputs.pattern_of(subject, predicate, object, graph)
        if pattern == ANY_QUAD and not all:
            raise InputError("deleting with no pattern would delete everything; pass all=True")
        return await self._run(self._store.delete, pattern, at_version(pattern[3], if_version))

    @operation
    async def query(
        self, query: str, *, base: str | None = None, strict_default_graph: bool = False
    ) -> "QueryResult":
        """Runs a SPARQL query, and returns its whole result as rdflib's `Result`.

        That also has `to_pandas()` and `to_arrow()`.
        The default graph is the union of all graphs, unless `strict_default_graph` is set.
        """
        from eventcloud.proxies.querying.result import QueryResult

        check_sparql("query", query, base)
        text = SparqlText(query, "query", base, strict_default_graph)
        results, rows = await self._run(self._store.query_whole, text)
        return QueryResult(results.form, results.variables, rows)

    @operation
    async def update(self, update: str, *, base: str | None = None) -> Updated:
        """Runs a SPARQL Update, as if nothing else were written meanwhile."""
        check_sparql("update", update, base)
        return Updated(*await self._run(self._store.update, SparqlText(update, "update", base)))


class PutGetProxy(PutGetBase, styles.Blocking):
    """Stores and finds RDF. A term is rdflib's, or a string as typed on the command line."""


class AsyncPutGetProxy(PutGetBase, styles.AsyncOpening):
    """`PutGetProxy`, for trio and asyncio."""
