"""Runs a client's SPARQL at its entry peer.

The engine does no I/O. It is a generator that yields steps, such as "scan these patterns", and this
module answers them from the zones. Where this peer holds every zone, the engine reads the replicas
here instead: see `local`.

A query runs only while its client waits for a page, and only that time counts towards its limit.
Cancelling the client's call cancels the query's reads, so the work stops on every peer.
`StopQuery` forgets a query that is waiting between two pages.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from itertools import chain
from typing import Any, Generic, TypeVar

import trio

from eventcloud.errors import LimitError, QueryError, StorageError, UnavailableError
from eventcloud.limits import LONG_QUERY, MIB, Limits, take_bytes
from eventcloud.peers.access.graphs import check_writable, prefixes_of
from eventcloud.peers.access.updates import check_update, would_disclose
from eventcloud.peers.dispatch import serves
from eventcloud.peers.overlay.router import Router
from eventcloud.peers.query.fetching import fetch
from eventcloud.peers.query.local import LocalQuads
from eventcloud.peers.query.reader import QuadReader
from eventcloud.peers.query.writing import publish
from eventcloud.peers.storage.disk import Disk
from eventcloud.peers.zones.local_reads import LocalReads
from eventcloud.rdf.batch import changes_of, pack
from eventcloud.rdf.writing import nquads_size
from eventcloud.sparql import steps
from eventcloud.sparql.continuous.live_evaluation import evaluate_live
from eventcloud.sparql.engine.source import QuadSource
from eventcloud.sparql.explain import explain_query
from eventcloud.sparql.inputs import QueryInputs
from eventcloud.sparql.parser import parse_query, parse_update
from eventcloud.sparql.presets import with_dataset, with_presets
from eventcloud.sparql.query import evaluate_query
from eventcloud.sparql.steps import Evaluation, Row
from eventcloud.sparql.syntax.tree import Query
from eventcloud.sparql.update import evaluate_update
from eventcloud.waiting import Signal
from eventcloud.wire.messages import reading
from eventcloud.wire.messages.fields import UNNAMED
from eventcloud.wire.messages.reading import ResultPage, SparqlText, split_quads
from eventcloud.wire.security.tokens import Grant
from eventcloud.wire.transport.network import Environment

_Result = TypeVar("_Result")

_PAGE_ROWS = 4000
_PAGE_BYTES = 2 * MIB
_MAX_OPEN_QUERIES = 64
_MOST_ROUNDS_YIELDED = 20
_CLIENT_PATIENCE_S = 5.0


def inputs_at(time_ms: int, limits: Limits, environment: Environment, strict: bool) -> QueryInputs:
    """What the engine needs to evaluate with NOW() at that time."""
    now = datetime.fromtimestamp(time_ms / 1000, UTC)
    return QueryInputs(
        limits=limits, now=now, random=environment.random, strict_default_graph=strict
    )


def _size_of(terms: Iterable[str | None]) -> int:
    return sum(map(len, filter(None, terms)))


async def _let_others_run() -> None:
    """Gives way until nothing else is ready, or for a few rounds of the event loop.

    A notification takes a dozen rounds, and must not wait for a slice of the query before each.
    """
    await trio.lowlevel.checkpoint()
    for _ in range(_MOST_ROUNDS_YIELDED):
        await trio.lowlevel.checkpoint()
        if not trio.lowlevel.current_statistics().tasks_runnable:
            break


@dataclass(eq=False)
class _Run(Generic[_Result]):
    """One evaluation under way, with the time that it has left and the rows not yet sent."""

    _evaluate: Callable[[QuadSource | None], Evaluation[_Result]]
    _local: LocalQuads | None
    _reader: QuadReader
    _disk: Disk
    _fetch: Callable[[steps.Fetch], Awaitable[steps.Fetched]]
    _limit_s: float
    _spent_s: float = 0.0
    _rows: list[Row] = field(default_factory=list)
    finished: bool = False
    result: _Result = field(init=False)

    def __post_init__(self) -> None:
        self._evaluation = self._evaluate(self._local)
        self._has_emitted = False

    def traffic(self) -> list[str]:
        return self._local.lines() if self._local else self._reader.traffic.lines()

    async def next_rows(self) -> list[Row]:
        """Evaluates until there is a page of rows, or the end."""
        started = trio.current_time()
        with trio.move_on_after(max(0, self._limit_s - self._spent_s)) as timeout:
            try:
                await self._advance()
            except StorageError as error:
                if self._local is None:
                    raise
                failure = self._local.blame(error)
                if self._has_emitted:
                    raise failure from None
                self._local, self._evaluation = None, self._evaluate(None)
                await self._advance()
        self._spent_s += trio.current_time() - started
        if timeout.cancelled_caught:
            self._evaluation.close()
            raise QueryError(f"stopped at the query_time_s limit of {self._limit_s:g} s")
        rows = self._rows[:]
        if _size_of(chain.from_iterable(rows)) > _PAGE_BYTES:
            rows = take_bytes(rows, _PAGE_BYTES, _size_of)
        del self._rows[: len(rows)]
        return rows

    @property
    def has_more(self) -> bool:
        return not self.finished or bool(self._rows)

    async def to_end(self) -> _Result:
        while not self.finished:
            await self.next_rows()
        return self.result

    async def _advance(self) -> None:
        """Runs to the end, or stops just after an `Emit`, whose answer is None."""
        answer: Any = None
        while not self.finished and len(self._rows) < _PAGE_ROWS:
            try:
                failed = isinstance(answer, QueryError)
                step = self._evaluation.throw(answer) if failed else self._evaluation.send(answer)
            except StopIteration as stop:
                self.result, self.finished = stop.value, True
            else:
                answer = await self._answer(step)

    async def _answer(self, step: steps.Step) -> object:
        match step:
            case steps.Scan(patterns=[]):
                return steps.Page([])
            case steps.Scan():
                text, cursor = await self._reader.page(step)
                return steps.Page(split_quads(text), cursor)
            case steps.Count():
                return await self._reader.count(step) if step.patterns else []
            case steps.GraphNames():
                return await self._reader.graph_names()
            case steps.Fetch():
                try:
                    return await self._fetch(step)
                except QueryError as error:
                    return error  # the engine decides: SILENT goes on
            case steps.Blocking():
                return await self._disk.run(step.work)
            case steps.Emit(rows):
                self._rows += rows
                self._has_emitted = True
            case steps.Pause():
                await _let_others_run()
        return None


@dataclass(eq=False)
class Queries:
    """One client connection's queries and updates, of which only so many may be open."""

    _router: Router
    _local_reads: LocalReads
    _environment: Environment
    _hosts: Collection[str]
    _grant: Grant | None
    _open: dict[str, tuple[Query, _Run[None]]] = field(default_factory=dict)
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

    async def _next_page(self, query_id: str, query: Query, run: _Run[None]) -> ResultPage:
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
    ) -> _Run[_Result]:
        local = await LocalQuads.open(self._local_reads, prefixes_of(self._grant))
        reader = QuadReader(self._router, query_id=self._environment.new_id(64), grant=self._grant)
        limits, answers = self._limits, source.services
        fetching = partial(fetch, allowed_hosts=self._hosts, limits=limits, answers=answers)
        return _Run(evaluate, local, reader, self._local_reads.disk, fetching, limits.query_time_s)
