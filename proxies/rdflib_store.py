"""A cloud as an rdflib store: `rdflib.Dataset(store="EventCloud")`.

rdflib adds triples one at a time, so additions are sent without waiting. Every read, `commit` and
`close` first waits for them, and so does the end of the program.
"""

import re
from collections.abc import Awaitable, Callable, Generator, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from rdflib import Graph, URIRef
from rdflib.plugins.stores.memory import SimpleMemory
from rdflib.query import Result as QueryResult
from rdflib.store import VALID_STORE
from rdflib.store import Store as RdflibStore

from eventcloud.proxies.cloud import Cloud, connect
from eventcloud.proxies.connection.locating import KeysPath
from eventcloud.proxies.connection.loop import Result
from eventcloud.proxies.publishing.source import Publication, Source
from eventcloud.proxies.store import Store
from eventcloud.rdf.interop import from_rdflib, quads_from, to_rdflib, to_result
from eventcloud.rdf.pacing import batched
from eventcloud.rdf.terms import DEFAULT_GRAPH, Pattern, Quad, Term, Triple
from eventcloud.wire.messages.reading import SparqlText

_QUADS_PER_PUBLICATION = 2000
_ONE_DECLARATION = re.compile(r'PREFIX (?:[\w.-]|[^\x00-\x7f\s])*: <[^\x00-\x20<>"{}|^`\\]*> ')
"""rdflib binds whatever a parsed file declares, unchecked, so a prefix could hold more SPARQL."""
_UNION = "__UNION__"
_DISTINCT_TRIPLES = "SELECT (COUNT(*) AS ?n) { ?s ?p ?o }"


class _Connection:
    """An open cloud, with the source through which additions are sent."""

    def __init__(self, cloud: Cloud) -> None:
        self.cloud = cloud
        self.session = cloud._session
        self.store = Store(self.session, federates=True)
        self.source = Source(self.session, None)
        self.session.closers[self._flush] = None

    def add(self, quads: list[Quad]) -> None:
        publication = Publication.of(quads, [], self.session.limits)
        while not self.source.offer(publication):
            self.session.loop.block(self.source.wait_for_room)

    def after_additions(self, work: Callable[..., Awaitable[Result]], *arguments: object) -> Result:
        """Runs `work` on the loop, once all that was added has been stored."""

        async def both() -> Result:
            await self._flush()
            return await work(*arguments)

        return self.session.loop.block(both)

    async def _flush(self) -> None:
        try:
            await self.source.flush()
        finally:
            if self.source.failure:  # it has been reported now, and later additions may succeed
                self.source = Source(self.session, None)


class EventCloudStore(RdflibStore):
    """An rdflib `Store` on a cloud. Unless opened with an address, it does as `connect` does."""

    context_aware = True
    graph_aware = True

    def __init__(
        self,
        configuration: str | None = None,
        identifier: Any = None,
        *,
        keys: KeysPath | None = None,
        token: str | None = None,
    ) -> None:
        self._connect = partial(connect, keys=keys, token=token)
        self._connected: _Connection | None = None
        self._prefixes = SimpleMemory()
        self._empty_graphs: dict[Term, None] = {}
        """The cloud has no empty graphs, so those that this program makes are remembered here."""
        super().__init__(configuration, identifier)

    def open(self, configuration: Any, create: bool = False) -> int:
        self.close()
        self._connected = _Connection(self._connect(configuration))
        return VALID_STORE

    def close(self, commit_pending_transaction: bool = False) -> None:
        connection, self._connected = self._connected, None
        if connection:
            connection.cloud.close()

    def commit(self) -> None:
        if self._connected:
            self._connected.after_additions(self._connected.source.flush)

    @property
    def _connection(self) -> _Connection:
        self._connected = self._connected or _Connection(self._connect(None))
        return self._connected

    def add(self, triple: Any, context: Graph, quoted: bool = False) -> None:
        self.addN([(*triple, context)])

    def addN(self, quads: Iterable[Any]) -> None:
        ours = quads_from((s, p, o, _name_of(graph)) for s, p, o, graph in quads)
        for some in batched(ours, _QUADS_PER_PUBLICATION):
            self._connection.add(some)

    def remove(self, triple: Any, context: Graph | None = None) -> None:
        self._connection.after_additions(self._connection.store.delete, _pattern(triple, context))

    def triples(self, triple_pattern: Any, context: Graph | None = None) -> Iterator[Any]:
        quads = self._quads(_pattern(triple_pattern, context))
        if context is not None:
            found: Iterable[tuple[Triple, list[Term]]] = ((q[:3], [q[3]]) for q in quads)
        else:
            graphs: dict[Triple, list[Term]] = {}
            for s, p, o, graph in quads:
                graphs.setdefault((s, p, o), []).append(graph)
            found = graphs.items()
        for triple, names in found:
            yield tuple(map(to_rdflib, triple)), map(self._graph, names)

    def __len__(self, context: Graph | None = None) -> int:
        store = self._connection.store
        if context is not None:
            return self._connection.after_additions(store.count, _pattern([None] * 3, context))
        _, rows = self._connection.after_additions(store.query_whole, SparqlText(_DISTINCT_TRIPLES))
        return int(to_rdflib(rows[0][0] or ""))

    def contexts(self, triple: Any = None) -> Generator[Graph, None, None]:
        if triple and any(term is not None for term in triple):
            names = [quad[3] for quad in self._quads(_pattern(triple, None))]
        else:
            stored = self._connection.after_additions(self._connection.store.graph_names)
            names = [DEFAULT_GRAPH, *stored, *self._empty_graphs]
        yield from map(self._graph, dict.fromkeys(names))

    def add_graph(self, graph: Graph) -> None:
        self._empty_graphs[from_rdflib(graph.identifier)] = None

    def remove_graph(self, graph: Graph) -> None:
        self._empty_graphs.pop(from_rdflib(graph.identifier), None)
        self.remove([None] * 3, graph)

    def query(
        self, query: Any, initNs: Any, initBindings: Any, queryGraph: Any, **options: Any
    ) -> QueryResult:
        text = _sparql(query, "query", initNs, initBindings, queryGraph, options.get("base"))
        results, rows = self._connection.after_additions(self._connection.store.query_whole, text)
        return to_result(results.form, results.variables, rows)

    def update(
        self, update: Any, initNs: Any, initBindings: Any, queryGraph: Any, **options: Any
    ) -> None:
        text = _sparql(update, "update", initNs, initBindings, queryGraph, options.get("base"))
        self._connection.after_additions(self._connection.store.update, text)

    def bind(self, prefix: str, namespace: URIRef, override: bool = True) -> None:
        self._prefixes.bind(prefix, namespace, override)

    def prefix(self, namespace: URIRef) -> str | None:
        return self._prefixes.prefix(namespace)

    def namespace(self, prefix: str) -> URIRef | None:
        return self._prefixes.namespace(prefix)

    def namespaces(self) -> Iterator[tuple[str, URIRef]]:
        return self._prefixes.namespaces()

    def _quads(self, pattern: Pattern) -> Iterator[Quad]:
        connection, cursor = self._connection, None
        while True:
            quads, cursor = connection.after_additions(connection.store.page, pattern, cursor)
            yield from quads
            if cursor is None:
                return

    def _graph(self, name: Term) -> Graph:
        return Graph(self, to_rdflib(name))


def _name_of(graph: Any) -> Any:
    return graph.identifier if isinstance(graph, Graph) else graph


def _pattern(triple: Any, context: Graph | None) -> Pattern:
    s, p, o, g = (None if t is None else from_rdflib(t) for t in (*triple, _name_of(context)))
    return s, p, o, g


def _sparql(
    text: Any, name: str, prefixes: Mapping[str, Any], bindings: Any, graph: Any, base: str | None
) -> SparqlText:
    if not isinstance(text, str):  # prepared by rdflib, which keeps what it was prepared from
        text, own_prefixes, base = text._original_args
        prefixes = {**prefixes, **own_prefixes}
    # On the text's first line, so that errors keep their line numbers.
    used = (f"PREFIX {p}: <{iri}> " for p, iri in prefixes.items() if f"{p}:" in text)
    declared = "".join(filter(_ONE_DECLARATION.fullmatch, used))
    default_graph = None if graph == _UNION else from_rdflib(graph)
    bound = {str(variable).lstrip("?$"): from_rdflib(v) for variable, v in bindings.items()}
    return SparqlText(declared + text, name, base, default_graph is not None, default_graph, bound)
