"""A zone's replica on disk: one SQLite file that holds every record in the zone's box.

All replicas apply the same log, so their tables agree, down to the numbers given to terms.
"""

from sqlite3 import Connection
from typing import TYPE_CHECKING

from msgspec import Struct

from eventcloud.geometry.boxes import Cut
from eventcloud.peers.raft.log import Membership, Position
from eventcloud.wire.messages.cloud import PeerId, Settings, ZoneId

if TYPE_CHECKING:
    from eventcloud.peers.matching.tables.fragments import FragmentIndex

SCHEMA = """
    BEGIN;
    CREATE TABLE zone (state BLOB);

    CREATE TABLE terms (id INTEGER PRIMARY KEY, text TEXT UNIQUE, magnitude REAL);
    CREATE INDEX terms_by_magnitude ON terms (magnitude) WHERE magnitude IS NOT NULL;

    -- The quads present now, each with the version of its graph that last added it.
    CREATE TABLE quads (s INT, p INT, o INT, g INT, version INT, PRIMARY KEY (s, p, o, g))
        WITHOUT ROWID;
    CREATE INDEX quads_pogs ON quads (p, o, g, s);
    CREATE INDEX quads_gspo ON quads (g, s, p, o);

    -- The whole past, above its graph's floor, of each quad that was not simply added once.
    CREATE TABLE changes (
        g INT, s INT, p INT, o INT, version INT, added INT, PRIMARY KEY (g, s, p, o, version)
    ) WITHOUT ROWID;
    CREATE INDEX changes_by_version ON changes (g, version, s, p, o);
    CREATE TABLE floors (graph TEXT PRIMARY KEY, floor INT) WITHOUT ROWID;

    -- A graph's last row is its counter, and stays when pruned, with 0 as its sequence.
    CREATE TABLE headers (
        graph TEXT, version INT, source TEXT, sequence INT, time_ms INT,
        PRIMARY KEY (graph, version)
    ) WITHOUT ROWID;
    CREATE INDEX extensions ON headers (graph, source, sequence) WHERE version > 1 AND sequence > 0;
    CREATE INDEX extensions_by_time ON headers (time_ms) WHERE version > 1 AND sequence > 0;

    CREATE TABLE sources (name TEXT PRIMARY KEY, time_ms INT, state BLOB) WITHOUT ROWID;
    -- Only the final part of a batch has `first`.
    CREATE TABLE history (
        source TEXT, last INT, part INT, first INT, time_ms INT, bookmark TEXT, data BLOB,
        UNIQUE (source, last, part)
    );
    CREATE INDEX history_by_time ON history (time_ms);

    CREATE TABLE fragments (subscription TEXT UNIQUE, record BLOB);

    CREATE TABLE mailboxes (name TEXT, id TEXT UNIQUE, state BLOB);
    CREATE INDEX mailboxes_by_name ON mailboxes (name);
    CREATE TABLE mail (mailbox TEXT, number INT, time_ms INT, note BLOB, UNIQUE (mailbox, number));
    CREATE TABLE marks (
        mailbox TEXT, source TEXT, sequence INT, time_ms INT, PRIMARY KEY (mailbox, source)
    ) WITHOUT ROWID;
    -- Live matches that wait for a replay to end, in order of arrival.
    CREATE TABLE parked (arrival INTEGER PRIMARY KEY, mailbox TEXT, source TEXT, letters BLOB);
    CREATE INDEX parked_by_mailbox ON parked (mailbox);

    -- A frozen sibling's records, until they are absorbed.
    CREATE TABLE staged (page INTEGER PRIMARY KEY, kind TEXT, records BLOB);
"""

ADDITIONS = """
    -- See `timelines`. `released` is the step that let go of it while a backup ran, or else 0.
    CREATE TABLE IF NOT EXISTS held (
        mailbox TEXT, arrival INT, time_ms INT, released INT, note BLOB, UNIQUE (mailbox, arrival)
    );
    CREATE INDEX IF NOT EXISTS held_by_time ON held (mailbox, time_ms, arrival);
    CREATE TABLE IF NOT EXISTS fronts (
        mailbox TEXT, source TEXT, time_ms INT, published_ms INT, PRIMARY KEY (mailbox, source)
    ) WITHOUT ROWID;
    CREATE INDEX IF NOT EXISTS fronts_by_age ON fronts (mailbox, published_ms);
    CREATE INDEX IF NOT EXISTS held_released ON held (released) WHERE released > 0;
    -- See `lanes`. A lane's head is its first unacknowledged offset, if it has one.
    CREATE TABLE IF NOT EXISTS work (
        mailbox TEXT, number INT, source TEXT, PRIMARY KEY (mailbox, number)
    ) WITHOUT ROWID;
    CREATE INDEX IF NOT EXISTS work_by_source ON work (mailbox, source, number);
    CREATE TABLE IF NOT EXISTS lanes (
        mailbox TEXT, source TEXT, head INT, worker TEXT, given INT, turn INT,
        PRIMARY KEY (mailbox, source)
    ) WITHOUT ROWID;
    CREATE INDEX IF NOT EXISTS lanes_by_worker ON lanes (mailbox, worker, head);
    -- See `arrivals`.
    CREATE INDEX IF NOT EXISTS arrivals
        ON history (source, substr(bookmark, 10, 16), substr(bookmark, 26, 16))
        WHERE bookmark GLOB char(30) || 'origins *';
    -- See `spaces`.
    CREATE TABLE IF NOT EXISTS spaces (
        home TEXT, kind TEXT, key TEXT, tag TEXT, due_ms INT, record BLOB, UNIQUE (kind, home, key)
    );
    CREATE INDEX IF NOT EXISTS spaces_by_tag ON spaces (kind, tag) WHERE tag != '';
    CREATE INDEX IF NOT EXISTS spaces_by_due ON spaces (kind, due_ms) WHERE due_ms > 0;
    -- See `posts`.
    CREATE INDEX IF NOT EXISTS posts_by_key ON history (source, substr(bookmark, 6, 32))
        WHERE bookmark GLOB 'post *';
    CREATE INDEX IF NOT EXISTS posts_by_event ON history (source, substr(bookmark, 39, 32))
        WHERE bookmark GLOB 'post *';
    CREATE INDEX IF NOT EXISTS waiting_parts ON history (time_ms) WHERE last < 0;
"""
"""What later formats added. Every file is given these when it is opened, whoever wrote it."""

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
    holds: dict[str, int] = {}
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
        self.fragment_index: FragmentIndex | None = None

    def is_held(self, now_ms: int) -> bool:
        return any(until_ms > now_ms for until_ms in self.state.holds.values())

    def is_being_copied(self, now_ms: int) -> bool:
        """By a backup or a restore. Replays hold the past too, under their mailboxes' ids."""
        return any(until > now_ms and ":" not in who for who, until in self.state.holds.items())
