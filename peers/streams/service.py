"""The leader's service for the streams in its zone: takes appends, and runs their `Pipeline`.

A publication passes through here twice:

1. `_append` checks its batch, holds it back while its source's backlog is too long, and proposes it
   to the zone's log. Each replica then applies it with `tables.append.append`.
2. That reports `BatchLogged`, and `_extend` hands the batch to the pipeline. The publisher is
   answered once that has committed it.

Nothing here outlives the leadership: the next leader finds the backlogs in the tables.
"""

from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from typing import NoReturn

import trio
from msgspec.structs import replace

from eventcloud.errors import Error, InputError, RejectedError, StorageError, UnavailableError
from eventcloud.gathering import Gathering
from eventcloud.limits import MIB
from eventcloud.options import LATEST_SOURCE
from eventcloud.peers.access import ownership
from eventcloud.peers.clock import FAR_OFF_S
from eventcloud.peers.commits.commands import GetOutcome
from eventcloud.peers.commits.keys import CommitKey
from eventcloud.peers.dispatch import follows, serves
from eventcloud.peers.setup.validating import rejections_in
from eventcloud.peers.streams import commands
from eventcloud.peers.streams.backlog import Backlog, Stage
from eventcloud.peers.streams.batches import Span
from eventcloud.peers.streams.checking import checking
from eventcloud.peers.streams.effects import BatchLogged, CommitLogged, SourceOpened
from eventcloud.peers.streams.pipeline import Pipeline
from eventcloud.peers.streams.source_activity import SourceActivity
from eventcloud.peers.streams.tables import decisions, parts, streams
from eventcloud.peers.subscriptions.commands import Replayed, ReplayStep
from eventcloud.peers.subscriptions.replay import replay_step
from eventcloud.peers.zones.leadership import LeaderService, Leadership
from eventcloud.rdf.pacing import at_once
from eventcloud.waiting import paced
from eventcloud.wire.messages.append import (
    Append,
    AppendAll,
    Appended,
    Derived,
    Sequenced,
    Transactional,
)
from eventcloud.wire.messages.publishing import (
    AwaitProgress,
    CloseSources,
    FlushSources,
    SourceState,
)
from eventcloud.wire.security.tokens import Grant

_GATHERING_S = 0.05
_FLUSHING_S = 2.0
_SOURCE_BACKLOG_BYTES = MIB
_ZONE_BACKLOG_BYTES = 4 * MIB
_UNDELIVERED_BYTES = 64 * MIB


class StreamService(LeaderService):
    """Serves publishers' requests, and tells readers what has become of this zone's commits."""

    prepared_from = ("history",)

    def __init__(self, leadership: Leadership) -> None:
        super().__init__(leadership)
        self.pipeline = Pipeline(leadership)
        self._backlogs = self.pipeline.backlogs
        self._gathering = Gathering[list[Append], list[Appended | Error]](MIB, _GATHERING_S)
        self._activity = SourceActivity()
        self._latest_ms = 0
        """No source here has a later time."""

    # Taking appends

    @serves(Append)
    async def _append(self, append: Append) -> Appended:
        appended = await self.leadership.commit(await self._admit(append))
        is_pipelined = isinstance(append.kind, Sequenced) and append.kind.is_pipelined
        await self._until_committed(append.source, appended.sequence - is_pipelined * append.count)
        return appended

    @serves(AppendAll)
    async def _append_all(self, request: AppendAll) -> list[Appended | None]:
        """It takes only those that need no waiting, and shares their entry with other requests."""
        await self._rewind_if_ahead()
        taken = [(n, a) for n, each in enumerate(request.appends) if (a := await self._taken(each))]
        appends, size_bytes = [each for _, each in taken], sum(len(each.data) for _, each in taken)
        logged = await self._gathering.submit(appends, self._log_all, size_bytes) if taken else ()
        answers: list[Appended | None] = [None] * len(request.appends)
        reached: dict[str, int] = {}
        for (place, append), result in zip(taken, logged or (), strict=False):
            if isinstance(result, Appended):
                answers[place] = result
                reached[append.source] = max(result.sequence, reached.get(append.source, 0))
        done = set(await self._wait_for(reached, request.until_done))
        return [
            a if each.source in done else None
            for a, each in zip(answers, request.appends, strict=True)
        ]

    async def _wait_for(self, sequences: dict[str, int], until_done: bool) -> list[str]:
        """Returns the sources that have come so far, and leaves out those that a zone delays."""
        wait, done = self.await_recorded if until_done else self._until_committed, []
        for source, sequence in sequences.items() if until_done else ():
            if backlog := self._backlogs.get(source):
                self.pipeline.hurry(backlog, min(sequence, backlog.logged))
        for source, sequence in sequences.items():
            with suppress(UnavailableError):
                await wait(source, sequence)
                done.append(source)
        return done

    async def _taken(self, append: Append) -> Append | None:
        backlog = self._backlogs.get(append.source)
        if (
            append.leading_parts
            or len(append.data) > MIB // 4
            or (backlog and self._is_behind(backlog))
        ):
            return None
        try:
            at_once(checking(append, append.data, self.leadership.settings.limits))
            await self.leadership.replica.admit(append)
            return await self._validated(append, append.data)
        except (InputError, StorageError, UnavailableError):
            return None

    async def _validated(self, append: Append, packed: bytes) -> Append:
        if isinstance(append.kind, Derived) and append.source.startswith(LATEST_SOURCE):
            return append  # it only says what differs, of events that were checked
        rejections = await rejections_in(self.leadership, append.source, packed)
        if rejections and isinstance(append.kind, Transactional):  # its takes must come back
            raise RejectedError(f"nothing was written, as {rejections[0].reason}")
        return replace(append, rejections=rejections) if rejections or append.rejections else append

    async def _log_all(self, requests: list[list[Append]]) -> list[list[Appended | Error]]:
        command = commands.LogAppends([each for some in requests for each in some])
        results = await self.leadership.commit(command)
        with trio.move_on_after(_GATHERING_S):  # the next entry's commit would wait for this one's
            for append, result in zip(command.appends, results, strict=True):
                with suppress(UnavailableError):
                    if isinstance(result, Appended):
                        await self._until_committed(append.source, result.sequence)
        each = iter(results)
        return [list(islice(each, len(some))) for some in requests]

    async def _admit(self, append: Append) -> Append:
        """Checks the batch, and waits for room. Returns the command to log."""
        leading, digest = [], b""
        if append.leading_parts:
            leading = await self.leadership.read_local(parts.leading, append)
            digest = await paced(parts.digesting(leading))
        if len(leading) == append.leading_parts:  # else applying it says what is wrong
            packed = b"".join([*leading, append.data])
            await paced(checking(append, packed, self.leadership.settings.limits))
            append = await self._validated(append, packed)
        if backlog := self._backlogs.get(append.source):
            await backlog.until(lambda: not self._is_behind(backlog), *Stage)
        await self._rewind_if_ahead()
        return replace(append, parts_digest=digest)

    def _is_behind(self, backlog: Backlog) -> bool:
        """Whether the source's next append has to wait. This is all that bounds a backlog."""
        if backlog.bytes_after(backlog.recorded) > _UNDELIVERED_BYTES:
            return True
        share_bytes = _ZONE_BACKLOG_BYTES // max(1, len(self._backlogs))
        return backlog.bytes_after(backlog.matched) > min(_SOURCE_BACKLOG_BYTES, share_bytes)

    async def _rewind_if_ahead(self) -> None:
        await self.leadership.clock.follow_step()
        now_ms = self.leadership.environment.now_ms()
        if self._latest_ms > now_ms + 1000 * FAR_OFF_S:
            await self.leadership.commit(commands.RewindSources())
            self._latest_ms = 0
        self._latest_ms = max(self._latest_ms, now_ms)

    # Running the pipeline

    async def prepare(self) -> None:
        for state in await self.leadership.read_local(streams.all_states):
            self._latest_ms = max(self._latest_ms, state.time_ms)
        decided, undecided = await self.leadership.read_local(decisions.unfinished)
        for key, spans in decided.items():
            self.pipeline.add_decided(key, spans)
        for span in undecided:
            self.pipeline.add(span)

    async def run(self) -> NoReturn:
        await self.pipeline.run()

    @follows(BatchLogged)
    def _extend(self, span: Span) -> None:
        self.pipeline.add(span)
        self._activity.published(span.source)

    @follows(CommitLogged)
    def _extend_decided(self, key: CommitKey, spans: list[Span]) -> None:
        self.pipeline.add_decided(key, spans)

    @serves(GetOutcome)
    async def _outcome(self, request: GetOutcome) -> CommitKey | None:
        commit = self.pipeline.open.get(request.commit)
        if commit is None:
            await self.leadership.read_barrier()  # it may be a successor's
            return None
        if commit.key is None:
            await self.leadership.logical_clock.raise_to(request.time)
        if commit.key and commit.key.time <= request.time:
            commit.raise_if_delayed()
        return commit.key or CommitKey(request.time + 1, 0)

    # Waiting for the pipeline

    @serves(AwaitProgress, rights=["write"])
    async def _await_progress(self, request: AwaitProgress) -> None:
        if request.grant:
            await self._owned_state(request)
        backlog = self._backlogs.get(request.source)
        if backlog is None or backlog.logged < request.sequence:
            await self.leadership.read_barrier()  # a deposed leader may lack the latest appends
        wait = self.await_recorded if request.until_done else self._until_committed
        await wait(request.source, request.sequence)

    async def await_recorded(self, source: str, sequence: int) -> None:
        """Of the publications that this leader has applied."""
        if backlog := self._backlogs.get(source):
            await self.pipeline.await_recorded(backlog, min(sequence, backlog.logged))

    @serves(FlushSources)
    async def _flush_sources(self, request: FlushSources) -> list[str]:
        await self.leadership.read_barrier()
        owned = await self._owned(request.sequences, request.grant)
        with trio.move_on_after(_FLUSHING_S):
            return await self._wait_for({s.name: request.sequences[s.name] for s in owned}, True)
        return []

    async def _owned(self, names: Iterable[str], grant: Grant | None) -> list[SourceState]:
        asked = commands.SourceStates(list(names))
        states = await self.leadership.read_local(
            streams.states, asked, inline=len(asked.names) < 100
        )
        return [state for state in states if ownership.owns_source(grant, state)]

    @serves(commands.AwaitCommitted)
    async def _await_committed(self, request: commands.AwaitCommitted) -> None:
        await self.leadership.read_barrier()
        everything = {source: backlog.logged for source, backlog in self._backlogs.items()}
        for each in (everything if request.sequences is None else request.sequences).items():
            await self._until_committed(*each)

    async def _until_committed(self, source: str, sequence: int) -> None:
        if backlog := self._backlogs.get(source):
            goal = min(sequence, backlog.logged)
            await backlog.until(lambda: backlog.committed >= goal, Stage.COMMITTING)

    @serves(ReplayStep)
    async def _replay_step(self, request: ReplayStep) -> Replayed:
        await self._await_committed(commands.AwaitCommitted({request.source: request.through}))
        return await replay_step(self.leadership, self.pipeline.matcher, request)

    # What watermarks go by

    @follows(SourceOpened)
    def _on_opened(self, state: SourceState, is_new_epoch: bool) -> None:
        self._latest_ms = max(self._latest_ms, state.time_ms)
        if is_new_epoch:
            self._activity.opened(state)

    @serves(CloseSources)
    async def _close_sources(self, request: CloseSources) -> None:
        for state in await self._owned(request.epochs, request.grant):
            if state.epoch == request.epochs[state.name]:
                self._activity.closed(state.name)

    @serves(commands.GetLowWatermark)
    async def _low_watermark(self, request: commands.GetLowWatermark) -> commands.LowWatermark:
        # Whatever is proposed from here on has a later time. What came before has to be applied.
        now_ms, replica = self.leadership.clock.surely_ms(), self.leadership.replica
        proposed = replica.log.last.index
        await self.leadership.read_barrier()
        await replica.progressed.until(lambda: replica.state.applied.index >= proposed)
        backlog = {s: each.done for s, each in self._backlogs.items() if each.done < each.logged}
        closed = {s for s in request.sources if self._activity.is_closed(s) and s not in backlog}
        opened_ms = self._activity.opening_times_ms(backlog, now_ms)
        times_ms = await self.leadership.read_local(
            streams.times_after, backlog, inline=len(backlog) < 100
        )
        return commands.LowWatermark(min([now_ms, *times_ms]), closed, opened_ms)

    async def _owned_state(self, request: AwaitProgress) -> SourceState | None:
        state = await self.leadership.read_local(streams.state_of, request.source, inline=True)
        ownership.check_source(state, request.grant)
        return state
