"""One member of one Raft group: messages and ticks in; writes, messages and commits out.

It does no I/O. Its driver may send `take_messages()` at once. It must sync each `take_write()`, in
order, and only then call `written`, which releases the messages that depend on that write: votes,
requests for votes and acknowledgements. A member counts its own vote and its own log by sending
those same messages to itself. Heartbeats promise nothing about the disk, and never wait for it.

A member may be *blank*: it has no state, because it is new, was removed, or found its state
damaged. It still votes, but takes no entries until it is given a snapshot.

A member that comes back with an old copy of its disk could help elect one that lacks a committed
entry. So where a trial is won only with the votes of members that have just started, the candidate
first hears the others out, and gives way to a later log.
"""

from enum import Enum, auto
from random import Random

from msgspec import Struct
from msgspec.structs import replace

from eventcloud.limits import MIB
from eventcloud.peers.raft.entries import RaftLog
from eventcloud.peers.raft.log import LogEntry, Membership, Position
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
from eventcloud.peers.raft.progress import Progress
from eventcloud.wire.messages.cloud import PeerId

HEARTBEAT_TICKS = 2
ELECTION_TICKS = 6
"""A follower waits between this and 4 ticks more for its leader."""
_QUORUM_TICKS = 12
_RESTING_ENTRIES = 32
_HEARING_TICKS = 2
_MOST_TIMES_GIVEN_WAY = 3


class Role(Enum):
    FOLLOWER = auto()
    PRE_CANDIDATE = auto()
    CANDIDATE = auto()
    LEADER = auto()


class HardState(Struct, frozen=True, array_like=True):
    """What a member must never forget, even when it discards its log."""

    term: int = 0
    vote: PeerId | None = None
    forgotten: Position = Position()
    """The end of a log that it discarded. It votes as though it still had that log."""


class Ready(Struct, frozen=True):
    hard_state: HardState
    base: Position
    """Entries up to here are to be deleted."""
    tail: tuple[int, list[LogEntry]] | None
    """Entries from this index on are to be replaced by these."""
    then_send: list[tuple[PeerId, RaftMessage]]


class Raft:
    def __init__(self, me: PeerId, hard_state: HardState, entries: RaftLog, random: Random) -> None:
        self.me = me
        self.hard_state = hard_state
        self.entries = entries
        self.has_state = False
        self.role = Role.FOLLOWER
        self.leader: PeerId | None = None
        self.commit = 0
        self.held_by_all = 0
        """As of the last heartbeat, no member needed the entries up to here."""
        self.followers: dict[PeerId, Progress] = {}
        """At the leader, every member, itself included."""
        self.successor: PeerId | None = None
        self.sends_to_all = True
        """Until the next entry has gone out. The members that accept it first get the rest."""
        self.holds_back = False
        """Whether some member's entries wait for `sends_to_all`."""
        self._random = random
        self._votes: dict[PeerId, VoteResponse] = {}
        self._is_unsure = hard_state.term > 0
        self._hearing_ends: int | None = None
        self._times_given_way = 0
        self._ticks = 0
        self._deadline = self._election_deadline()
        self._round = 0
        self._heartbeat_due = False
        self._send_now: list[tuple[PeerId, RaftMessage]] = []
        self._send_after_write: list[tuple[PeerId, RaftMessage]] = []
        self._written = hard_state, entries.base

    @property
    def term(self) -> int:
        return self.hard_state.term

    @property
    def voters(self) -> tuple[PeerId, ...]:
        return self.entries.membership[1].voters

    # What the driver collects

    def take_messages(self) -> list[tuple[PeerId, RaftMessage]]:
        if self.role is Role.LEADER:
            self._replicate()
        messages, self._send_now = self._send_now, []
        return messages

    @property
    def has_write(self) -> bool:
        changed = (self.hard_state, self.entries.base) != self._written
        return changed or self.entries.has_unwritten or bool(self._send_after_write)

    def take_write(self) -> Ready:
        tail, state = self.entries.take_unwritten(), (self.hard_state, self.entries.base)
        if tail and self.role is Role.LEADER:
            self._send_after_write.append(
                (self.me, AppendAccepted(self.term, self.entries.last_index))
            )
        messages, self._send_after_write, self._written = self._send_after_write, [], state
        return Ready(*state, tail, messages)

    def written(self, write: Ready) -> None:
        for recipient, message in write.then_send:
            if recipient == self.me:
                self.receive(self.me, message)
            else:
                self._send_now.append((recipient, message))

    # What the state machine asks for

    def restore(self, applied: Position, membership: Membership) -> None:
        if applied.index < self.entries.base.index:  # an older state than the log follows on from
            self.forget()
        if applied.term > self.term:
            self._follow(applied.term, None)
        self.entries.restore(applied, membership)
        self.commit = max(self.commit, applied.index)
        self.has_state = True
        if self.voters == (self.me,):
            self.campaign()

    def forget(self) -> None:
        forgotten = max(self.hard_state.forgotten, self.entries.last)
        self.hard_state = replace(self.hard_state, forgotten=forgotten)
        self._follow(self.term, None)
        self.entries.reset(Position())
        self.has_state, self.commit = False, 0

    def propose(self, command: bytes = b"", membership: Membership | None = None) -> Position:
        assert self.role is Role.LEADER
        self.entries.append(LogEntry(self.term, command, membership))
        if membership:
            self._track(membership)
        return self.entries.last

    def may_change_membership(self) -> bool:
        # Without a commit in its own term, a leader cannot know that no earlier change is pending.
        settled = self.entries.membership[0] <= self.commit and self.committed_in_term()
        return settled and not self.successor

    def committed_in_term(self) -> bool:
        return self.role is Role.LEADER and self.entries.holds(Position(self.term, self.commit))

    def start_round(self) -> int:
        """Once `confirmed_round` reaches the result, we were still leader after this call."""
        self._heartbeat_due = True
        return self._round + 1

    def confirmed_round(self) -> int:
        return self._majority_of([self.followers[voter].round for voter in self.voters])

    def transfer_leadership(self, successor: PeerId) -> None:
        if not self.successor and successor in self.voters and successor != self.me:
            self.successor, self._deadline = successor, self._ticks + ELECTION_TICKS
            self._invite_successor()

    def seize(self) -> None:
        # Far ahead, so that the lost members cannot have used this term for anything.
        self._follow(self.term + 1000, None)
        self.hard_state = replace(self.hard_state, vote=self.me, forgotten=Position())
        self.entries.append(LogEntry(self.term, membership=Membership((self.me,))))
        self._lead()

    # Time

    def tick(self) -> None:
        self._ticks += 1
        if self.role is not Role.LEADER:
            if self._ticks >= self._deadline:
                self.campaign()
            elif self.role is Role.PRE_CANDIDATE:
                self._tally()
            return
        for member, follower in self.followers.items():
            follower.tick(self.commit)
            if member == self.me:
                follower.silent_ticks = 0
        heard = [self.followers[voter].silent_ticks < _QUORUM_TICKS for voter in self.voters]
        if not self._majority_of(heard):
            self._follow(self.term, None)
        elif self._ticks >= self._deadline:
            self.successor = None
        self._heartbeat_due |= self._ticks % HEARTBEAT_TICKS == 0
        self.sends_to_all = True

    def lost_contact(self, peer: PeerId) -> None:
        """A connection broke: most likely a crash, so there is no need to sit out the timeout."""
        if peer == self.leader:
            self.leader = None
            self._deadline = self._ticks + self._random.randint(1, 3)
        elif peer in self.followers:
            self.followers[peer].resend()

    def _election_deadline(self) -> int:
        return self._ticks + ELECTION_TICKS + self._random.randint(0, 4)

    # Elections

    def campaign(self, *, invited: bool = False) -> None:
        if self.role is Role.LEADER:
            return
        self._follow(self.term, None)
        if not self._may_stand():
            return
        if invited:
            self._stand(invited=True)
            return
        self.role = Role.PRE_CANDIDATE
        ask = RequestVote(self.term + 1, self.entries.last, pre_vote=True)
        self._send_now += [(voter, ask) for voter in self.voters if voter != self.me]
        self._count_vote(
            self.me, VoteResponse(ask.term, True, pre_vote=True, unsure=self._is_unsure)
        )

    def _may_stand(self) -> bool:
        return self.me in self.voters and self.entries.last >= self.hard_state.forgotten

    def _stand(self, *, invited: bool = False) -> None:
        self._follow(self.term + 1, None)
        self.hard_state = replace(self.hard_state, vote=self.me)
        self.role = Role.CANDIDATE
        # Everyone who could vote is evidently there, so a tie is worth breaking early.
        self._deadline = self._ticks + self._random.randint(3, ELECTION_TICKS)
        ask = RequestVote(self.term, self.entries.last, pre_vote=False, invited=invited)
        for voter in self.voters:
            mine = VoteResponse(self.term, granted=True, pre_vote=False)
            self._send_after_write.append((voter, mine if voter == self.me else ask))

    def _consider(self, candidate: PeerId, ask: RequestVote) -> None:
        if ask.pre_vote and ask.last < self.entries.last and self._may_stand():
            self._send_now.append(
                (candidate, VoteResponse(self.term, False, pre_vote=True, ahead=True))
            )
            return
        # Loyalty to a leader that we still hear keeps a cut-off or removed member from ousting it.
        if self.leader and not ask.invited:
            return
        if ask.term > self.term and not ask.pre_vote:
            deadline = self._deadline
            self._follow(ask.term, None)
            self._deadline = min(deadline, self._deadline)
        free = ask.term > self.term or (
            ask.term == self.term and self.hard_state.vote in (None, candidate)
        )
        granted = free and ask.last >= max(self.entries.last, self.hard_state.forgotten)
        if granted and not ask.pre_vote:
            self.hard_state = replace(self.hard_state, vote=candidate)
            self._deadline = self._election_deadline()
            self._send_after_write.append((candidate, VoteResponse(ask.term, True, pre_vote=False)))
        else:
            term = ask.term if granted else self.term
            self._send_now.append(
                (candidate, VoteResponse(term, granted, ask.pre_vote, self._is_unsure))
            )

    def _count_vote(self, voter: PeerId, vote: VoteResponse) -> None:
        self._votes[voter] = vote
        self._tally()

    def _tally(self) -> None:
        votes = [self._votes[voter] for voter in self.voters if voter in self._votes]
        majority = len(self.voters) // 2 + 1
        if sum(vote.granted for vote in votes) < majority:
            return
        if self.role is Role.CANDIDATE:
            self._lead()
        elif sum(vote.granted and not vote.unsure for vote in votes) >= majority:
            self._stand()
        elif any(vote.ahead for vote in votes) and self._times_given_way < _MOST_TIMES_GIVEN_WAY:
            self._times_given_way += 1  # not for ever: that member may be unable to win
            self._follow(self.term, None)
        else:
            self._hearing_ends = self._hearing_ends or self._ticks + _HEARING_TICKS
            if len(votes) == len(self.voters) or self._ticks >= self._hearing_ends:
                self._stand()

    def _lead(self) -> None:
        self.role, self.leader = Role.LEADER, self.me
        self._is_unsure, self._times_given_way = False, 0
        self._track(self.entries.membership[1])
        self.propose()

    def _follow(self, term: int, leader: PeerId | None) -> None:
        if term > self.term:
            self.hard_state = replace(self.hard_state, term=term, vote=None)
        self.role, self.leader, self.successor = Role.FOLLOWER, leader, None
        self.followers, self._votes, self._hearing_ends = {}, {}, None
        self._deadline = self._election_deadline()

    def _majority_of(self, values: list[int] | list[bool]) -> int:
        """The highest value that a majority has reached."""
        return sorted(values)[(len(values) - 1) // 2]

    # Messages

    def receive(self, sender: PeerId, message: RaftMessage) -> None:
        if isinstance(message, RequestVote):
            self._consider(sender, message)
        elif isinstance(message, VoteResponse) and message.pre_vote and message.granted:
            if self.role is Role.PRE_CANDIDATE and message.term == self.term + 1:
                self._count_vote(sender, message)
        elif isinstance(message, VoteResponse) and message.ahead and message.term <= self.term:
            if self.role is Role.PRE_CANDIDATE:
                self._count_vote(sender, message)
        elif message.term < self.term:
            if isinstance(message, AppendEntries | Heartbeat):
                self._send_now.append((sender, self._alive(0)))  # our term deposes the sender
        elif isinstance(message, AppendEntries | Heartbeat | TimeoutNow):
            self._follow(message.term, sender)
            self._is_unsure, self._times_given_way = False, 0
            self._obey(sender, message)
        elif message.term > self.term:
            self._follow(message.term, None)
        elif isinstance(message, VoteResponse):
            if self.role is Role.CANDIDATE and message.granted:
                self._count_vote(sender, message)
        elif sender in self.followers:
            self._hear_follower(sender, message)

    def _alive(self, heartbeat_round: int) -> HeartbeatResponse:
        return HeartbeatResponse(
            self.term, heartbeat_round, self.entries.last_index, self.has_state
        )

    def _obey(self, leader: PeerId, message: AppendEntries | Heartbeat | TimeoutNow) -> None:
        if isinstance(message, TimeoutNow):
            self.campaign(invited=True)
        elif isinstance(message, Heartbeat):
            # Holding that very entry proves that all before it are the leader's too.
            if self.entries.holds(message.commit):
                self.commit = max(self.commit, message.commit.index)
            self.held_by_all = message.held_by_all
            self._send_now.append((leader, self._alive(message.round)))
        elif not self.has_state:
            self._send_now.append((leader, self._alive(0)))
        elif message.previous.index <= self.commit or self.entries.holds(message.previous):
            self.entries.merge(message.previous.index, message.entries)
            agreed = max(self.commit, message.previous.index + len(message.entries))
            self.commit = max(self.commit, min(message.commit, agreed))
            self._send_after_write.append((leader, AppendAccepted(self.term, agreed)))
        else:
            conflict = message.previous.index <= self.entries.last_index
            hint = self.commit if conflict else self.entries.last_index
            self._send_now.append((leader, AppendRejected(self.term, message.previous.index, hint)))

    def _hear_follower(
        self, sender: PeerId, message: AppendAccepted | AppendRejected | HeartbeatResponse
    ) -> None:
        follower = self.followers[sender]
        follower.silent_ticks = 0
        if isinstance(message, AppendAccepted):
            follower.accepted(message.index)
            if message.index > self.commit:
                follower.in_time_for = message.index
            self._advance_commit()
            if sender == self.successor:
                self._invite_successor()
        elif isinstance(message, AppendRejected):
            follower.rejected(message.previous_index, message.hint)
        else:
            follower.round = max(follower.round, message.round)
            if message.has_state != follower.has_state or message.last_index < follower.match:
                follower.probe_from(min(message.last_index, self.entries.last_index) + 1)
            follower.has_state = message.has_state
            follower.resend_if_stalled()

    # Leading

    def _track(self, membership: Membership) -> None:
        self.followers = {
            member: self.followers.get(member) or Progress(self.entries.last_index + 1)
            for member in membership.members
        }
        self._advance_commit()

    def _advance_commit(self) -> None:
        index = self._majority_of([self.followers[voter].match for voter in self.voters])
        # An earlier term's entry may still be overwritten, however many hold it.
        if index > self.commit and self.entries.holds(Position(self.term, index)):
            self.commit = index

    def _invite_successor(self) -> None:
        if self.successor and self.followers[self.successor].match == self.entries.last_index:
            self._send_now.append((self.successor, TimeoutNow(self.term)))

    def _replicate(self) -> None:
        entries, beating, self._heartbeat_due = self.entries, self._heartbeat_due, False
        if beating:
            self._round += 1
            self.held_by_all = min(follower.match for follower in self.followers.values())
        resting, self.holds_back = self._not_needed_to_commit(), False
        self.sends_to_all &= entries.last_index == self.commit
        for member, follower in self.followers.items():
            if member == self.me:
                follower.round = self._round
                continue
            if beating:
                commit = entries.position(min(self.commit, follower.match)) or Position()
                heartbeat = Heartbeat(self.term, commit, self._round, self.held_by_all)
                self._send_now.append((member, heartbeat))
            if member in resting and entries.last_index - follower.next < _RESTING_ENTRIES:
                self.holds_back |= follower.next <= entries.last_index
                continue
            while follower.has_state and follower.wants(entries.last_index):
                previous = entries.position(follower.next - 1)
                if previous is None:
                    break
                batch = entries.between(previous.index, entries.last_index, MIB)
                self._send_now.append(
                    (member, AppendEntries(self.term, previous, batch, self.commit))
                )
                follower.sent(previous.index + len(batch), sum(e.size_bytes for e in batch))

    def _not_needed_to_commit(self) -> list[PeerId]:
        """The voters beyond the quickest majority. They get their entries in batches,
        which spares them a wake-up and a sync for each."""
        if self.successor or self.sends_to_all:
            return []
        others = [voter for voter in self.voters if voter != self.me]
        others.sort(key=lambda voter: self.followers[voter].promptness, reverse=True)
        return [voter for voter in others[len(self.voters) // 2 :] if self.followers[voter].flows]
