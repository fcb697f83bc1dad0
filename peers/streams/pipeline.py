"""The pipeline that stores and matches one source's publications, once they are in its stream.

It runs on the leader of the stream's zone. It reads the stream in slices, and passes each slice
through four stages. Each stage is a task of its own and works in sequence order, so they overlap:

1. `StreamSlice.assign_versions` asks each graph's header which version the publication makes.
2. `StreamSlice.index` stores the quads in their zones, which say what subscriptions they hit.
3. `Matcher.match` evaluates those subscriptions, and writes their notifications.
4. The `Outbox` delivers the notifications to their mailboxes.

These rules make it correct:

- Every stage is safe to repeat. A new leader just starts again from `recorded`.
- Stages 1 and 2 never wait for stage 3. Matching a graph's version waits until the earlier versions
  are indexed, which other pipelines may have to do. If indexing waited for matching, two sources
  that write to one graph could wait for each other for ever.
- So nothing here bounds the backlog. `StreamService` does that, by holding back appends.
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

_SLICE_BYTES = MIB // 2
_INLINE_BYTES = 64 * 1024
_MOST_UNPACKED_SLICES = 2
_DELAY_LASTS_S = 1.0


class Pipeline:
    """One source's backlog. Its progress is a few sequences, which obey these invariants:

        matched <= indexed <= logged
        recorded <= indexed, and delivered <= indexed

    All but `delivered` only rise. `matched` moves a slice at a time, so `delivered` and `recorded`
    may pass it while a large slice is being matched.
    """

    def __init__(
        self,
        leadership: Leadership,
        matcher: Matcher,
        source: str,
        progress: int,
        on_progress: Callable[[], None],
    ) -> None:
        self.source = source
        self.logged = progress
        """The stream's last publication."""
        self.indexed = progress
        """Up to here, the quads are stored in their zones."""
        self.matched = progress
        """Up to here, all notifications have been handed to the outbox."""
        self.recorded = progress
        """Up to here, the zone's log says that all is delivered, so no leader will do it again."""
        self.scope = trio.CancelScope()
        self._leadership = leadership
        self._matcher = matcher
        self._on_progress = on_progress
        self._changed = Signal()
        self._to_index: deque[StreamSlice] = deque()
        self._to_match: deque[StreamSlice] = deque()
        self._outbox = Outbox(leadership, source, self._on_delay, self._announce_progress)
        self._sizes: deque[tuple[int, int]] = deque()
        """The last sequence and the bytes of each batch that is not yet recorded as done."""
        self._last_delay: tuple[UnavailableError, float] | None = None

    @property
    def delivered(self) -> int:
        """Up to here, all notifications are in their mailboxes."""
        oldest = self._outbox.oldest_sequence()
        return self.matched if oldest is None else oldest - 1

    def bytes_after(self, sequence: int) -> int:
        """Roughly the size of the backlog that follows `sequence`."""
        while self._sizes and self._sizes[0][0] <= self.recorded:
            self._sizes.popleft()
        total = 0
        for last, size_bytes in reversed(self._sizes):
            if last <= sequence:
                break
            total += size_bytes
        return total

    def extend(self, last: int, size_bytes: int) -> None:
        """Takes on a batch that has been logged, and that ends at sequence `last`."""
        if last > self.logged:
            self.logged = last
            self._sizes.append((last, size_bytes))
            self._changed.notify()

    def mark_recorded(self, sequence: int) -> None:
        assert sequence <= self.indexed
        self.recorded = max(self.recorded, sequence)

    def raise_if_delayed(self) -> None:
        """Raises the error of an unavailable zone that is keeping this stream waiting, if any."""
        if self._last_delay and trio.current_time() - self._last_delay[1] < _DELAY_LASTS_S:
            raise UnavailableError(str(self._last_delay[0]))

    async def until(self, condition: Callable[[], bool]) -> None:
        """Waits for some progress, but raises rather than wait for a zone that is unavailable."""
        while not condition():
            self.raise_if_delayed()
            await self._changed.wait()

    async def run(self) -> None:
        """Runs the stages until `scope` is cancelled."""
        with self.scope:
            async with task_group() as tasks:
                for stage in self._assign_versions, self._index, self._match, self._outbox.run:
                    tasks.start_soon(stage)

    async def _assign_versions(self) -> NoReturn:
        leadership, done = self._leadership, self.recorded
        while True:
            await self._changed.until(lambda: self.logged > done and not self._to_index)  # noqa: B023
            slice_ = await leadership.retry_forever(self._read_after, done)
            assert done < slice_.last <= self.logged
            assign = partial(slice_.assign_versions, leadership, self._on_delay)
            await leadership.retry_forever(assign, on_delay=self._on_delay)
            done = slice_.last
            self._to_index.append(slice_)
            self._changed.notify()

    async def _read_after(self, after: int) -> StreamSlice:
        through = self.logged
        batches = await self._leadership.read_local(
            lambda tables: streams.batches(tables, self.source, after, through, _SLICE_BYTES),
            inline=0 < self.bytes_after(after) < _INLINE_BYTES,
        )
        return StreamSlice(self.source, batches, after, through)

    async def _index(self) -> NoReturn:
        while True:
            await self._changed.until(lambda: self._to_index)
            slice_ = self._to_index.popleft()
            assert slice_.after == self.indexed, "slices are indexed in order, without gaps"
            self._changed.notify()
            index = partial(slice_.index, self._leadership, self._on_delay)
            await self._leadership.retry_forever(index, on_delay=self._on_delay)
            if len(self._to_match) >= _MOST_UNPACKED_SLICES:
                slice_.shrink()
            self._to_match.append(slice_)
            self.indexed = slice_.last
            self._changed.notify()

    async def _match(self) -> NoReturn:
        while True:
            await self._changed.until(lambda: self._to_match)
            slice_ = self._to_match.popleft()
            assert self.matched == slice_.after < slice_.last <= self.indexed
            if slice_.hits:
                await paced(slice_.unpacking())
            for portion in self._matcher.portions(slice_):
                await self._changed.until(lambda: not self._outbox.is_full)
                match = partial(self._matcher.match, portion, self._on_delay)
                self._outbox.add(
                    await self._leadership.retry_forever(match, on_delay=self._on_delay)
                )
                await trio.lowlevel.checkpoint()
            self.matched = slice_.last
            self._announce_progress()

    def _on_delay(self, error: UnavailableError) -> None:
        self._last_delay = error, trio.current_time()
        self._announce_progress()

    def _announce_progress(self) -> None:
        self._changed.notify()
        self._on_progress()
