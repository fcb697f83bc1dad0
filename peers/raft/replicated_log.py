"""A zone's replicated log: the interface through which the rest of a peer uses one Raft group.

A zone's replica calls `restore` with what it has on disk, waits on `changed`, applies
`committed_after` in order, and calls `compact` once the results are durable. On the leader it
also calls `propose` to write, and `read_index` before it reads.

The methods only change the `Raft` state machine, and then wake `MultiRaft`, which does the I/O.
"""

from collections.abc import Callable

from eventcloud.limits import MIB
from eventcloud.peers.raft.log import LogEntry, Membership, Position
from eventcloud.peers.raft.node import ELECTION_TICKS, Fanout, Raft, Role
from eventcloud.peers.raft.progress import PROBE, SNAPSHOT
from eventcloud.waiting import Signal
from eventcloud.wire.messages.cloud import PeerId, RedirectError

_MAX_UNAPPLIED_BYTES = 96 * MIB


class ReplicatedLog:
    """One peer's member of one zone's Raft group."""

    def __init__(self, raft: Raft, wake: Callable[[], None], tail_bytes: int) -> None:
        self.raft = raft
        self.changed = Signal()
        """Notified when the term, the leader or the commit index changes."""
        self.unused_ticks = 0
        self._wake = wake
        self._tail_bytes = tail_bytes
        self._announced: object = None
        self._confirmed_round = 0
        self._round_confirmed = Signal()
        self._applying_index = 0
        """The last entry that the state machine has been given."""

    @property
    def term(self) -> int:
        return self.raft.term

    @property
    def leader(self) -> PeerId | None:
        return self.raft.leader

    @property
    def commit_index(self) -> int:
        return self.raft.commit_index

    @property
    def last(self) -> Position:
        return self.raft.log.last

    @property
    def size_bytes(self) -> int:
        return self.raft.log.size_bytes

    @property
    def membership(self) -> Membership:
        """The latest membership, committed or not."""
        return self.raft.log.membership

    @property
    def membership_index(self) -> int:
        """The index from which the latest membership is known."""
        return self.raft.log.membership_index

    # Writing and reading

    def propose(self, command: bytes) -> Position:
        """Appends a command. It has succeeded only if an entry commits at exactly this position.

        Raises `RedirectError` unless this is the leader, and is not transferring its leadership.
        """
        assert command, "an empty command would be taken for a leader's no-op"
        if self.raft.role is not Role.LEADER or self.raft.transferee:
            raise RedirectError
        self._wake()
        return self.raft.propose(command)

    def committed_after(self, index: int, max_bytes: int) -> list[LogEntry]:
        """The next entries to apply, for a state machine that has applied up to `index`."""
        entries = self.raft.log.between(index, self.commit_index, max_bytes)
        self._applying_index = index + len(entries)
        return entries

    async def read_index(self) -> int:
        """An index that covers everything committed, by any leader, before this call.

        A read is linearizable once that index is applied. Raises `RedirectError` unless a round of
        heartbeats confirms that this is still the leader, so nothing depends on clocks.
        """
        raft, term, index = self.raft, self.term, self.commit_index
        if not raft.has_committed_in_term():
            raise RedirectError
        if len(raft.voters) > 1:
            heartbeat_round = raft.request_heartbeat()
            self._wake()
            while raft.confirmed_round() < heartbeat_round:
                await self._round_confirmed.wait()
                if raft.role is not Role.LEADER or raft.term != term:
                    raise RedirectError
        return index

    def broadcast_commit(self) -> None:
        """Has a leader tell its followers now, not with its next message, what is committed."""
        self.raft.fanout = Fanout.ALL
        self.raft.request_heartbeat()
        self._wake()

    # Membership and leadership

    def change_membership(self, membership: Membership) -> None:
        """Adds, promotes, demotes or removes one member, unless a change is still under way."""
        self.raft.change_membership(membership)
        self._wake()

    def transfer_leadership(self, transferee: PeerId) -> None:
        self.raft.transfer_leadership(transferee)
        self._wake()

    def campaign(self) -> None:
        """Starts an election now, rather than after a timeout."""
        self.raft.campaign()
        self._wake()

    def force_sole_voter(self) -> None:
        """Becomes the only member, giving up whatever only the others held."""
        self.raft.force_sole_voter()
        self._wake()

    def in_sync(self) -> set[PeerId]:
        """On the leader, the members that answer and have nearly the whole log."""
        return {
            member
            for member, progress in self.raft.progress.items()
            if progress.silent_ticks < ELECTION_TICKS and progress.is_caught_up(self.commit_index)
        }

    # Snapshots and compaction

    def needing_snapshot(self) -> list[PeerId]:
        """On the leader, the live members that lack a state machine, or need compacted entries."""
        compacted = self.raft.log.base.index
        return [
            member
            for member, progress in self.raft.progress.items()
            if member != self.raft.me and progress.silent_ticks < ELECTION_TICKS
            if progress.state is SNAPSHOT or progress.next_index <= compacted
        ]

    def snapshot_sent(self, member: PeerId) -> None:
        """Has the leader send entries to a member again."""
        if progress := self.raft.progress.get(member):
            progress.become(PROBE, self.last.index + 1)
            self._wake()

    def restore(self, applied: Position, membership: Membership) -> None:
        """Tells the log of a durable state machine that holds everything up to `applied`."""
        self.raft.restore(applied, membership)
        self._wake()

    def discard(self) -> None:
        """Discards the log, because its state machine is being discarded."""
        self.raft.discard()
        self._wake()

    def compact(self, durable_index: int, *, keep_tail: bool = True) -> None:
        """Allows the entries up to here to go, as their effects are on disk. Some are kept: the
        tail, or without `keep_tail`, as much of that as a member lacks.
        """
        log = self.raft.log
        through = min(durable_index, log.index_before_tail(self._tail_bytes))
        if not keep_tail:
            through = max(through, min(durable_index, self.raft.replicated_index))
        if kept_bytes := log.membership.kept_bytes:
            # Followers keep it too: any of them may be the leader by the time a member is back.
            unneeded = max(self.raft.replicated_index, log.index_before_tail(kept_bytes))
            through = min(through, unneeded)
        for progress in self.raft.progress.values():
            # The leader keeps more for a member that is away, and more still for one catching up.
            tails = 64 if progress.silent_ticks < ELECTION_TICKS else 4
            if log.size_bytes < tails * self._tail_bytes:
                through = min(through, progress.match_index)
        log.compact(through)
        self._wake()

    # For `MultiRaft`

    @property
    def is_blank(self) -> bool:
        """Whether it has neither a state machine nor any entry."""
        return not self.raft.has_state_machine and self.last == Position()

    def is_backlogged(self) -> bool:
        """Whether the log has grown too large while committed entries wait to be applied."""
        max_bytes = _MAX_UNAPPLIED_BYTES + self.membership.kept_bytes
        return self.raft.log.size_bytes > max_bytes and self.commit_index > self._applying_index

    def announce_changes(self) -> None:
        """Wakes the tasks that wait for what has changed since the last call."""
        raft = self.raft
        state = raft.term, raft.leader, raft.commit_index
        confirmed = raft.confirmed_round() if raft.role is Role.LEADER else 0
        if confirmed != self._confirmed_round:
            self._confirmed_round = confirmed
            self._round_confirmed.notify()
        if state != self._announced:
            self._announced = state
            self.changed.notify()
            self._round_confirmed.notify()
