"""Hashes of a replica's rows, by which audits find a replica that differs from the others.

A digest is taken by a logged command, so every replica takes it at the same point of the log. The
zone does nothing else meanwhile, so one command covers only a few bounded ranges of rows. The
tables are walked in a fixed order, each by its key, and a range that reaches the end of one table
goes on in the next.
"""

from random import Random
from typing import Annotated, Any, TypeAlias

from cryptography.hazmat.primitives.hashes import SHA256, Hash
from msgspec import Meta, Struct

from eventcloud.errors import InputError
from eventcloud.limits import MIB
from eventcloud.peers.storage.operations import command
from eventcloud.peers.storage.schema import TABLES
from eventcloud.peers.storage.tables import Tables
from eventcloud.wire.codec import Message, Request, encode

DIGEST_VERSION = 5
"""Rises whenever one log could leave two releases with different rows, as with a new storage
format. Replicas are only compared within a version, so an upgrade puts nobody under suspicion."""

_SWEEP_BYTES = 2 * MIB
_SAMPLE_BYTES = 32 * 1024
_ROW_BYTES = 100
"""What a row counts for beside its content, so that one budget bounds both."""

_Value: TypeAlias = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | str


class TableRange(Message, frozen=True):
    """So many bytes of rows, starting at a key of a table."""

    table: str = "terms"
    key: tuple[_Value, ...] = ()
    """Of the first row. Empty for the table's beginning."""
    size_bytes: Annotated[int, Meta(ge=1, le=_SWEEP_BYTES)] = _SWEEP_BYTES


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
def attest(tables: Tables, command: Attest) -> Digest:
    for table_range in command.ranges:
        table = TABLES.get(table_range.table)
        if table is None or len(table_range.key) not in (0, table.key.count(",") + 1):
            raise InputError(f"there is no such range of table {table_range.table[:40]!r}")
    hashed, state = Hash(SHA256()), tables.state
    hashed.update(encode((command, state.applied.index, state.quads, state.last_term_id)))
    next_ranges = [_walk(tables, table_range, hashed) for table_range in command.ranges]
    return Digest(hashed.finalize(), next_ranges[0])


def _walk(tables: Tables, table_range: TableRange, hashed: Hash) -> TableRange:
    """Adds the range's rows to the hash. Returns the range that follows it."""
    names = list(dict.fromkeys(["terms", "quads", *sorted(TABLES)]))
    room, key = table_range.size_bytes, table_range.key
    for table in names[names.index(table_range.table) :]:
        if not tables.db.scalar(f"SELECT 1 FROM {table} LIMIT 1"):
            key = ()
            continue
        text, rows, end = _read(tables, table, key, room)
        hashed.update(f"{table} {text};".encode())
        if end:
            return TableRange(table, end)
        room, key = max(1, room - rows * _ROW_BYTES - len(text) // 2), ()
    return TableRange()


def _read(tables: Tables, table: str, key: tuple[Any, ...], room: int) -> tuple[str, int, Any]:
    """Rows as one text, their number, and the key of the first that did not fit."""
    # SQLite's releases print a float differently, and a term's magnitude follows from its text.
    described = "SELECT name FROM pragma_table_info(?) WHERE type != 'REAL' ORDER BY cid"
    fields, order = tables.db.column(described, table), TABLES[table].key
    blanks = ", ".join("?" * (order.count(",") + 1))
    rows = f"FROM {table} WHERE " + (f"({order}) >= ({blanks})" if key else "1")
    size = " + ".join([str(_ROW_BYTES), *(f"ifnull(length({name}), 0)" for name in fields)])
    earlier = f"ORDER BY {order} ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING"
    sized = f"SELECT {order}, sum({size}) OVER ({earlier}) AS used {rows}"
    ends = tables.db.execute(f"SELECT {order} FROM ({sized}) WHERE used >= ? LIMIT 1", (*key, room))
    end = next(iter(ends.fetchall()), ())
    rows += f" AND ({order}) < ({blanks})" if end else ""
    line = " || ',' || ".join(f"hex({name})" for name in fields)
    whole = f"SELECT group_concat(line, ' '), count(*) FROM (SELECT {line} AS line {rows}"
    text, count = tables.db.execute(f"{whole} ORDER BY {order})", (*key, *end)).fetchall()[0]
    return text or "", count, end


def samples(tables: Tables, random: Random) -> list[TableRange]:
    """Short ranges at random places in the tables that hold most of a zone's data."""
    term = random.randint(0, tables.state.last_term_id)
    found = around_quad((term, 0, 0, 0))
    for table in "history", "mail":
        if (high := tables.db.scalar(f"SELECT max(rowid) FROM {table}")) is not None:
            row = random.randint(tables.db.scalar(f"SELECT min(rowid) FROM {table}"), high)
            sql = f"SELECT {TABLES[table].key} FROM {table} WHERE rowid >= ? ORDER BY rowid LIMIT 1"
            found.append(
                TableRange(table, tables.db.execute(sql, [row]).fetchall()[0], _SAMPLE_BYTES)
            )
    return found


def around_quad(numbers: tuple[int, ...]) -> list[TableRange]:
    """Short ranges that start at a quad, given by its terms' numbers, and at its subject."""
    return [
        TableRange("quads", numbers, _SAMPLE_BYTES),
        TableRange("terms", numbers[:1], _SAMPLE_BYTES),
    ]
