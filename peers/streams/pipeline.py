"""The pipeline that commits and matches a zone's publications, once they are in their streams.

It runs on the zone's leader. Whatever is waiting, from any sources, becomes one `Commit`, so each
round of messages and each sync is shared. A task then takes that commit through these steps:

1. It is prepared, given a key, and logged and announced at once. Its publishers are now answered.
2. Its rows are revealed, while `Matcher` evaluates the subscriptions that they hit.
3. The `Outbox` delivers the notifications, and the sources' progress is recorded.

These rules make it correct:

- A commit whose key was logged is redone with that key by the next leader. Any other is abandoned,
  and its publications go into a new one.
- A source's commits have rising keys, and are matched one after another.
- Storing never waits for matching, which may have to read what other streams have yet to store.
- So nothing here bounds the backlog. `StreamService` does that, by holding back appends.
"""

from collections.abc import Awaitable, Callable, Collection, Iterable
from functools import partial
from typing import Any, NoReturn

import trio

from eventcloud.errors import UnavailableError
from eventcloud.limits import MIB
from eventcloud.peers.access.internal import is_internal
from eventcloud.peers.commits.keys import CommitKey
from eventcloud.peers.matching.anchors import follow_shared_hits
from eventcloud.peers.matching.hits import find_hits, in_zones
from eventcloud.peers.matching.matcher import Matcher
from eventcloud.peers.matching.narrowing import narrow_extensions
from eventcloud.peers.overlay.router import keep_trying
from eventcloud.peers.query.reader import QuadReader
from eventcloud.peers.streams.backlog import Backlog, Stage
from eventcloud.peers.streams.batches import Span
from eventcloud.peers.streams.commands import Decide, RecordProgress
from eventcloud.peers.streams.commit import Commit
from eventcloud.peers.streams.outbox import Outbox
from eventcloud.peers.streams.replacing import Replacer
from eventcloud.peers.streams.slices import StreamSlice
from eventcloud.peers.zones.leadership import Leadership
from eventcloud.rdf.pacing import batched_by_size
from eventcloud.waiting import Signal, task_group

_SLICE_BYTES = MIB // 2
_GATHER_WHILE_S = 0.05
"""Batches gather for the next commit while the last is on its way, but for no longer than this."""
_RECORD_EVERY_S = 0.2
_UNDELIVERED_BYTES = 16 * MIB
_KEPT_UNPACKED_BYTES = 8 * MIB


class _Work:
    """A commit, with the backlogs that it takes forward."""

    def __init__(self, commit: Commit, spans: Iterable[Span], backlogs: dict[str, Backlog]) -> None:
        self.commit = commit
        self.spans = list(spans)
        self.lasts = {backlogs[span.source]: span.last for span in self.spans}
        self.firsts = {backlogs[span.source]: span.first for span in reversed(self.spans)}
        self.stage = Stage.COMMITTING
        self.preparing = trio.CancelScope()
        commit.on_delay = self.on_delay

    def on_delay(self, error: UnavailableError) -> None:
        if self.commit.key is None and len(self.lasts) > 1:
            self.preparing.cancel()  # only some of them may need that zone
            return
        self.commit.note_delay(error)
        for backlog in self.lasts:
            backlog.note_delay(self.stage, error)

    def close(self) -> None:
        """Breaks the cycle with its commit, which would keep the batches until a collection."""
        if self.commit.on_delay == self.on_delay:
            self.commit.on_delay = keep_trying

    async def wait_for_earlier(self, field: str) -> None:
        for backlog, first in self.firsts.items():
            while getattr(backlog, field) < first - 1:
                await backlog.changed.wait()


class Pipeline:
    """All the backlogs of one zone. A source has one while it has work that is not recorded."""

    def __init__(self, leadership: Leadership) -> None:
        self.backlogs: dict[str, Backlog] = {}
        self.open: dict[int, Commit] = {}
        """By id, the commits that may yet write to some zone."""
        self.matcher = Matcher(leadership)
        self.replacer = Replacer()
        self._leadership = leadership
        self._outbox = Outbox(leadership, self._note_progress)
        self._ready: dict[Backlog, None] = {}
        """Those with batches waiting, and no commit on its way."""
        self._unrecorded: dict[Backlog, None] = {}
        self._is_awaited = False
        self._has_ready, self._has_unrecorded = Signal(), Signal()
        self._unpacked_bytes = 0

    # Taking on work

    def add(self, span: Span) -> None:
        """Takes on a batch that has been logged, unless it has that already."""
        for new in self._extend([span]):
            backlog = self.backlogs[new.source]
            backlog.waiting.append(new)
            self._offer(backlog)

    def add_decided(self, key: CommitKey, spans: list[Span]) -> None:
        """Takes on batches whose key is in the log: a transaction's, or a predecessor's."""
        if not (spans := self._extend(spans)):
            return
        commit = self.open.get(key.id)
        is_announced = commit is not None and commit.key == key
        commit = self.open[key.id] = commit or Commit(self._leadership, key)
        commit.is_logged = True
        prepared = sum(len(each.spans) for each in commit.slices)
        rest = batched_by_size(spans[prepared:], lambda span: span.size_bytes, _SLICE_BYTES)
        commit.slices += map(StreamSlice, rest)
        work = _Work(commit, spans, self.backlogs)
        self._leadership.start_soon(self._resume, work, is_announced)

    def _extend(self, spans: list[Span]) -> list[Span]:
        new = []
        for span in spans:
            if not (backlog := self.backlogs.get(span.source)):
                backlog = self.backlogs[span.source] = Backlog(span.source, span.first - 1)
            if span.last > backlog.logged:
                new.append(span := span._replace(first=backlog.logged + 1))
                backlog.extend(span)
        return new

    def _offer(self, backlog: Backlog) -> None:
        if backlog.waiting and backlog.waiting[0].first == backlog.committed + 1:
            self._ready[backlog] = None
            self._has_ready.notify()

    async def run(self) -> NoReturn:
        async with task_group() as tasks:
            tasks.start_soon(self._outbox.run)
            tasks.start_soon(self._record)
            while True:
                await self._has_ready.until(lambda: self._ready)
                alone, together = self._take_ready()
                for spans in alone:
                    tasks.start_soon(self._drive, spans, trio.Event())
                if together:
                    tasks.start_soon(self._drive, together, committed := trio.Event())
                    with trio.move_on_after(_GATHER_WHILE_S):
                        await committed.wait()
        raise AssertionError

    def _take_ready(self) -> tuple[list[list[Span]], list[Span]]:
        alone, together, room_bytes = [], list[Span](), _SLICE_BYTES
        for backlog in list(self._ready):
            goes_alone = (
                backlog.goes_alone
                or backlog.undelivered_bytes > _UNDELIVERED_BYTES // 4
                or is_internal(backlog.source)
                or backlog.delay(*Stage)
            )
            if not goes_alone and together and backlog.waiting[0].size_bytes > room_bytes:
                continue
            del self._ready[backlog]
            backlog.goes_alone = False
            spans = [backlog.waiting.popleft()]
            left_bytes = (_SLICE_BYTES if goes_alone else room_bytes) - spans[0].size_bytes
            while backlog.waiting and backlog.waiting[0].size_bytes <= left_bytes:
                spans.append(backlog.waiting.popleft())
                left_bytes -= spans[-1].size_bytes
            if goes_alone:
                alone.append(spans)
            else:
                together, room_bytes = together + spans, left_bytes
        return alone, together

    # One commit

    async def _drive(self, spans: list[Span], committed: trio.Event) -> None:
        commit, stream_slice = Commit(self._leadership), StreamSlice(spans)
        self.open[commit.id], work = commit, _Work(commit, spans, self.backlogs)
        attempt = partial(self._attempt, work)
        apart: Collection[str] = ()
        with work.preparing:
            await attempt(partial(stream_slice.load, self._leadership))
            if not (apart := stream_slice.rival_sources()):
                await commit.prepare(stream_slice, attempt)
        if apart or work.preparing.cancelled_caught:
            self._abandon(work, apart or [span.source for span in spans])
            committed.set()
            return
        key = commit.choose_key()
        decide = Decide(key, [(b.source, work.firsts[b], last) for b, last in work.lasts.items()])
        async with task_group() as tasks:
            tasks.start_soon(attempt, partial(self._leadership.commit, decide))
            await attempt(partial(commit.announce, with_versions=True))
        committed.set()
        await self._finish(work)

    def _abandon(self, work: _Work, apart: Collection[str]) -> None:
        """Those sources next go alone. Its zones drop what they hold once they ask after it."""
        del self.open[work.commit.id]
        work.close()
        for span in reversed(work.spans):
            self.backlogs[span.source].waiting.appendleft(span)
        for source in apart:
            self.backlogs[source].goes_alone = True
        for backlog in work.lasts:
            self._offer(backlog)

    async def _resume(self, work: _Work, is_announced: bool) -> None:
        commit = work.commit
        for stream_slice in () if is_announced else commit.slices:
            await self._attempt(work, partial(stream_slice.load, self._leadership))
            await self._attempt(work, partial(commit.announce_unprepared, stream_slice))
            stream_slice.shrink()
        await work.wait_for_earlier("committed")
        await self._finish(work)

    def _attempt(self, work: _Work, step: Callable[[], Awaitable[Any]]) -> Awaitable[Any]:
        return self._leadership.retry_forever(step, on_delay=work.on_delay)

    async def _finish(self, work: _Work) -> None:
        work.stage = Stage.FINISHING
        for backlog, last in work.lasts.items():
            backlog.committed = last
            backlog.changed.notify()
            self._offer(backlog)
        last_round = await work.commit.store(self.replacer, partial(self._attempt, work))

        async def finish_storing() -> None:
            await last_round()
            del self.open[work.commit.id]
            await work.wait_for_earlier("stored")
            for backlog, last in work.lasts.items():
                backlog.stored = last
                self._note_progress(backlog)

        async with task_group() as tasks:
            tasks.start_soon(finish_storing)
            await self._match(work)
        work.close()

    async def _match(self, work: _Work) -> None:
        commit, size_bytes = work.commit, sum(span.size_bytes for span in work.spans)
        self._unpacked_bytes += size_bytes
        if self._unpacked_bytes > max(size_bytes, _KEPT_UNPACKED_BYTES):
            commit.slices[0].shrink()
        await work.wait_for_earlier("matched")
        for stream_slice in commit.slices:
            if commit.has_fragments or not commit.was_prepared(stream_slice):
                await self._attempt(work, partial(self._find_hits, commit, stream_slice))
                await self._notify(work, stream_slice)
            for source, last in {span.source: span.last for span in stream_slice.spans}.items():
                self.backlogs[source].matched = last
                self._note_progress(self.backlogs[source])
            stream_slice.shrink()
        self._unpacked_bytes -= size_bytes

    async def _find_hits(self, commit: Commit, stream_slice: StreamSlice) -> None:
        assert commit.key is not None
        router, was_prepared = self._leadership.router, commit.was_prepared(stream_slice)
        reader = QuadReader(router, commit.key, commit.on_delay)
        if not stream_slice.is_loaded:
            await stream_slice.load(self._leadership)
            try:
                await self.replacer.expand(stream_slice, reader)
            except BaseException:
                stream_slice.shrink()  # or the next attempt would take its replaces for expanded
                raise
        find = partial(in_zones, router, commit.on_delay)
        of_replaces = commit.sees_removals or not was_prepared
        await find_hits(stream_slice, find, has_anchors=was_prepared, of_replaces=of_replaces)
        await follow_shared_hits(stream_slice, reader)
        await narrow_extensions(stream_slice, find, reader, self.matcher.size_of)

    async def _notify(self, work: _Work, stream_slice: StreamSlice) -> None:
        key = work.commit.key
        assert key is not None
        for portion in self.matcher.portions(stream_slice):
            for backlog in work.lasts:
                while backlog.undelivered_bytes >= _UNDELIVERED_BYTES:
                    await backlog.changed.wait()
            match = partial(self.matcher.match, portion, key, work.on_delay)
            self._outbox.add(await self._attempt(work, match), self.backlogs, key.time)
            await trio.lowlevel.checkpoint()

    # Recording progress

    def _note_progress(self, backlog: Backlog) -> None:
        backlog.changed.notify()
        if backlog.done > backlog.recorded:
            self._is_awaited |= backlog.recorded < backlog.awaited
            if self._is_awaited or not self._unrecorded:
                self._has_unrecorded.notify()
            self._unrecorded[backlog] = None

    def hurry(self, backlog: Backlog, sequence: int) -> None:
        """Has the progress up to there recorded as soon as it is made."""
        if sequence > backlog.awaited:
            backlog.awaited = sequence
            self._note_progress(backlog)

    async def await_recorded(self, backlog: Backlog, sequence: int) -> None:
        """Were it redone after a failover, a subscription made after a flush would hear of it."""
        self.hurry(backlog, sequence)
        await backlog.until(lambda: backlog.done >= sequence, *Stage)
        await backlog.until(lambda: backlog.recorded >= sequence)

    async def _record(self) -> NoReturn:
        """Logs how far the sources have come, now and then, and forgets those that are done."""
        while True:
            await self._has_unrecorded.until(lambda: self._unrecorded)
            with trio.move_on_after(_RECORD_EVERY_S):
                await self._has_unrecorded.until(lambda: self._is_awaited)
            done = {each: each.done for each in self._unrecorded if each.done > each.recorded}
            self._unrecorded, self._is_awaited = {}, False
            if done:
                record = RecordProgress({backlog.source: n for backlog, n in done.items()})
                await self._leadership.retry_forever(self._leadership.commit, record)
            for backlog, sequence in done.items():
                backlog.recorded = sequence
                backlog.changed.notify()
                if sequence == backlog.logged:
                    del self.backlogs[backlog.source]
