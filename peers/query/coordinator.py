"""Runs a client's queries at its entry peer: starts each, and keeps its `Run` between its pages.

A query runs only while its client waits for a page, and only that time counts towards its limit.
Cancelling the client's call cancels the query's reads, so the work stops on every peer.
`StopQuery` forgets a query that is waiting between two pages.
"""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import trio

from eventcloud.errors import LimitError, UnavailableError
from eventcloud.peers.dispatch import serves
from eventcloud.peers.query.evaluator import Evaluator
from eventcloud.peers.query.run import Run
from eventcloud.sparql.continuous.live_evaluation import evaluate_live
from eventcloud.sparql.engine.source import QuadSource
from eventcloud.sparql.explain import explain_query
from eventcloud.sparql.parser import parse_query
from eventcloud.sparql.query import evaluate_query
from eventcloud.sparql.reach import read_by_query
from eventcloud.sparql.steps import Evaluation
from eventcloud.sparql.syntax.tree import Query
from eventcloud.waiting import Signal
from eventcloud.wire.messages import reading
from eventcloud.wire.messages.reading import ResultPage, SparqlText
from eventcloud.wire.security.tokens import Grant

_Result = TypeVar("_Result")

_MAX_OPEN_QUERIES = 64
_CLIENT_PATIENCE_S = 5.0


@dataclass(eq=False)
class Queries:
    """One client connection's queries, of which only so many may be open."""

    _evaluator: Evaluator
    _grant: Grant | None
    _open: dict[str, tuple[Query, Run[None]]] = field(default_factory=dict)
    """The queries that wait for their client to ask for the next page."""
    _running: int = 0
    _has_room: Signal = field(default_factory=Signal)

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
            query = await self._evaluator.parse(parse_query, request.query)
            inputs, seeds = self._evaluator.inputs(request.query), request.query.seeds
            evaluate = (
                partial(evaluate_live, query, inputs, *seeds)
                if seeds
                else partial(evaluate_query, query, inputs)
            )
            run = await self._run(evaluate, query, request.query)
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
            query = await self._evaluator.parse(parse_query, request.query)
            explain = partial(explain_query, query, self._evaluator.inputs(request.query))
            run = await self._run(explain, query, request.query)
            return [*await run.to_end(), *run.traffic()]

    async def _run(
        self,
        evaluate: Callable[[QuadSource | None], Evaluation[_Result]],
        query: Query,
        source: SparqlText,
    ) -> Run[_Result]:
        reach = partial(read_by_query, query)
        return await self._evaluator.start(evaluate, source, self._grant, reach)
