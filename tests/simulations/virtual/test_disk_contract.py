"""What peers rely on from a disk, asked of a real folder and of the virtual disk alike."""

from contextlib import closing
from random import Random

import pytest
import trio

from eventcloud.errors import DamageError, StorageError
from eventcloud.peers.storage.disk import DataFolder
from eventcloud.peers.storage.sql import storage_errors
from eventcloud.simulations.virtual.disk import VirtualDisk


@pytest.fixture(params=["folder", "virtual"])
def disk(request, tmp_path):
    with DataFolder(tmp_path) as folder:
        yield folder if request.param == "folder" else VirtualDisk(Random(1)).mount()


def store(disk, name, value, *, commit=True):
    with closing(disk.open(name)) as db:
        db.executescript("BEGIN; CREATE TABLE IF NOT EXISTS things (value)")
        db.execute("INSERT INTO things VALUES (?)", [value])
        if commit:
            disk.commit(db)


def values(disk, name):
    with closing(disk.open(name)) as db:
        return [value for (value,) in db.execute("SELECT value FROM things")]


def test_a_file_reopens_with_just_what_was_committed(disk):
    store(disk, "a", 1)
    store(disk, "a", 2, commit=False)
    store(disk, "a", 3)
    assert values(disk, "a") == [1, 3]


def test_a_copy_replaces_its_target_and_goes_its_own_way(disk):
    store(disk, "a", 1)
    store(disk, "b", "old")
    with closing(disk.open("a")) as db:
        disk.copy(db, "b")
    store(disk, "b", 2)
    assert (values(disk, "a"), values(disk, "b")) == ([1], [1, 2])


def test_a_file_can_be_carried_in_chunks(disk):
    store(disk, "a", "x" * 20_000)
    disk.write("b", 0, bytes(100_000))
    offset = 0
    while chunk := disk.read("a", offset, 5000):
        disk.write("b", offset, chunk)
        offset += len(chunk)
    assert values(disk, "b") == ["x" * 20_000]
    assert disk.read("b", offset, 1) == b""


def test_renaming_replaces_and_removing_forgives(disk):
    for name in "c", "a", "b":
        store(disk, name, name)
    assert disk.names() == ["a", "b", "c"]
    disk.rename("a", "b")
    disk.remove("c")
    disk.remove("c")
    assert (disk.names(), values(disk, "b")) == (["b"], ["a"])


def test_a_missing_file_and_a_damaged_one_give_different_errors(disk):
    with pytest.raises(StorageError, match="No such file"), storage_errors("a"):
        disk.read("a", 0, 1)
    disk.write("a", 0, b"not a database" * 1000)
    with pytest.raises(DamageError), storage_errors("a"):
        values(disk, "a")


async def test_work_once_begun_outlasts_a_cancellation(disk):
    token = trio.lowlevel.current_trio_token()

    def work():
        token.run_sync_soon(scope.cancel)
        return "done"

    with trio.CancelScope() as scope:
        result = await disk.run(work)
    assert result == "done"
