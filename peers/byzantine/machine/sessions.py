"""Remembers which signed requests were executed, so that a replica cannot have one done again.

A session's row holds its floor, and the numbers above that which were executed. A row goes once all
the session's requests are too old to be taken anyway, which is judged by heights, not by clocks.
"""

from eventcloud.errors import UnavailableError
from eventcloud.peers.storage.sql import Database, dump, load
from eventcloud.wire.byzantine import SignedRequest

SCHEMA = (
    "CREATE TABLE sessions (name BLOB PRIMARY KEY, base INT, record BLOB) WITHOUT ROWID",
    "CREATE INDEX sessions_by_base ON sessions (base)",
)
_REMEMBERED_BLOCKS = 100_000


class Sessions:
    """For one block. `save` writes what it has noted."""

    def __init__(self, db: Database, height: int) -> None:
        self._db, self._height = db, height
        self._known: dict[bytes, tuple[int, int, set[int]]] = {}
        """By name, its highest base, its floor, and its numbers."""

    def admit(self, name: bytes, request: SignedRequest) -> None:
        """Notes the request, or refuses it. Its client then signs a new one."""
        if not self._height - _REMEMBERED_BLOCKS <= request.base < self._height:
            raise UnavailableError("the request was made too long ago")
        base, floor, numbers = self._known.get(name) or self._load(name)
        if request.number < floor or request.number in numbers:
            raise UnavailableError("the request has been answered, or given up")
        numbers.add(request.number)
        self._known[name] = max(base, request.base), max(floor, request.floor), numbers

    def _load(self, name: bytes) -> tuple[int, int, set[int]]:
        for base, record in self._db.execute(
            "SELECT base, record FROM sessions WHERE name = ?", [name]
        ):
            floor, numbers = load(record, tuple[int, set[int]])
            return base, floor, numbers
        return 0, 0, set()

    def save(self) -> None:
        for name, (base, floor, numbers) in self._known.items():
            record = dump((floor, sorted(each for each in numbers if each >= floor)))
            self._db.execute("REPLACE INTO sessions VALUES (?, ?, ?)", (name, base, record))
        self._db.execute("DELETE FROM sessions WHERE base < ?", [self._height - _REMEMBERED_BLOCKS])
