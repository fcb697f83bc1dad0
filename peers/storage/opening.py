"""Opens a replica's file: migrates it, and looks for damage."""

import logging
import time
from contextlib import suppress
from sqlite3 import OperationalError

from eventcloud.errors import DamageError, DiskFullError
from eventcloud.limits import MIB
from eventcloud.peers.storage.disk import FORMAT_VERSION, Disk, transaction
from eventcloud.peers.storage.migration import Progress, migrate
from eventcloud.peers.storage.sharing import SharedFile
from eventcloud.peers.storage.sql import (
    Database,
    check_integrity,
    has_valid_checksum,
    load,
    storage_errors,
)
from eventcloud.peers.storage.state_machine import TABLES
from eventcloud.peers.storage.tables import Tables, ZoneState

log = logging.getLogger(__name__)

DRAFT_FILE = "draft-"
"""Starts the name of a file that is not finished, and is deleted if a start finds it."""
WORTH_SHRINKING_BYTES = MIB
_VERIFIED_AT_START_BYTES = 16 * MIB
_REPORT_EVERY_S = 2.0


def open_tables(disk: Disk, name: str, verify: bool | None) -> tuple[Tables, bool]:
    """The tables of a synced file, and whether they were verified. See `ZoneFile.open`."""
    tables, was_verified = _open(disk, name, verify)
    try:
        is_copied = _copied_to_shrink(disk, tables.db, name)
    except BaseException:
        tables.db.close()
        raise
    if is_copied:
        tables.db.close()
        disk.rename(DRAFT_FILE + name, name)
        tables, _ = _open(disk, name, verify=False)
    return tables, was_verified


def _open(disk: Disk, name: str, verify: bool | None) -> tuple[Tables, bool]:
    db = disk.open(name)
    try:
        verify = size_bytes(db) <= _VERIFIED_AT_START_BYTES if verify is None else verify
        tables = load_tables(disk, db, name, verify)
        disk.sync(db)
    except BaseException:
        db.close()
        raise
    return tables, verify


def _copied_to_shrink(disk: Disk, db: Database, name: str) -> bool:
    """A file from format 2 can give back the room that its migration freed only by being copied."""
    if db.scalar("PRAGMA auto_vacuum") or free_bytes(db) <= WORTH_SHRINKING_BYTES:
        return False
    if disk.free_bytes() > 2 * size_bytes(db):
        with suppress(DiskFullError), storage_errors(name):
            disk.copy(db, DRAFT_FILE + name)
            return True
        disk.remove(DRAFT_FILE + name)
    return False


def load_tables(disk: Disk, db: Database, name: str, verify: bool) -> Tables:
    try:
        if verify:
            check_integrity(db, name)
        if db.scalar("PRAGMA user_version") < FORMAT_VERSION:
            with transaction(disk, db):
                migrate(db, FORMAT_VERSION, _logged_progress(name))
        record = db.scalar("SELECT state FROM zone")
        if verify:
            verify_checksums(db, name)
    except OperationalError as error:
        if "no such" not in str(error):
            raise
        raise DamageError(f"{name}.sqlite is damaged: {error}") from None
    db.execute("PRAGMA temp_store = MEMORY")
    return Tables(
        db, load(record, ZoneState), SharedFile(db, name, disk.segment_rows, disk.free_bytes)
    )


def _logged_progress(name: str) -> Progress:
    """Logs how far a long migration is. A terminal shows records with `percent` as a bar."""
    due = time.monotonic() + _REPORT_EVERY_S
    has_logged = False

    def report(share: float) -> None:
        nonlocal due, has_logged
        if time.monotonic() >= due or (share == 1 and has_logged):
            due, has_logged = time.monotonic() + _REPORT_EVERY_S, True
            fields = {"percent": int(100 * share)}
            log.warning("migrating %s to format %d", name, FORMAT_VERSION, extra={"fields": fields})

    return report


def size_bytes(db: Database) -> int:
    """Of the pages in use."""
    all_bytes = db.scalar("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
    return int(all_bytes) - free_bytes(db)


def free_bytes(db: Database) -> int:
    sql = "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"
    return int(db.scalar(sql))


def bad_checksum(name: str, table: str) -> DamageError:
    return DamageError(f"{name}.sqlite is damaged: a bad checksum in its {table} table")


def verify_checksums(db: Database, name: str) -> None:
    db.create_function("has_valid_checksum", 1, has_valid_checksum)
    columns = {"zone": "state"} | {name: table.checksummed for name, table in TABLES.items()}
    for table, column in columns.items():
        if column and db.scalar(
            f"SELECT 1 FROM {table} WHERE NOT has_valid_checksum({column}) LIMIT 1"
        ):
            raise bad_checksum(name, table)
