"""Exports and imports a zone's records: the rows of its tables, in a form that belongs to no zone.

Merges and backups carry them, a page at a time. A page of quads is a packed batch. Any other page
is a list of rows, each of which starts with what places it in the space. Loading a page twice
changes nothing.
"""

import sqlite3
from copy import copy
from typing import Any

from eventcloud.errors import Error, InputError
from eventcloud.peers.storage.commands import Export, ZoneRecords
from eventcloud.peers.storage.disk_space import GROWTH, Needs, Purpose
from eventcloud.peers.storage.effects import Reloaded
from eventcloud.peers.storage.migration import upgrade_records
from eventcloud.peers.storage.operations import command, read
from eventcloud.peers.storage.schema import TABLES, ByQuad, Rows, insert_rows, page_of, records_of
from eventcloud.peers.storage.sql import has_valid_checksum
from eventcloud.peers.storage.tables import Tables
from eventcloud.wire.codec import decode, encode
from eventcloud.wire.messages.records import ImportRecords

_COLUMN_INDEX = "SELECT cid FROM pragma_table_info(?) WHERE name = ?"


@read(Export)
def export(tables: Tables, request: Export) -> ZoneRecords:
    """Reads the next page of one table's records."""
    table = TABLES[request.kind]
    if table.export:
        return table.export(tables, request)
    rows, key = page_of(records_of(tables, table, request.key or ()))
    return ZoneRecords(encode(rows), key)


def import_records(tables: Tables, command: ImportRecords, *, verify: bool = False) -> None:
    """Takes in a page of records. With `verify`, it first checks the checksums of their values."""
    kind, page = command.kind, command.records
    is_packed = isinstance(TABLES[kind].placement, ByQuad)
    pages: dict[str, Any] = {kind: page} if is_packed else upgrade_records(kind, decode(page, Rows))
    for name, records in pages.items():
        if verify and (column := TABLES[name].checksummed):
            at = tables.db.scalar(_COLUMN_INDEX, name, column)
            if not all(has_valid_checksum(row[at]) for row in records):
                raise ValueError("a checksum does not match")
        if load := TABLES[name].load:
            load(tables, records)
        else:
            insert_rows(tables, name, records)


@command(
    ImportRecords, disk=lambda c: Needs(Purpose.ADDING, GROWTH[Purpose.ADDING] * len(c.records))
)
def import_or_refuse(tables: Tables, command: ImportRecords) -> None:
    """Takes in a page of a backup, or refuses it whole if it is malformed.

    It comes from outside, and must not be able to stop every replica that applies it.
    """
    tables.report(Reloaded(command.kind))
    before = copy(tables.state)
    tables.db.execute("SAVEPOINT importing")
    try:
        import_records(tables, command, verify=True)
    except (Error, ValueError, TypeError, LookupError, OverflowError, sqlite3.Error) as error:
        if getattr(error, "sqlite_errorname", "SQLITE_ERROR") != "SQLITE_ERROR":
            raise
        tables.db.execute("ROLLBACK TO importing")
        tables.state = before
        raise InputError(f"malformed {command.kind} records: {error}") from None
    finally:
        if tables.db.in_transaction:
            tables.db.execute("RELEASE importing")
