"""Storing, finding and querying quads, with terms as N-Triples strings.

This is what the PutGet proxy, the commands and the gateway all use. Reads are paged requests to the
entry peer. Each read is of one snapshot. Every write takes the same path as an event (see
`writing`), and returns only once it is stored and matched.
"""

from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Iterable
from contextlib import aclosing, suppress
from typing import TypeVar

import trio

from eventcloud.errors import Error, InputError, LimitError
from eventcloud.proxies.connection.session import Entry, Session
from eventcloud.proxies.querying.past import Moment, find_version
from eventcloud.proxies.writing import Writer
from eventcloud.rdf.terms import Pattern, Quad, Term
from eventcloud.sparql.steps import Row
from eventcloud.wire.messages import reading
from eventcloud.wire.messages.reading import SparqlText
from eventcloud.wire.messages.transactions import Precondition, Remove, Update
from eventcloud.wire.transport.handshake import ConnectionLostError

_END_OF_TIME_MS = 2**62

Item = TypeVar("Item")


async def concatenate(pages: AsyncIterable[Iterable[Item]]) -> list[Item]:
    """All the items of all the pages."""
    return [item async for page in pages for item in page]


class QueryResults:
    """A query's result, a page at a time."""

    def __init__(
        self, session: Session, entry: Entry, query_id: str, page: reading.ResultPage
    ) -> None:
        self.form = page.form
        self.variables = page.variables
        self._session = session
        self._entry = entry
        self._id = query_id
        self._first = page
        self.has_one_page = not page.more

    async def pages(self) -> AsyncGenerator[list[Row], None]:
        page = self._first
        try:
            yield page.rows()
            while page.more:
                page = await self._entry.call(reading.ContinueQuery(self._id))
                yield page.rows()
        finally:
            if page.more:
                _stop_soon(self._session, self._entry.call, self._id)


def _stop_soon(
    session: Session, call: Callable[[reading.StopQuery], Awaitable[object]], query_id: str
) -> None:
    """Tells the entry peer, in the background, that the rest of a result is not wanted."""

    async def stop() -> None:
        with suppress(Error):
            await call(reading.StopQuery(query_id))

    if not session.closed:
        session.loop.tasks.start_soon(stop)


def _size_of(row: Row) -> int:
    return sum(len(term or "") + 1 for term in row)


async def _select(
    session: Session, query: SparqlText, check_size: Callable[[int], None]
) -> tuple[tuple[str, ...], list[Row]]:
    """Runs a SELECT in another cloud, for `with_services`."""
    results, rows = await Store(session, federates=True).query_whole(query, _size_of, check_size)
    return results.variables, rows


class Store:
    """Reads and writes a cloud's quads through a session."""

    def __init__(self, session: Session, *, federates: bool = False) -> None:
        """With `federates`, queries may use `SERVICE <cloud:NAME>`.

        That uses the named clouds of this process's user, so is only for their own queries.
        """
        self._federates = federates
        self._session = session
        self._writer = Writer(session)
        self.put = self._writer.put

    # Reading

    async def page(
        self, pattern: Pattern, cursor: bytes | None, version: int | None = None
    ) -> tuple[list[Quad], bytes | None]:
        """One page of the quads that match, and the cursor of the next, if there is one.

        A `version` of the pattern's graph must come from `find_version`.
        """
        page = await self._session.call(reading.Get(pattern, cursor, version))
        return reading.split_quads(page.quads), page.cursor

    async def pages(
        self, pattern: Pattern, version: int | None = None, at: Moment = None
    ) -> AsyncGenerator[list[Quad], None]:
        """All the pages: of now, or of the pattern's graph at a `version` or a time."""
        version = await find_version(self._session, pattern[3], version, at)
        async with aclosing(self.pages_at(pattern, version)) as pages:
            async for page in pages:
                yield page

    async def pages_at(
        self, pattern: Pattern, version: int | None
    ) -> AsyncGenerator[list[Quad], None]:
        """As `pages`, at a version that `find_version` or `version_of` has given."""
        quads, cursor = await self.page(pattern, None, version)
        yield quads
        while cursor:
            quads, cursor = await self.page(pattern, cursor, version)
            yield quads

    async def count(
        self,
        pattern: Pattern,
        version: int | None = None,
        at: Moment = None,
        cap: int | None = None,
    ) -> int:
        """How many quads `pages` would give. With `cap`, counting may stop at that many."""
        version = await find_version(self._session, pattern[3], version, at)
        return await self._session.call(reading.CountQuads(pattern, cap, version))

    async def why_no_match(
        self, pattern: Pattern, version: int | None = None, at: Moment = None
    ) -> str | None:
        """A hint for a pattern that matched nothing, if it would with schema.org's other scheme.

        A query treats http://schema.org and https://schema.org alike, but a pattern does not.
        """
        from eventcloud.sparql import schema_org

        version = await find_version(self._session, pattern[3], version, at)
        for other in schema_org.pattern_spellings(schema_org.with_either_spelling(pattern))[1:]:
            if await self._session.call(reading.CountQuads(other, 1, version)):
                return schema_org.spelling_mismatch(pattern, other)
        return None

    async def is_empty(self, graph: Term) -> bool:
        """Concurrent calls share one request."""
        return not await self._writer.size_of(graph)

    async def version_of(self, graph: Term) -> int:
        """The graph's present version, or 0 if it was never written."""
        return await self._session.call(reading.FindVersion(graph, None, _END_OF_TIME_MS))

    async def graph_names(self) -> list[Term]:
        return await self._session.call(reading.ListGraphs())

    async def query(self, query: SparqlText) -> QueryResults:
        """Starts a query. Its further pages are held by the entry peer, and are lost with it."""
        query_id = self._session.environment.new_id()
        start = reading.StartQuery(query_id, await self._prepared(query))
        try:
            entry, page = await self._session.call_with_connection(start)
        except trio.Cancelled:  # its first page may be on the way, with the rest waiting
            _stop_soon(self._session, self._session.call_once, query_id)
            raise
        return QueryResults(self._session, entry, query_id, page)

    async def query_whole(
        self,
        query: SparqlText,
        size_of: Callable[[Row], int] | None = None,
        check_size: Callable[[int], None] | None = None,
    ) -> tuple[QueryResults, list[Row]]:
        """Runs a query to its end, starting again if its entry peer is lost meanwhile.

        After each page, `check_size` is told the sum of `size_of` the rows so far, and may raise.
        """
        while True:
            results, rows, size_bytes = await self.query(query), list[Row](), 0
            with suppress(ConnectionLostError):
                async with aclosing(results.pages()) as pages:
                    async for page in pages:
                        rows += page
                        if size_of and check_size:
                            check_size(size_bytes := size_bytes + sum(map(size_of, page)))
                return results, rows

    async def query_as_arrow(self, query: SparqlText) -> bytes:
        """Its columns' types follow from all their values, so the result is held whole."""
        from eventcloud.sparql.frames import arrow_stream, table_of

        def check_size(size_bytes: int) -> None:
            if size_bytes > (limit := self._session.limits.query_memory_bytes):
                raise LimitError(f"the result is past query_memory_bytes ({limit}); ask for csv")

        results, rows = await self.query_whole(query, _size_of, check_size)
        table = await trio.to_thread.run_sync(table_of, results.form, results.variables, rows)
        return await trio.to_thread.run_sync(arrow_stream, table)

    async def explain(self, query: SparqlText) -> list[str]:
        """The lines of the query's plan, with the zones asked and the rows moved."""
        return await self._session.call(reading.Explain(await self._prepared(query)))

    # Writing

    async def delete(self, pattern: Pattern, condition: Precondition | None = None) -> int:
        """Deletes the quads that match, and returns how many."""
        return (await self._writer.transact(Remove([pattern]), condition)).removed

    async def update(self, update: SparqlText) -> tuple[int, int]:
        """Runs a SPARQL Update. Returns how many quads it added, and how many it removed."""
        outcome = await self._writer.transact(Update(await self._prepared(update, is_update=True)))
        return outcome.added, outcome.removed

    async def _prepared(self, source: SparqlText, *, is_update: bool = False) -> SparqlText:
        """The text, checked for size, with the answers of any other clouds that it asks."""
        limit = self._session.limits.query_bytes
        try:
            if len(source.text.encode()) > limit:
                raise LimitError(f"{source.name} is past the query_bytes limit of {limit}")
        except UnicodeEncodeError:
            raise InputError(f"{source.name} is not valid UTF-8 text") from None
        if not self._federates or "<cloud:" not in source.text:
            return source
        from eventcloud.proxies.querying.services import with_services

        return await with_services(self._session, source, _select, is_update=is_update)
