"""What the entry peer does with a client's reads: patterns, counts, past versions and SPARQL."""

from collections import defaultdict
from typing import Any, NamedTuple

from eventcloud.errors import QueryError, SnapshotGoneError
from eventcloud.limits import MIB
from eventcloud.peers.access.graphs import prefixes_of, reaches
from eventcloud.peers.dispatch import Handlers, handlers_of, serves
from eventcloud.peers.entry import EntryService
from eventcloud.peers.quads.commands import WithVersions
from eventcloud.peers.quads.tables.versions import find_in_unwritten
from eventcloud.peers.query.coordinator import Queries
from eventcloud.peers.query.evaluator import Evaluator
from eventcloud.peers.query.paging import RegionCursor
from eventcloud.peers.query.reader import QuadReader, present_reader
from eventcloud.rdf.terms import ANY_QUAD, Pattern, Quad, Term
from eventcloud.rdf.writing import nquads_size
from eventcloud.sparql.steps import Count, Scan
from eventcloud.wire.codec import decode, encode
from eventcloud.wire.messages import reading
from eventcloud.wire.messages.fields import WholeNumber
from eventcloud.wire.transport.connection import Connection

_CHANGED_QUADS, _CHANGED_BYTES = 20_000, 4 * MIB
_EVERY_RECORD = WithVersions(0)


class _Cursor(NamedTuple):
    """Where a `Get` goes on: in the snapshot of this time, with what is left to read."""

    time: WholeNumber
    pieces: list[RegionCursor]


class QueryEntry(EntryService):
    """Reads from the zones for clients. A graph beyond the client's token looks empty."""

    def __init__(self, evaluator: Evaluator) -> None:
        super().__init__(evaluator.router)
        self._evaluator = evaluator
        self._queries: dict[Connection, Handlers] = {}
        """The handlers of each connection's own `Queries`."""

    @serves(reading.Get, rights=["read"])
    async def _get(self, request: reading.Get, connection: Connection) -> reading.QuadPage:
        time, pieces = decode(request.cursor, _Cursor) if request.cursor else (None, None)
        patterns, version = [request.pattern], request.version
        reader = await present_reader(self.router, patterns, connection.grant, time, version)
        with_versions = None
        if version is not None and request.since is not None:
            with_versions = WithVersions(request.since, request.removed)
        scan = Scan(patterns, limit=request.limit, cursor=pieces)
        try:
            text, pieces = await reader.page(scan, with_versions)
        except SnapshotGoneError as error:
            raise (QueryError(str(error)) if request.cursor else error) from None
        return reading.QuadPage(text, encode((reader.through.time, pieces)) if pieces else None)

    @serves(reading.CountQuads, rights=["read"])
    async def _count(self, request: reading.CountQuads, connection: Connection) -> int:
        patterns = [request.pattern]
        reader = await present_reader(
            self.router, patterns, connection.grant, None, request.version
        )
        return (await reader.count(Count(patterns, request.cap)))[0]

    @serves(reading.CountGraphs, rights=["read"])
    async def _count_graphs(self, request: reading.CountGraphs, client: Connection) -> list[int]:
        patterns: list[Pattern] = [(None, None, None, graph) for graph in request.graphs]
        reader = await present_reader(self.router, patterns, client.grant)
        return await reader.count(Count(patterns, request.cap))

    @serves(reading.ListGraphs, rights=["read"])
    async def _list_graphs(self, _: reading.ListGraphs, connection: Connection) -> list[Term]:
        return await (await present_reader(self.router, [ANY_QUAD], connection.grant)).graph_names()

    @serves(reading.ListChanges, rights=["read"])
    async def _list_changes(
        self, request: reading.ListChanges, client: Connection
    ) -> reading.Changes:
        reader = await present_reader(self.router, request.patterns, client.grant)
        if request.since is None:
            return reading.Changes(reader.through.time, None)
        return reading.Changes(reader.through.time, await _changed(reader, request))

    @serves(reading.ListVersions, rights=["read"])
    async def _list_versions(self, request: reading.ListVersions, connection: Connection) -> object:
        if not reaches(prefixes_of(connection.grant), request.graph):
            return []
        return await self.router.ask_at(request.graph, request)

    @serves(reading.FindVersion, rights=["read"])
    async def _find_version(self, request: reading.FindVersion, connection: Connection) -> int:
        if not reaches(prefixes_of(connection.grant), request.graph):
            return find_in_unwritten(request)
        return await self.router.ask_at(request.graph, request)

    @serves(reading.SparqlRequest)
    async def _sparql(self, request: reading.SparqlRequest[Any], connection: Connection) -> object:
        if connection not in self._queries:
            self._queries[connection] = handlers_of(Queries(self._evaluator, connection.grant))
        return await self._queries[connection][type(request)](request)

    def forget(self, connection: Connection) -> None:
        self._queries.pop(connection, None)


async def _changed(reader: QuadReader, request: reading.ListChanges) -> str | None:
    """None if they are too many to list, or the earlier snapshot is no longer kept."""
    by_shape: dict[tuple[bool, ...], list[Pattern]] = defaultdict(list)
    for pattern in dict.fromkeys(request.patterns):
        by_shape[tuple(term is None for term in pattern)].append(pattern)
    changed: list[Quad] = []
    room_bytes = _CHANGED_BYTES
    try:
        for patterns in by_shape.values():
            async for page in reader.pages(Scan(patterns), _EVERY_RECORD, after_time=request.since):
                changed += ((s, p, o, graph.partition(" ")[0]) for s, p, o, graph in page)
                room_bytes -= nquads_size(page)
                if len(changed) > _CHANGED_QUADS or room_bytes < 0:
                    return None
    except SnapshotGoneError:
        return None
    return reading.join_quads(changed)
