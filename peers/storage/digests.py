"""Hashes of a replica's rows, by which audits find a replica that differs from the others.

A digest is taken by a logged command, so every replica takes it at the same point of the log. The
tables are walked in a fixed order, each by its key, and a range that reaches the end of one table
goes on in the next. They cover records, and not how a replica has packed them.

The zone does nothing else meanwhile, so one command covers only a few bounded ranges. Even a short
range of quads touches every segment, so those come last, and are hashed later, from a view.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Annotated, Any, TypeAlias

from cryptography.hazmat.primitives.hashes import SHA256, Hash
from msgspec import Meta, Struct

from eventcloud.background import give_way
from eventcloud.errors import InputError
from eventcloud.limits import MIB
from eventcloud.peers.storage.operations import Later, command
from eventcloud.peers.storage.schema import TABLES, Records, records_of
from eventcloud.peers.storage.tables import Tables
from eventcloud.wire.codec import Message, Request, encode

DIGEST_VERSION = 6
"""Rises whenever one log could leave two releases with different rows, as with a new storage
format. Replicas are only compared within a version, so an upgrade puts nobody under suspicion."""

_LAST = "quads"
_SWEEP_BYTES = MIB
_ROW_BYTES = 100
"""What a row counts for beside its content, so that one budget bounds both."""

_Value: TypeAlias = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | str
_Readers: TypeAlias = Mapping[str, Callable[[Sequence[Any]], Records]]


class TableRange(Message, frozen=True):
    """So many bytes of rows, starting after a key of a table."""

    table: str = ""
    """Empty for the first."""
    key: tuple[_Value, ...] = ()
    """Empty for the table's beginning."""
    size_bytes: Annotated[int, Meta(ge=1, le=2 * _SWEEP_BYTES)] = _SWEEP_BYTES


class _Rest(TableRange, frozen=True):
    """The part of a range that has not been hashed yet."""


class Attest(Request[None], frozen=True):
    """Has every replica take a digest of these ranges. It changes nothing.

    The nonce keeps a replica from working out its digest ahead of time.
    """

    tag = "Attest"
    nonce: Annotated[bytes, Meta(max_length=32)]
    ranges: Annotated[list[TableRange], Meta(min_length=1, max_length=8)]


class Digest(Struct, frozen=True):
    """One replica's answer to `Attest`."""

    value: bytes
    next_range: TableRange
    """What follows the first range, or else the very beginning."""


@command(Attest)
def attest(tables: Tables, command: Attest) -> Later[Digest]:
    for table_range in command.ranges:
        table = TABLES.get(table_range.table or _walked()[0])
        widths = (0, table.key.count(",") + 1) if table and table.compared else ()
        if len(table_range.key) not in widths:
            raise InputError(f"there is no such range of table {table_range.table[:40]!r}")
    hashed = Hash(SHA256())
    hashed.update(encode((command, tables.state.applied.index)))
    readers = {name: partial(records_of, tables, TABLES[name]) for name in _walked()[:-1]}
    rests = [_walk(readers, table_range, hashed) for table_range in command.ranges]
    view = TABLES[_LAST].view
    assert view is not None
    last = {_LAST: view(tables)} if any(isinstance(rest, _Rest) for rest in rests) else {}
    return Later(_Unfinished(hashed, rests, last).digest, is_background=True)


class _Unfinished:
    """A digest that lacks the last table. Of all who ask for it, only the first does the work."""

    def __init__(self, hashed: Hash, rests: list[TableRange], readers: _Readers) -> None:
        self._hashed = hashed
        self._rests = rests
        self._readers = readers
        self._lock = threading.Lock()
        self._digest: Digest | None = None

    def digest(self) -> Digest:
        with self._lock:
            if self._digest is None:
                hashed = self._hashed.copy()
                next_ranges = [
                    _walk(self._readers, rest, hashed) if isinstance(rest, _Rest) else rest
                    for rest in self._rests
                ]
                self._digest, self._readers = Digest(hashed.finalize(), next_ranges[0]), {}
            return self._digest


def _walked() -> list[str]:
    return sorted((n for n in TABLES if TABLES[n].compared), key=lambda n: (n == _LAST, n))


def _walk(readers: _Readers, table_range: TableRange, hashed: Hash) -> TableRange:
    """Adds the range's records to the hash. Returns the range that follows it, or else the `_Rest`
    of it, from the first table that has no reader.
    """
    names, room_bytes, after = _walked(), table_range.size_bytes, table_range.key
    for name in names[names.index(table_range.table or names[0]) :]:
        if name not in readers:
            return _Rest(name, after, room_bytes)
        with closing(readers[name](after)) as records:
            for key, record in records:
                give_way()
                hashed.update(encoded := encode((name, record)))
                if (room_bytes := room_bytes - _ROW_BYTES - len(encoded)) <= 0:
                    return TableRange(name, tuple(key))
        after = ()
    return TableRange()
