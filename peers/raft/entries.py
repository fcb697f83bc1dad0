"""The entries that a Raft member still holds, in memory, and which of them are not yet on disk."""

from eventcloud.peers.raft.log import LogEntry, Membership, Position


class RaftLog:
    def __init__(self, base: Position, entries: list[LogEntry]) -> None:
        self.base = base
        """The entry just before the first one held."""
        self.size_bytes = sum(entry.size_bytes for entry in entries)
        self._entries = entries
        self._memberships = [(0, Membership())]
        self._unwritten_from: int | None = None

    @property
    def last(self) -> Position:
        if not self._entries:
            return self.base
        return Position(self._entries[-1].term, self.last_index)

    @property
    def last_index(self) -> int:
        return self.base.index + len(self._entries)

    @property
    def membership(self) -> tuple[int, Membership]:
        return self._memberships[-1]

    @property
    def has_unwritten(self) -> bool:
        return self._unwritten_from is not None

    def position(self, index: int) -> Position | None:
        if index == self.base.index:
            return self.base
        if self.base.index < index <= self.last_index:
            return Position(self._entries[index - self.base.index - 1].term, index)
        return None

    def holds(self, position: Position) -> bool:
        return self.position(position.index) == position

    def between(self, after: int, through: int, max_bytes: int) -> list[LogEntry]:
        """At least one entry, if there is any, however large it is."""
        found: list[LogEntry] = []
        for offset in range(after - self.base.index, through - self.base.index):
            entry = self._entries[offset]
            max_bytes -= entry.size_bytes
            if found and max_bytes < 0:
                break
            found.append(entry)
        return found

    def index_before_tail(self, tail_bytes: int) -> int:
        index, size_bytes = self.base.index, self.size_bytes
        for entry in self._entries:
            if size_bytes <= tail_bytes:
                break
            index, size_bytes = index + 1, size_bytes - entry.size_bytes
        return index

    def append(self, entry: LogEntry) -> None:
        self._entries.append(entry)
        self.size_bytes += entry.size_bytes
        self._mark_unwritten(self.last_index)
        if entry.membership:
            self._memberships.append((self.last_index, entry.membership))

    def merge(self, after: int, entries: list[LogEntry]) -> None:
        """Takes a leader's entries. Ours go only where they conflict: the message may be old."""
        for index, entry in enumerate(entries, after + 1):
            if index <= self.base.index or self.holds(Position(entry.term, index)):
                continue
            if index <= self.last_index:
                self._drop(slice(index - self.base.index - 1, None))
                self._memberships = [known for known in self._memberships if known[0] < index]
            self.append(entry)

    def restore(self, applied: Position, membership: Membership) -> None:
        # A log that lacks a committed entry holds nothing beyond it that could ever commit.
        if not self.holds(applied):
            self.reset(applied)
        later = enumerate(self._entries[applied.index - self.base.index :], applied.index + 1)
        self._memberships = [(applied.index, membership)]
        self._memberships += [(index, e.membership) for index, e in later if e.membership]

    def reset(self, base: Position) -> None:
        self._drop(slice(None))
        self.base = base
        self._memberships = [(0, Membership())]
        self._mark_unwritten(base.index + 1)

    def compact(self, index: int) -> None:
        if base := self.position(index):
            self._drop(slice(index - self.base.index))
            self.base = base
            while len(self._memberships) > 1 and self._memberships[1][0] <= index:
                del self._memberships[0]

    def take_unwritten(self) -> tuple[int, list[LogEntry]] | None:
        """The index from which the disk must be rewritten, and the entries from there on."""
        if self._unwritten_from is None:
            return None
        first, self._unwritten_from = max(self._unwritten_from, self.base.index + 1), None
        return first, self._entries[first - self.base.index - 1 :]

    def _mark_unwritten(self, index: int) -> None:
        self._unwritten_from = min(index, self._unwritten_from or index)

    def _drop(self, which: slice) -> None:
        self.size_bytes -= sum(entry.size_bytes for entry in self._entries[which])
        del self._entries[which]
