"""Format 2's five append commands, and the encodings in its history, are migrated without loss.

The release that wrote format 2 made the fixture. Its member `write.py` shows what is in it.
"""

import shutil
import sqlite3
import tarfile
from contextlib import closing
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest
import trio
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec.structs import replace

from eventcloud.errors import DamageError
from eventcloud.peers.raft.log import LogEntry
from eventcloud.peers.storage import opening, zone_file
from eventcloud.peers.storage.disk import DataFolder
from eventcloud.peers.storage.sql import Database
from eventcloud.peers.storage.zone_file import LoggedCommand
from eventcloud.peers.streams.tables import streams
from eventcloud.proxies.admin.backup import restore
from eventcloud.proxies.signing.history import verify
from eventcloud.rdf.batch import changes_of, pack
from eventcloud.wire.codec import decode
from eventcloud.wire.messages.append import Append, Appended, Forwarded, Keyed, Transactional
from eventcloud.wire.messages.origins import Origin
from tests.peers.simulated import Client, reading, simulated
from tests.peers.storage.test_migration import boot_and_compare, load_old_cloud, rows_of
from tests.peers.storage.zones import Zone

FIXTURE = Path(__file__).parent / "formats/2-appends.tar.xz"
IN_MEMORY = SimpleNamespace(
    free_bytes=lambda: 1 << 40, commit=lambda db: db.execute("COMMIT"), segment_rows=1000
)
KEY = Ed25519PrivateKey.from_private_bytes(bytes(range(32))).public_key()


@cache
def members():
    with tarfile.open(FIXTURE) as archive:
        return {each.name: archive.extractfile(each).read() for each in archive}


@cache
def old_log():
    return decode(members()["zone/log"], list[bytes])


def old_file(applied):
    """The zone's file as the old release left it after so many entries."""
    db = sqlite3.connect(":memory:", isolation_level=None, factory=Database)
    db.deserialize(members()[f"zone/{applied:03}"])
    return db


def migrated(applied):
    return opening.load_tables(IN_MEMORY, old_file(applied), "zone", verify=True)


def contents(tables):
    return rows_of(tables) | {"zone": replace(tables.state, quads=0)}


def test_each_old_entry_does_in_translation_what_it_did_then():
    """So replicas end the same, at whatever entry each of them was migrated."""
    tags = {decode(entry, list)[2] for entry in old_log()}
    assert tags >= {"Append", "Post", "Forward", "Derive", "Commit", "ImportRecords", "Absorb"}
    tables = migrated(0)
    for applied, entry in enumerate(old_log(), 1):
        zone_file._apply(tables, LogEntry(1, entry), LoggedCommand.decode(entry))
        assert contents(tables) == contents(migrated(applied)), decode(entry, list)


def test_a_migrated_file_has_the_schema_of_a_new_one():
    def schema(db):
        listed = "SELECT name FROM sqlite_schema WHERE type = ?"
        indexes = dict(db.execute("SELECT name, sql FROM sqlite_schema WHERE type = 'index'"))
        columns = "SELECT * FROM pragma_table_info(?)"
        return (
            {name: db.execute(columns, [name]).fetchall() for name in db.column(listed, "table")},
            {name: sql and sql.split() for name, sql in indexes.items()},
        )

    assert schema(migrated(0).db) == schema(Zone().tables.db)


@pytest.mark.parametrize("prefix", ["", "upper ", "restored "], ids=["own", "merged", "restored"])
def test_each_encoding_is_read_back(prefix):
    tables = migrated(0)
    for entry in old_log()[:-1]:  # all but the sweep
        zone_file._apply(tables, LogEntry(1, entry), LoggedCommand.decode(entry))

    def history(source):
        return streams.batches(tables, prefix + source, 0, 99, 1 << 20)

    assert [each.packed for each in history("s")] == [b"one, two", b"large batch", b"post"]
    assert [(each.packed, each.seal) for each in history("signed")] == [
        (b"signed", b"seal 1"),
        (b"signed in parts", b"seal 2"),
        (b"unsigned", b""),
    ]
    bookmarks = "SELECT bookmark FROM history WHERE source = ? AND first ORDER BY last"
    assert tables.db.column(bookmarks, prefix + "s") == ["mark 2", "mark 3", ""]
    assert tables.db.column(bookmarks, prefix + "signed") == ["a b c", "", ""]
    for source in "s", "posts", "far", "copy", "writer":
        assert streams.state_of(tables, prefix + source).bookmark == ""
    keys = "SELECT key, event, digest FROM history WHERE source = ? AND last = 1"
    assert tables.db.execute(keys, [prefix + "posts"]).fetchall() == [
        tuple(n.to_bytes(16) for n in (1, 7, 101))
    ]
    assert history("posts")[1].packed == b"large post"
    assert [each.origins for each in history("far")] == [
        [Origin("plant", "s", 7), Origin("plant", "s", 9)],
        [Origin("plant", "s", 9)],
        [Origin("other", "s", 7)],
    ]
    direct, indirect = (("z.1.5:a", ""),), (("z.1.4:b", "z.1.5:a"), ("z.1.5:a", ""))
    assert [(each.packed, each.lineages) for each in history("copy")[:2]] == [
        (b"derived", [direct, direct, indirect]),
        (b"derived in parts", [direct, direct]),
    ]


def test_a_file_that_is_killed_at_any_point_of_its_migration_is_migrated_again(tmp_path):
    """A copy of the folder at that moment is what a kill would have left."""
    applied, copies = len(old_log()) - 2, []

    def copy_folder():
        copies.append(shutil.copytree(tmp_path / "data", tmp_path / f"killed {len(copies)}"))

    with DataFolder(tmp_path / "data") as disk:
        disk.write("zone", 0, members()[f"zone/{applied:03}"])
        with closing(disk.open("zone")) as db:
            db.execute("PRAGMA cache_size = 2")  # so that unfinished work reaches the disk
            db.set_progress_handler(copy_folder, 400)
            opening.load_tables(disk, db, "zone", verify=False)
    assert sum((each / "zone.sqlite-wal").stat().st_size > 0 for each in copies) > 5
    for folder in copies:
        with DataFolder(folder) as disk, closing(disk.open("zone")) as db:
            tables = opening.load_tables(disk, db, "zone", verify=True)
            assert contents(tables) == contents(migrated(applied))


def test_a_damaged_encoding_is_reported_as_damage():
    db = old_file(len(old_log()))
    db.execute("UPDATE history SET bookmark = rtrim(bookmark, ']') WHERE source = 'copy'")
    with pytest.raises(DamageError, match="bookmark"):
        opening.load_tables(IN_MEMORY, db, "zone", verify=False)


async def check_cloud(session):
    """Each of four sources had published a small event, and then one in parts."""
    client, data = Client(session), pack(changes_of(reading(99)))
    quads = await client.quads()
    assert sorted(len(q[2]) for q in quads if q[1] == "<urn:long>") == [2 + (1 << 20)] * 4
    assert (await verify(session, "signed", KEY))["publications"] == 2
    for n in 0, 1:
        key = n.to_bytes(16)
        assert await session.call(Append("posts", Keyed(key, key, key), data)) == Appended(n + 1)
        commit = Append("writer", Transactional(key.hex(), [], None), data)
        assert await session.call(commit) == Appended(n + 1)
        again = Append("far", Forwarded("plant", "s", [(70 + n, [1])]), data)
        assert await session.call(again) == Appended(2, known=[(70 + n, 1)])

    assert await client.publish([8], "posts") == 3
    assert sorted(await client.values(await client.subscribe(name="alerts"), 9)) == [*range(9)]
    copies = await client.subscribe("SELECT ?v { ?s <urn:copy> ?v }", since="start")
    assert sorted(await client.values(copies, 9)) == [*range(9)]
    await trio.sleep(5)
    assert sum(quad[1] == "<urn:copy>" for quad in await client.quads()) == 9


@simulated
async def test_a_cloud_that_was_killed_with_them_in_its_logs_goes_on(world):
    await load_old_cloud(world, FIXTURE, "cloud/")
    await boot_and_compare(world)
    async with world.session() as session:
        await check_cloud(session)


@simulated
async def test_a_backup_of_them_is_restored(world, tmp_path):
    (tmp_path / "backup.sqlite").write_bytes(members()["backup/backup.sqlite"])
    await world.start_cloud(2)
    async with world.session() as session:
        await restore(session, tmp_path, lambda *_: None)
        await check_cloud(session)
