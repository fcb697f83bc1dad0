"""Peers collect garbage seldom, so what holds a batch must not be part of a reference cycle."""

import gc

import trio

from eventcloud.peers.streams.commit import Commit
from eventcloud.peers.streams.slices import StreamSlice
from tests.peers.simulated import Client, simulated


@simulated
async def test_a_finished_commit_is_freed_without_a_collection(world):
    await world.start_cloud(3)
    async with world.session() as session:
        client = Client(session)
        await client.subscribe()
        gc.collect()
        gc.disable()
        try:
            before = {id(each) for each in gc.get_objects()}
            await client.publish(range(20), pause_s=0.2)
            await client.store.delete((None, None, None, "<urn:event:1>"))
            await trio.sleep(5)
            kept = [each for each in gc.get_objects() if type(each) in (Commit, StreamSlice)]
        finally:
            gc.enable()
        assert len([each for each in kept if id(each) not in before]) <= 4  # in loops' variables
