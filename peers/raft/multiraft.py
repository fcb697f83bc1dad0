"""The driver of all of a peer's Raft groups. It gives them their clock, their disk and their
network.

A peer has a replica of several zones, and so is a member of several groups. They share one ticker,
one sync for all that they have to write, and one message to each other peer, so that another group
costs little.

After any input the driver *flushes*: it sends what each group has to send, and wakes the tasks that
wait for commits. A separate task writes to the disk. Whatever becomes ready during one sync goes
into the next, which is how proposals are committed in groups.
"""

from collections import defaultdict
from functools import partial
from random import Random
from typing import NoReturn, Protocol

import trio

from eventcloud.peers.raft.log import Position, RaftLog
from eventcloud.peers.raft.messages import AppendEntries, RaftMessage
from eventcloud.peers.raft.node import Fanout, HardState, Raft, Ready
from eventcloud.peers.raft.replicated_log import ReplicatedLog
from eventcloud.waiting import Signal, task_group
from eventcloud.wire.codec import Request
from eventcloud.wire.messages.cloud import PeerId, ZoneId

TICK_S = 0.25
_DEFER_S = 0.03
"""How long entries may be kept from the voters that a commit does not need."""
_DORMANT_AFTER_TICKS = 240


class RaftBatch(Request[None], frozen=True):
    """The Raft messages that one peer has for another, each with the zone whose group it is for."""

    tag = "RaftMail"
    messages: list[tuple[ZoneId, RaftMessage]]


class LogStore(Protocol):
    """Where hard states and log entries are kept: the peer's write-ahead log."""

    async def write(self, readies: dict[ZoneId, Ready]) -> None:
        """Returns once all of them are synced."""


class RaftTransport(Protocol):
    """Sends one-way messages, which may be lost."""

    def tell(self, peer: PeerId, message: Request[None], *, bulk: bool = False) -> None: ...


class MultiRaft:
    """A peer's Raft groups, by zone. Nothing is sent or synced unless `run` is running."""

    def __init__(
        self,
        me: PeerId,
        saved: dict[ZoneId, tuple[HardState, RaftLog]],
        store: LogStore,
        transport: RaftTransport,
        random: Random,
        tail_bytes: int,
    ) -> None:
        """Logs keep `tail_bytes` of applied entries, to spare a returning member a snapshot."""
        self._tail_bytes = tail_bytes
        self._me = me
        self._store = store
        self._transport = transport
        self._random = random
        self._logs: dict[ZoneId, ReplicatedLog] = {}
        self._dormant: dict[ZoneId, ReplicatedLog] = {}
        """Blank logs that nobody uses. They keep their term and vote, but are not ticked."""
        self._woken = Signal()
        self._disk_changed = Signal()
        """Notified when there is something to write, and when a sync has ended."""
        self._deferred = Signal()
        self._needs_flush = False
        self._syncs = 0
        self._syncing = False
        for zone, state in saved.items():
            self._add(zone, *state)

    def log(self, zone: ZoneId) -> ReplicatedLog:
        """The zone's log here: a blank one, if this peer has had nothing to do with the zone."""
        if zone in self._dormant:
            self._logs[zone] = self._dormant.pop(zone)
        log = self._logs.get(zone) or self._add(zone, HardState(), RaftLog(Position(), []))
        log.unused_ticks = 0
        return log

    def zones(self) -> list[ZoneId]:
        return [*self._logs, *self._dormant]

    def receive(self, sender: PeerId, batch: RaftBatch) -> None:
        for zone, message in batch.messages:
            log = self.log(zone)
            # A replica that applies too slowly makes the leader wait, rather than fill its memory.
            if not (isinstance(message, AppendEntries) and log.is_backlogged()):
                log.raft.step(sender, message)
        self._flush()

    def lost_contact(self, peer: PeerId) -> None:
        """Tells every group that messages to or from a peer may have been lost."""
        for log in self._logs.values():
            log.raft.report_unreachable(peer)
        self._wake()

    async def sync(self) -> None:
        """Returns once every change made to any log so far is on disk."""
        enough = self._syncs + 1 + self._syncing
        self._wake()
        await self._disk_changed.until(lambda: self._syncs >= enough or self._is_all_synced)

    async def run(self) -> None:
        async with task_group() as tasks:
            tasks.start_soon(self._tick)
            tasks.start_soon(self._write)
            tasks.start_soon(self._send_deferred)
            while True:
                await self._woken.until(lambda: self._needs_flush)
                self._flush()

    @property
    def _is_all_synced(self) -> bool:
        return not self._syncing and not any(log.raft.has_ready for log in self._logs.values())

    def _add(self, zone: ZoneId, hard_state: HardState, log: RaftLog) -> ReplicatedLog:
        raft = Raft(self._me, hard_state, log, self._random)
        self._logs[zone] = ReplicatedLog(raft, partial(self._wake_for, zone), self._tail_bytes)
        return self._logs[zone]

    def _wake_for(self, zone: ZoneId) -> None:
        self.log(zone)
        self._wake()

    def _wake(self) -> None:
        """Flushes soon rather than now, so that proposals made together travel together."""
        self._needs_flush = True
        self._woken.notify()

    def _flush(self) -> None:
        """Sends every group's messages, and wakes whoever has something to do."""
        self._needs_flush = False
        batches: dict[tuple[PeerId, bool], list[tuple[ZoneId, RaftMessage]]] = defaultdict(list)
        for zone, log in self._logs.items():
            for recipient, message in log.raft.take_messages():
                # Entries travel as bulk, so that heartbeats and votes can overtake them.
                batches[recipient, isinstance(message, AppendEntries)].append((zone, message))
            log.announce_changes()
            if log.raft.fanout is Fanout.DEFERRING:
                self._deferred.notify()
        for (recipient, bulk), messages in batches.items():
            self._transport.tell(recipient, RaftBatch(messages), bulk=bulk)
        if not self._syncing and not self._is_all_synced:
            self._disk_changed.notify()

    async def _tick(self) -> NoReturn:
        while True:
            await trio.sleep(TICK_S)
            for zone, log in list(self._logs.items()):
                log.raft.tick()
                log.unused_ticks += 1
                is_unused = log.unused_ticks > _DORMANT_AFTER_TICKS and log.is_blank
                if is_unused and self._is_all_synced:
                    self._dormant[zone] = self._logs.pop(zone)
            self._flush()

    async def _send_deferred(self) -> NoReturn:
        while True:
            await self._deferred.wait()
            await trio.sleep(_DEFER_S)
            for log in self._logs.values():
                if log.raft.fanout is Fanout.DEFERRING:
                    log.raft.fanout = Fanout.ALL
            self._flush()

    async def _write(self) -> NoReturn:
        while True:
            await self._disk_changed.until(lambda: not self._is_all_synced)
            logs = self._logs.items()
            readies = {zone: log.raft.take_ready() for zone, log in logs if log.raft.has_ready}
            self._syncing = True
            await self._store.write(readies)
            self._syncing = False
            self._syncs += 1
            for zone, ready in readies.items():
                self._logs[zone].raft.advance(ready)
            self._flush()
            self._disk_changed.notify()
