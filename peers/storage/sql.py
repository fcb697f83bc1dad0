"""Helpers for SQLite: statements over many rows at once, and values that carry a checksum.

A statement per row costs more in Python than in SQLite, and gives up the GIL for every row. So rows
are bound in bulk, in a few fixed sizes that keep the prepared statements few. They are passed as
one flat list of values, `width` to a row.
"""

import errno
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from eventcloud import compression
from eventcloud.errors import DamageError, DiskFullError, StorageError
from eventcloud.wire.codec import decode, encode

_Value = TypeVar("_Value")
SUFFIX = ".sqlite"
CHECKSUM_BYTES = SIZE_BYTES = 4
ROW_COUNTS = (512, 128, 32, 8, 4, 2, 1)


class Database(sqlite3.Connection):
    """A connection to one of a peer's files, with shorthands for the usual kinds of statement."""

    def change_many(self, sql: str, width: int, flat: Sequence[Any]) -> int:
        """Runs `sql` with `{values}` standing for rows of `width`. Returns the rows changed."""
        return sum(self.execute(*statement).rowcount for statement in _statements(sql, width, flat))

    def select_many(self, sql: str, width: int, flat: Sequence[Any]) -> list[Any]:
        """As `change_many`, for a query. Returns all the rows that it finds."""
        return [
            row for each in _statements(sql, width, flat) for row in self.execute(*each).fetchall()
        ]

    def scalar(self, sql: str, *parameters: object) -> Any:
        """The first column of the first row, or None."""
        rows = self.execute(sql, parameters).fetchall()
        return rows[0][0] if rows else None

    def column(self, sql: str, *parameters: object) -> list[Any]:
        """The first column of every row."""
        return [row[0] for row in self.execute(sql, parameters)]

    def load_all(self, kind: type[_Value], sql: str, *parameters: object) -> list[_Value]:
        """Loads the first column of every row."""
        return [load(stored, kind) for stored in self.column(sql, *parameters)]


def values_clause(width: int, rows: int) -> str:
    return "VALUES " + ",".join([f"({','.join('?' * width)})"] * rows)


def _statements(sql: str, width: int, flat: Sequence[Any]) -> Iterator[tuple[str, Sequence[Any]]]:
    start = 0
    for rows in ROW_COUNTS:
        while len(flat) - start >= rows * width:
            yield _expanded(sql, width, rows), flat[start : start + rows * width]
            start += rows * width


@cache
def _expanded(sql: str, width: int, rows: int) -> str:
    return sql.format(values=values_clause(width, rows))


@contextmanager
def storage_errors(name: str) -> Iterator[None]:
    """Tells a damaged file, which can be replaced, from a failing disk, which cannot."""
    try:
        yield
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) or "UTF-8" in str(error):
            raise DamageError(f"{name}{SUFFIX} is damaged: {str(error)[:80]}") from None
        if code == sqlite3.SQLITE_FULL:
            raise DiskFullError(f"cannot use {name}{SUFFIX}: {error}") from None
        if code in (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY):
            raise StorageError(f"cannot use {name}{SUFFIX}: {error}") from None
        raise
    except OSError as error:
        kind = DiskFullError if error.errno == errno.ENOSPC else StorageError
        raise kind(f"cannot use {name}{SUFFIX}: {error.strerror}") from None


def check_integrity(db: Database, name: str) -> None:
    """Reads the whole file, and compares every index with its table."""
    finding = db.scalar("PRAGMA integrity_check(1)")
    if finding != "ok":
        raise DamageError(f"{name}{SUFFIX} is damaged: {finding.splitlines()[-1]}")


# SQLite checks its own structure, but not the values in it. Ours carry a checksum.


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(CHECKSUM_BYTES)


def with_checksum(data: bytes) -> bytes:
    return _checksum(data) + data


def has_valid_checksum(stored: object) -> bool:
    return isinstance(stored, bytes) and stored.startswith(_checksum(stored[CHECKSUM_BYTES:]))


def without_checksum(stored: bytes) -> bytes:
    """The data that was stored. Raises `DamageError` if it has changed since."""
    if not has_valid_checksum(stored):
        raise DamageError("a stored record is damaged: its checksum does not match")
    return stored[CHECKSUM_BYTES:]


def compressed(data: bytes) -> bytes:
    """A checksum, the data's size in `SIZE_BYTES`, and the data as a zstd frame.

    The last differs between releases of zstd, so replicas compare and export the data itself.
    """
    return with_checksum(len(data).to_bytes(SIZE_BYTES) + compression.compress(data))


def decompressed(stored: bytes) -> bytes:
    return compression.decompress(without_checksum(stored)[SIZE_BYTES:])


def dump(value: object) -> bytes:
    """Encodes a value for storing, with a checksum."""
    return with_checksum(encode(value))


def load(stored: bytes, kind: type[_Value]) -> _Value:
    """Checks and decodes what `dump` gave."""
    return decode(without_checksum(stored), kind)
