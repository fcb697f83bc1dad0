"""What a Byzantine replica's file holds beside the ordinary tables."""

from copy import copy
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from eventcloud.errors import AuthenticationError
from eventcloud.limits import Limits
from eventcloud.peers.byzantine.agreement.roster import Roster
from eventcloud.peers.byzantine.machine.messages import ZoneNews
from eventcloud.peers.storage.sql import dump, load
from eventcloud.peers.storage.tables import Tables
from eventcloud.wire.codec import Message
from eventcloud.wire.security.tokens import KeyedGrant

KEYS = {
    "sessions": "name",
    "outbox": "zone, number, part",
    "inbox": "zone, number, whole, part",
    "portions": "time, arrival",
    "tasks": "number",
    "failures": "source",
}
"""This mode's tables of rows, each with its key."""
_SCHEMA = """
    CREATE TABLE chain (state BLOB);
    CREATE TABLE sessions (name BLOB PRIMARY KEY, base INT, record BLOB) WITHOUT ROWID;
    CREATE INDEX sessions_by_base ON sessions (base);
    CREATE TABLE outbox (zone INT, number INT, part INT, record BLOB, UNIQUE (zone, number, part));
    CREATE TABLE inbox (
        zone INT, number INT, whole BLOB, part INT, data BLOB, UNIQUE (zone, number, whole, part)
    );
    CREATE TABLE portions (time INT, arrival INT, record BLOB, UNIQUE (time, arrival));
    CREATE TABLE tasks (number INTEGER PRIMARY KEY, time INT, writer TEXT, record BLOB);
    CREATE INDEX tasks_by_writer ON tasks (writer) WHERE writer NOT NULL;
    CREATE TABLE failures (source TEXT PRIMARY KEY, time_ms INT, record BLOB)
"""


class Channel(Struct, array_like=True):
    """The letters to and from one zone. Each direction numbers its own from 1."""

    news: ZoneNews
    """That zone's latest. This zone's channel to itself has nothing else."""
    sent: int = 0
    awaited: int = 0
    """The last that was sent with any message."""
    acknowledged: int = 0
    received: int = 0
    owes_receipt: bool = False
    promised_to: int = 0
    promised_by: int = 0
    """The last `Letter.promise` each way."""


class Circumstances(Message, frozen=True):
    """All that an evaluation may depend on, beside the data."""

    time: int
    """Of the snapshot that it reads."""
    time_ms: int
    seed: bytes
    limits: Limits


class ChainState(Struct, array_like=True):
    """A block changes a `copy`, so one that others can see stays as it is."""

    roster: Roster
    channels: list[Channel]
    """By zone."""
    stable: int = 0
    """The zone has stored every portion up to this commit time, and no other."""
    tasks_queued: int = 0
    tasks_done: int = 0
    running: tuple[int, Circumstances] | None = None
    """The replicas are working out the tasks up to that number."""
    replays: dict[str, dict[int, int]] = {}
    """By mailbox that is replaying here, each zone's `HistoryKept.through_ms`."""
    kept_for: list[str] = []
    """The mailboxes, of any zone, whose replays need this one to delete nothing."""
    cleaned_ms: int = 0

    @classmethod
    def first(cls, roster: Roster, zones: int) -> Self:
        return cls(roster, [Channel(ZoneNews(zone)) for zone in range(zones)])

    @property
    def zone(self) -> int:
        return self.roster.zone

    @property
    def zones(self) -> int:
        return len(self.channels)

    @property
    def others(self) -> dict[int, Channel]:
        return {zone: each for zone, each in enumerate(self.channels) if zone != self.zone}

    def copy(self) -> Self:
        channels, kept_for = list(map(copy, self.channels)), list(self.kept_for)
        replays = {mailbox: dict(bounds) for mailbox, bounds in self.replays.items()}
        return replace(self, channels=channels, replays=replays, kept_for=kept_for)

    def is_retired(self, holder: str) -> bool:
        """Whether any zone has retired that peer or token."""
        return holder in self.roster.retired or any(holder in c.news.retired for c in self.channels)

    def check_admitted(self, grant: KeyedGrant, time_ms: int) -> None:
        self.roster.check_admitted(grant, time_ms)
        if self.is_retired(grant.id):
            raise AuthenticationError(grant.rejection_text(True))


def create(tables: Tables, state: ChainState) -> None:
    """Adds this mode's tables to a new file."""
    for statement in _SCHEMA.split(";"):
        tables.db.execute(statement)
    tables.db.execute("INSERT INTO chain VALUES (?)", [dump(state)])


def state_in(tables: Tables) -> ChainState:
    return load(tables.db.scalar("SELECT state FROM chain"), ChainState)
