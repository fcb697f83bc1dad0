"""The Raft log: its entries, and the part of it that one member holds in memory.

Indexes start at 1. Entries that the state machine has made durable are *compacted* away, so the log
holds only those after its `base`. All of them are in memory. The write-ahead log on disk is a copy
that is read only at start-up, and the entries that have not yet been handed to it are *unstable*.

`Position`, `Membership` and `LogEntry` are stored as arrays, so their fields must keep their order.
"""

from typing import Self

from msgspec import Struct

from eventcloud import compression
from eventcloud.wire.codec import Message
from eventcloud.wire.messages.cloud import PeerId

_WORTH_COMPRESSING_BYTES = 4096


class Position(Struct, frozen=True, array_like=True, order=True):
    """The term and index of one entry.

    Two logs that hold the same position are identical up to it (the Log Matching property). The
    order of two logs' last positions is the paper's "at least as up-to-date".
    """

    term: int = 0
    index: int = 0


class Membership(Message, frozen=True):
    """A group's configuration. It takes effect when it is appended, not when it commits."""

    voters: tuple[PeerId, ...] = ()
    learners: tuple[PeerId, ...] = ()
    """Members that are sent the log, but do not vote or count towards a commit."""
    kept_bytes: int = 0
    """How much of the log every member keeps, so that one which is away needs no snapshot."""

    @property
    def members(self) -> tuple[PeerId, ...]:
        return self.voters + self.learners


class LogEntry(Message, frozen=True):
    """A command, a new membership, or neither: the no-op with which a leader starts its term."""

    term: int
    data: bytes = b""
    membership: Membership | None = None
    command_bytes: int = 0
    """If `data` is the command compressed, the size of the command."""

    @classmethod
    def of(cls, term: int, command: bytes) -> Self:
        """Compresses a large command, which costs less than every member's copying it whole."""
        if len(command) < _WORTH_COMPRESSING_BYTES:
            return cls(term, command)
        return cls(term, compression.compress(command), None, len(command))

    @property
    def command(self) -> bytes:
        return compression.decompress(self.data) if self.command_bytes else self.data

    @property
    def size_bytes(self) -> int:
        """Roughly what it takes in memory while it is applied."""
        return (self.command_bytes or len(self.data)) + 200


class RaftLog:
    """The entries after `base`, and the memberships that they set."""

    def __init__(self, base: Position, entries: list[LogEntry]) -> None:
        self.base = base
        """The last entry that was compacted away. Entry i is `_entries[i - base.index - 1]`."""
        self.size_bytes = sum(entry.size_bytes for entry in entries)
        self._entries = entries
        self._memberships = [(0, Membership())]
        """Each with the index from which it is known, in log order. It is never empty.

        The older ones are kept because truncating the log can bring one back into force.
        """
        self._unstable_from: int | None = None
        """The lowest index at which the disk differs from memory, if it does."""

    @property
    def last(self) -> Position:
        if not self._entries:
            return self.base
        return Position(self._entries[-1].term, self.last_index)

    @property
    def last_index(self) -> int:
        return self.base.index + len(self._entries)

    @property
    def membership(self) -> Membership:
        """The latest membership, committed or not."""
        return self._memberships[-1][1]

    @property
    def membership_index(self) -> int:
        return self._memberships[-1][0]

    @property
    def has_unstable(self) -> bool:
        return self._unstable_from is not None

    def position(self, index: int) -> Position | None:
        """The position at an index, or None if that lies before `base` or beyond the end."""
        if index == self.base.index:
            return self.base
        if self.base.index < index <= self.last_index:
            return Position(self._entries[index - self.base.index - 1].term, index)
        return None

    def matches(self, position: Position) -> bool:
        """Whether the log has an entry of that term at that index."""
        return self.position(position.index) == position

    def between(self, after: int, through: int, max_bytes: int) -> list[LogEntry]:
        """The first `max_bytes` of a range of entries, but at least one entry if there is any."""
        assert after >= self.base.index, "those entries have been compacted"
        found: list[LogEntry] = []
        for offset in range(after - self.base.index, through - self.base.index):
            entry = self._entries[offset]
            max_bytes -= entry.size_bytes
            if found and max_bytes < 0:
                break
            found.append(entry)
        return found

    def index_before_tail(self, tail_bytes: int) -> int:
        """The index to compact through in order to keep at most `tail_bytes` of entries."""
        index, size_bytes = self.base.index, self.size_bytes
        for entry in self._entries:
            if size_bytes <= tail_bytes:
                break
            index, size_bytes = index + 1, size_bytes - entry.size_bytes
        return index

    def append(self, entry: LogEntry) -> None:
        self._entries.append(entry)
        self.size_bytes += entry.size_bytes
        self._mark_unstable(self.last_index)
        if entry.membership:
            self._memberships.append((self.last_index, entry.membership))

    def append_from_leader(self, after: int, entries: list[LogEntry]) -> None:
        """Adds a leader's entries, and truncates the log at the first one that conflicts.

        Without a conflict nothing is truncated: the message may be an old one, and what follows
        its entries here may have been acknowledged already.
        """
        for index, entry in enumerate(entries, after + 1):
            if index <= self.base.index or self.matches(Position(entry.term, index)):
                continue
            if index <= self.last_index:
                self._drop(slice(index - self.base.index - 1, None))
                self._memberships = [known for known in self._memberships if known[0] < index]
            self.append(entry)

    def restore(self, applied: Position, membership: Membership) -> None:
        """Makes the log follow on from a state machine that has applied up to `applied`."""
        assert applied.index >= self.base.index, "entries between the two would be missing"
        # A log that lacks a committed entry holds nothing beyond it that could ever commit.
        if not self.matches(applied):
            self.reset(applied)
        later = enumerate(self._entries[applied.index - self.base.index :], applied.index + 1)
        self._memberships = [(applied.index, membership)]
        self._memberships += [(index, e.membership) for index, e in later if e.membership]

    def reset(self, base: Position) -> None:
        """Drops every entry, and starts again after `base`."""
        self._drop(slice(None))
        self.base = base
        self._memberships = [(0, Membership())]
        self._mark_unstable(base.index + 1)

    def compact(self, index: int) -> None:
        """Drops the entries up to and including `index`, if it still holds them."""
        if base := self.position(index):
            self._drop(slice(index - self.base.index))
            self.base = base
            while len(self._memberships) > 1 and self._memberships[1][0] <= index:
                del self._memberships[0]

    def take_unstable(self) -> tuple[int, list[LogEntry]] | None:
        """The index from which the disk must be rewritten, and the entries from there on."""
        if self._unstable_from is None:
            return None
        first, self._unstable_from = max(self._unstable_from, self.base.index + 1), None
        return first, self._entries[first - self.base.index - 1 :]

    def _mark_unstable(self, index: int) -> None:
        self._unstable_from = min(index, self._unstable_from or index)

    def _drop(self, which: slice) -> None:
        self.size_bytes -= sum(entry.size_bytes for entry in self._entries[which])
        del self._entries[which]
