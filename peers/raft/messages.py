"""The messages that the members of one Raft group send to one another.

They are the paper's RPCs, as one-way messages: any may be lost, delayed, reordered or repeated.
As in etcd, a heartbeat is a message of its own rather than an empty AppendEntries, so that it
waits neither behind large entries nor for the disk.
"""

from typing import TypeAlias

from eventcloud.peers.raft.log import LogEntry, Position
from eventcloud.wire.codec import Message


class _TermMessage(Message, frozen=True):
    term: int


class RequestVote(_TermMessage, frozen=True, tag="RequestVote"):
    """A candidate's request for a vote. `last` is the end of its log."""

    last: Position
    pre_vote: bool
    """Only asks whether the vote would be granted in `term`. It changes nobody's term or vote."""
    is_transfer: bool = False
    """The leader asked for this election, so even a voter that still hears it may vote."""


class VoteResponse(_TermMessage, frozen=True, tag="VoteResponse"):
    """The answer to a RequestVote. A granted pre-vote bears the term that was asked about."""

    granted: bool
    pre_vote: bool
    restarted: bool = False
    """The sender has heard no leader since it restarted, so its disk may be an old copy."""
    has_later_log: bool = False
    """The sender refuses a pre-vote because its log is later, and it could campaign itself."""


class AppendEntries(_TermMessage, frozen=True, tag="AppendEntries"):
    """The leader's entries that follow `previous`, for a follower whose log has that position."""

    previous: Position
    entries: list[LogEntry]
    leader_commit: int


class AppendAccepted(_TermMessage, frozen=True, tag="AppendAccepted"):
    """AppendEntries succeeded: the sender's log is synced and equals the leader's up to `index`."""

    index: int


class AppendRejected(_TermMessage, frozen=True, tag="AppendRejected"):
    """AppendEntries failed: the sender's log does not match the leader's at `previous_index`."""

    previous_index: int
    hint: int
    """The last index at which the logs might still agree."""


class Heartbeat(_TermMessage, frozen=True, tag="Heartbeat"):
    """Keeps a follower from campaigning, and tells it what is committed."""

    commit: Position
    """A position and not just an index, so that a follower can check that it has that entry."""
    round: int
    """Numbers the heartbeats. A read waits until a majority has echoed a round begun after it."""
    replicated_index: int = 0
    """Every member has the entries up to here, so none will need them from another."""


class HeartbeatResponse(_TermMessage, frozen=True, tag="HeartbeatResponse"):
    """Echoes a heartbeat's round. The rest shows a leader that a follower has lost something."""

    round: int
    last_index: int
    has_state_machine: bool


class TimeoutNow(_TermMessage, frozen=True, tag="TimeoutNow"):
    """Ends a leadership transfer: tells the chosen follower to start an election at once."""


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
