"""A zone's replica on disk: one SQLite file that holds every record in the zone's box.

All replicas apply the same log, so their tables agree, down to the numbers given to terms.
"""

from sqlite3 import Connection
from typing import Any

from msgspec import Struct

from eventcloud.errors import UnavailableError
from eventcloud.geometry.boxes import Cut
from eventcloud.peers.raft.log import Membership, Position
from eventcloud.wire.messages.cloud import PeerId, Settings, ZoneId

SCRATCH = """
    PRAGMA temp_store = MEMORY;
    CREATE TEMP TABLE incoming (s INT, p INT, o INT, g INT, version INT, added INT);
    CREATE TEMP TABLE chosen (id INTEGER PRIMARY KEY);
"""


class ZoneState(Struct, array_like=True):
    """Everything about a zone that is not a record in it. See `ZoneInfo` for the shared fields."""

    id: ZoneId
    cuts: tuple[Cut, ...]
    epoch: int
    preferred_leader: PeerId | None
    settings: Settings
    membership: Membership
    applied: Position = Position(1, 1)
    revision: int = 1
    quads: int = 0
    last_term_id: int = 0
    renumbered_epoch: int = 0
    """When terms last came in under new numbers, which voids the keys of scans under way."""
    kept_numbers_of: tuple[ZoneId, int] | None = None
    """The zone as it was just before then. Its own terms kept their numbers, and its keys hold."""
    frozen_for_epoch: int | None = None
    """Set while the zone waits for its sibling, at that epoch, to absorb it."""
    absorbed: tuple[ZoneId, ...] = ()
    pins: dict[str, int] = {}
    """Until when each backup or replay needs the past to stay. Replaced, never changed."""


class Tables:
    """What a command or a read works on."""

    def __init__(self, db: Connection, state: ZoneState) -> None:
        self.db = db
        self.state = state
        self.now_ms = 0
        """The leader's clock when it logged the command being applied."""
        self.is_format_2_entry = False
        """Whether format 2 logged that command, which must then write what it wrote there."""
        self.answering = False
        """Whether anyone waits for that command's result."""
        self.changes: list[object] = []
        """What that command has reported so far."""
        self.caches: dict[type, Any] = {}
        """What features derive from the tables and keep in memory, by its type."""

    def report(self, change: object) -> None:
        """Notes something that the command has changed, for the leader's services to follow."""
        self.changes.append(change)

    def refuse_if_pinned(self) -> None:
        """For a command that deletes part of the past."""
        if self.is_pinned(self.now_ms):
            raise UnavailableError(f"a backup or a replay holds zone {self.state.id}'s past")

    def is_pinned(self, now_ms: int) -> bool:
        return any(until_ms > now_ms for until_ms in self.state.pins.values())

    def is_being_copied(self, now_ms: int) -> bool:
        """By a backup or a restore. Replays hold the past too, under their mailboxes' ids."""
        return any(until > now_ms and ":" not in who for who, until in self.state.pins.items())
