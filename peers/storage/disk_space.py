"""How much of a disk each kind of write may use.

Deleting takes room before it frees any, and even a restart writes. So additions stop while a
margin is still free. Below that lies a reserve, a file that holds space against other programs and
is given up piece by piece when a write finds the disk full.
"""

from enum import Enum, auto

from eventcloud.limits import MIB
from eventcloud.wire.codec import Message

_LARGEST_MARGIN_BYTES = 256 * MIB
_SMALLEST_RESERVE_BYTES = 8 * MIB


class Purpose(Enum):
    ADDING = auto()
    DELETING = auto()
    FINISHING = auto()
    """Storing and delivering what was acknowledged already."""


class DiskSpace(Message, frozen=True):
    total_bytes: int
    free_bytes: int
    reserve_bytes: int
    used_bytes: int
    """By this peer's SQLite files."""
    reusable_bytes: int = 0
    """Free pages in files that cannot shrink."""

    @property
    def margin_bytes(self) -> int:
        return min(self.total_bytes // 4, _LARGEST_MARGIN_BYTES)

    @property
    def full_reserve_bytes(self) -> int:
        wanted = _SMALLEST_RESERVE_BYTES + self.used_bytes // 16 // MIB * MIB
        return min(wanted, self.total_bytes // 12, _LARGEST_MARGIN_BYTES)

    def room_for(self, purpose: Purpose) -> int:
        """In bytes. What no purpose may use is for acknowledgements, clean-up and restarts."""
        available, reserve = self.free_bytes + self.reserve_bytes, self.full_reserve_bytes
        if purpose is Purpose.ADDING:
            room = available - reserve - self.margin_bytes
            # Free pages serve only their own file, so they cannot stand in for all of the margin.
            return room + min(self.reusable_bytes, self.margin_bytes // 2)
        return available - reserve // (2 if purpose is Purpose.DELETING else 4)
