"""The leader's service for the streams in its zone: takes appends, and runs their pipelines.

A publication passes through here twice:

1. `_append` checks its batch, holds it back while its source's backlog is too long, and proposes it
   to the zone's log. Each replica then applies it with `tables.append.append`.
2. That reports `BatchLogged`, and `_extend` hands the batch to its source's `Pipeline`.

A source has a pipeline exactly while it has publications that are not yet recorded as done. Nothing
here outlives the leadership: the next leader finds the backlogs in the tables.
"""

from itertools import pairwise
from typing import NoReturn

import trio
from msgspec.structs import replace

from eventcloud.errors import InputError
from eventcloud.limits import MIB
from eventcloud.peers.access import ownership
from eventcloud.peers.access.internal import is_internal, may_be_internal, refuse_internal_graphs
from eventcloud.peers.clock import FAR_OFF_S
from eventcloud.peers.dispatch import follows, serves
from eventcloud.peers.matching.matcher import Matcher
from eventcloud.peers.streams import commands
from eventcloud.peers.streams.effects import BatchLogged, SourceOpened
from eventcloud.peers.streams.pipeline import Pipeline
from eventcloud.peers.streams.source_activity import SourceActivity
from eventcloud.peers.streams.tables import parts, streams
from eventcloud.peers.subscriptions.commands import Replayed, ReplayStep
from eventcloud.peers.subscriptions.replay import replay_step
from eventcloud.peers.zones.leadership import LeaderService, Leadership
from eventcloud.rdf.batch import Batch
from eventcloud.rdf.pacing import Pausable
from eventcloud.waiting import Signal, paced
from eventcloud.wire.messages.append import Append, Appended
from eventcloud.wire.messages.parts import check_packed_size
from eventcloud.wire.messages.publishing import AwaitProgress, CloseSource, SourceState

_RECORD_EVERY_S = 0.2
_SOURCE_BACKLOG_BYTES = MIB
_ZONE_BACKLOG_BYTES = 4 * MIB
_UNDELIVERED_BYTES = 64 * MIB


class StreamService(LeaderService):
    """Serves publishers' requests, and keeps a `Pipeline` for each source that has a backlog."""

    prepared_from = ("history",)

    def __init__(self, leadership: Leadership) -> None:
        super().__init__(leadership)
        self._matcher = Matcher(leadership)
        self._pipelines: dict[str, Pipeline] = {}
        self._activity = SourceActivity()
        self._latest_ms = 0
        """No source here has a later time."""
        self._progressed = Signal()

    # Taking appends

    @serves(Append)
    async def _append(self, append: Append) -> Appended:
        return await self.leadership.commit(replace(append, parts_digest=await self._admit(append)))

    async def _admit(self, append: Append) -> bytes:
        """Checks the batch, and waits for room. Returns a digest of the leading parts it saw."""
        leading, digest = [], b""
        if append.leading_parts:
            leading = await self.leadership.read_local(parts.leading, append)
            digest = await paced(parts.digesting(leading))
        if len(leading) == append.leading_parts:  # else applying it says what is wrong
            await paced(self._checking(append, b"".join([*leading, append.data])))
        while (pipeline := self._pipelines.get(append.source)) and self._is_behind(pipeline):
            pipeline.raise_if_delayed()
            await self._progressed.wait()
        await self._rewind_if_ahead()
        return digest

    def _checking(self, append: Append, packed: bytes) -> Pausable[None]:
        """Refuses a malformed batch. Once logged, it would stall the stream under every leader."""
        check_packed_size(len(packed), self.leadership.settings.limits)
        try:
            batch = yield from Batch.opening(packed)
        except ValueError as error:
            raise InputError(f"a batch is malformed: {error}") from None
        yield from batch.checking()
        places = [0, *batch.numbers, append.count - 1]
        graphs = set(zip(batch.numbers, batch.graphs, strict=True))
        if any(a > b for a, b in pairwise(places)) or len(graphs) < len(batch.graphs):
            raise InputError("a batch's publications are out of order")
        if may_be_internal(packed) and not is_internal(append.source):
            refuse_internal_graphs(batch)

    def _is_behind(self, pipeline: Pipeline) -> bool:
        """Whether the source's next append has to wait. This is all that bounds a backlog."""
        if pipeline.bytes_after(pipeline.recorded) > _UNDELIVERED_BYTES:
            return True
        backlog = pipeline.bytes_after(pipeline.matched)
        return backlog > min(_SOURCE_BACKLOG_BYTES, _ZONE_BACKLOG_BYTES // len(self._pipelines))

    async def _rewind_if_ahead(self) -> None:
        await self.leadership.clock.follow_step()
        now_ms = self.leadership.environment.now_ms()
        if self._latest_ms > now_ms + 1000 * FAR_OFF_S:
            await self.leadership.commit(commands.RewindSources())
            self._latest_ms = 0
        self._latest_ms = max(self._latest_ms, now_ms)

    # Running the pipelines

    async def prepare(self) -> None:
        for state in await self.leadership.read_local(streams.all_states):
            self._latest_ms = max(self._latest_ms, state.time_ms)
            if state.sequence > state.progress:
                self._pipeline(state.name, state.progress).extend(state.sequence, MIB)

    @follows(BatchLogged)
    def _extend(self, source: str, first: int, last: int, size_bytes: int) -> None:
        self._pipeline(source, first - 1).extend(last, size_bytes)
        self._activity.published(source)

    def _pipeline(self, source: str, progress: int) -> Pipeline:
        """The source's pipeline. If it has none, one is started from `progress`."""
        if source not in self._pipelines:
            notify = self._progressed.notify
            pipeline = Pipeline(self.leadership, self._matcher, source, progress, notify)
            self._pipelines[source] = pipeline
            self.leadership.start_soon(pipeline.run)
        return self._pipelines[source]

    async def run(self) -> NoReturn:
        """Logs how far the pipelines have come, now and then, and stops those that are done."""
        while True:
            await self._progressed.until(lambda: self._pipelines)
            await trio.sleep(_RECORD_EVERY_S)
            for source, pipeline in list(self._pipelines.items()):
                if pipeline.recorded == pipeline.logged:
                    self._pipelines.pop(source).scope.cancel()
            delivered = {pipeline: pipeline.delivered for pipeline in self._pipelines.values()}
            await self.leadership.retry_forever(self._record, delivered)

    async def _record(self, delivered: dict[Pipeline, int]) -> None:
        if progress := {each.source: n for each, n in delivered.items() if n > each.recorded}:
            await self.leadership.commit(commands.RecordProgress(progress))
            for pipeline, sequence in delivered.items():
                pipeline.mark_recorded(sequence)
            self._progressed.notify()

    # Waiting for the pipelines

    @serves(AwaitProgress, rights=["write"])
    async def _await_progress(self, request: AwaitProgress) -> None:
        if request.grant:
            await self._owned_state(request)
        pipeline = self._pipelines.get(request.source)
        if pipeline is None or pipeline.logged < request.sequence:
            await self.leadership.read_barrier()  # a deposed leader may lack the latest appends
        if pipeline := self._pipelines.get(request.source):
            goal = min(request.sequence, pipeline.logged)
            await pipeline.until(lambda: pipeline.matched >= goal and pipeline.delivered >= goal)
            # Were it redone after a failover, a subscription made after the flush would hear of it.
            await self._record({pipeline: goal})

    @serves(commands.AwaitIndexed)
    async def _await_indexed(self, request: commands.AwaitIndexed) -> None:
        await self.leadership.read_barrier()
        for source, sequence in request.sequences.items():
            if pipeline := self._pipelines.get(source):
                goal = min(sequence, pipeline.logged)
                await pipeline.until(lambda: pipeline.indexed >= goal)  # noqa: B023

    @serves(ReplayStep)
    async def _replay_step(self, request: ReplayStep) -> Replayed:
        await self._await_indexed(commands.AwaitIndexed({request.source: request.through}))
        return await replay_step(self.leadership, self._matcher, request)

    # What watermarks go by

    @follows(SourceOpened)
    def _on_opened(self, state: SourceState, is_new_epoch: bool) -> None:
        self._latest_ms = max(self._latest_ms, state.time_ms)
        if is_new_epoch:
            self._activity.opened(state)

    @serves(CloseSource, rights=["write"])
    async def _close_source(self, request: CloseSource) -> None:
        if (state := await self._owned_state(request)) and state.epoch == request.epoch:
            self._activity.closed(request.source)

    @serves(commands.GetLowWatermark)
    async def _low_watermark(self, request: commands.GetLowWatermark) -> commands.LowWatermark:
        # Whatever is proposed from here on has a later time. What came before has to be applied.
        now_ms, replica = self.leadership.clock.surely_ms(), self.leadership.replica
        proposed = replica.log.last.index
        await self.leadership.read_barrier()
        await replica.progressed.until(lambda: replica.state.applied.index >= proposed)
        backlog = {s: p.delivered for s, p in self._pipelines.items() if p.delivered < p.logged}
        closed = {s for s in request.sources if self._activity.is_closed(s) and s not in backlog}
        opened_ms = self._activity.opening_times_ms(backlog, now_ms)
        times_ms = await self.leadership.read_local(
            streams.times_after, backlog, inline=len(backlog) < 100
        )
        return commands.LowWatermark(min([now_ms, *times_ms]), closed, opened_ms)

    async def _owned_state(self, request: AwaitProgress | CloseSource) -> SourceState | None:
        state = await self.leadership.read_local(streams.state_of, request.source, inline=True)
        ownership.check_source(state, request.grant)
        return state
