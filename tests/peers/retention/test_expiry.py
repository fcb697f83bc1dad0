"""Expiry where it meets corrections, pruning and replay. On the simulator."""

import pytest
import trio

from eventcloud.proxies.admin import operations as admin
from eventcloud.wire.messages.cloud import ExpiryRule, Settings
from tests.peers.simulated import Client, reading, readings, simulated

BY_SOURCE = (ExpiryRule(20, source="r"),)
CORRECTED = [("<urn:reading:1>", "<urn:value>", '"100"', "<urn:event:1>")]


async def correct(client):
    await client.store.delete(reading(1)[0])
    await client.store.put(CORRECTED.copy)


@pytest.mark.parametrize("history_s", [3600, 2])
@simulated
async def test_a_corrected_event_expires_with_the_rest(world, history_s):
    await world.start_cloud(3, Settings(history_s=history_s, expiry=BY_SOURCE))
    async with world.session() as session:
        client = Client(session)
        await client.publish(range(3), "r")
        await client.publish([3], "other")
        await trio.sleep(10)
        await correct(client)
        await trio.sleep(8)
        assert len(await client.quads()) == 8
        await trio.sleep(10)
        assert await client.quads() == readings([3])


@simulated
async def test_a_corrected_event_expires_under_a_rule_made_after_its_history_has_gone(world):
    await world.start_cloud(1, Settings(history_s=2))
    async with world.session() as session:
        client = Client(session)
        await client.publish([1], "r")
        await correct(client)
        await trio.sleep(30)
        await admin.settings(session, {"expiry": [{"age_s": 20, "source": "r"}]})
        await trio.sleep(3)
        assert await client.quads() == []


@pytest.mark.parametrize("history_s", [3600, 2])
@simulated
async def test_what_is_put_into_an_expired_graph_is_no_longer_that_sources(world, history_s):
    await world.start_cloud(1, Settings(history_s=history_s, expiry=BY_SOURCE))
    async with world.session() as session:
        client = Client(session)
        await client.publish([1], "r")
        await trio.sleep(30)
        await client.store.put(CORRECTED.copy)
        await trio.sleep(60)
        assert await client.quads() == CORRECTED


@simulated
async def test_a_replay_leaves_out_what_has_expired(world):
    await world.start_cloud(3, Settings(expiry=BY_SOURCE))
    async with world.session() as session:
        client = Client(session)
        await client.publish(range(3), "r")
        await correct(client)
        await client.publish([3], "other")
        await trio.sleep(30)
        await client.publish([4], "r", graph="<urn:event:2>")
        replay = await client.subscribe(name="replay", since="start")
        assert await client.values(replay, 2) == [3, 4]
        assert await client.offsets() == {"replay": 2}
