"""The replicated log as a zone sees it. Nothing outside this package knows that it is Raft."""

from typing import Protocol

from msgspec import Struct

from eventcloud.waiting import Signal
from eventcloud.wire.codec import Message
from eventcloud.wire.messages.cloud import PeerId


class Position(Struct, frozen=True, array_like=True, order=True):
    """Names one entry. The order is Raft's "at least as up to date"."""

    term: int = 0
    index: int = 0


class Membership(Message, frozen=True):
    voters: tuple[PeerId, ...] = ()
    learners: tuple[PeerId, ...] = ()
    kept_bytes: int = 0
    """How much of the log every member keeps for those that are away."""

    @property
    def members(self) -> tuple[PeerId, ...]:
        return self.voters + self.learners


class LogEntry(Message, frozen=True):
    """A command, a new membership, or neither: the mark with which a leader opens its term."""

    term: int
    command: bytes = b""
    membership: Membership | None = None

    @property
    def size_bytes(self) -> int:
        """Roughly what it takes in memory."""
        return len(self.command) + 200


class ReplicatedLog(Protocol):
    """Methods that only the leader may call raise `RedirectError` elsewhere."""

    changed: Signal
    """Notified when more is committed, or the leader changes."""

    @property
    def term(self) -> int: ...

    @property
    def leader(self) -> PeerId | None: ...

    @property
    def commit_index(self) -> int: ...

    @property
    def last(self) -> Position: ...

    @property
    def membership(self) -> Membership: ...

    @property
    def membership_index(self) -> int: ...

    def propose(self, command: bytes) -> Position:
        """Proposes a command. It is done only if an entry commits at exactly this position."""

    def committed_after(self, index: int, max_bytes: int) -> list[LogEntry]: ...

    async def read_index(self) -> int:
        """An index that covers everything committed, by any leader, before this call."""

    def broadcast_commit(self) -> None:
        """At the leader, tells the others now, rather than with its next message, what is done."""

    def change_membership(self, membership: Membership) -> None:
        """Adds, promotes, demotes or removes one member, unless a change is still under way."""

    def transfer_leadership(self, successor: PeerId) -> None: ...

    def campaign(self) -> None:
        """Stands for election now, rather than after a timeout."""

    def force_sole_voter(self) -> None:
        """Becomes the only member, giving up whatever only the others held."""

    def in_sync(self) -> set[PeerId]:
        """At the leader, the members that answer and have nearly the whole log."""

    def needing_snapshot(self) -> list[PeerId]:
        """At the leader, the members that only a snapshot can help."""

    def snapshot_sent(self, member: PeerId) -> None: ...

    def restore(self, applied: Position, membership: Membership) -> None:
        """Tells the log of a durable state that holds everything up to `applied`."""

    def discard(self) -> None:
        """Discards the log, because its state is being discarded."""

    def compact(self, durable_index: int) -> None:
        """Allows entries up to here to go: the state that they made is on disk."""
