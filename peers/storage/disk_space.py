"""How much of a disk each kind of write may use.

Deleting takes room before it frees any, and even a restart writes. So additions stop while a
margin is still free. Below that lies a reserve, a file that holds space against other programs and
is given up piece by piece when a write finds the disk full.
"""

from enum import Enum, auto
from typing import NamedTuple, TypeAlias

from eventcloud.errors import DiskFullError
from eventcloud.limits import MIB
from eventcloud.wire.codec import Message
from eventcloud.wire.messages.fields import WholeNumber

_PLENTY_BYTES = 1024 * MIB
_LARGEST_MARGIN_BYTES = 256 * MIB
_SMALLEST_RESERVE_BYTES = 8 * MIB


class Purpose(Enum):
    """What a write is for. Each may use more of a nearly full disk than the one before it."""

    ADDING = auto()
    DELETING = auto()
    FINISHING = auto()
    """Storing and delivering what was acknowledged already."""


class IncomingBatch(NamedTuple):
    """A batch from a source, or one part of it. It needs room for all that it will grow to."""

    source: str
    part: int
    data: bytes
    is_leading: bool = False
    """Whether more parts follow."""
    deflated: bool = False
    last: int = 0
    """The batch's last sequence, if that is known before it is logged."""


class Stored(NamedTuple):
    """Each source's batches up to this sequence are stored, so no room is set aside for them."""

    sequences: dict[str, int]


class Needs(NamedTuple):
    """Room for so many bytes, or with None for a copy of the whole zone."""

    purpose: Purpose
    size_bytes: float | None = 0


DiskUse: TypeAlias = IncomingBatch | Stored | Needs
"""What a command means for a disk that is nearly full. `zones.admission` acts on it."""

GROWTH = {Purpose.ADDING: 5, Purpose.DELETING: 7}
"""The most bytes on disk for each byte of a batch: in logs, the history, the terms and the indexes.

A deletion is logged as a batch and again as it is prepared, and then kept in the history and as
tombstones. Each of those goes through SQLite's own WAL file. Additions have the margin besides.
"""


def already_acknowledged(_: object) -> Needs:
    """The disk use of a command that carries on with what was acknowledged already."""
    return Needs(Purpose.FINISHING)


class DiskSpace(Message, frozen=True):
    """A measurement of a peer's disk."""

    total_bytes: WholeNumber
    free_bytes: WholeNumber
    reserve_bytes: WholeNumber
    used_bytes: WholeNumber
    """By this peer's SQLite files."""
    reusable_bytes: WholeNumber = 0
    """Free pages in files that cannot shrink."""

    @property
    def margin_bytes(self) -> int:
        """What additions must leave free, beyond the reserve."""
        return min(self.total_bytes // 4, _LARGEST_MARGIN_BYTES)

    @property
    def full_reserve_bytes(self) -> int:
        """How large the reserve should be."""
        wanted = _SMALLEST_RESERVE_BYTES + self.used_bytes // 16 // MIB * MIB
        return min(wanted, self.total_bytes // 12, _LARGEST_MARGIN_BYTES)

    @property
    def has_plenty(self) -> bool:
        """Whether other peers need not be told of it."""
        return self.room_for(Purpose.ADDING) >= _PLENTY_BYTES

    @property
    def is_nearly_full(self) -> bool:
        """Whether `status` should say so."""
        return self.room_for(Purpose.ADDING) <= self.margin_bytes // 2

    @property
    def description(self) -> str:
        return f"is nearly full ({self.free_bytes / MIB:.1f} MiB free)"

    def room_for(self, purpose: Purpose) -> int:
        """The bytes that such writes may use. The rest is for acknowledgements, clean-up and
        restarts.
        """
        available, reserve = self.free_bytes + self.reserve_bytes, self.full_reserve_bytes
        if purpose is Purpose.ADDING:
            room = available - reserve - self.margin_bytes
            # Free pages serve only their own file, so they cannot stand in for all of the margin.
            return room + min(self.reusable_bytes, self.margin_bytes // 2)
        return available - reserve // (2 if purpose is Purpose.DELETING else 4)


class NoRoomError(DiskFullError):
    """A write is refused beforehand. Unlike its base, it does not mean that this disk failed."""

    @classmethod
    def of(cls, purpose: Purpose, cause: str) -> "NoRoomError":
        remedy = "delete data" if purpose is Purpose.ADDING else "delete less at a time"
        return cls(
            f"there is no room for this write: {cause}. Free some space, or {remedy} and "
            "lower the history_s setting, which keeps deleted data too"
        )
