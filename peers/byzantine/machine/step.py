"""What a handler is given, and how one is declared for a client's request or a zone's message."""

import logging
import sqlite3
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from eventcloud.errors import Error, StorageError
from eventcloud.peers.byzantine.agreement.roster import Roster
from eventcloud.peers.byzantine.machine.messages import ZoneMessage
from eventcloud.peers.byzantine.machine.state import ChainState, Circumstances
from eventcloud.peers.byzantine.machine.work import until_done, until_stable
from eventcloud.peers.raft.log import Position
from eventcloud.peers.storage.disk_space import NoRoomError
from eventcloud.peers.storage.tables import Tables
from eventcloud.wire.byzantine_zones import zone_of
from eventcloud.wire.security.tokens import Grant

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Step:
    """The circumstances of one request or message."""

    tables: Tables
    state: ChainState
    """Its roster is as the block leaves it."""
    outgoing: list[tuple[int, ZoneMessage]]
    """What the block has sent to other zones so far."""
    grant: Grant | None = None
    session: bytes = b""
    """Unique to the token and its session."""

    @property
    def roster(self) -> Roster:
        return self.state.roster

    @property
    def is_only_zone(self) -> bool:
        return self.state.zones == 1

    @property
    def clock(self) -> int:
        """The latest commit time that this zone has given, or has heard of."""
        return self.tables.state.commit_time

    def new_time(self) -> int:
        """A later commit time. No two zones give the same: each has its own remainder."""
        time = self.clock + 1 + (self.state.zone - self.clock - 1) % self.state.zones
        self.tables.state.note_commit_time(time)
        return time

    def zone_of(self, name: str) -> int:
        return zone_of(name, self.state.zones)

    def circumstances(self, time: int) -> Circumstances:
        """RAND() and the like are seeded by the chain, so that all replicas draw the same."""
        seed = self.roster.digest + b"%d" % self.tables.state.applied.index
        return Circumstances(time, self.roster.time_ms, seed, self.tables.state.settings.limits)

    def send(self, zone: int, message: ZoneMessage) -> None:
        """Each zone gets its messages once, and in order. This one takes its own at once."""
        if zone == self.state.zone:
            HANDLERS[type(message)](self, message)
        else:
            self.outgoing.append((zone, message))

    def send_to_all(self, message: ZoneMessage) -> None:
        for zone in *self.state.others, self.state.zone:
            self.send(zone, message)

    def when_committed(self, reply: object) -> object:
        """For a handler to return: the reply, once any read will see what was written so far."""
        return reply if self.is_only_zone else until_stable(self.clock, reply)

    def when_done(self, reply: object) -> object:
        """For a handler to return: the reply, once all that was begun so far has had its effect."""
        return reply if self.is_only_zone else until_done(self.clock, reply)

    def attempt(self, work: Callable[[], object]) -> object:
        """Gives the work the next number. If it fails, returns the error, and undoes its changes.

        Even a bug is only a refusal: every replica would meet it, again at each start.
        """
        tables, db, sent = self.tables, self.tables.db, len(self.outgoing)
        tables.state.applied = Position(1, tables.state.applied.index + 1)
        state, changes = copy(tables.state), db.total_changes
        db.execute("SAVEPOINT request")
        try:
            return work()
        except Exception as error:
            refusal = refusal_for(error)
            if db.total_changes != changes:
                db.execute("ROLLBACK TO request")
                tables.caches.clear()
            tables.state = state
            del self.outgoing[sent:]
            return refusal
        finally:
            if db.in_transaction:
                db.execute("RELEASE request")


def refusal_for(error: Exception) -> Error:
    """What every replica makes of it. Raises it again if it is this replica's own trouble."""
    is_local = isinstance(error, StorageError | OSError | MemoryError)
    is_local &= not isinstance(error, NoRoomError)
    if is_local or (isinstance(error, sqlite3.Error) and _is_of_the_disk(error)):
        raise error
    if isinstance(error, Error):
        return error
    log.error("a request failed unexpectedly", exc_info=error)
    return Error(f"internal error: {type(error).__name__}")


def _is_of_the_disk(error: sqlite3.Error) -> bool:
    name = getattr(error, "sqlite_errorname", "SQLITE_ERROR")
    return not name.startswith(("SQLITE_ERROR", "SQLITE_CONSTRAINT", "SQLITE_TOOBIG"))


Handler: TypeAlias = Callable[[Step, Any], object]
_Handler = TypeVar("_Handler", bound=Handler)

HANDLERS: dict[type, Handler] = {}
"""For all that a client may ask, and a zone may send. It is complete once `blocks` is imported."""


def handles(*kinds: type) -> Callable[[_Handler], _Handler]:
    """Marks a function that gives the reply, or `Work` that does."""

    def declare(handler: _Handler) -> _Handler:
        HANDLERS.update(dict.fromkeys(kinds, handler))
        return handler

    return declare
