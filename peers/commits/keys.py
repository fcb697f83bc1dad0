"""A commit's place in the one order of all publications."""

from typing import NamedTuple

ID_BITS = 62


class CommitKey(NamedTuple):
    """Commits take effect in the order of their keys. A snapshot is all of them through one key."""

    time: int
    """Logical: a reading of the zones' `LogicalClock`s, which have nothing to do with the hour."""
    id: int
    """The commit's random id, from 1, which breaks ties."""

    @classmethod
    def end_of(cls, time: int) -> "CommitKey":
        """The snapshot of every commit up to that time."""
        return cls(time, 1 << ID_BITS)

    @property
    def just_before(self) -> "CommitKey":
        return CommitKey(self.time, self.id - 1)


BEGINNING = CommitKey(0, 0)
"""The key of what was restored from a backup or migrated, which every snapshot holds."""
