"""The owner's duty to the streams in its zone: take appends, and keep a pipeline on each backlog.

A source has a pipeline unless all that it has logged is recorded as done.
"""

from functools import partial
from itertools import pairwise
from typing import NoReturn

import trio
from msgspec.structs import replace

from eventcloud.errors import InputError
from eventcloud.limits import MIB
from eventcloud.peers.access import ownership
from eventcloud.peers.clock import FAR_OFF_S
from eventcloud.peers.derived.tables.derivations import Derive, Derived
from eventcloud.peers.dispatch import follows, serves
from eventcloud.peers.matching.matcher import Matcher
from eventcloud.peers.storage.commands import Reloaded
from eventcloud.peers.streams.changes import BatchLogged, SourceOpened
from eventcloud.peers.streams.commands import (
    AwaitIndexed,
    GetLowWatermark,
    LowWatermark,
    RecordProgress,
)
from eventcloud.peers.streams.pipeline import Pipeline
from eventcloud.peers.streams.source_activity import SourceActivity
from eventcloud.peers.streams.tables import posts, streams
from eventcloud.peers.streams.tables.parts import digesting
from eventcloud.peers.subscriptions.commands import Replayed, ReplayStep
from eventcloud.peers.subscriptions.replay import replay_step
from eventcloud.peers.zones.leadership import LeaderService, Leadership
from eventcloud.rdf.batch import Batch
from eventcloud.rdf.pacing import Slices
from eventcloud.waiting import Signal, paced, task_group
from eventcloud.wire.messages.forwarding import Forward, Forwarded
from eventcloud.wire.messages.parts import check_packed_size
from eventcloud.wire.messages.probes import PROBE_NAME, PROBE_TERM
from eventcloud.wire.messages.publishing import (
    Append,
    AwaitProgress,
    CloseSource,
    ListSources,
    Post,
    Posted,
)
from eventcloud.wire.messages.spaces import Commit

_RECORD_EVERY_S = 0.2
_SOURCE_BACKLOG_BYTES = MIB
_ZONE_BACKLOG_BYTES = 4 * MIB
_UNDELIVERED_BYTES = 64 * MIB
_PROBE_BYTES = PROBE_TERM.encode()


class StreamService(LeaderService):
    def __init__(self, leadership: Leadership) -> None:
        super().__init__(leadership)
        self._matcher = Matcher(leadership)
        self._pipelines: dict[str, Pipeline] = {}
        self._unstarted: list[Pipeline] = []
        self._activity = SourceActivity()
        self._latest_ms = 0
        """No source here has a later stamp."""
        self._needs_scan = False
        self._has_work = Signal()
        self._moved = Signal()

    async def prepare(self) -> None:
        self._needs_scan = False
        for state in await self.leadership.read_local(
            lambda t: streams.all_states(t, ListSources())
        ):
            self._latest_ms = max(self._latest_ms, state.time_ms)
            if state.sequence > state.progress:
                self._pipeline(state.name, state.progress).extend(state.sequence, MIB)

    @follows(BatchLogged)
    def _extend(self, batch: BatchLogged) -> None:
        self._pipeline(batch.source, batch.first - 1).extend(batch.last, batch.size_bytes)
        self._activity.published(batch.source)

    @follows(SourceOpened)
    def _note_opened(self, change: SourceOpened) -> None:
        self._latest_ms = max(self._latest_ms, change.state.time_ms)
        if change.is_new_epoch:
            self._activity.opened(change.state)

    @follows(Reloaded)
    def _rescan(self, change: Reloaded) -> None:
        if change.table == "history":
            self._needs_scan = True
            self._has_work.notify()

    async def run(self) -> None:
        async with task_group() as tasks:
            tasks.start_soon(self._record_progress)
            while True:
                await self._has_work.until(lambda: self._unstarted or self._needs_scan)
                while self._unstarted:
                    tasks.start_soon(self._unstarted.pop().run)
                if self._needs_scan:
                    await self.leadership.retry_forever(self.prepare)

    def _pipeline(self, source: str, progress: int) -> Pipeline:
        if source not in self._pipelines:
            pipeline = Pipeline(
                self.leadership, self._matcher, source, progress, self._moved.notify
            )
            self._pipelines[source] = pipeline
            self._unstarted.append(pipeline)
            self._has_work.notify()
        return self._pipelines[source]

    async def _record_progress(self) -> NoReturn:
        while True:
            await self._moved.until(lambda: self._pipelines)
            await trio.sleep(_RECORD_EVERY_S)
            for source, pipeline in list(self._pipelines.items()):
                if pipeline.recorded == pipeline.logged:
                    self._pipelines.pop(source).scope.cancel()
            delivered = {pipeline: pipeline.delivered for pipeline in self._pipelines.values()}
            await self.leadership.retry_forever(partial(self._record, delivered))

    async def _record(self, delivered: dict[Pipeline, int]) -> None:
        if progress := {each.source: n for each, n in delivered.items() if n > each.recorded}:
            await self.leadership.commit(RecordProgress(progress))
            for pipeline, sequence in delivered.items():
                pipeline.mark_recorded(sequence)
            self._moved.notify()

    @serves(Append)
    async def _append(self, append: Append) -> bool:
        return await self.leadership.commit(replace(append, checked=await self._admit(append)))

    @serves(Post)
    async def _post(self, post: Post) -> Posted:
        checked = await self._admit(posts.as_append(post))
        return await self.leadership.commit(replace(post, checked=checked))

    @serves(Forward)
    async def _forward(self, forward: Forward) -> Forwarded:
        checked = await self._admit(forward.as_append())
        return await self.leadership.commit(replace(forward, checked=checked))

    @serves(Commit)
    async def _commit(self, commit: Commit) -> Posted:
        post = replace(commit.post, source=commit.source, grant=commit.grant)
        post = replace(post, checked=await self._admit(posts.as_append(post)))
        return await self.leadership.commit(replace(commit, post=post))

    @serves(Derive)
    async def _derive(self, derive: Derive) -> Derived:
        await self._admit(derive.as_append())
        return await self.leadership.commit(derive)

    async def _admit(self, append: Append) -> bytes:
        """Returns a digest of the leading parts that it saw, if there are to be any."""
        parts = []
        if append.part:
            parts = await self.leadership.read_local(
                lambda tables: streams.leading_parts(tables, append)
            )
        if len(parts) == append.part:  # else the stream itself says what is wrong
            await paced(self._checking(append, b"".join([*parts, append.data])))
        digest = await paced(digesting(parts)) if append.part else b""
        while (pipeline := self._pipelines.get(append.source)) and self._is_behind(pipeline):
            pipeline.raise_if_delayed()
            await self._moved.wait()
        await self._rewind_if_ahead()
        return digest

    async def _rewind_if_ahead(self) -> None:
        await self.leadership.clock.follow_step()
        now_ms = self.leadership.environment.now_ms()
        if self._latest_ms > now_ms + 1000 * FAR_OFF_S:
            await self.leadership.commit(streams.RewindSources())
            self._latest_ms = 0
        self._latest_ms = max(self._latest_ms, now_ms)

    def _is_behind(self, pipeline: Pipeline) -> bool:
        if pipeline.bytes_after(pipeline.recorded) > _UNDELIVERED_BYTES:
            return True
        backlog = pipeline.bytes_after(pipeline.matched)
        return backlog > min(_SOURCE_BACKLOG_BYTES, _ZONE_BACKLOG_BYTES // len(self._pipelines))

    def _checking(self, append: Append, packed: bytes) -> Slices[None]:
        """Once logged, a batch is every future owner's problem, so nothing malformed may pass."""
        check_packed_size(len(packed), self.leadership.settings.limits)
        try:
            batch = yield from Batch.opening(packed)
        except ValueError as error:
            raise InputError(f"a batch is malformed: {error}") from None
        yield from batch.checking()
        places = [0, *batch.numbers, append.last - append.first]
        graphs = set(zip(batch.numbers, batch.graphs, strict=True))
        if any(a > b for a, b in pairwise(places)) or len(graphs) < len(batch.graphs):
            raise InputError("a batch's publications are out of order")
        may_intrude = not append.source.startswith(PROBE_NAME) and _PROBE_BYTES in packed
        if may_intrude and any(batch.terms[g].startswith(PROBE_TERM) for g in batch.graphs):
            raise InputError(f"graph names that start with {PROBE_TERM[1:]} are kept for audits")

    @serves(AwaitProgress, rights=["write"])
    async def _await_progress(self, request: AwaitProgress) -> None:
        if request.grant:
            read = partial(streams.state_of, source=request.source)
            ownership.check_source(
                await self.leadership.read_local(read, inline=True), request.grant
            )
        pipeline = self._pipelines.get(request.source)
        if pipeline is None or pipeline.logged < request.sequence:
            await (
                self.leadership.read_barrier()
            )  # a deposed owner would not know of the latest appends
        if pipeline := self._pipelines.get(request.source):
            goal = min(request.sequence, pipeline.logged)
            await pipeline.until(lambda: pipeline.matched >= goal and pipeline.delivered >= goal)
            # Were it redone after a failover, a subscription made after the flush would hear of it.
            await self._record({pipeline: goal})

    @serves(AwaitIndexed)
    async def _await_indexed(self, request: AwaitIndexed) -> None:
        await self.leadership.read_barrier()
        for source, sequence in request.sequences.items():
            if pipeline := self._pipelines.get(source):
                goal = min(sequence, pipeline.logged)
                await pipeline.until(lambda: pipeline.indexed >= goal)  # noqa: B023

    @serves(CloseSource, rights=["write"])
    async def _close_source(self, request: CloseSource) -> None:
        read = partial(streams.state_of, source=request.source)
        state = await self.leadership.read_local(read, inline=True)
        ownership.check_source(state, request.grant)
        if state and state.epoch == request.epoch:
            self._activity.closed(request.source)

    @serves(GetLowWatermark)
    async def _settle(self, request: GetLowWatermark) -> LowWatermark:
        # Whatever is stamped from here on is later. What was stamped before has to be applied.
        now_ms, replica = self.leadership.clock.surely_ms(), self.leadership.replica
        proposed = replica.log.last.index
        await self.leadership.read_barrier()
        await replica.progressed.until(lambda: replica.state.applied.index >= proposed)
        backlog = {s: p.delivered for s, p in self._pipelines.items() if p.delivered < p.logged}
        closed = {s for s in request.sources if self._activity.is_closed(s) and s not in backlog}
        opened_ms = self._activity.opening_times_ms(backlog, now_ms)
        read = partial(streams.times_after, sequences=backlog)
        times_ms = await self.leadership.read_local(read, inline=len(backlog) < 100)
        return LowWatermark(min([now_ms, *times_ms]), closed, opened_ms)

    @serves(ReplayStep)
    async def _replay_step(self, request: ReplayStep) -> Replayed:
        await self._await_indexed(AwaitIndexed({request.source: request.through}))
        return await replay_step(self.leadership, self._matcher, request)
