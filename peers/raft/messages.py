"""What the members of one Raft group say to each other. Any of it may be lost, late or repeated."""

from typing import TypeAlias

from eventcloud.peers.raft.log import LogEntry, Position
from eventcloud.wire.codec import Message


class _Termed(Message, frozen=True, tag=True):
    term: int


class RequestVote(_Termed, frozen=True):
    last: Position
    pre_vote: bool
    """A pre-vote: `term` is the one that the sender would stand in, and nobody's state changes."""
    invited: bool = False
    """The leader asked for this election, so voters need not stay loyal to it."""


class VoteResponse(_Termed, frozen=True):
    granted: bool
    pre_vote: bool
    unsure: bool = False
    """The sender has heard no leader since it started, and its disk may be an old copy."""
    ahead: bool = False
    """The sender has a later log than the candidate, and could stand itself."""


class AppendEntries(_Termed, frozen=True):
    """Raft's AppendEntries."""

    previous: Position
    entries: list[LogEntry]
    commit: int


class AppendAccepted(_Termed, frozen=True):
    index: int
    """The sender's log is synced, and equals the leader's, up to here."""


class AppendRejected(_Termed, frozen=True):
    previous_index: int
    hint: int
    """The last index at which the logs might still agree."""


class Heartbeat(_Termed, frozen=True):
    commit: Position
    round: int
    held_by_all: int = 0
    """No member needs the entries up to here."""


class HeartbeatResponse(_Termed, frozen=True):
    round: int
    last_index: int
    has_state: bool


class TimeoutNow(_Termed, frozen=True):
    """Raft's TimeoutNow."""


RaftMessage: TypeAlias = (
    RequestVote
    | VoteResponse
    | AppendEntries
    | AppendAccepted
    | AppendRejected
    | Heartbeat
    | HeartbeatResponse
    | TimeoutNow
)
