"""Shapes and changed subscriptions on the simulator, while leaders fail."""

import trio

from eventcloud.proxies.admin.dead_letters import dead_letters
from eventcloud.proxies.publishing.source import Publication, Source
from eventcloud.proxies.setup.applying import apply
from eventcloud.proxies.setup.site_file import SiteFile
from tests.peers.simulated import Client, reading, readings, simulated

EVEN = """[shapes.even]
shapes = '[] sh:targetObjectsOf <urn:value> ; sh:pattern "[02468]$" .'
sources = "s*"
"""


async def applied(session, text):
    site = SiteFile.of_bytes([text.encode()], "site", None)
    return await apply(session, site, dry_run=False, prune=False)


@simulated
async def test_each_rejection_is_told_and_stored_once_through_crashes(world):
    await world.start_cloud(3)
    async with world.session() as session, trio.open_nursery() as tasks:
        client = Client(session)
        await applied(session, EVEN)
        inbox, source = await client.subscribe(name="all"), Source(session, "source")

        async def crash_each():
            for machine in world.machines:
                await trio.sleep(3)
                machine.crash()
                await trio.sleep(3)
                await machine.start()

        tasks.start_soon(crash_each)
        for number in range(200):
            await source.submit(Publication.of(reading(number), [], session.limits))
            await trio.sleep(0.1)
        await source.flush()
        odd = [number + 1 for number in range(1, 200, 2)]
        assert [each.sequence for each in source.rejections.take_all()] == odd
        assert [each["sequence"] for each in await dead_letters(session, None, None)] == odd
        assert await client.values(inbox, 100) == list(range(0, 200, 2))
        stored = [quad for quad in await client.quads() if "dead-letters" not in quad[3]]
        assert stored == readings(range(0, 200, 2))


@simulated
async def test_a_subscription_that_is_changed_under_a_flow_misses_and_repeats_nothing(world):
    def table(excluded):
        query = f'SELECT ?v {{ ?s <urn:value> ?v FILTER(?v != "{excluded}") }}'
        return f"[subscriptions.all]\nquery = '{query}'"

    await world.start_cloud(3)
    async with world.session() as session:
        client = Client(session)
        await applied(session, table("a"))
        async with trio.open_nursery() as tasks:
            tasks.start_soon(client.publish, range(300), "source", None, 0.01)
            for excluded in "bcde":
                await trio.sleep(0.5)
                assert len(await applied(session, table(excluded))) == 1
        client.listener.listen(inbox := await client.listener.resume(name="all"))
        assert await client.values(inbox, 300) == list(range(300))
        assert await client.offsets() == {"all": 300}
