"""Works out the answers to executed requests, and keeps each until its client has come for it.

A request may be executed before its client's own copy arrives here. An unfinished query is kept
too: every replica runs it, a page for each `ContinueQuery`, and so all give the same pages.
"""

import logging
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Generator
from dataclasses import dataclass, field
from typing import Any

import trio

from eventcloud.errors import Error, SnapshotGoneError, StorageError, UnavailableError
from eventcloud.limits import MIB
from eventcloud.peers.byzantine.machine.reading import QueryAction
from eventcloud.peers.byzantine.machine.scanning import MeteredRun
from eventcloud.peers.byzantine.machine.work import Work
from eventcloud.peers.storage.disk_space import NoRoomError
from eventcloud.sparql.syntax.tree import Query
from eventcloud.wire.byzantine import Answer, named_error
from eventcloud.wire.codec import encode
from eventcloud.wire.messages.cloud import RedirectError
from eventcloud.wire.messages.reading import ResultPage

log = logging.getLogger(__name__)

_KEPT_BYTES, _ENTRY_BYTES = 32 * MIB, 1000
_OPEN_QUERIES = 256


@dataclass(eq=False)
class _Slot:
    answer: bytes = b""
    is_executed: bool = False
    waiters: int = 0
    is_ready: trio.Event = field(default_factory=trio.Event)


@dataclass(eq=False)
class _OpenQuery:
    started: tuple[Query, MeteredRun[None]] | None = None
    last_page: trio.Event | None = None
    """Set once the page that was last asked for is done."""


def answer_of(height: int, epoch: int, result: object) -> bytes:
    """An encoded `Answer`."""
    if not isinstance(result, Error):
        return encode(Answer(height, epoch, "", encode(result)))
    name, text = named_error(result)
    return encode(Answer(height, epoch, name, text.encode()))


def is_passing(error: object) -> bool:
    """Whether it is one replica's trouble, or of one moment, and so says nothing of the data."""
    is_trouble = isinstance(error, UnavailableError | StorageError | RedirectError)
    return is_trouble and not isinstance(error, SnapshotGoneError | NoRoomError)


class Answers:
    def __init__(self, tasks: trio.Nursery) -> None:
        self.run: Callable[[Work[Any]], Awaitable[object]]
        """For its owner to set."""
        self._tasks = tasks
        self._slots: dict[bytes, _Slot] = {}
        self._kept: OrderedDict[bytes, int] = OrderedDict()
        """The size of each answer that is ready, the oldest first."""
        self._kept_bytes = 0
        self._queries: OrderedDict[tuple[bytes, str], _OpenQuery] = OrderedDict()

    def drop_queries(self) -> None:
        """For when blocks are skipped, and with them perhaps some pages."""
        self._queries.clear()

    def is_executed(self, digest: bytes) -> bool:
        return digest in self._slots and self._slots[digest].is_executed

    async def wait(self, digest: bytes) -> bytes:
        slot = self._slots.setdefault(digest, _Slot())
        slot.waiters += 1
        try:
            await slot.is_ready.wait()
            return slot.answer
        finally:
            slot.waiters -= 1
            if not slot.waiters and not slot.is_executed:
                del self._slots[digest]

    def add(self, digest: bytes, place: tuple[int, int], result: object, is_live: bool) -> None:
        """`place` is the height and the epoch. A read of long ago is worked out only if awaited."""
        is_read = isinstance(result, Generator | QueryAction)
        if self.is_executed(digest):
            return
        if is_read and not is_live and digest not in self._slots:
            if isinstance(result, QueryAction):  # or its next page would be the wrong one
                self._queries.pop(result.name, None)
            return
        slot = self._slots.setdefault(digest, _Slot())
        slot.is_executed = True
        if isinstance(result, QueryAction):
            self._take_action(digest, place, result)
        elif isinstance(result, Generator):
            self._tasks.start_soon(self._work_out, digest, place, result, None, trio.Event())
        else:
            self._finish(digest, answer_of(*place, result))

    async def shared(self, name: bytes, work: Work[Any], turns: trio.Semaphore) -> bytes:
        """The answer to a read that is not ordered, and that others may ask for too.

        Whoever starts it gives up one of their `turns` until it is done, even if they stop waiting.
        """

        async def work_out() -> None:
            await self._work_out(name, (0, 0), work, None, trio.Event())
            turns.release()

        if not self.is_executed(name):
            await turns.acquire()
            if self.is_executed(name):
                turns.release()
            else:
                self._slots.setdefault(name, _Slot()).is_executed = True
                self._tasks.start_soon(work_out)
        return await self.wait(name)

    def _take_action(self, digest: bytes, place: tuple[int, int], action: QueryAction) -> None:
        query = _OpenQuery() if action.start else self._queries.get(action.name)
        self._queries.pop(action.name, None)
        if query is None or action.stops:
            lost = UnavailableError("the replicas lost the query before its last results")
            self._finish(digest, answer_of(*place, None if action.stops else lost))
            return

        def next_page() -> Work[ResultPage]:
            started, query.started = action.start() if action.start else query.started, None
            if started is None:
                raise UnavailableError("the query has ended")
            parsed, run = started
            rows = yield from run.next_rows()
            query.started = started if run.has_more else None
            return ResultPage.of(parsed.form, parsed.variables, rows, run.has_more)

        async def work_out(earlier: trio.Event | None, done: trio.Event) -> None:
            await self._work_out(digest, place, next_page(), earlier, done)
            is_over = query.started is None and query.last_page is done
            if is_over and self._queries.get(action.name) is query:
                del self._queries[action.name]

        earlier, query.last_page = query.last_page, trio.Event()
        self._queries[action.name] = query
        if len(self._queries) > _OPEN_QUERIES:
            self._queries.popitem(last=False)
        self._tasks.start_soon(work_out, earlier, query.last_page)

    async def _work_out(
        self,
        digest: bytes,
        place: tuple[int, int],
        work: Work[Any],
        earlier: trio.Event | None,
        done: trio.Event,
    ) -> None:
        if earlier is not None:
            await earlier.wait()
        try:
            result = await self.run(work)
        except Error as error:
            is_of_the_file = is_passing(error) and not isinstance(error, UnavailableError)
            result = (
                UnavailableError("a replica could not read its file") if is_of_the_file else error
            )
        except Exception as error:
            log.exception("a read failed unexpectedly")
            result = Error(f"internal error: {type(error).__name__}")
        done.set()
        self._finish(digest, answer_of(*place, result))
        if is_passing(result) and digest in self._kept:  # so that it can be asked again
            self._forget(digest)

    def _finish(self, digest: bytes, answer: bytes) -> None:
        self._slots[digest].answer = answer
        self._slots[digest].is_ready.set()
        self._kept[digest] = len(answer) + _ENTRY_BYTES
        self._kept_bytes += self._kept[digest]
        while self._kept_bytes > _KEPT_BYTES:
            self._forget(next(iter(self._kept)))

    def _forget(self, digest: bytes) -> None:
        self._kept_bytes -= self._kept.pop(digest)
        del self._slots[digest]
