"""Runs all of a peer's Raft groups on one ticker, one sync per batch and one message per peer."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from random import Random
from typing import NoReturn, Protocol

import trio

from eventcloud.limits import MIB
from eventcloud.peers.raft.entries import RaftLog
from eventcloud.peers.raft.log import LogEntry, Membership, Position, ReplicatedLog
from eventcloud.peers.raft.messages import AppendEntries, RaftMessage
from eventcloud.peers.raft.node import ELECTION_TICKS, HardState, Raft, Ready, Role
from eventcloud.waiting import Signal, task_group
from eventcloud.wire.codec import Request
from eventcloud.wire.messages.cloud import PeerId, RedirectError, ZoneId

TICK_S = 0.25
_HELD_BACK_S = 0.03
_DORMANT_AFTER_TICKS = 240
_MAX_UNAPPLIED_BYTES = 96 * MIB


class RaftBatch(Request[None], frozen=True):
    tag = "RaftMail"
    messages: list[tuple[ZoneId, RaftMessage]]


class LogStore(Protocol):
    async def write(self, writes: dict[ZoneId, Ready]) -> None:
        """Returns once all of them are synced."""


class RaftTransport(Protocol):
    def tell(self, peer: PeerId, message: Request[None], *, bulk: bool = False) -> None: ...


class MultiRaft:
    def __init__(
        self,
        me: PeerId,
        saved: dict[ZoneId, tuple[HardState, RaftLog]],
        store: LogStore,
        post: RaftTransport,
        random: Random,
        tail_bytes: int,
    ) -> None:
        """Logs keep `tail_bytes` of applied entries, to spare a returning member a snapshot."""
        self._tail_bytes = tail_bytes
        self._me = me
        self._store = store
        self._post = post
        self._random = random
        self._logs: dict[ZoneId, _RaftLog] = {}
        self._dormant: dict[ZoneId, _RaftLog] = {}
        """Blank logs that nobody uses. They keep their promises, but are not ticked or flushed."""
        self._stirred = Signal()
        self._flushed = Signal()
        self._held_back = Signal()
        self._needs_flush = False
        self._syncs = 0
        self._syncing = False
        for zone, state in saved.items():
            self._add(zone, *state)

    def log(self, zone: ZoneId) -> ReplicatedLog:
        """The zone's log here: a blank one, if this peer has had nothing to do with the zone."""
        return self._log(zone)

    def zones(self) -> list[ZoneId]:
        return [*self._logs, *self._dormant]

    def receive(self, sender: PeerId, mail: RaftBatch) -> None:
        for zone, message in mail.messages:
            log = self._log(zone)
            # A replica that applies too slowly makes the leader wait, rather than fill its memory.
            if not (isinstance(message, AppendEntries) and log.is_swamped()):
                log.raft.receive(sender, message)
        self._flush()

    def lost_contact(self, peer: PeerId) -> None:
        for log in self._logs.values():
            log.raft.lost_contact(peer)
        self._stir()

    async def sync(self) -> None:
        """Returns once every change made to any log so far is on disk."""
        enough = self._syncs + 1 + self._syncing
        self._stir()
        await self._flushed.until(lambda: self._syncs >= enough or self._all_written)

    async def run(self) -> None:
        async with task_group() as tasks:
            tasks.start_soon(self._tick)
            tasks.start_soon(self._write)
            tasks.start_soon(self._send_what_was_held_back)
            while True:
                await self._stirred.until(lambda: self._needs_flush)
                self._flush()

    @property
    def _all_written(self) -> bool:
        return not self._syncing and not any(log.raft.has_write for log in self._logs.values())

    def _log(self, zone: ZoneId) -> "_RaftLog":
        if zone in self._dormant:
            self._logs[zone] = self._dormant.pop(zone)
        log = self._logs.get(zone) or self._add(zone, HardState(), RaftLog(Position(), []))
        log.unused_ticks = 0
        return log

    def _add(self, zone: ZoneId, hard_state: HardState, entries: RaftLog) -> "_RaftLog":
        raft = Raft(self._me, hard_state, entries, self._random)
        self._logs[zone] = _RaftLog(raft, partial(self._stir_for, zone), self._tail_bytes)
        return self._logs[zone]

    def _stir_for(self, zone: ZoneId) -> None:
        self._log(zone)
        self._stir()

    def _stir(self) -> None:
        """Flushes soon rather than now, so that proposals made together travel together."""
        self._needs_flush = True
        self._stirred.notify()

    def _flush(self) -> None:
        self._needs_flush = False
        mail: dict[tuple[PeerId, bool], list[tuple[ZoneId, RaftMessage]]] = defaultdict(list)
        for zone, log in self._logs.items():
            for recipient, message in log.raft.take_messages():
                mail[recipient, isinstance(message, AppendEntries)].append((zone, message))
            log.announce_changes()
            if log.raft.holds_back:
                self._held_back.notify()
        for (recipient, bulk), messages in mail.items():
            self._post.tell(recipient, RaftBatch(messages), bulk=bulk)
        if not self._syncing and not self._all_written:
            self._flushed.notify()

    async def _tick(self) -> NoReturn:
        while True:
            await trio.sleep(TICK_S)
            for zone, log in list(self._logs.items()):
                log.raft.tick()
                log.unused_ticks += 1
                is_unused = log.unused_ticks > _DORMANT_AFTER_TICKS and log.is_blank
                if is_unused and self._all_written:
                    self._dormant[zone] = self._logs.pop(zone)
            self._flush()

    async def _send_what_was_held_back(self) -> NoReturn:
        while True:
            await self._held_back.wait()
            await trio.sleep(_HELD_BACK_S)
            for log in self._logs.values():
                log.raft.sends_to_all |= log.raft.holds_back
            self._flush()

    async def _write(self) -> NoReturn:
        while True:
            await self._flushed.until(lambda: not self._all_written)
            logs = self._logs.items()
            writes = {zone: log.raft.take_write() for zone, log in logs if log.raft.has_write}
            self._syncing = True
            await self._store.write(writes)
            self._syncing = False
            self._syncs += 1
            for zone, write in writes.items():
                self._logs[zone].raft.written(write)
            self._flush()
            self._flushed.notify()


class _RaftLog:
    """`ReplicatedLog`, on Raft."""

    def __init__(self, raft: Raft, stir: Callable[[], None], tail_bytes: int) -> None:
        self._tail_bytes = tail_bytes
        self.raft = raft
        self.changed = Signal()
        self.unused_ticks = 0
        self._stir = stir
        self._round_confirmed = Signal()
        self._announced: object = None
        self._confirmed_round = 0
        self._handed_out = 0

    @property
    def term(self) -> int:
        return self.raft.term

    @property
    def leader(self) -> PeerId | None:
        return self.raft.leader

    @property
    def commit_index(self) -> int:
        return self.raft.commit

    @property
    def last(self) -> Position:
        return self.raft.entries.last

    @property
    def membership(self) -> Membership:
        return self.raft.entries.membership[1]

    @property
    def membership_index(self) -> int:
        return self.raft.entries.membership[0]

    @property
    def is_blank(self) -> bool:
        return not self.raft.has_state and self.last == Position()

    def announce_changes(self) -> None:
        raft = self.raft
        state = raft.term, raft.leader, raft.commit
        confirmed = raft.confirmed_round() if raft.role is Role.LEADER else 0
        if confirmed != self._confirmed_round:
            self._confirmed_round = confirmed
            self._round_confirmed.notify()
        if state != self._announced:
            self._announced = state
            self.changed.notify()
            self._round_confirmed.notify()

    def is_swamped(self) -> bool:
        most_bytes = _MAX_UNAPPLIED_BYTES + self.membership.kept_bytes
        return self.raft.entries.size_bytes > most_bytes and self.commit_index > self._handed_out

    def propose(self, command: bytes) -> Position:
        if self.raft.role is not Role.LEADER or self.raft.successor:
            raise RedirectError
        self._stir()
        return self.raft.propose(command)

    def committed_after(self, index: int, max_bytes: int) -> list[LogEntry]:
        entries = self.raft.entries.between(index, self.commit_index, max_bytes)
        self._handed_out = index + len(entries)
        return entries

    async def read_index(self) -> int:
        raft, term, index = self.raft, self.term, self.commit_index
        if not raft.committed_in_term():
            raise RedirectError
        if len(raft.voters) > 1:
            heartbeat_round = raft.start_round()
            self._stir()
            while raft.confirmed_round() < heartbeat_round:
                await self._round_confirmed.wait()
                if raft.role is not Role.LEADER or raft.term != term:
                    raise RedirectError
        return index

    def broadcast_commit(self) -> None:
        self.raft.sends_to_all = True
        self.raft.start_round()
        self._stir()

    def change_membership(self, membership: Membership) -> None:
        if self.raft.may_change_membership():
            self.raft.propose(membership=membership)
            self._stir()

    def transfer_leadership(self, successor: PeerId) -> None:
        if self.raft.role is Role.LEADER:
            self.raft.transfer_leadership(successor)
            self._stir()

    def campaign(self) -> None:
        self.raft.campaign()
        self._stir()

    def force_sole_voter(self) -> None:
        self.raft.seize()
        self._stir()

    def in_sync(self) -> set[PeerId]:
        return {
            member
            for member, follower in self.raft.followers.items()
            if follower.silent_ticks < ELECTION_TICKS and follower.keeps_up(self.commit_index)
        }

    def needing_snapshot(self) -> list[PeerId]:
        return [
            member
            for member, follower in self.raft.followers.items()
            if member != self.raft.me
            and follower.silent_ticks < ELECTION_TICKS
            and (not follower.has_state or follower.next <= self.raft.entries.base.index)
        ]

    def snapshot_sent(self, member: PeerId) -> None:
        if follower := self.raft.followers.get(member):
            follower.has_state = True
            follower.probe_from(self.last.index + 1)
            self._stir()

    def restore(self, applied: Position, membership: Membership) -> None:
        self.raft.restore(applied, membership)
        self._stir()

    def discard(self) -> None:
        self.raft.forget()
        self._stir()

    def compact(self, durable_index: int) -> None:
        entries = self.raft.entries
        through = min(durable_index, entries.index_before_tail(self._tail_bytes))
        if kept_bytes := self.membership.kept_bytes:
            # Followers keep it too: any of them may be the leader by the time a member is back.
            through = min(
                through, max(self.raft.held_by_all, entries.index_before_tail(kept_bytes))
            )
        for follower in self.raft.followers.values():
            # The leader keeps more for a member that is away, and more still for one catching up.
            patience = 64 if follower.silent_ticks < ELECTION_TICKS else 4
            if entries.size_bytes < patience * self._tail_bytes:
                through = min(through, follower.match)
        entries.compact(through)
        self._stir()
