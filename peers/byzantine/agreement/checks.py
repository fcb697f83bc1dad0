"""What a replica checks of blocks and certificates before it believes them."""

from dataclasses import dataclass

from eventcloud.limits import MIB
from eventcloud.peers.byzantine.agreement.messages import Block, Certified, Phase, Proposal, Vote
from eventcloud.peers.byzantine.agreement.pool import BLOCK_BYTES, Pool
from eventcloud.peers.byzantine.agreement.roster import Roster
from eventcloud.wire.byzantine import SignedRequest
from eventcloud.wire.security.credentials import Credentials

CLOCK_TOLERANCE_MS = 60_000
_REQUEST_BYTES, _PEERS_REQUEST_BYTES = 17 * MIB, MIB // 16


def may_be_ordered(request: SignedRequest, credentials: Credentials) -> bool:
    """It depends on no state, so whatever one honest replica holds, an honest leader can take."""
    grant = credentials.grant_of(request.credential)
    most_bytes = _PEERS_REQUEST_BYTES if grant and grant.is_replica else _REQUEST_BYTES
    return len(request.payload) <= most_bytes and request.is_authentic(credentials)


@dataclass(frozen=True)
class Checks:
    """For the height that follows the roster's."""

    roster: Roster
    credentials: Credentials

    def is_vote(self, vote: Vote) -> bool:
        is_sound = -1 <= vote.locked_round < (vote.round if vote.phase == "change" else 0)
        is_current = vote.height == self.roster.height + 1
        return is_sound and is_current and self.roster.is_signed(vote, self.credentials)

    def is_quorum(self, votes: list[Vote], phase: Phase, digest: bytes | None = None) -> bool:
        """Whether they are the votes of 2f+1 members in one round, and if given, for that block."""
        return (
            len({each.voter for each in votes}) == len(votes) >= self.roster.quorum
            and all((each.phase, each.round) == (phase, votes[0].round) for each in votes)
            and all(digest in (None, each.digest) for each in votes)
            and all(map(self.is_vote, votes))
        )

    def is_certified(self, certified: Certified, phase: Phase) -> bool:
        """Honest members have then checked the block itself."""
        return self.is_quorum(certified.votes, phase, certified.block.digest)

    def is_justified(self, proposal: Proposal) -> bool:
        """After round 0, a leader must show 2f+1 changes, and take up the latest lock in them."""
        round, changes, lock = proposal.vote.round, proposal.changes, proposal.lock
        if round == 0:
            return not changes and not lock
        if not (self.is_quorum(changes, "change") and changes[0].round == round):
            return False
        latest = max(each.locked_round for each in changes)
        if latest < 0:
            return not lock
        return self.is_quorum(lock, "prepare", proposal.block.digest) and lock[0].round == latest

    def is_new_block(self, block: Block, author: str, time_ms: int, pool: Pool) -> bool:
        """Whether an honest leader could have made it. Those in the pool have been checked."""
        roster = self.roster
        latest_ms = max(time_ms + CLOCK_TOLERANCE_MS, roster.time_ms + 1)
        return (
            (block.height, block.parent, block.author) == (roster.height + 1, roster.digest, author)
            and max(roster.time_ms, time_ms - CLOCK_TOLERANCE_MS) < block.time_ms <= latest_ms
            and (len(block.requests) == 1 or 0 < block.size_bytes <= BLOCK_BYTES)
            and all(pool.has(r) or may_be_ordered(r, self.credentials) for r in block.requests)
        )
