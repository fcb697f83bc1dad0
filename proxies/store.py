"""Storing, finding and querying quads, with terms as N-Triples strings.

This is what the PutGet proxy, the commands and the gateway all use. Reads are paged requests to the
entry peer. Every write is a publication from an unnamed source, so it takes the same path as an
event, and it returns only once it is stored and matched.
"""

from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Iterable
from contextlib import aclosing, suppress
from typing import TypeVar

import trio

from eventcloud.errors import Error, InputError, LimitError
from eventcloud.limits import MIB
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.publishing.source import Publication, Source
from eventcloud.proxies.querying.past import Moment, find_version
from eventcloud.rdf.batch import Batch
from eventcloud.rdf.pacing import batched
from eventcloud.rdf.terms import Pattern, Quad, Term
from eventcloud.rdf.writing import nquads_size
from eventcloud.sparql.steps import Row
from eventcloud.wire.messages import reading
from eventcloud.wire.messages.reading import SparqlText
from eventcloud.wire.transport.connection import Connection
from eventcloud.wire.transport.handshake import ConnectionLostError

WHOLE_WRITE_BYTES = 16 * MIB
"""A put or a delete up to this size, as N-Quads, is one publication."""
_PART_BYTES = 2 * MIB
_RUN_QUADS = 2000

Item = TypeVar("Item")
Progress = Callable[[str, int, int | None], None]
"""Told the phase, how many quads are done, and how many there are, if that is known."""


def no_progress(phase: str, done: int, total: int | None) -> None:
    pass


async def concatenate(pages: AsyncIterable[Iterable[Item]]) -> list[Item]:
    """All the items of all the pages."""
    return [item async for page in pages for item in page]


class QueryResults:
    """A query's result, a page at a time."""

    def __init__(
        self, session: Session, entry: Connection, query_id: str, page: reading.ResultPage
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


async def _select(
    session: Session, query: SparqlText, check_size: Callable[[int], None]
) -> tuple[tuple[str, ...], list[Row]]:
    """Runs a SELECT in another cloud, for `with_services`."""
    results, rows = await Store(session, federates=True).query_whole(
        query, lambda row: sum(len(term or "") + 1 for term in row), check_size
    )
    return results.variables, rows


class Store:
    """Reads and writes a cloud's quads through a session."""

    def __init__(self, session: Session, *, federates: bool = False) -> None:
        """With `federates`, queries may use `SERVICE <cloud:NAME>`.

        That uses the named clouds of this process's user, so is only for their own queries.
        """
        self._federates = federates
        self._session = session
        self._source = Source(session, None)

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

    async def explain(self, query: SparqlText) -> list[str]:
        """The lines of the query's plan, with the zones asked and the rows moved."""
        return await self._session.call(reading.Explain(await self._prepared(query)))

    # Writing

    async def put(
        self,
        read: Callable[[], Iterable[Quad]],
        replacing: list[Term] | None = None,
        progress: Progress = no_progress,
    ) -> int:
        """Stores quads, and returns how many. It reads them all once before it sends any.

        With `replacing`, those graphs and the ones that the quads are in lose all else.
        """
        graphs = dict.fromkeys(replacing or ())
        held: list[Quad] | None = []
        total = size_bytes = 0
        for run in batched(read(), _RUN_QUADS):
            total, size_bytes = total + len(run), size_bytes + nquads_size(run)
            if held is not None and size_bytes <= self._whole_bytes:
                held += run
            else:
                held = None
            if replacing is not None:
                graphs.update(dict.fromkeys(quad[3] for quad in run))
            progress("checking", total, None)
            await trio.lowlevel.checkpoint()
        write = _Write(self._writer(), self._session, self._whole_bytes)
        staying = set(held or ()) if graphs else set()
        for graph in graphs:
            async for quads in self.pages((None, None, None, graph)):
                await write.gather([quad for quad in quads if quad not in staying], adding=False)
        if held is None:
            await write.send(in_parts=True)  # no quad may be removed and added together
        done = 0
        for run in [held] if held is not None else batched(read(), _RUN_QUADS):
            await write.gather(run, adding=True)
            progress("storing", done := done + len(run), total)
        await write.finish()
        return total

    async def delete(self, pattern: Pattern, progress: Progress = no_progress) -> int:
        """Deletes the quads that match, and returns how many."""
        write, done = _Write(self._writer(), self._session, self._whole_bytes), 0
        async for quads in self.pages(pattern):
            await write.gather(quads, adding=False)
            progress("deleting", done := done + len(quads), None)
        await write.finish()
        return done

    async def update(self, update: SparqlText) -> tuple[int, int]:
        """Runs a SPARQL Update. Returns how many quads it added, and how many it removed."""
        packed = await self._session.call(
            reading.PlanUpdate(await self._prepared(update, is_update=True))
        )
        batch = Batch(packed)
        if changes := batch.changes():
            source = self._writer()
            await source.submit(Publication(changes, len(packed)))
            await source.flush()
        return sum(batch.additions), sum(batch.removals)

    @property
    def _whole_bytes(self) -> int:
        return min(WHOLE_WRITE_BYTES, self._session.limits.publication_bytes)

    def _writer(self) -> Source:
        if self._source.failure:
            self._source = Source(self._session, None)
        return self._source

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


class _Write:
    """Gathers changes into one publication or, once they have outgrown that, into many."""

    def __init__(self, source: Source, session: Session, whole_bytes: int) -> None:
        self._source = source
        self._limits = session.limits
        self._most_bytes = whole_bytes
        self._added: list[Quad] = []
        self._removed: list[Quad] = []
        self._size_bytes = 0

    async def send(self, *, in_parts: bool = False) -> None:
        if self._added or self._removed:
            await self._source.submit(Publication.of(self._added, self._removed, self._limits))
            await trio.lowlevel.checkpoint()
        self._added, self._removed, self._size_bytes = [], [], 0
        if in_parts:
            self._most_bytes = min(self._most_bytes, _PART_BYTES)

    async def finish(self) -> None:
        await self.send()
        await self._source.flush()

    async def gather(self, quads: list[Quad], *, adding: bool) -> None:
        size_bytes = nquads_size(quads)
        if self._size_bytes + size_bytes > self._most_bytes:
            await self.send(in_parts=True)
        if size_bytes > self._most_bytes and len(quads) > 1:
            for half in quads[: len(quads) // 2], quads[len(quads) // 2 :]:
                await self.gather(half, adding=adding)
        else:
            (self._added if adding else self._removed).extend(quads)
            self._size_bytes += size_bytes
