"""The registry of a zone's tables.

A feature declares each of its tables once, as a `TableSpec` in its `tables/schema.py`. Everything
that has to cover all of a zone's data reads `TABLES`, and keeps no list of its own: creating the
file, splitting, merging, comparing replicas and verifying checksums. A table that one of them
missed would lose data in silence. A backup is made by a client, which cannot see `TABLES`. It goes
by `RecordKind`, and making a `TableSpec` checks that the two agree.

A row that is copied out of its zone, for a merge or a backup, is called a record.
"""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, TypeAlias, get_args

from eventcloud.geometry.boxes import Cut
from eventcloud.limits import MIB
from eventcloud.peers.storage.commands import Export, ZoneRecords
from eventcloud.peers.storage.tables import Tables
from eventcloud.wire.messages.records import RecordKind

Rows: TypeAlias = list[list[Any]]

Outcome: TypeAlias = Callable[[Tables], None]
"""Puts a job's result into the tables, in a turn and a transaction of its own."""
Job: TypeAlias = Callable[[], Outcome | None]
"""Work on how a table is stored, which changes none of its records. It runs outside any turn."""
Records: TypeAlias = Generator[tuple[Sequence[Any], Any], None, None]
"""A table's content in a fixed order: each record after the key with which to go on behind it."""

PAGE_ROWS = 5000


@dataclass(frozen=True)
class ByName:
    """A row lies at the point of the name in this column, which comes first in its record."""

    column: str


class WithMailbox:
    """A row lies with the mailbox whose id is in its `mailbox` column, and is deleted with it."""


class ByGraph:
    """A row lies in every zone that can hold quads of the graph in its `graph` column."""


@dataclass(frozen=True)
class ByQuad:
    """A record lies at its quad. A page of records is a packed batch."""

    split: Callable[[Tables, Cut], object] = lambda *_: None
    """Deletes what lies on the other side of the cut."""


@dataclass(frozen=True)
class Custom:
    """The rows lie wherever their feature says. A restore cannot place them."""

    split: Callable[[Tables, Cut], object]
    """Deletes what lies only on the other side of the cut."""


@dataclass(frozen=True)
class TableSpec:
    """All that generic code needs to know about one table. Making one adds it to `TABLES`."""

    name: str
    schema: str
    """The statements that create the table and its indexes."""
    key: str
    """Columns that identify a row. Digests and exports walk the table in this order."""
    placement: ByName | WithMailbox | ByGraph | ByQuad | Custom
    """Where a row lies in the space, and so which zone has it after a split or a restore."""
    checksummed: str = ""
    """The column, if any, whose values begin with a checksum."""
    export: Callable[[Tables, Export], ZoneRecords] | None = None
    """Reads a page of records. By default it is a list of them."""
    load: Callable[[Tables, Any], None] | None = None
    """Takes in a page of records, and changes nothing if it comes again. By default, inserts it."""
    records: Callable[[Tables, Sequence[Any]], Records] | None = None
    """For a table whose rows are packed: its records after a key. By default, they are its rows."""
    view: Callable[[Tables], Callable[[Sequence[Any]], Records]] | None = None
    """In place of `records`, for a table that can be read after the turn, as it was during it."""
    compared: bool = True
    """Whether digests cover it."""
    upkeep: Callable[[Tables, bool], Job | None] | None = None
    """Gives the next job, if there is one. It is told whether the replica has been idle."""
    not_exported: str = ""
    """Why a merge loses nothing by leaving the table out. Any other table is a `RecordKind`."""

    def __post_init__(self) -> None:
        if (self.name in get_args(RecordKind)) == bool(self.not_exported):
            raise TypeError(f"table {self.name} must either be a RecordKind or say why it is not")
        if TABLES.setdefault(self.name, self) is not self:
            raise TypeError(f"two tables are named {self.name}")


TABLES: dict[str, TableSpec] = {}
"""By name. It is complete once `state_machine` is imported, and its order means nothing."""


def tables_placed(placement: type) -> list[TableSpec]:
    """The tables with that kind of placement, in order of name."""
    return [table for _, table in sorted(TABLES.items()) if isinstance(table.placement, placement)]


def records_of(tables: Tables, table: TableSpec, after: Sequence[Any]) -> Records:
    """The table's records after that key, or all after an empty one. The caller closes it."""
    if table.view:
        return table.view(tables)(after)
    if table.records:
        return table.records(tables, after)
    return rows_of(tables, table.name, table.key, after)


def rows_of(tables: Tables, table: str, order: str, after: Sequence[Any]) -> Records:
    """The rows of an SQL table, as records."""
    width = order.count(",") + 1
    where = f"WHERE ({order}) > ({', '.join('?' * width)})" if after else ""
    sql = f"SELECT {order}, * FROM {table} {where} ORDER BY {order}"
    with closing(tables.db.execute(sql, after)) as cursor:
        for row in cursor:
            yield row[:width], row[width:]


def page_of(records: Records) -> tuple[Rows, list[Any] | None]:
    """A page of records that are rows, and the key for the next page if there may be one."""
    rows: Rows = []
    room_bytes = MIB
    with closing(records):
        for key, row in records:
            rows.append(list(row))
            room_bytes -= sum(len(value) for value in row if isinstance(value, str | bytes))
            if room_bytes <= 0 or len(rows) == PAGE_ROWS:
                return rows, list(key)
    return rows, None


def insert_rows(tables: Tables, table: str, rows: Sequence[Sequence[Any]]) -> None:
    """Inserts those of the rows that the table does not have yet."""
    if rows:
        flat = [value for row in rows for value in row]
        tables.db.change_many(f"INSERT OR IGNORE INTO {table} {{values}}", len(rows[0]), flat)
