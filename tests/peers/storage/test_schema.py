"""That the registry of tables covers a zone's whole file, so that no split or merge loses any."""

from typing import get_args

import pytest

from eventcloud.peers.storage.operations import command, read
from eventcloud.peers.storage.schema import ByName, TableSpec, WithMailbox
from eventcloud.peers.storage.state_machine import COMMANDS, READS, TABLES
from eventcloud.wire.messages.records import RecordKind
from tests.peers.storage.zones import Zone


def test_the_file_has_exactly_the_declared_tables():
    names = Zone().tables.db.column("SELECT name FROM sqlite_schema WHERE type = 'table'")
    assert set(names) == {
        "zone",
        "sqlite_sequence",
        *(n for n, table in TABLES.items() if table.schema),
    }


def test_every_table_is_exported_or_says_why_not():
    exported = {name for name, table in TABLES.items() if not table.not_exported}
    assert exported == set(get_args(RecordKind))
    with pytest.raises(TypeError, match="must either be a RecordKind or say why"):
        TableSpec("forgotten", "", "name", ByName("name"))
    assert "forgotten" not in TABLES


@pytest.mark.parametrize("name", sorted(name for name, table in TABLES.items() if table.schema))
def test_a_table_is_declared_with_its_own_columns(name):
    table, db = TABLES[name], Zone().tables.db
    columns = db.column("SELECT name FROM pragma_table_info(?) ORDER BY cid", name)
    blobs = db.column("SELECT name FROM pragma_table_info(?) WHERE type = 'BLOB'", name)
    assert set(table.key.split(", ")) <= set(columns)
    if name == "history":  # only the batch has a checksum, and not what is noted beside it
        blobs = blobs[:1]
    if name in ("recent", "pending"):  # whose other blob has one too, checked when it is read
        blobs.remove("dates" if name == "recent" else "record")
    assert blobs == ([table.checksummed] if table.checksummed else [])
    if isinstance(table.placement, ByName):
        assert columns[0] == table.placement.column
    if isinstance(table.placement, WithMailbox):
        assert "mailbox" in (columns if table.not_exported else columns[:1])


@pytest.mark.parametrize("decorator", [command, read])
@pytest.mark.parametrize("registry", [COMMANDS, READS], ids=["command", "read"])
def test_a_request_cannot_be_declared_twice(decorator, registry):
    with pytest.raises(TypeError, match="is declared twice"):
        decorator(next(iter(registry)))(print)
