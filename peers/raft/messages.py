"""What the members of one Raft group say to each other. Any of it may be lost, late or repeated."""

from typing import TypeAlias

from eventcloud.peers.raft.log import Entry, Position
from eventcloud.wire.codec import Message


class _Termed(Message, frozen=True, tag=True):
    term: int


class AskVote(_Termed, frozen=True):
    last: Position
    trial: bool
    """A pre-vote: `term` is the one that the sender would stand in, and nobody's state changes."""
    invited: bool = False
    """The leader asked for this election, so voters need not stay loyal to it."""


class Vote(_Termed, frozen=True):
    granted: bool
    trial: bool
    unsure: bool = False
    """The sender has heard no leader since it started, and its disk may be an old copy."""
    ahead: bool = False
    """The sender has a later log than the candidate, and could stand itself."""


class Extend(_Termed, frozen=True):
    """Raft's AppendEntries."""

    previous: Position
    entries: list[Entry]
    commit: int


class Accepted(_Termed, frozen=True):
    index: int
    """The sender's log is synced, and equals the leader's, up to here."""


class Rejected(_Termed, frozen=True):
    previous_index: int
    hint: int
    """The last index at which the logs might still agree."""


class Heartbeat(_Termed, frozen=True):
    commit: Position
    round: int
    held_by_all: int = 0
    """No member needs the entries up to here."""


class Alive(_Termed, frozen=True):
    round: int
    last_index: int
    has_state: bool


class TakeOver(_Termed, frozen=True):
    """Raft's TimeoutNow."""


RaftMessage: TypeAlias = (
    AskVote | Vote | Extend | Accepted | Rejected | Heartbeat | Alive | TakeOver
)
