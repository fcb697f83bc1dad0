"""Drives one source's logged publications to their end: number, index, match, deliver.

The four stages overlap, each in sequence order. Numbering and indexing run through the whole
backlog and never wait for matching, since another stream's matching may be waiting for them. All
that bounds the backlog is that appends are held back. Every stage is safe to redo, so a new owner
simply starts again from the progress last recorded.
"""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NoReturn

import trio

from eventcloud.errors import UnavailableError
from eventcloud.limits import MIB
from eventcloud.peers.matching.matcher import Matcher
from eventcloud.peers.streams.outbox import Outbox
from eventcloud.peers.streams.slices import StreamSlice
from eventcloud.peers.streams.tables import streams
from eventcloud.peers.zones.leadership import Leadership
from eventcloud.waiting import Signal, paced, task_group

_STRETCH_BYTES = MIB // 2
_INLINE_BYTES = 64 * 1024
_UNPACKED_STRETCHES = 2
_TROUBLE_LASTS_S = 1.0


class Pipeline:
    def __init__(
        self,
        leadership: Leadership,
        matcher: Matcher,
        source: str,
        progress: int,
        moved: Callable[[], None],
    ) -> None:
        self.source = source
        self.logged = self.indexed = self.matched = self.recorded = progress
        self.scope = trio.CancelScope()
        self._leadership = leadership
        self._matcher = matcher
        self._on_moved = moved
        self._moved = Signal()
        self._numbered: deque[StreamSlice] = deque()
        self._unmatched: deque[StreamSlice] = deque()
        self._outbox = Outbox(leadership, source, self._note_trouble, self._note_move)
        self._sizes: deque[tuple[int, int]] = deque()
        """The last sequence and the bytes of each batch that is not yet recorded as done."""
        self._trouble: tuple[UnavailableError, float] | None = None

    @property
    def delivered(self) -> int:
        oldest = self._outbox.oldest_sequence()
        return self.matched if oldest is None else oldest - 1

    def bytes_after(self, sequence: int) -> int:
        while self._sizes and self._sizes[0][0] <= self.recorded:
            self._sizes.popleft()
        total = 0
        for last, size_bytes in reversed(self._sizes):
            if last <= sequence:
                break
            total += size_bytes
        return total

    def extend(self, last: int, size_bytes: int) -> None:
        if last > self.logged:
            self.logged = last
            self._sizes.append((last, size_bytes))
            self._moved.notify()

    def check_trouble(self) -> None:
        """Raises the error of a zone that is keeping this stream waiting."""
        if self._trouble and trio.current_time() - self._trouble[1] < _TROUBLE_LASTS_S:
            raise UnavailableError(str(self._trouble[0]))

    async def until(self, holds: Callable[[], bool]) -> None:
        while not holds():
            self.check_trouble()
            await self._moved.wait()

    async def run(self) -> None:
        with self.scope:
            async with task_group() as tasks:
                for stage in self._number, self._index, self._match, self._outbox.run:
                    tasks.start_soon(stage)

    async def _number(self) -> NoReturn:
        leadership, numbered = self._leadership, self.recorded
        while True:
            await self._moved.until(lambda: self.logged > numbered and not self._numbered)  # noqa: B023
            stretch = await leadership.retry_forever(partial(self._read_after, numbered))
            number = partial(stretch.number, leadership, self._note_trouble)
            await leadership.retry_forever(number, self._note_trouble)
            numbered = stretch.last
            self._numbered.append(stretch)
            self._moved.notify()

    async def _read_after(self, after: int) -> StreamSlice:
        through = self.logged
        batches = await self._leadership.read_local(
            lambda tables: streams.batches(tables, self.source, after, through, _STRETCH_BYTES),
            inline=0 < self.bytes_after(after) < _INLINE_BYTES,
        )
        return StreamSlice(self.source, batches, after, batches[-1].last if batches else through)

    async def _index(self) -> NoReturn:
        while True:
            await self._moved.until(lambda: self._numbered)
            stretch = self._numbered.popleft()
            self._moved.notify()
            index = partial(stretch.index, self._leadership, self._note_trouble)
            await self._leadership.retry_forever(index, self._note_trouble)
            if len(self._unmatched) >= _UNPACKED_STRETCHES:
                stretch.shrink()
            self._unmatched.append(stretch)
            self.indexed = stretch.last
            self._moved.notify()

    async def _match(self) -> NoReturn:
        while True:
            await self._moved.until(lambda: self._unmatched)
            stretch = self._unmatched.popleft()
            if stretch.hits:
                await paced(stretch.unpacking())
            for portion in self._matcher.portions(stretch):
                await self._moved.until(lambda: not self._outbox.is_full)
                match = partial(self._matcher.match, stretch, portion, self._note_trouble)
                self._outbox.add(await self._leadership.retry_forever(match, self._note_trouble))
                await trio.lowlevel.checkpoint()
            self.matched = stretch.last
            self._note_move()

    def _note_trouble(self, error: UnavailableError) -> None:
        self._trouble = error, trio.current_time()
        self._note_move()

    def _note_move(self) -> None:
        self._moved.notify()
        self._on_moved()
