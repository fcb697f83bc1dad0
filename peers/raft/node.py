"""The Raft algorithm, for one member of one group, as a state machine that does no I/O.

Messages go in through `step`, time through `tick`, and commands through `propose`. The driver then
collects what has come of them:

1. It sends `take_messages()` at once. None of those promises anything about the disk.
2. While `has_ready`, it writes and syncs `take_ready()`, one at a time and in order.
3. It then calls `advance`, which releases the messages that had to wait for that write: votes,
   requests for votes, and acknowledgements of entries.

A member counts its own vote and its own log by sending those same messages to itself, so it never
counts what it has not synced. A leader writes its entries in parallel with its followers.

From Ongaro's thesis come pre-vote, check-quorum, leadership transfer, learners, one membership
change at a time, and reads by a round of heartbeats (ReadIndex). Four things are not in it:

- A member may have *no state machine*, because it is new, was removed, or found its state damaged.
  It still votes, but accepts no entries until it is given a snapshot.
- A member that restarts from an old copy of its disk could help elect one that lacks a committed
  entry. So a pre-candidate whose majority depends on members that have just restarted first waits
  for the other voters, and yields to a later log.
- Entries go at once only to the quickest majority. See `Fanout`.
- An operator can make a survivor the only voter. See `force_sole_voter`.

Assertions guard this member's own state and its caller's arguments, and never what a message says.
"""

from enum import Enum, auto
from random import Random

from msgspec import Struct
from msgspec.structs import replace

from eventcloud.limits import MIB
from eventcloud.peers.raft.log import LogEntry, Membership, Position, RaftLog
from eventcloud.peers.raft.messages import (
    AppendAccepted,
    AppendEntries,
    AppendRejected,
    Heartbeat,
    HeartbeatResponse,
    RaftMessage,
    RequestVote,
    TimeoutNow,
    VoteResponse,
)
from eventcloud.peers.raft.progress import PROBE, REPLICATE, SNAPSHOT, Progress
from eventcloud.wire.messages.cloud import PeerId

HEARTBEAT_TICKS = 2
ELECTION_TICKS = 6
"""The election timeout is chosen at random between this and 4 ticks more."""
_CHECK_QUORUM_TICKS = 12
"""A leader steps down when it has not heard from a majority for so long."""
_MAX_DEFERRED_ENTRIES = 32
_PRE_VOTE_GRACE_TICKS = 2
"""How long a pre-candidate that relies on restarted members waits for the other voters."""
_MAX_YIELDS = 3

_FromLeader = AppendEntries | Heartbeat | TimeoutNow


class Role(Enum):
    """The paper's three server states, and the one in which a member asks for pre-votes."""

    FOLLOWER = auto()
    PRE_CANDIDATE = auto()
    CANDIDATE = auto()
    LEADER = auto()


class Fanout(Enum):
    """Which voters a leader sends its new entries to at once.

    A commit needs only a majority. The other voters get their entries a little later and in
    batches, which spares them a wake-up and a sync for each.
    """

    ALL = auto()
    """All of them, until the next entry has gone out. That shows anew which are the quickest."""
    QUORUM = auto()
    """The quickest majority. No entry is being kept from the others yet."""
    DEFERRING = auto()
    """The quickest majority, and entries wait for the others. The driver should soon set ALL."""


class HardState(Struct, frozen=True, array_like=True):
    """What a member must never forget, even when it discards its log. Stored as an array."""

    term: int = 0
    """The paper's currentTerm. Invariant: it never falls."""
    voted_for: PeerId | None = None
    """Invariant: once set, it changes only together with `term`."""
    discarded: Position = Position()
    """The end of a log that it discarded. It votes as though it still had that log, because an
    entry may have been committed on the strength of its copy."""


class Ready(Struct, frozen=True):
    """What the driver must write and sync, in one transaction, before it calls `advance`."""

    hard_state: HardState
    base: Position
    """Entries up to here are to be deleted."""
    tail: tuple[int, list[LogEntry]] | None
    """Entries from this index on are to be replaced by these."""
    messages: list[tuple[PeerId, RaftMessage]]
    """Those that `advance` will release, each with its recipient."""


class Raft:
    """One member of one Raft group. It starts as a follower with no state machine."""

    def __init__(self, me: PeerId, hard_state: HardState, log: RaftLog, random: Random) -> None:
        self.me = me
        self.hard_state = hard_state
        self.log = log
        self.has_state_machine = False
        self.role = Role.FOLLOWER
        self.leader: PeerId | None = None
        """The leader of this term, while it is heard. Invariant: it is `me` just for a leader."""
        self.commit_index = 0
        """Invariant: it never falls, except to 0 when the log is discarded."""
        self.replicated_index = 0
        """As of the last heartbeat, every member had the entries up to here."""
        self._random = random
        self._ticks = 0
        self._deadline = self._election_deadline()
        """The tick at which to campaign or, for a leader, to give up a transfer."""

        # A leader's state
        self.progress: dict[PeerId, Progress] = {}
        """Invariant: a leader has one for each member, itself included. Others have none."""
        self.transferee: PeerId | None = None
        """Whom the leadership is being transferred to. Invariant: it is another voter."""
        self.fanout = Fanout.ALL
        self._heartbeat_round = 0
        self._heartbeat_due = False

        # A candidate's state, and the defence against old disks
        self._votes: dict[PeerId, VoteResponse] = {}
        self._grace_ends: int | None = None
        self._yields = 0
        self._restarted = hard_state.term > 0
        """It has run before, and has neither heard nor been a leader since it started again."""

        # What the driver has yet to collect
        self._messages: list[tuple[PeerId, RaftMessage]] = []
        self._messages_after_sync: list[tuple[PeerId, RaftMessage]] = []
        self._last_ready = hard_state, log.base

    @property
    def term(self) -> int:
        return self.hard_state.term

    @property
    def voters(self) -> tuple[PeerId, ...]:
        return self.log.membership.voters

    # Output

    def take_messages(self) -> list[tuple[PeerId, RaftMessage]]:
        """What can be sent now. AppendEntries are made only here, so that proposals batch."""
        if self.role is Role.LEADER:
            self._replicate()
        messages, self._messages = self._messages, []
        return messages

    @property
    def has_ready(self) -> bool:
        changed = (self.hard_state, self.log.base) != self._last_ready
        return changed or self.log.has_unstable or bool(self._messages_after_sync)

    def take_ready(self) -> Ready:
        tail, state = self.log.take_unstable(), (self.hard_state, self.log.base)
        assert self.term >= self._last_ready[0].term
        messages, self._messages_after_sync, self._last_ready = self._messages_after_sync, [], state
        if tail and self.role is Role.LEADER:
            messages.append((self.me, AppendAccepted(self.term, self.log.last_index)))
        return Ready(*state, tail, messages)

    def advance(self, ready: Ready) -> None:
        """Tells the member that `ready` is synced."""
        for recipient, message in ready.messages:
            if recipient == self.me:
                self.step(self.me, message)
            else:
                self._send(recipient, message)

    def _send(self, recipient: PeerId, message: RaftMessage) -> None:
        self._messages.append((recipient, message))

    def _send_after_sync(self, recipient: PeerId, message: RaftMessage) -> None:
        self._messages_after_sync.append((recipient, message))

    # What the application asks for

    def restore(self, applied: Position, membership: Membership) -> None:
        """Attaches a state machine that durably holds everything up to `applied`."""
        if applied.index < self.log.base.index:  # it is older than what the log follows on from
            self.discard()
        if applied.term > self.term:
            self._become_follower(applied.term)
        self.log.restore(applied, membership)
        self.commit_index = max(self.commit_index, applied.index)
        self.has_state_machine = True
        if self.voters == (self.me,):
            self.campaign()

    def discard(self) -> None:
        """Drops the log, because the state machine is being dropped. The hard state stays."""
        discarded = max(self.hard_state.discarded, self.log.last)
        self.hard_state = replace(self.hard_state, discarded=discarded)
        self._become_follower(self.term)
        self.log.reset(Position())
        self.has_state_machine, self.commit_index = False, 0

    def propose(self, command: bytes) -> Position:
        """Appends a command to the leader's log."""
        assert self.role is Role.LEADER
        self.log.append(LogEntry.of(self.term, command))
        return self.log.last

    def change_membership(self, membership: Membership) -> None:
        """Proposes a new membership, unless it is too early for one: the caller then asks again.

        There is no joint consensus. What makes a change safe is that any majority of the old
        voters meets any majority of the new, and that no other change is uncommitted.
        """
        voters, members = membership.voters, membership.members
        assert len(set(voters) ^ set(self.voters)) <= 1, "voters must change one at a time"
        assert len(set(members)) == len(members), "a member is named twice"
        assert self.me in voters, "a leader must transfer its leadership before it is removed"
        # Without a commit in its own term, a leader cannot know that no earlier change is pending.
        is_settled = self.log.membership_index <= self.commit_index and self.has_committed_in_term()
        if is_settled and not self.transferee:
            self.log.append(LogEntry(self.term, membership=membership))
            self._track_members()

    def has_committed_in_term(self) -> bool:
        """Whether it leads, and so knows that its commit index covers all earlier terms."""
        return self.role is Role.LEADER and self.log.matches(Position(self.term, self.commit_index))

    def request_heartbeat(self) -> int:
        """Returns a round. Once `confirmed_round` reaches it, this was leader after the call."""
        self._heartbeat_due = True
        return self._heartbeat_round + 1

    def confirmed_round(self) -> int:
        """The latest round of heartbeats that a majority has answered."""
        return _quorum_value([self.progress[voter].heartbeat_round for voter in self.voters])

    def transfer_leadership(self, transferee: PeerId) -> None:
        """Has another voter campaign once it has the whole log. Only a leader does anything."""
        assert transferee != self.me
        assert transferee in self.voters
        if self.role is Role.LEADER and not self.transferee:
            self.transferee, self._deadline = transferee, self._ticks + ELECTION_TICKS
            self._send_timeout_now()

    def force_sole_voter(self) -> None:
        """Makes this member the leader of a group of one, when a majority is lost for good.

        This is unsafe by design: committed entries that only the others held are given up.
        """
        # Far ahead, so that the lost members cannot have used this term for anything.
        self._become_follower(self.term + 1000)
        self.hard_state = replace(self.hard_state, voted_for=self.me, discarded=Position())
        self.log.append(LogEntry(self.term, membership=Membership((self.me,))))
        self._become_leader()

    # Time

    def tick(self) -> None:
        """Advances the logical clock, which drives heartbeats and every timeout."""
        self._ticks += 1
        assert (self.role is Role.LEADER) == bool(self.progress)
        if self.role is Role.LEADER:
            self._tick_leader()
        elif self._ticks >= self._deadline:
            self.campaign()
        elif self.role is Role.PRE_CANDIDATE:
            self._tally()

    def _tick_leader(self) -> None:
        assert self.leader == self.me
        for member, progress in self.progress.items():
            progress.tick(self.commit_index)
            if member == self.me:
                progress.silent_ticks = 0
        heard = [self.progress[voter].silent_ticks < _CHECK_QUORUM_TICKS for voter in self.voters]
        if not _quorum_value(heard):
            self._become_follower(self.term)
        elif self._ticks >= self._deadline:
            self.transferee = None
        self._heartbeat_due |= self._ticks % HEARTBEAT_TICKS == 0
        self.fanout = Fanout.ALL

    def report_unreachable(self, peer: PeerId) -> None:
        """A connection broke: most likely a crash, so there is no need to sit out a timeout."""
        assert peer != self.me
        if peer == self.leader:
            self.leader = None
            self._deadline = self._ticks + self._random.randint(1, 3)
        elif peer in self.progress:
            self.progress[peer].resend()

    def _election_deadline(self) -> int:
        return self._ticks + ELECTION_TICKS + self._random.randint(0, 4)

    # Changes of role

    def campaign(self, *, is_transfer: bool = False) -> None:
        """Starts an election, if this member may. Only a transfer skips the pre-vote."""
        if self.role is Role.LEADER:
            return
        self._become_follower(self.term)
        if self._is_eligible() and is_transfer:
            self._become_candidate(is_transfer=True)
        elif self._is_eligible():
            self._become_pre_candidate()

    def _is_eligible(self) -> bool:
        """Whether it may campaign: it is a voter, and has all that it ever discarded again."""
        return self.me in self.voters and self.log.last >= self.hard_state.discarded

    def _become_follower(self, term: int, leader: PeerId | None = None) -> None:
        assert term >= self.term
        if term > self.term:
            self.hard_state = replace(self.hard_state, term=term, voted_for=None)
        self.role, self.leader, self.transferee = Role.FOLLOWER, leader, None
        self.progress, self._votes, self._grace_ends = {}, {}, None
        self.fanout = Fanout.ALL
        self._deadline = self._election_deadline()

    def _become_pre_candidate(self) -> None:
        self.role = Role.PRE_CANDIDATE
        request = RequestVote(self.term + 1, self.log.last, pre_vote=True)
        self._messages += [(voter, request) for voter in self.voters if voter != self.me]
        mine = VoteResponse(request.term, granted=True, pre_vote=True, restarted=self._restarted)
        self._count_vote(self.me, mine)

    def _become_candidate(self, *, is_transfer: bool = False) -> None:
        assert self.role is not Role.LEADER
        self._become_follower(self.term + 1)
        self.hard_state = replace(self.hard_state, voted_for=self.me)
        self.role = Role.CANDIDATE
        # Everyone who could vote is evidently there, so a tie is worth breaking early.
        self._deadline = self._ticks + self._random.randint(3, ELECTION_TICKS)
        request = RequestVote(self.term, self.log.last, pre_vote=False, is_transfer=is_transfer)
        mine = VoteResponse(self.term, granted=True, pre_vote=False)
        for voter in self.voters:
            self._send_after_sync(voter, mine if voter == self.me else request)

    def _become_leader(self) -> None:
        assert self.hard_state.voted_for == self.me
        self.role, self.leader = Role.LEADER, self.me
        self._restarted, self._yields = False, 0
        self._track_members()
        self.propose(b"")  # the no-op, whose commit also commits the entries of earlier terms

    # Messages

    def step(self, sender: PeerId, message: RaftMessage) -> None:
        """Handles one message."""
        # Pre-votes come first, because the terms that they bear must not change ours.
        if isinstance(message, RequestVote):
            self._handle_request_vote(sender, message)
        elif isinstance(message, VoteResponse) and message.pre_vote and message.granted:
            if self.role is Role.PRE_CANDIDATE and message.term == self.term + 1:
                self._count_vote(sender, message)
        elif message.term > self.term and not isinstance(message, _FromLeader):
            self._become_follower(message.term)
        elif isinstance(message, VoteResponse):
            is_vote = self.role is Role.CANDIDATE and message.granted and message.term == self.term
            if is_vote or (self.role is Role.PRE_CANDIDATE and message.has_later_log):
                self._count_vote(sender, message)
        elif message.term < self.term:
            if isinstance(message, AppendEntries | Heartbeat):
                self._send_heartbeat_response(sender, 0)  # our term deposes the sender
        elif isinstance(message, _FromLeader):
            self._become_follower(message.term, sender)
            self._restarted, self._yields = False, 0
            self._step_follower(sender, message)
        elif sender in self.progress:
            self._step_leader(sender, message)

    # Elections

    def _handle_request_vote(self, candidate: PeerId, request: RequestVote) -> None:
        """Grants at most one vote in a term, and only to a log at least as up-to-date as ours."""
        if request.pre_vote and request.last < self.log.last and self._is_eligible():
            self._send(candidate, VoteResponse(self.term, False, pre_vote=True, has_later_log=True))
            return
        # While a leader is heard, a member that was cut off or removed must not depose it.
        if self.leader and not request.is_transfer:
            return
        if request.term > self.term and not request.pre_vote:
            deadline = self._deadline
            self._become_follower(request.term)
            self._deadline = min(deadline, self._deadline)  # only a granted vote puts it off
        may_vote = request.term > self.term or (
            request.term == self.term and self.hard_state.voted_for in (None, candidate)
        )
        granted = may_vote and request.last >= max(self.log.last, self.hard_state.discarded)
        if granted and not request.pre_vote:
            assert self.hard_state.voted_for in (None, candidate)
            self.hard_state = replace(self.hard_state, voted_for=candidate)
            self._deadline = self._election_deadline()
            self._send_after_sync(candidate, VoteResponse(request.term, True, pre_vote=False))
        else:
            term = request.term if granted else self.term
            self._send(candidate, VoteResponse(term, granted, request.pre_vote, self._restarted))

    def _count_vote(self, voter: PeerId, vote: VoteResponse) -> None:
        self._votes[voter] = vote
        self._tally()

    def _tally(self) -> None:
        """Moves on to the next role if the votes, or the pre-votes, are enough."""
        assert self.role in (Role.PRE_CANDIDATE, Role.CANDIDATE)
        votes = [self._votes[voter] for voter in self.voters if voter in self._votes]
        quorum = len(self.voters) // 2 + 1
        if sum(vote.granted for vote in votes) < quorum:
            return
        if self.role is Role.CANDIDATE:
            self._become_leader()
        elif sum(vote.granted and not vote.restarted for vote in votes) >= quorum:
            self._become_candidate()
        elif any(vote.has_later_log for vote in votes) and self._yields < _MAX_YIELDS:
            self._yields += 1  # not for ever: that member may be unable to win
            self._become_follower(self.term)
        else:
            self._grace_ends = self._grace_ends or self._ticks + _PRE_VOTE_GRACE_TICKS
            if len(votes) == len(self.voters) or self._ticks >= self._grace_ends:
                self._become_candidate()

    # Following

    def _step_follower(self, leader: PeerId, message: _FromLeader) -> None:
        """Handles a message from the leader of the current term."""
        if isinstance(message, TimeoutNow):
            self.campaign(is_transfer=True)
        elif isinstance(message, Heartbeat):
            # Holding that very entry proves that all before it are the leader's too.
            if self.log.matches(message.commit):
                self.commit_index = max(self.commit_index, message.commit.index)
            self.replicated_index = message.replicated_index
            self._send_heartbeat_response(leader, message.round)
        elif self.has_state_machine:
            self._handle_append_entries(leader, message)
        else:
            self._send_heartbeat_response(leader, 0)  # which asks for a snapshot

    def _handle_append_entries(self, leader: PeerId, message: AppendEntries) -> None:
        previous = message.previous
        # A committed entry matches the leader's even if it has been compacted here.
        if previous.index <= self.commit_index or self.log.matches(previous):
            self.log.append_from_leader(previous.index, message.entries)
            matched = max(self.commit_index, previous.index + len(message.entries))
            self.commit_index = max(self.commit_index, min(message.leader_commit, matched))
            self._send_after_sync(leader, AppendAccepted(self.term, matched))
        else:
            is_conflict = previous.index <= self.log.last_index
            hint = self.commit_index if is_conflict else self.log.last_index
            self._send(leader, AppendRejected(self.term, previous.index, hint))

    def _send_heartbeat_response(self, leader: PeerId, heartbeat_round: int) -> None:
        holdings = self.log.last_index, self.has_state_machine
        self._send(leader, HeartbeatResponse(self.term, heartbeat_round, *holdings))

    # Leading

    def _step_leader(
        self, sender: PeerId, message: AppendAccepted | AppendRejected | HeartbeatResponse
    ) -> None:
        """Updates a follower's progress from its response, which is of the current term."""
        progress = self.progress[sender]
        progress.silent_ticks = 0
        if isinstance(message, AppendAccepted):
            progress.accepted(message.index)
            if message.index > self.commit_index:
                progress.last_timely_index = message.index
                self._maybe_commit()
            if sender == self.transferee:
                self._send_timeout_now()
        elif isinstance(message, AppendRejected):
            progress.rejected(message.previous_index, message.hint)
        else:
            progress.heartbeat_round = max(progress.heartbeat_round, message.round)
            next_index = min(message.last_index, self.log.last_index) + 1
            has_lost_entries = message.last_index < progress.match_index
            if not message.has_state_machine:
                progress.become(SNAPSHOT, next_index)
            elif progress.state is SNAPSHOT or has_lost_entries:
                progress.become(PROBE, next_index)
            if (overdue := progress.take_overdue()) is not None:
                self._ask_if_arrived(sender, overdue)

    def _ask_if_arrived(self, member: PeerId, index: int) -> None:
        """Sends an empty AppendEntries behind those in flight. It is rejected if they were lost.

        They may only be on a slow link, which sending them again would slow down further.
        """
        if previous := self.log.position(index):
            self._send(member, AppendEntries(self.term, previous, [], self.commit_index))
        else:
            self.progress[member].resend()

    def _track_members(self) -> None:
        """Makes `progress` follow the latest membership, under which more may be committed."""
        self.progress = {
            member: self.progress.get(member) or Progress(self.log.last_index + 1)
            for member in self.log.membership.members
        }
        self._maybe_commit()

    def _maybe_commit(self) -> None:
        """Commits the highest entry that a majority of the voters has synced."""
        index = _quorum_value([self.progress[voter].match_index for voter in self.voters])
        # An earlier term's entry may still be overwritten, however many hold it (Figure 8).
        if index > self.commit_index and self.log.matches(Position(self.term, index)):
            self.commit_index = index

    def _send_timeout_now(self) -> None:
        """Completes a leadership transfer, if the transferee has the whole log by now."""
        if self.transferee and self.progress[self.transferee].match_index == self.log.last_index:
            self._send(self.transferee, TimeoutNow(self.term))

    def _replicate(self) -> None:
        """Makes the heartbeats and the AppendEntries that are due."""
        log, is_heartbeat, self._heartbeat_due = self.log, self._heartbeat_due, False
        if is_heartbeat:
            self._heartbeat_round += 1
            self.replicated_index = min(each.match_index for each in self.progress.values())
        deferrable, last_index = self._deferrable_voters(), log.last_index
        if self.fanout is Fanout.DEFERRING or last_index != self.commit_index:
            self.fanout = Fanout.QUORUM
        for member, progress in self.progress.items():
            if member == self.me:
                progress.heartbeat_round = self._heartbeat_round
                continue
            if is_heartbeat:
                commit = log.position(min(self.commit_index, progress.match_index)) or Position()
                heartbeat = Heartbeat(
                    self.term, commit, self._heartbeat_round, self.replicated_index
                )
                self._send(member, heartbeat)
            if (
                member not in deferrable
                or last_index - progress.next_index >= _MAX_DEFERRED_ENTRIES
            ):
                self._send_entries(member, progress, last_index)
            elif progress.next_index <= last_index:
                self.fanout = Fanout.DEFERRING

    def _send_entries(self, member: PeerId, progress: Progress, last_index: int) -> None:
        if self.voters == (self.me,) and self.commit_index < self.log.membership_index:
            # Not before its own sync. If it lost the entry that demotes the other voter, it would
            # need the vote of a member that has a longer log, and that may not campaign itself.
            return
        while progress.may_send(last_index):
            previous = self.log.position(progress.next_index - 1)
            if previous is None:  # compacted, so only a snapshot can help it
                break
            entries = self.log.between(previous.index, last_index, MIB)
            self._send(member, AppendEntries(self.term, previous, entries, self.commit_index))
            progress.sent(previous.index + len(entries), sum(e.size_bytes for e in entries))

    def _deferrable_voters(self) -> list[PeerId]:
        """The voters beyond the quickest majority, whose entries can wait. See `Fanout`."""
        if self.transferee or self.fanout is Fanout.ALL:
            return []
        voters = self.voters
        others = [voter for voter in voters if voter != self.me]
        others.sort(key=lambda voter: self.progress[voter].promptness, reverse=True)
        slower = others[len(voters) // 2 :]
        return [voter for voter in slower if self.progress[voter].state is REPLICATE]


def _quorum_value(values: list[int] | list[bool]) -> int:
    """The highest value that a majority has reached, given one value for each voter."""
    return sorted(values)[(len(values) - 1) // 2]
