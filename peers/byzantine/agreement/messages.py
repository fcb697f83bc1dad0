"""The blocks that replicas agree on, and the signed votes by which they do."""

from functools import cached_property
from typing import Annotated, Literal, TypeAlias

from msgspec import Meta

from eventcloud.peers.storage.disk_space import DiskSpace
from eventcloud.wire.byzantine import SignedRequest
from eventcloud.wire.codec import Message, Request, encode
from eventcloud.wire.messages.cloud import PeerId
from eventcloud.wire.messages.fields import WholeNumber
from eventcloud.wire.security.credentials import digest_of

Phase: TypeAlias = Literal["prepare", "commit", "change"]
Short: TypeAlias = Annotated[str, Meta(max_length=300)]
_Bytes: TypeAlias = Annotated[bytes, Meta(max_length=64)]


class Block(Message, frozen=True, dict=True):
    """The requests that follow those of the block before, and the time that they are given."""

    height: WholeNumber
    parent: _Bytes
    time_ms: WholeNumber
    author: PeerId
    """The leader that made it. A later leader may propose it again."""
    requests: list[SignedRequest]

    @cached_property
    def digest(self) -> bytes:
        head = encode((self.height, self.parent, self.time_ms, self.author))
        return digest_of(head, *(each.digest + each.signature for each in self.requests))

    @cached_property
    def digests(self) -> frozenset[bytes]:
        """Of its requests."""
        return frozenset(each.digest for each in self.requests)

    @cached_property
    def size_bytes(self) -> int:
        return sum(map(size_of, self.requests))


def size_of(request: SignedRequest) -> int:
    return len(request.payload) + len(request.credential) + len(request.signature) + 90


class Vote(Message, frozen=True):
    """One member's signed word in one round. A leader's proposal is its "prepare"."""

    phase: Phase
    height: WholeNumber
    round: WholeNumber
    digest: _Bytes
    """Of the block; in a "change", of the one that the voter has locked, if any."""
    locked_round: int
    """In a "change", the round of that lock. Otherwise -1."""
    voter: Short
    incarnation: Short
    """Tells the voter from a former self whose disk was lost."""
    signature: _Bytes = b""

    @property
    def statement(self) -> tuple[object, ...]:
        where = self.height, self.round, self.digest, self.locked_round
        return self.phase, *where, self.voter, self.incarnation

    def contradicts(self, other: "Vote") -> bool:
        """Whether no honest member could have signed both."""
        same = [(v.phase, v.height, v.round, v.voter, v.incarnation) for v in (self, other)]
        return same[0] == same[1] and self.phase != "change" and self.digest != other.digest


Certificate: TypeAlias = Annotated[list[Vote], Meta(max_length=32)]
"""The votes of 2f+1 members, of one phase and round."""


class Certified(Message, frozen=True):
    """A block with the votes for it. With prepares it is a *lock*, and with commits a decision."""

    block: Block
    votes: Certificate

    @property
    def round(self) -> int:
        return self.votes[0].round


class Proposal(Request[None], frozen=True):
    tag = "Propose"
    vote: Vote
    block: Block
    changes: Certificate = []  # noqa: RUF012
    """After round 0, the votes to change to this round."""
    lock: Certificate = []  # noqa: RUF012
    """If any of those has a lock, the prepares behind the latest."""


class Ballot(Request[None], frozen=True):
    tag = "Ballot"
    vote: Vote
    proposed: Vote | None = None
    """With a prepare, the leader's own. So a leader that proposes two blocks is found out."""
    lock: Certified | None = None
    """With a change, for the next leader."""


class RelayedRequest(Request[None], frozen=True):
    """A request that seems not to have reached the leader."""

    tag = "RelayRequest"
    request: SignedRequest


class Link(Message, frozen=True):
    delay_ms: Annotated[int, Meta(ge=0, le=10**6)]
    """One way."""
    bytes_per_ms: Annotated[int, Meta(ge=1, le=10**9)]
    """From the peer that measured it."""


class Report(Request[None], frozen=True):
    """What one peer observes. It sends one every few seconds, and joins with its first."""

    tag = "Report"
    incarnation: Short
    address: Short
    links: dict[PeerId, Link]
    """To the peers that it reaches, unless they have a disk that the roster does not know."""
    away: list[PeerId]
    """Those that it has not reached for `rebuild_after_s`."""
    slow: PeerId
    """The leader, if that takes much longer to propose than its links explain."""
    lapsed: list[str]
    """Unnamed subscriptions whose readers it has not heard from for `lease_s`."""
    space: DiskSpace | None = None
    """Of its disk, unless that has plenty."""


class Equivocation(Request[None], frozen=True):
    """Two votes that contradict each other, which evict their voter."""

    tag = "Equivocation"
    votes: tuple[Vote, Vote]


class Continue(Request[None], frozen=True):
    """Asks for a block, since the state machine has work left."""

    tag = "Continue"
