"""That the disk stays bounded, on the simulator."""

import trio

from eventcloud.proxies.admin import operations as admin
from eventcloud.proxies.bridges.clouds import stream_of
from eventcloud.rdf.batch import changes_of, pack
from eventcloud.rdf.terms import ANY_QUAD
from eventcloud.wire.messages.append import Append, Forwarded
from eventcloud.wire.messages.cloud import Settings
from eventcloud.wire.messages.publishing import AwaitProgress
from eventcloud.wire.messages.subscribing import Credit, FindMailbox, Subscribe, Unsubscribe
from tests.peers.simulated import READINGS, Client, reading, readings, simulated, stored_rows

NO_PROBES = '{"audit": {"use": "off"}}'
"""For tests that count rows, to which the audits' probe events would add."""


@simulated
async def test_what_was_deleted_leaves_only_its_graphs_counter_and_author(world):
    await world.start_cloud(3, Settings(history_s=10, mailbox_s=10, control=NO_PROBES))
    async with world.session() as session:
        client = Client(session)
        await client.subscribe(name="never acknowledged")
        await client.publish(range(30), graph="<urn:extended>")
        await client.store.delete(ANY_QUAD)
        assert await stored_rows(world, "past") > 0
        await trio.sleep(30)
        for table in "quads", "recent", "segments", "segment_parts", "history", "mail":
            assert await stored_rows(world, table) == 0, table
        assert await stored_rows(world, "headers") == 3 * 2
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


@simulated
async def test_a_bridged_unnamed_source_is_heard_again_after_its_history_has_gone(world):
    await world.start_cloud(2, Settings(history_s=600, control=NO_PROBES))
    stream = stream_of("plant", "~1")
    async with world.session() as session:
        client = Client(session)

        async def forward(number):
            data = pack(changes_of(reading(number)))
            done = await session.call(
                Append(stream, Forwarded("plant", "~1", [(number, [0])]), data)
            )
            await session.call(AwaitProgress(stream, done.sequence))

        await client.subscribe(name="all")
        await forward(1)
        await client.publish([2], None)
        for machine in world.machines:
            machine.skew_s = 7200
        await trio.sleep(70)
        assert await stored_rows(world, "sources") == 2
        await forward(3)
        assert await client.offsets() == {"all": 3}


@simulated
async def test_subscriptions_may_be_renewed_or_ended_while_others_leases_are_being_ended(world):
    await world.start_cloud(1, Settings(lease_s=5, control=NO_PROBES))
    async with world.session() as session:
        made = [await session.call(Subscribe(f"~{n}", READINGS, "bindings")) for n in range(12)]
        ids = [each.subscription.id for each in made]
        await session.call(Credit("reader", dict.fromkeys(ids)))
        world.machines[0].disk.sync_s = 0.2
        while (await session.call(FindMailbox("~0"))).phase == "active":  # noqa: ASYNC110
            await trio.sleep(0.1)
        await session.call(Unsubscribe("~10", ids[10]))
        for _ in range(10):
            await session.call(Credit("reader", {ids[11]: None}))
            await trio.sleep(1)
        assert [each.subscription.id for each in await admin.mailboxes(session)] == [ids[11]]
