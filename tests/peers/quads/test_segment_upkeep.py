"""Stored segments in a running cloud: damage to them, and the room that they give back."""

import pytest
import trio

from eventcloud.peers.quads.tables.store import store_of
from eventcloud.peers.zones import upkeep
from eventcloud.proxies.admin import operations as admin
from eventcloud.wire.messages.reading import SparqlText
from tests.peers.simulated import READINGS, Client, readings, replicas_of, simulated


def damage(tables):
    tables.db.execute("UPDATE segment_parts SET data = CAST('x' || data AS BLOB)")
    assert store_of(tables).stored
    tables.caches.clear()


@pytest.mark.parametrize("found_by", ["a query", "the scrub"])
@simulated
async def test_a_damaged_segment_is_found_and_its_replica_rebuilt(world, found_by, monkeypatch):
    if found_by == "the scrub":
        monkeypatch.setattr(upkeep, "_SCRUB_EVERY_S", 10)
    world.segment_rows = 64
    await world.start_cloud(3)
    victim = world.machines[1]
    async with world.session(address=victim.address) as session:
        client = Client(session)
        await client.publish(range(300))
        await trio.sleep(5)
        await admin.control(session, "audit", "off", {})
        victim.disk.was_damaged = True
        damaged = next(each for each in victim.peer.replicas.all() if not each.leadership)
        await damaged.file.read(damage)
        if found_by == "a query":
            assert len((await client.store.query_whole(SparqlText(READINGS)))[1]) == 300
        await world.until(lambda: damaged not in victim.peer.replicas.all(), 12)
        await world.until(lambda: victim.peer.replicas.get(damaged.info.id), 30)
        await world.until_healthy()
        await victim.peer.replicas.get(damaged.info.id).file.verify()
        world.machines[0].crash()
        assert await client.quads() == readings(range(300))


@simulated
async def test_expired_events_give_back_their_room(world):
    async def size_bytes():
        sql = "SELECT total(length(data)) FROM segment_parts"
        return sum([await r.file.read(lambda t: t.db.scalar(sql)) for r in replicas_of(world)])

    world.segment_rows = 1024
    await world.start_cloud(3)
    async with world.session() as session:
        client = Client(session)
        await client.publish(range(20), "lasting")
        await client.publish(range(20, 1500), "brief")
        await trio.sleep(5)
        full_bytes = await size_bytes()
        rule = {"age_s": 10, "source": "brief"}
        await admin.settings(session, {"expiry": [rule], "history_s": 5})
        await trio.sleep(90)
        assert await client.quads() == readings(range(20))
        assert await size_bytes() < full_bytes / 4
