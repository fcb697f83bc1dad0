"""The set-up that the settings name, and the one before or after it."""

from eventcloud.peers.setup.commands import PLACE, ReadSetup, SetupInForce, StoreSetup
from eventcloud.peers.storage.operations import command, read
from eventcloud.peers.storage.schema import ByName, TableSpec
from eventcloud.peers.storage.sql import with_checksum, without_checksum
from eventcloud.peers.storage.tables import Tables
from eventcloud.wire.messages.setup import digest_of_setup

SETUPS = TableSpec(
    "setups",
    "CREATE TABLE setups (name TEXT, digest TEXT UNIQUE, packed BLOB);",
    key="digest",
    placement=ByName("name"),
    checksummed="packed",
)


@command(StoreSetup)
def store(tables: Tables, command: StoreSetup) -> None:
    """A late copy knows less of what is in force than the zone's own settings do."""
    kept = command.in_force, tables.state.settings.setup
    tables.db.execute("DELETE FROM setups WHERE digest NOT IN (?, ?)", kept)
    row = PLACE, digest_of_setup(command.packed), with_checksum(command.packed)
    tables.db.execute("REPLACE INTO setups VALUES (?, ?, ?)", row)


@read(ReadSetup)
def find(tables: Tables, request: ReadSetup) -> bytes | None:
    stored = tables.db.scalar("SELECT packed FROM setups WHERE digest = ?", request.digest)
    return None if stored is None else without_checksum(stored)


@read(SetupInForce, inline=True)
def in_force(tables: Tables, _: SetupInForce) -> str:
    return tables.state.settings.setup
