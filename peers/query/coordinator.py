"""Runs a client's SPARQL at its entry peer: parses it, and keeps each `Run` between its pages.

A query runs only while its client waits for a page, and only that time counts towards its limit.
Cancelling the client's call cancels the query's reads, so the work stops on every peer.
`StopQuery` forgets a query that is waiting between two pages.
"""

from collections.abc import AsyncIterator, Callable, Collection, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeVar

import trio

from eventcloud.errors import LimitError, UnavailableError
from eventcloud.limits import LONG_QUERY, Limits
from eventcloud.peers.access.graphs import check_writable, prefixes_of
from eventcloud.peers.access.updates import check_update, would_disclose
from eventcloud.peers.dispatch import serves
from eventcloud.peers.overlay.router import Router
from eventcloud.peers.query.fetching import fetch
from eventcloud.peers.query.local import LocalSources
from eventcloud.peers.query.reader import QuadReader
from eventcloud.peers.query.run import Run
from eventcloud.peers.query.writing import publish
from eventcloud.rdf.batch import changes_of, pack
from eventcloud.rdf.writing import nquads_size
from eventcloud.sparql.continuous.live_evaluation import evaluate_live
from eventcloud.sparql.engine.source import QuadSource
from eventcloud.sparql.explain import explain_query
from eventcloud.sparql.inputs import QueryInputs
from eventcloud.sparql.parser import parse_query, parse_update
from eventcloud.sparql.presets import with_dataset, with_presets
from eventcloud.sparql.query import evaluate_query
from eventcloud.sparql.steps import Evaluation
from eventcloud.sparql.syntax.tree import Query
from eventcloud.sparql.update import evaluate_update
from eventcloud.waiting import Signal
from eventcloud.wire.messages import reading
from eventcloud.wire.messages.fields import UNNAMED
from eventcloud.wire.messages.reading import ResultPage, SparqlText
from eventcloud.wire.security.tokens import Grant
from eventcloud.wire.transport.network import Environment

_Result = TypeVar("_Result")

_MAX_OPEN_QUERIES = 64
_CLIENT_PATIENCE_S = 5.0


def inputs_at(time_ms: int, limits: Limits, environment: Environment, strict: bool) -> QueryInputs:
    """What the engine needs to evaluate with NOW() at that time."""
    now = datetime.fromtimestamp(time_ms / 1000, UTC)
    return QueryInputs(
        limits=limits, now=now, random=environment.random, strict_default_graph=strict
    )


@dataclass(eq=False)
class Queries:
    """One client connection's queries and updates, of which only so many may be open."""

    _router: Router
    _sources: LocalSources
    _environment: Environment
    _hosts: Collection[str]
    _grant: Grant | None
    _open: dict[str, tuple[Query, Run[None]]] = field(default_factory=dict)
    """The queries that wait for their client to ask for the next page."""
    _running: int = 0
    _has_room: Signal = field(default_factory=Signal)

    @property
    def _limits(self) -> Limits:
        return self._router.directory.settings.limits

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        """Waits until there are few enough queries, unless all of them wait for their client."""
        is_stuck = len(self._open) >= _MAX_OPEN_QUERIES
        while not is_stuck and len(self._open) + self._running >= _MAX_OPEN_QUERIES:
            with trio.move_on_after(_CLIENT_PATIENCE_S) as waiting:
                await self._has_room.wait()
            is_stuck = waiting.cancelled_caught and not self._running
        if is_stuck:
            raise LimitError(
                f"a connection may have {_MAX_OPEN_QUERIES} unfinished queries at most"
            )
        with self._counted():
            yield

    @contextmanager
    def _counted(self) -> Iterator[None]:
        self._running += 1
        try:
            yield
        finally:
            self._running -= 1
            self._has_room.notify()

    @serves(reading.StartQuery, rights=["read"])
    async def start(self, request: reading.StartQuery) -> ResultPage:
        async with self._turn():
            query = await self._parse(parse_query, request.query)
            inputs, seeds = self._inputs(request.query), request.query.seeds
            evaluate = (
                partial(evaluate_live, query, inputs, *seeds)
                if seeds
                else partial(evaluate_query, query, inputs)
            )
            run = await self._run(evaluate, request.query)
            return await self._next_page(request.id, query, run)

    @serves(reading.ContinueQuery, rights=["read"])
    async def resume(self, request: reading.ContinueQuery) -> ResultPage:
        if request.id not in self._open:
            raise UnavailableError("the peer that ran the query was lost before its last results")
        with self._counted():
            return await self._next_page(request.id, *self._open.pop(request.id))

    async def _next_page(self, query_id: str, query: Query, run: Run[None]) -> ResultPage:
        rows = await run.next_rows()
        if run.has_more:
            self._open[query_id] = query, run
        return ResultPage.of(query.form, query.variables, rows, run.has_more)

    @serves(reading.StopQuery, rights=["read"])
    async def stop(self, request: reading.StopQuery) -> None:
        self._open.pop(request.id, None)
        self._has_room.notify()

    @serves(reading.Explain, rights=["read"])
    async def explain(self, request: reading.Explain) -> list[str]:
        async with self._turn():
            query = await self._parse(parse_query, request.query)
            explain = partial(explain_query, query, self._inputs(request.query))
            run = await self._run(explain, request.query)
            return [*await run.to_end(), *run.traffic()]

    @serves(reading.PlanUpdate, rights=["write"])  # `check_update` checks what else it needs
    async def plan_update(self, request: reading.PlanUpdate) -> bytes:
        """Evaluates an update into the packed batch that the client is to publish.

        If the batch would show the client quads that it may not read, it is published here instead.
        """
        async with self._turn():
            update = await self._parse(parse_update, request.update)
            check_update(update, self._grant)
            evaluate = partial(evaluate_update, update, self._inputs(request.update))
            run = await self._run(evaluate, request.update)
            added, removed = await run.to_end()
        limit = self._limits.publication_bytes
        if nquads_size(added) + nquads_size(removed) > limit:
            raise LimitError(
                f"the update's {len(added) + len(removed)} changes are past the publication_bytes "
                f"limit of {limit}; make it in parts, or use `delete` or `put --replace`"
            )
        changes = changes_of(added, removed)
        check_writable(prefixes_of(self._grant), (change.graph for change in changes))
        if changes and would_disclose(update, self._grant):
            await publish(self._router, self._environment, UNNAMED, pack(changes))
            return pack([])
        return pack(changes)

    async def _parse(self, parse: Any, source: SparqlText) -> Any:
        def work() -> Any:
            parsed = parse(source.text, name=source.name, base=source.base, limits=self._limits)
            parsed = with_dataset(parsed, *source.dataset) if source.dataset else parsed
            return with_presets(parsed, source.default_graph, source.bindings)

        return await trio.to_thread.run_sync(work) if len(source.text) > LONG_QUERY else work()

    def _inputs(self, source: SparqlText) -> QueryInputs:
        now_ms = self._environment.now_ms()
        return inputs_at(now_ms, self._limits, self._environment, source.strict_default_graph)

    async def _run(
        self, evaluate: Callable[[QuadSource | None], Evaluation[_Result]], source: SparqlText
    ) -> Run[_Result]:
        local = await self._sources.own(prefixes_of(self._grant))
        reader = QuadReader(self._router, query_id=self._environment.new_id(64), grant=self._grant)
        limits, answers = self._limits, source.services
        fetching = partial(fetch, allowed_hosts=self._hosts, limits=limits, answers=answers)
        return Run(evaluate, local, reader, self._sources, fetching, limits.query_time_s)
