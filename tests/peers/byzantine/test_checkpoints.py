"""The copies of its tables that a replica keeps for peers that are catching up."""

import trio

from eventcloud.peers.byzantine.checkpoints import Checkpoints
from eventcloud.peers.byzantine.commands import ReadCheckpoint
from eventcloud.peers.raft.log import Membership
from eventcloud.peers.storage.disk import DataFolder
from eventcloud.peers.storage.tables import ZoneState
from eventcloud.peers.storage.zone_file import ZoneFile
from eventcloud.wire.messages.cloud import Settings


async def test_a_copy_that_is_slow_to_be_removed_does_not_spoil_the_next(tmp_path, monkeypatch):
    monkeypatch.setattr("eventcloud.peers.byzantine.checkpoints._REST_PER_COPYING_S", 0)
    disk, is_closing, may_close = DataFolder(tmp_path), trio.Event(), trio.Event()
    await ZoneFile.create(disk, "replica", ZoneState("z", (), 1, None, Settings(), Membership()))
    file, checkpoints = await ZoneFile.open(disk, "replica"), Checkpoints(disk)
    await checkpoints.want("peer", 1)
    await checkpoints.make(file, 1)
    close = ZoneFile.close

    async def close_slowly(self):
        is_closing.set()
        await may_close.wait()
        await close(self)

    monkeypatch.setattr(ZoneFile, "close", close_slowly)
    async with trio.open_nursery() as tasks:
        tasks.start_soon(checkpoints.want, "peer", 1)
        await is_closing.wait()
        await checkpoints.make(file, 1)
        may_close.set()
    assert len({each.stem for each in tmp_path.glob("*copy*")}) == 1
    assert await checkpoints.page("peer", ReadCheckpoint(1, "sources"))
    await file.close()
