"""What the entry peer does with a client's reads: patterns, counts, past versions and SPARQL."""

from collections.abc import Collection
from functools import partial
from typing import Any

from eventcloud.peers.access.graphs import prefixes_of, reaches
from eventcloud.peers.dispatch import Handlers, handlers_of, serves
from eventcloud.peers.entry import EntryService
from eventcloud.peers.matching.version_barrier import VersionBarrier
from eventcloud.peers.overlay.router import Router, give_up
from eventcloud.peers.quads.commands import WithVersions
from eventcloud.peers.quads.tables.versions import find_in_unwritten
from eventcloud.peers.query.coordinator import Queries
from eventcloud.peers.query.local import LocalSources
from eventcloud.peers.query.paging import RegionCursor
from eventcloud.peers.query.reader import QuadReader
from eventcloud.rdf.terms import Term
from eventcloud.sparql.steps import Count, Scan
from eventcloud.wire.codec import decode, encode
from eventcloud.wire.messages import reading
from eventcloud.wire.transport.connection import Connection
from eventcloud.wire.transport.network import Environment


class QueryEntry(EntryService):
    """Reads from the zones for clients. A graph beyond the client's token looks empty."""

    def __init__(
        self,
        router: Router,
        sources: LocalSources,
        environment: Environment,
        hosts: Collection[str],
    ) -> None:
        super().__init__(router)
        self._new_queries = partial(Queries, router, sources, environment, hosts)
        self._queries: dict[Connection, Handlers] = {}
        """The handlers of each connection's own `Queries`."""

    @serves(reading.Get, rights=["read"])
    async def _get(self, request: reading.Get, connection: Connection) -> reading.QuadPage:
        reader = QuadReader(self.router, grant=connection.grant, version=request.version)
        pieces = decode(request.cursor, list[RegionCursor]) if request.cursor else None
        with_versions = None
        if request.version is not None and request.since is not None:
            with_versions = WithVersions(request.since, request.removed)
        scan = Scan([request.pattern], limit=request.limit, cursor=pieces)
        text, pieces = await reader.page(scan, with_versions)
        return reading.QuadPage(text, encode(pieces) if pieces else None)

    @serves(reading.CountQuads, rights=["read"])
    async def _count(self, request: reading.CountQuads, connection: Connection) -> int:
        reader = QuadReader(self.router, grant=connection.grant, version=request.version)
        return (await reader.count(Count([request.pattern], request.cap)))[0]

    @serves(reading.ListGraphs, rights=["read"])
    async def _list_graphs(self, _: reading.ListGraphs, connection: Connection) -> list[Term]:
        return await QuadReader(self.router, grant=connection.grant).graph_names()

    @serves(reading.ListVersions, rights=["read"])
    async def _list_versions(self, request: reading.ListVersions, connection: Connection) -> object:
        if not reaches(prefixes_of(connection.grant), request.graph):
            return []
        return await self.router.ask_at(request.graph, request)

    @serves(reading.FindVersion, rights=["read"])
    async def _find_version(self, request: reading.FindVersion, connection: Connection) -> int:
        if not reaches(prefixes_of(connection.grant), request.graph):
            return find_in_unwritten(request)
        version = await self.router.ask_at(request.graph, request)
        # A version is assigned before it is indexed, and an earlier one may be the slower.
        await VersionBarrier(self.router).wait({request.graph: version}, give_up)
        return version

    @serves(reading.SparqlRequest)
    async def _sparql(self, request: reading.SparqlRequest[Any], connection: Connection) -> object:
        if connection not in self._queries:
            self._queries[connection] = handlers_of(self._new_queries(connection.grant))
        return await self._queries[connection][type(request)](request)

    def forget(self, connection: Connection) -> None:
        self._queries.pop(connection, None)
