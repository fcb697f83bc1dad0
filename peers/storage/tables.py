"""What a command or a read works on: a replica's open file, and the zone's own state.

A replica is one SQLite file that holds every row in the zone's box. All replicas apply the same
log, so their tables hold the same records, though each packs them in its own time.
"""

from dataclasses import dataclass, field
from operator import ge
from typing import Any, NamedTuple

from msgspec import Struct

from eventcloud.errors import UnavailableError
from eventcloud.geometry.boxes import Cut
from eventcloud.peers.dispatch import Effect
from eventcloud.peers.raft.log import Membership, Position
from eventcloud.peers.storage.sharing import SharedFile
from eventcloud.peers.storage.sql import Database
from eventcloud.wire.messages.cloud import PeerId, Settings, ZoneId

_CEILING_AHEAD = 1 << 16


class HistoryPin(NamedTuple):
    """What `PinHistory` leaves in a zone."""

    until_ms: int
    is_replay: bool


class ZoneState(Struct, array_like=True):
    """All that a zone knows about itself, beside its rows. It is saved with every write.

    `ZoneInfo`, which is what other peers are told, explains the fields that the two share.
    """

    id: ZoneId
    cuts: tuple[Cut, ...]
    """They change only together with the epoch."""
    epoch: int
    """Never falls."""
    preferred_leader: PeerId | None
    settings: Settings
    membership: Membership
    applied: Position = Position(1, 1)
    """The last log entry that the tables hold. Its index rises by one, and its term never falls."""
    revision: int = 1
    """At most `applied.index`."""
    quads: int = 0
    """About how many it holds. This alone may differ between replicas."""
    frozen_for_epoch: int | None = None
    """Set while the zone waits for its sibling, at that epoch, to absorb it. Only an upper half."""
    absorbed: tuple[ZoneId, ...] = ()
    """The zones that were merged into it, so that a repeated `Absorb` is known for one."""
    pins: dict[str, HistoryPin] = {}
    """Until when each backup or replay needs the past to stay.

    The dict is replaced and never changed, since copies of the state share it.
    """
    clock_ceiling: int = 0
    """Where a new leader's `LogicalClock` starts."""
    commit_time: int = 0
    """The latest time of any commit that the log tells of."""
    compacted_time: int = 0
    """A snapshot from before this time may lack records that were compacted away."""

    @property
    def times(self) -> tuple[int, int, int]:
        """Those three, none of which ever falls."""
        return self.clock_ceiling, self.commit_time, self.compacted_time

    def raise_ceiling(self, time: int) -> None:
        """Keeps the ceiling well ahead of a time that is in use. Format 2 had only time 0."""
        if time and time + _CEILING_AHEAD // 2 > self.clock_ceiling:
            self.clock_ceiling = time + _CEILING_AHEAD

    def note_commit_time(self, time: int) -> None:
        self.commit_time = max(self.commit_time, time)
        self.raise_ceiling(time)

    def check_follows(self, before: "ZoneState") -> None:
        """Asserts the invariants above, given the state before the last log entry."""
        assert self.applied.index == before.applied.index + 1 >= self.revision
        assert self.applied.term >= before.applied.term
        assert self.epoch > before.epoch or (self.epoch, self.cuts) == (before.epoch, before.cuts)
        assert all(map(ge, self.times, before.times))
        assert self.frozen_for_epoch is None or self.cuts[-1].upper


@dataclass(eq=False)
class Tables:
    """A replica's database and state, and the circumstances of the command being applied."""

    db: Database
    state: ZoneState
    file: SharedFile
    now_ms: int = 0
    """The leader's clock when it logged the command being applied."""
    is_format_2_entry: bool = False
    """Whether format 2 logged that command, which must then write what it wrote there."""
    is_leader: bool = False
    """Whether this replica leads. If not, a command may skip working out its result."""
    effects: list[Effect] = field(default_factory=list)
    """What that command has reported so far."""
    caches: dict[type, Any] = field(default_factory=dict)
    """What features derive from the tables and keep in memory, by its type."""

    def report(self, effect: Effect) -> None:
        """Notes an effect of the command, for the leader's services to follow."""
        self.effects.append(effect)

    def refuse_if_pinned(self) -> None:
        """Refuses a command that would delete part of the past while that is pinned."""
        if self.is_pinned(self.now_ms):
            raise UnavailableError(f"a backup or a replay holds zone {self.state.id}'s past")

    def is_pinned(self, now_ms: int) -> bool:
        """Whether a backup, a restore or a replay needs the zone to delete nothing."""
        return any(pin.until_ms > now_ms for pin in self.state.pins.values())

    def is_being_copied(self, now_ms: int) -> bool:
        """Whether a backup or a restore has a pin."""
        return any(pin.until_ms > now_ms and not pin.is_replay for pin in self.state.pins.values())
