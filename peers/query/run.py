"""Drives one evaluation in one snapshot.

The engine does no I/O. It is a generator that yields steps, such as "scan these patterns", and this
module answers them from the zones. Where it can, it has the engine read segments here instead: see
`local`. A query that proves heavy starts again that way, unless its client has had rows already.
"""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Generic, TypeVar

import trio
from msgspec.structs import replace

from eventcloud.errors import QueryError, StorageError
from eventcloud.limits import MIB, take_bytes
from eventcloud.peers.query.local import LocalQuads, LocalSources, Wanted
from eventcloud.peers.query.reader import QuadReader
from eventcloud.sparql import steps
from eventcloud.sparql.engine.source import QuadSource
from eventcloud.sparql.steps import Evaluation, Row
from eventcloud.wire.messages.reading import split_quads

_Result = TypeVar("_Result")

_PAGE_ROWS = 4000
_PAGE_BYTES = 2 * MIB
_MOST_ROUNDS_YIELDED = 20
_LIGHT_QUADS, _LIGHT_QUADS_A_ZONE = 256, 8
"""A query that reads fewer is not worth a round to every zone."""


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
class Run(Generic[_Result]):
    """One evaluation under way, with the time that it has left and the rows not yet sent."""

    _evaluate: Callable[[QuadSource | None], Evaluation[_Result]]
    _local: LocalQuads | None
    _reader: QuadReader
    _sources: LocalSources
    _wanted: Wanted
    _fetch: Callable[[steps.Fetch], Awaitable[steps.Fetched]]
    _limit_s: float
    _spent_s: float = 0.0
    _rows: list[Row] = field(default_factory=list)
    finished: bool = False
    result: _Result = field(init=False)

    def __post_init__(self) -> None:
        self._evaluation = self._evaluate(self._local)
        self._may_start_again = True
        light_quads = min(_LIGHT_QUADS, self._sources.disk.segment_rows)
        zones = len(self._reader.router.directory.zones)
        self._light_quads, self._told_quads = light_quads + _LIGHT_QUADS_A_ZONE * zones, 0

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
                if not self._may_start_again:
                    raise failure from None
                self._start_again(None)
                await self._advance()
        self._spent_s += trio.current_time() - started
        if timeout.cancelled_caught:
            self._evaluation.close()
            raise QueryError(f"stopped at the query_time_s limit of {self._limit_s:g} s")
        rows = self._rows[:]
        if _size_of(chain.from_iterable(rows)) > _PAGE_BYTES:
            rows = take_bytes(rows, _PAGE_BYTES, _size_of)
        del self._rows[: len(rows)]
        self._may_start_again &= not rows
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
                return await self._page(step)
            case steps.Count():
                return await self._reader.count(step) if step.patterns else []
            case steps.GraphNames():
                return await self._reader.graph_names()
            case steps.Fetch():
                self._may_start_again = False
                try:
                    return await self._fetch(step)
                except QueryError as error:
                    return error  # the engine decides: SILENT goes on
            case steps.Blocking():
                return await self._sources.disk.run(step.work)
            case steps.Emit(rows):
                self._rows += rows
            case steps.Pause():
                await _let_others_run()
        return None

    async def _page(self, scan: steps.Scan) -> steps.Page | None:
        """None if the evaluation has started again instead."""
        may_copy = self._may_start_again and not self._sources.copies.is_paused
        is_trial = may_copy and not self._told_quads and scan.limit is None
        asked = replace(scan, limit=self._light_quads) if is_trial else scan
        text, cursor = await self._reader.page(asked)
        read = self._reader.traffic.quads.total()
        if may_copy and read >= max(self._light_quads, 4 * self._told_quads):
            ahead = 0
            if cursor and scan.limit is None and len(scan.patterns) == 1:
                [ahead] = await self._reader.count(
                    steps.Count(scan.patterns, None, [scan.object_range])
                )
            newly_read, self._told_quads = read - self._told_quads, read
            through = self._reader.through
            if local := await self._sources.with_copies(self._wanted, through, newly_read, ahead):
                self._start_again(local)
                return None
        return steps.Page(split_quads(text), cursor)

    def _start_again(self, local: LocalQuads | None) -> None:
        self._evaluation.close()
        self._local, self._evaluation, self._rows = local, self._evaluate(local), []
