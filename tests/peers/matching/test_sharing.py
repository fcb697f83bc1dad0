"""In a large cloud, a subscription is whole only where its anchors lie, and misses nothing."""

import trio

from eventcloud.peers.matching.tables import fragments, shared
from eventcloud.proxies.admin import operations
from eventcloud.proxies.publishing.source import Publication, Source
from tests.peers.simulated import Client, simulated

SENSORS = 12


async def held(world):
    """For each zone, how many subscriptions it holds whole, and how many shared fragments."""

    def count(tables):
        whole = [f for f in fragments.installed(tables) if "~audit" not in f.subscription.id]
        return len(whole), len(shared.installed(tables))

    replicas = [r for each in world.members for r in each.peer.replicas.all() if r.leadership]
    return [await each.file.read(count) for each in replicas]


@simulated
async def test_extensions_reach_subscriptions_whose_anchors_lie_elsewhere(world):
    await world.start_cloud(12)
    async with world.session() as session:
        client, source = Client(session), Source(session, "source")
        query = "SELECT ?v {{ ?o <urn:by> <urn:s:{}> ; <urn:value> ?v ; <urn:unit> ?u }}"
        inboxes = [await client.subscribe(query.format(n), name=f"s{n}") for n in range(SENSORS)]

        async def send(quads, removed=()):
            await source.submit(Publication.of(quads, list(removed), session.limits))

        async def check(label, sensors, padding=0):
            for n in sensors:
                o, graph = f"<urn:o:{label}:{n}>", f"<urn:e:{label}:{n}>"
                anchor = o, "<urn:by>", f"<urn:s:{n}>", graph
                await send([anchor, *((o, "<urn:by>", f'"{k}"', graph) for k in range(padding))])
                await send([(o, "<urn:unit>", '"C"', graph)])
                await source.flush()
                await send([(o, "<urn:value>", f'"{label}"', graph)])
                if n % 2:  # the anchor is gone again by the time that is matched
                    await send([], [anchor])
            for n in sensors:
                assert (await client.listener.next(inboxes[n], 30)).rows == [(f'"{label}"',)]

        await check("first", range(SENSORS))
        for _ in range(6):
            await world.add_peer()
        await world.until_healthy()
        counts = await held(world)
        assert sum(whole for whole, _ in counts) < 0.3 * SENSORS * len(counts)
        assert {count for _, count in counts} <= {0, 1, 2}
        assert any(count for _, count in counts)
        await check("split", range(SENSORS))
        await check("large", range(SENSORS), padding=120)

        for inbox in inboxes[2:]:
            await client.listener.release(inbox, remove=True)
        for machine in world.members[-4:]:
            await operations.leave(session, machine.peer.directory.me.id)
        await trio.sleep(30)
        await check("merged", range(2))
        for inbox in inboxes[:2]:
            await client.listener.release(inbox, remove=True)
        await trio.sleep(5)
        assert set(await held(world)) == {(0, 0)}
