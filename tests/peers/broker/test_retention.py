"""That the disk stays bounded, on the simulator."""

import trio

from eventcloud.proxies import admin
from eventcloud.rdf.terms import ANY_QUAD
from eventcloud.wire.cloud import Settings
from tests.peers.simulated import Client, readings, simulated, stored_rows

NO_PROBES = '{"audit": {"use": "off"}}'
"""For tests that count rows, to which the audits' probe events would add."""


@simulated
async def test_what_was_deleted_leaves_only_its_graphs_counter(world):
    await world.start_cloud(3, Settings(history_s=10, mailbox_s=10, control=NO_PROBES))
    async with world.session() as session:
        client = Client(session)
        await client.subscribe(name="never acknowledged")
        await client.publish(range(30), graph="<urn:extended>")
        await client.store.delete(ANY_QUAD)
        assert await stored_rows(world, "changes") > 0
        await trio.sleep(30)
        for table in "quads", "changes", "terms", "history", "mail":
            assert await stored_rows(world, table) == 0, table
        assert await stored_rows(world, "headers") == 3
        await client.publish([1], graph="<urn:extended>")
        assert await client.quads() == readings([1], "<urn:extended>")


@simulated
async def test_events_expire_by_source_or_graph_prefix_once_unchanged_for_long(world):
    await world.start_cloud(3, Settings(control=NO_PROBES))
    async with world.session() as session:
        client = Client(session)
        rules = [{"age_s": 20, "source": "brief"}, {"age_s": 20, "graph_prefix": "urn:tmp:"}]
        await admin.settings(session, {"expiry": rules})
        await client.publish(range(10), "brief")
        await client.publish(range(10, 20), "lasting")
        for number in 20, 21:
            await client.publish([number], "lasting", graph="<urn:tmp:1>")
            assert len(await client.quads()) == 2 * (number + 1)
            await trio.sleep(15)
        assert await client.quads() == sorted(
            readings(range(10, 20)) + readings([20, 21], "<urn:tmp:1>")
        )
        await trio.sleep(15)
        assert await client.quads() == readings(range(10, 20))
        await trio.sleep(5)
        headers = await stored_rows(world, "headers")
        await trio.sleep(60)
        assert await stored_rows(world, "headers") == headers  # nothing is expired twice
