"""Istanbul BFT (Moniz, 2020), a protocol of the PBFT family, as a state machine without I/O.

The members decide one block at each height, in as many rounds as it takes. A round has one leader:

1. The leader proposes a block. A member that finds it sound votes to *prepare* it, once a round.
2. With 2f+1 prepares, a member *locks* the block, and votes to *commit* it.
3. With 2f+1 commits, the block is decided. Those votes prove it to anyone who knows the roster.

A member that waits too long votes to *change* to the next round, and names its lock. The next
leader has to show 2f+1 of those, and to propose the latest lock among them. If a block was decided,
f+1 honest members had locked it, and one of them is among any 2f+1. So it is proposed again.

The driver gives it requests, messages and ticks. It then takes a `Ready`, syncs its state, and only
after that sends its messages. That includes those to this member itself, so not even its own count
has a vote that a crash could make it forget.
"""

from collections import defaultdict, deque
from dataclasses import dataclass, field
from typing import TypeAlias

from msgspec.structs import replace

from eventcloud.peers.byzantine.agreement.checks import Checks, may_be_ordered
from eventcloud.peers.byzantine.agreement.messages import (
    Ballot,
    Block,
    Certified,
    Equivocation,
    Phase,
    Proposal,
    RelayedRequest,
    Vote,
)
from eventcloud.peers.byzantine.agreement.pace import Pace
from eventcloud.peers.byzantine.agreement.pool import BLOCK_BYTES, Pending, Pool
from eventcloud.peers.byzantine.agreement.roster import Roster
from eventcloud.wire.codec import Message
from eventcloud.wire.messages.cloud import PeerId
from eventcloud.wire.security.credentials import Credentials

AgreementMessage: TypeAlias = Proposal | Ballot | RelayedRequest

_EARLY_MESSAGES = 8
_ROUNDS_AHEAD = 2
_REPEAT_EVERY_S = 0.5


class VotingState(Message, frozen=True):
    """What a member must not forget of the height that is open."""

    round: int = -1
    """The last in which it has voted."""
    lock: Certified | None = None


@dataclass
class Ready:
    """What has happened since the driver last asked."""

    roster: Roster
    state: VotingState | None = None
    """If it has changed. It is of the height after the roster's."""
    decided: list[Certified] = field(default_factory=list)
    messages: list[tuple[PeerId, AgreementMessage]] = field(default_factory=list)
    proofs: list[Equivocation] = field(default_factory=list)


@dataclass
class _Height:
    """What is known of the height that is open."""

    state: VotingState
    opened_at: float
    round: int = 0
    began_at: float | None = None
    """When the round's timer started: in round 0 with the first work, and later with a quorum."""
    voted: set[tuple[Phase, int]] = field(default_factory=set)
    blocks: dict[int, Block] = field(default_factory=dict)
    """By round, the first that its leader proposed."""
    votes: dict[tuple[Phase, int], dict[PeerId, Vote]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    changes: dict[PeerId, Ballot] = field(default_factory=dict)
    """Each member's latest."""
    repeat_at: float = 0.0


class Agreement:
    """One peer's part. A peer without a vote only learns what is decided."""

    def __init__(
        self,
        credentials: Credentials,
        incarnation: str,
        roster: Roster,
        state: VotingState,
        pace: Pace,
    ) -> None:
        self.me = credentials.grant.id
        self.pool = Pool()
        self._credentials = credentials
        self._incarnation = incarnation
        self._pace = pace
        self._early: dict[PeerId, deque[Proposal | Ballot]] = {}
        """Messages for later heights, which cannot be checked yet."""
        self._ready = Ready(roster)
        self._open(roster, state)
        if state.round >= 0 and self.is_voter:  # it does not know what it said in that round
            self._change_to(state.round + 1)

    @property
    def is_voter(self) -> bool:
        return self.roster.voting_key(self.me, self._incarnation) is not None

    # Inputs

    def receive(self, sender: PeerId, message: AgreementMessage) -> None:
        """`sender` only says whose share of memory the message takes. Signatures say the rest."""
        if isinstance(message, RelayedRequest):
            self._take_relayed(sender, message)
        elif message.vote.height > self.roster.height + 1:
            self._early.setdefault(sender, deque(maxlen=_EARLY_MESSAGES)).append(message)
        elif self._count(message.vote, is_own=sender == self.me):
            if isinstance(message, Proposal):
                self._on_proposal(message)
            elif message.vote.phase == "change":
                self._on_change(message)
            elif message.proposed:
                self._count(message.proposed)
            self._advance()

    def adopt(self, decided: Certified) -> bool:
        """Takes the next block from a peer that has it. Returns whether it was that."""
        if is_next := self._checks.is_certified(decided, "commit"):
            self._decide(decided)
        return is_next

    def restore(self, roster: Roster) -> None:
        """Skips to a later height, of a checkpoint."""
        assert roster.height > self.roster.height
        self._ready = Ready(roster, VotingState())  # without the votes that were not yet synced
        self._open(roster, VotingState())

    def tick(self) -> None:
        """Lets time pass."""
        height, now, members = self._height, self._pace.now(), len(self.roster.members)
        if not self.is_voter:
            return
        size_bytes = min(self.pool.size_bytes, BLOCK_BYTES)
        size_bytes = max([size_bytes, *(each.size_bytes for each in height.blocks.values())])
        self._relay_if_stuck(size_bytes)
        leader = self.roster.leader_of(height.round)
        timeout_s = self._pace.timeout_s(height.round, leader, size_bytes, members)
        if height.began_at is not None and now > height.began_at + timeout_s:
            self._change_to(height.round + 1)
        elif ("change", height.round) in height.voted and now > height.repeat_at:
            self._send_change()

    def take_ready(self) -> Ready:
        """A leader makes its block now, so whatever came during the last sync shares one."""
        height = self._height
        if height.round == 0 and height.began_at is None and self.pool.oldest:
            height.began_at = self._pace.now()
        self._propose_if_due()
        ready, self._ready = self._ready, Ready(self.roster)
        return ready

    # A round

    def _propose_if_due(self) -> None:
        height, roster = self._height, self.roster
        is_due = roster.leader_of(height.round) == self.me and self.is_voter
        if not is_due or ("prepare", height.round) in height.voted:
            return
        changes = [each for each in height.changes.values() if each.vote.round == height.round]
        if height.round and len(changes) < roster.quorum:
            return
        lock = max((c.lock for c in changes if c.lock), key=lambda each: each.round, default=None)
        if lock or self.pool.oldest:
            block = lock.block if lock else self._new_block()
            shown = [each.vote for each in changes], lock.votes if lock else []
            self._send_to_all(Proposal(self._vote("prepare", block.digest), block, *shown))

    def _new_block(self) -> Block:
        roster, time_ms = self.roster, max(self._pace.time_ms(), self.roster.time_ms + 1)
        return Block(roster.height + 1, roster.digest, time_ms, self.me, self.pool.first_block())

    def _on_proposal(self, proposal: Proposal) -> None:
        height, vote, block = self._height, proposal.vote, proposal.block
        expected = "prepare", self.roster.leader_of(vote.round)
        if (
            (vote.phase, vote.voter) != expected
            or vote.round in height.blocks
            or not block.requests
        ):
            return
        if vote.digest != block.digest or not self._checks.is_justified(proposal):
            return
        height.blocks[vote.round], now = block, self._pace.now()
        if vote.round < height.round or not self.is_voter:
            return
        if vote.round > height.round or height.began_at is None:
            height.round, height.began_at = vote.round, now
        if not vote.round:
            left_out = self.pool.left_out(block, now)
            ignored_s = next((at - e.since for e, at in left_out if not e.is_from_peer), 0)
            size = block.size_bytes, len(self.roster.members)
            self._pace.note_proposal(vote.voter, max(now - height.began_at, ignored_s), *size)
        if ("prepare", vote.round) not in height.voted and (proposal.lock or self._accepts(block)):
            self._send_to_all(Ballot(self._vote("prepare", block.digest), proposed=vote))

    def _accepts(self, block: Block) -> bool:
        """Whether the block is sound and, in round 0, passes over no request that was relayed.

        That replaces a leader who ignores a client. Later rounds take any sound block: relays can
        be lost, and members would then refuse each other's blocks for ever.
        """
        pace, leader = self._pace, self.roster.leader_of(self._height.round)
        if not self._checks.is_new_block(block, leader, pace.time_ms(), self.pool):
            return False
        if self._height.round > 0:
            return True
        patience_s = pace.patience_s(0, len(self.roster.members))
        left_out = self.pool.left_out(block, pace.now())
        return all(at <= each.relayed_at + patience_s for each, at in left_out)

    def _count(self, vote: Vote, *, is_own: bool = False) -> bool:
        """Notes a prepare or a commit. Returns whether the vote is sound."""
        height = self._height
        known = height.votes.get((vote.phase, vote.round), {}).get(vote.voter)
        if vote == known:
            return True
        if not (vote.height == self.roster.height + 1 if is_own else self._checks.is_vote(vote)):
            return False
        if known and known.contradicts(vote):
            self._ready.proofs.append(Equivocation((known, vote)))
        elif vote.phase != "change" and vote.round <= height.round + _ROUNDS_AHEAD:
            height.votes[vote.phase, vote.round][vote.voter] = vote
        return True

    def _certified(self, phase: Phase, round: int, block: Block) -> Certified | None:
        votes = self._height.votes.get((phase, round), {}).values()
        for_it = [each for each in votes if each.digest == block.digest]
        return Certified(block, for_it) if len(for_it) >= self.roster.quorum else None

    def _advance(self) -> None:
        height = self._height
        for round, block in height.blocks.items():
            if decided := self._certified("commit", round, block):
                self._decide(decided)
                return
        is_due = self.is_voter and ("commit", height.round) not in height.voted
        own = height.blocks.get(height.round)
        if is_due and own and (lock := self._certified("prepare", height.round, own)):
            height.state = replace(height.state, lock=lock)
            self._send_to_all(Ballot(self._vote("commit", own.digest)))

    def _decide(self, decided: Certified) -> None:
        began_at, now = self._height.began_at, self._pace.now()
        self._pace.note_decision(decided.round, now - (began_at or now), len(self.roster.members))
        patience_s = self._pace.patience_s(0, len(self.roster.members))
        for each, at in self.pool.left_out(decided.block, now):
            if at > each.since + patience_s / 2:
                self._relay(each, patience_s)
        self.pool.remove(decided.block)
        roster, _ = self.roster.after(decided.block, self._credentials)
        self._ready.decided.append(decided)
        # A vote that is still to be sent needs a sync, now of the decision that has outdated it.
        self._ready.roster, self._ready.state = roster, self._ready.state and VotingState()
        self._open(roster, VotingState())

    def _open(self, roster: Roster, state: VotingState) -> None:
        self.roster, self._checks = roster, Checks(roster, self._credentials)
        self._height = _Height(state, self._pace.now())
        if not self.is_voter:
            self.pool = Pool()
        early, self._early = self._early, {}
        for sender, messages in early.items():
            for message in messages:
                self.receive(sender, message)

    # Changing the round

    def _change_to(self, round: int) -> None:
        self._height.round, self._height.began_at = round, None
        self._send_change()

    def _send_change(self) -> None:
        height = self._height
        lock, leader = height.state.lock, self.roster.leader_of(height.round)
        if lock and lock.round == height.round:  # the round is under way
            return
        vote = self._vote("change", *((lock.block.digest, lock.round) if lock else (b"",)))
        height.repeat_at = self._pace.now() + _REPEAT_EVERY_S * (1 + height.round)
        for each in self.roster.leaders:
            self._ready.messages.append((each, Ballot(vote, lock=lock if each == leader else None)))

    def _on_change(self, ballot: Ballot) -> None:
        height, vote, roster = self._height, ballot.vote, self.roster
        known = height.changes.get(vote.voter)
        if not self.is_voter or (known and known.vote.round >= vote.round):
            return
        lock = ballot.lock if vote.locked_round >= 0 else None
        if roster.leader_of(vote.round) != self.me:
            lock = None
        elif vote.locked_round >= 0 and not (
            lock and self._checks.is_certified(lock, "prepare") and lock.round == vote.locked_round
        ):
            return
        height.changes[vote.voter] = Ballot(vote, lock=lock)
        rounds = sorted((each.vote.round for each in height.changes.values()), reverse=True)
        if len(rounds) > roster.faults and rounds[roster.faults] > height.round:
            self._change_to(rounds[roster.faults])  # an honest member has come that far
        is_quorum = len(rounds) >= roster.quorum and rounds[roster.quorum - 1] >= height.round
        if is_quorum and height.began_at is None:
            height.began_at = self._pace.now()

    # Requests that have to wait

    def _relay_if_stuck(self, size_bytes: int) -> None:
        """The client may have reached only this member, and the others then have no timer."""
        pace, members, oldest = self._pace, len(self.roster.members), self.pool.oldest
        patience_s = pace.patience_s(size_bytes, members)
        wait_s = patience_s / 3 + pace.expected_s(size_bytes, members)
        if oldest and max(oldest.since, self._height.opened_at) + wait_s < pace.now():
            self._relay(oldest, patience_s)

    def _relay(self, pending: Pending, patience_s: float) -> None:
        if self.pool.take_to_relay(pending, self._pace.now(), 2 * patience_s):
            others = (each for each in self.roster.leaders if each != self.me)
            self._ready.messages += ((each, RelayedRequest(pending.request)) for each in others)

    def _take_relayed(self, sender: PeerId, relay: RelayedRequest) -> None:
        request = relay.request
        is_wanted = (
            self.is_voter and not self.pool.has(request) and self.pool.has_room(sender, True)
        )
        if is_wanted and may_be_ordered(request, self._credentials):
            self.pool.add(request, sender, True, self._pace.now())

    # Outputs

    def _vote(self, phase: Phase, digest: bytes, locked_round: int = -1) -> Vote:
        height = self._height
        assert height.round >= height.state.round
        assert phase == "change" or (phase, height.round) not in height.voted
        height.voted.add((phase, height.round))
        self._ready.state = height.state = replace(height.state, round=height.round)
        where = self.roster.height + 1, height.round, digest, locked_round
        vote = Vote(phase, *where, self.me, self._incarnation)
        return replace(vote, signature=self._credentials.sign(vote.statement))

    def _send_to_all(self, message: AgreementMessage) -> None:
        self._ready.messages += ((each, message) for each in self.roster.leaders)
