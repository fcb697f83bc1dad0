"""One zone's replica on this peer: the loop that applies committed log entries to its file.

Raft decides what is committed. This loop applies it in batches, hands each result to whoever
proposed the command, syncs the file now and then so that the log can be compacted, and begins and
ends a `Leadership` as this peer wins and loses the lead.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn, Protocol, TypeAlias

import trio

from eventcloud.errors import Error, StorageError
from eventcloud.geometry.boxes import box_of
from eventcloud.limits import MIB
from eventcloud.peers.dispatch import Effect
from eventcloud.peers.overlay.directory import Directory
from eventcloud.peers.raft.log import LogEntry
from eventcloud.peers.raft.replicated_log import ReplicatedLog
from eventcloud.peers.storage.disk import Result
from eventcloud.peers.storage.operations import Later
from eventcloud.peers.storage.tables import ZoneState
from eventcloud.peers.storage.zone_file import LoggedCommand, ZoneFile
from eventcloud.peers.zones.admission import DiskAdmission
from eventcloud.peers.zones.commands import ClaimZone
from eventcloud.peers.zones.tables import reshaping
from eventcloud.waiting import Signal, task_group
from eventcloud.wire.codec import Request
from eventcloud.wire.messages.cloud import PeerId, RedirectError, ZoneId, ZoneInfo

_APPLY_BYTES = 2 * MIB
_FOLLOWER_LAG_S = 0.5
_SYNC_AFTER_BYTES = 4 * MIB
_SYNC_AFTER_COMMITS = 256
_WORTH_DROPPING_BYTES = MIB
_SYNC_WITHIN_S = 2.0


class ZoneLeadership(Protocol):
    """What a replica needs of a `Leadership`, which itself builds on the replica."""

    term: int
    epoch: int

    async def run(self) -> None: ...

    def end(self) -> None: ...

    def announce(self, effects: list[Effect]) -> None: ...


class ReplicaHost(Protocol):
    """What a replica needs of `Replicas`, which holds all those on its peer."""

    admission: DiskAdmission
    on_applied: "Observer"

    async def split_off(self, parent: "Replica", claim: ClaimZone) -> None: ...

    def has_committed(self, child: ZoneId) -> bool: ...


Observer: TypeAlias = Callable[["Replica", int, Request[Any], object], None]
"""Told of each command that took effect on a replica, with its log index and its result."""


@dataclass(eq=False)
class ProposedCommand:
    """A command that this replica has appended to the log, and its result once it is applied."""

    term: int
    logged: LoggedCommand
    applied: trio.Event = field(default_factory=trio.Event)
    result: Any = None

    async def reply(self) -> Any:
        """Waits for the result, and raises it if it is a refusal."""
        await self.applied.wait()
        if isinstance(self.result, Error):
            raise self.result
        return self.result


class Replica:
    """A zone's file and its log, and the leadership if this peer has it."""

    def __init__(
        self, file: ZoneFile, log: ReplicatedLog, directory: Directory, host: ReplicaHost
    ) -> None:
        self.file = file
        self.log = log
        """Holds every entry after the last that is durable in the file."""
        self.info: ZoneInfo
        self.progressed = Signal()
        """Notified after entries are applied, and when the leader changes."""
        self.leadership: ZoneLeadership | None = None
        """Begins only when this peer leads, and has applied an entry of its own term."""
        self.was_seized = False
        """Whether an operator made it the only voter, though it may lack the latest entries."""
        self.copied_from: PeerId | None = None
        """Who sent it as a snapshot, until an audit has found it right."""
        self._directory = directory
        self._host = host
        self._proposals: dict[int, ProposedCommand] = {}
        """By log index. All are of the current leadership, and none is applied yet."""
        self._children: list[ZoneId] = []
        """Zones split off here that have committed nothing yet. The log is kept whole for them."""
        self._unsynced_bytes = self._unsynced_commits = 0
        self._failure: StorageError | None = None
        self._described: object = None
        self._last_was_inline = False
        self._wanted_index = 0
        """A read here waits for this entry."""
        log.restore(self.state.applied, self.state.membership)
        self._update_directory()

    @property
    def state(self) -> ZoneState:
        return self.file.state

    async def admit(self, command: Request[Any]) -> None:
        """Refuses a command that the disks have no room for."""
        await self._host.admission.admit(command, self.info, self.file)

    async def shrink(self) -> int:
        """Gives back unused space. Returns the bytes that only its own file can use again."""
        try:
            if self._unsynced_commits:
                await self._sync()  # which lets the log go too
            return await self.file.shrink()
        except StorageError as error:
            self.fail(error)
        except RedirectError:  # it has been closed
            pass
        return 0

    async def drop_log_tail(self) -> bool:
        """Lets go of the entries that every member has, if they are many. Returns whether so."""
        if self._children or self.log.size_bytes < _WORTH_DROPPING_BYTES:
            return False
        durable_index = self.state.applied.index
        await self._sync()
        self.log.compact(durable_index, keep_tail=False)
        return True

    def note_unsynced(self) -> None:
        """Has the file synced soon, after a commit that applied no entry."""
        self._unsynced_commits += 1
        self.progressed.notify()

    async def catch_up(self, index: int) -> None:
        """Returns once the log is applied that far, which a follower then does without delay."""
        self._wanted_index = max(self._wanted_index, index)
        self.log.changed.notify()
        await self.progressed.until(lambda: self.state.applied.index >= index)

    def propose(self, logged: LoggedCommand) -> ProposedCommand:
        """Appends a command. Either it is applied, or the leadership that proposed it ends."""
        position = self.log.propose(logged.encode())
        assert position.index > self.state.applied.index
        assert position.index not in self._proposals
        proposal = self._proposals[position.index] = ProposedCommand(position.term, logged)
        return proposal

    async def finish(self, later: Later[Result], *, inline: bool = False) -> Result:
        """See `ZoneFile.finish`. If it meets damage, the replica stops, to be rebuilt."""
        try:
            return await self.file.finish(later, inline=inline)
        except StorageError as error:
            self.fail(error)
            raise RedirectError from None

    def fail(self, error: StorageError) -> None:
        """Stops the replica, because its file cannot be used."""
        self._failure = error
        self.log.changed.notify()

    async def run(self, begin_leadership: Callable[["Replica"], ZoneLeadership]) -> None:
        """Runs until cancelled, or until its storage fails."""
        async with task_group() as tasks:
            tasks.start_soon(self._sync_now_and_then)
            try:
                while not self._failure:
                    self._update_directory()
                    if self._review_leadership():
                        self.leadership = begin_leadership(self)
                        tasks.start_soon(self.leadership.run)
                    self.progressed.notify()
                    if self.log.commit_index > self.state.applied.index:
                        await self._apply_some()
                    else:
                        await self._wait_for_commits()
                raise self._failure
            finally:
                self._end_leadership()

    async def _wait_for_commits(self) -> None:
        """Seldom does anyone wait for a follower, so it lets entries gather into one write."""
        leader = self.log.leader
        if self._last_was_inline and leader != self._directory.me.id:
            self._last_was_inline = False
            with trio.move_on_after(_FOLLOWER_LAG_S):
                await self.log.changed.until(
                    lambda: self.log.leader != leader or self._failure or self._is_waited_for
                )
        else:
            await self.log.changed.wait()

    @property
    def _is_waited_for(self) -> bool:
        return self._wanted_index > self.state.applied.index

    def _review_leadership(self) -> bool:
        """Ends a leadership that is over. Returns whether one should begin."""
        log, state = self.log, self.state
        # Having applied an entry of its own term, a leader has applied all that others committed.
        leading = log.leader == self._directory.me.id and state.applied.term == log.term
        held = self.leadership
        if held and not (leading and (held.term, held.epoch) == (log.term, state.epoch)):
            self._end_leadership()
        return leading and not self.leadership

    def _end_leadership(self) -> None:
        if self.leadership:
            self.leadership.end()
        self.leadership = None
        self._proposals.clear()

    def _update_directory(self) -> None:
        """Tells the peer's directory what has changed about the zone."""
        self._directory.learn_settings(self.state.settings)
        key = self.state.revision, self.log.term, self.log.leader
        if key != self._described:
            self._described, self.info = key, self._describe()
            self._directory.host(self.info)

    def _describe(self) -> ZoneInfo:
        state, membership = self.state, self.state.membership
        return ZoneInfo(
            id=state.id,
            box=box_of(state.cuts),
            cuts=state.cuts,
            epoch=state.epoch,
            term=self.log.term,
            revision=state.revision,
            leader=self.log.leader,
            preferred_leader=state.preferred_leader,
            replicas=membership.voters,
            learners=membership.learners,
            frozen=state.frozen_for_epoch is not None,
        )

    async def _apply_some(self) -> None:
        first = self.state.applied.index + 1
        batch = self._next_batch(first)
        assert 0 < len(batch) <= self.log.commit_index - first + 1, "only what is committed"
        if claim := self._splitting_claim(batch[0][1]):
            self.log.broadcast_commit()  # the child's first election needs the others to split too
            # The child is durable before the parent gives up its records.
            await self._host.split_off(self, claim)
            self._children.append(claim.child)
        outcomes = await self.file.apply(batch, is_leader=self.leadership is not None)
        for index, (entry, logged) in enumerate(batch, first):
            result, effects = outcomes[index - first]
            if logged and not isinstance(result, Error):
                self._host.on_applied(self, index, logged.command, result)
                if self.leadership:
                    self.leadership.announce(effects)
            proposal = self._proposals.pop(index, None)
            if proposal and proposal.term == entry.term:
                proposal.result = result
                proposal.applied.set()
        self._unsynced_bytes += sum(entry.size_bytes for entry, _ in batch)
        self._unsynced_commits += 1
        self._last_was_inline = any(each and each.is_inline for _, each in batch[-1:])
        if self._unsynced_bytes > _SYNC_AFTER_BYTES or self._unsynced_commits > _SYNC_AFTER_COMMITS:
            await self._sync()

    def _splitting_claim(self, logged: LoggedCommand | None) -> ClaimZone | None:
        """The command, if applying it next will split the zone."""
        if logged and isinstance(logged.command, ClaimZone) and logged.is_valid_in(self.state):
            return logged.command if reshaping.splits(self.state, logged.command) else None
        return None

    def _next_batch(self, first: int) -> list[tuple[LogEntry, LoggedCommand | None]]:
        batch: list[tuple[LogEntry, LoggedCommand | None]] = []
        for index, entry in enumerate(self.log.committed_after(first - 1, _APPLY_BYTES), first):
            proposal = self._proposals.get(index)
            if proposal and proposal.term == entry.term:
                logged: LoggedCommand | None = proposal.logged
            else:
                logged = LoggedCommand.decode(entry.command) if entry.data else None
            # A split copies the file as it is just before, so it has to come first in its batch.
            if batch and logged and isinstance(logged.command, ClaimZone):
                break
            batch.append((entry, logged))
        return batch

    async def _sync_now_and_then(self) -> NoReturn:
        while True:
            await self.progressed.until(lambda: self._unsynced_commits)
            await trio.sleep(_SYNC_WITHIN_S)
            await self._sync()

    async def _sync(self) -> None:
        durable_index = self.state.applied.index
        self._unsynced_bytes = self._unsynced_commits = 0
        await self.file.sync()
        # A lagging replica must get to apply the split itself, until the child can do without it.
        self._children = [each for each in self._children if not self._host.has_committed(each)]
        if not self._children:
            self.log.compact(durable_index)
