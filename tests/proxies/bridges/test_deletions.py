"""A cloud follows the deletions of the cloud that is bridged to it. On the simulator."""

from contextlib import AsyncExitStack, asynccontextmanager, suppress

import pytest
import trio

from eventcloud.errors import UnavailableError
from eventcloud.proxies.admin import operations as admin
from eventcloud.proxies.bridges.adapter import End
from eventcloud.proxies.bridges.pump import Bridge
from eventcloud.proxies.publishing.source import Publication, Source
from eventcloud.proxies.spaces.core import Spaces
from eventcloud.simulations.world import run_simulation
from eventcloud.waiting import background_tasks, task_group
from eventcloud.wire.messages.cloud import Settings
from eventcloud.wire.messages.publishing import ListSources, ReadHistory
from eventcloud.wire.messages.reading import SparqlText
from tests.peers.simulated import Client, simulated

SETTINGS = Settings(control='{"audit": {"use": "off"}}')
HOT = "ASK { ?s <urn:value> ?v FILTER(?v > 30) }"


def value(number, graph="g", subject="s"):
    term = f'"{number}"^^<http://www.w3.org/2001/XMLSchema#integer>'
    return f"<urn:{subject}>", "<urn:value>", term, f"<urn:{graph}>"


def label(text, graph="g"):
    return "<urn:s>", "<urn:label>", f'"{text}"', f"<urn:{graph}>"


class Cloud(Client):
    async def put(self, *quads):
        await self.store.put(lambda: quads)

    async def replace(self, *quads):
        await self.store.put(lambda: quads, [])

    async def update(self, text):
        await self.store.update(SparqlText(text, "update"))

    async def comes_to_hold(self, *quads):
        """And goes on holding just those."""
        with trio.move_on_after(60):
            while await self.quads() != sorted(quads):  # noqa: ASYNC110
                await trio.sleep(0.2)
        await trio.sleep(2)
        assert await self.quads() == sorted(quads)

    async def publications(self):
        return sum(each.sequence for each in await self.session.call(ListSources()))

    async def history(self):
        names = [each.name for each in await self.session.call(ListSources())]
        pages = [await self.session.call(ReadHistory(name, 0)) for name in names]
        return b"".join(batch.packed for page in pages for batch in page.batches)


@asynccontextmanager
async def clouds(world, count=2, peers=1):
    """The first has `peers`, and the others one each."""
    await world.start_cloud(peers, SETTINGS)
    addresses = [world.addresses]
    for _ in range(count - 1):
        addresses += [(await world.add_peer(create=True, trackers=[], settings=SETTINGS)).address]
    async with AsyncExitStack() as stack:
        yield [Cloud(await stack.enter_async_context(world.session(address=a))) for a in addresses]


@asynccontextmanager
async def bridged(*pairs, query=None, since=None, **options):
    async with background_tasks() as tasks:
        for source, target in pairs:
            ready, ends = trio.Event(), [End("", "", query, since, options)] * 2
            bridge = Bridge(*ends, source.session, target.session, lambda _: ready.set(), print)  # noqa: B023
            tasks.start_soon(bridge.run)
            await ready.wait()
        yield
        assert bridge.dead_letters == 0


@pytest.mark.parametrize("query", [None, "ASK { ?s <urn:value> ?v }"])
@simulated
async def test_replaces_updates_and_deletes_are_followed(world, query):
    async with clouds(world) as (a, b), bridged((a, b), query=query):
        await b.put(label("the office's own"))
        await a.put(value(1), label("pump"), value(1, "other"))
        await a.replace(value(2), label("pump"))
        await b.comes_to_hold(value(2), label("pump"), value(1, "other"), label("the office's own"))
        await a.update(
            """DELETE { GRAPH ?g { ?s <urn:value> ?v } } INSERT { GRAPH ?g { ?s <urn:value> ?w } }
            WHERE { GRAPH ?g { ?s <urn:value> ?v } BIND(?v + 5 AS ?w) }"""
        )
        await b.comes_to_hold(value(7), label("pump"), value(6, "other"), label("the office's own"))
        await a.store.delete(value(7))
        await a.update("DROP GRAPH <urn:g> ; CLEAR GRAPH <urn:other>")
        await b.comes_to_hold(label("the office's own"))


@pytest.mark.parametrize("since", [None, "start"])
@simulated
async def test_a_backlog_of_replaces_ends_at_the_last_value(world, since):
    async with clouds(world, peers=3) as (a, b):
        if not since:
            async with bridged((a, b)):
                pass
        writers = [Cloud(a.session) for _ in range(4)]
        for number in range(20):
            await writers[number % 4].replace(value(number % 3), value(number, "h"))
        async with bridged((a, b), since=since):
            await b.comes_to_hold(value(1), value(19, "h"))
        assert await b.publications() == 20


@simulated
async def test_a_graph_that_stops_matching_keeps_no_stale_value_and_shows_no_new_one(world):
    async with clouds(world) as (a, b):
        async with bridged((a, b), query=HOT):
            await a.put(value(35), label("pump"))
            await a.replace(value(20), label("pump"))
            await b.comes_to_hold(value(20), label("pump"))
        for each in a, b:
            await admin.settings(each.session, {"history_s": 5})
        await trio.sleep(120)
        await admin.settings(b.session, {"history_s": 3600})
        async with bridged((a, b), query=HOT):
            await a.replace(value(25), label("pump"), label("secret"))
            await b.comes_to_hold(label("pump"))
            await a.replace(value(40), label("new"))
            await b.comes_to_hold(value(40), label("new"))
            assert b"secret" not in await b.history()


@simulated
async def test_a_graph_that_background_knowledge_no_longer_selects_is_still_deleted(world):
    query = "ASK { ?s <urn:value> ?v GRAPH <urn:known> { ?s <urn:label> 'watched' } }"
    async with clouds(world) as (a, b), bridged((a, b), query=query):
        await a.put(label("watched", "known"))
        await a.put(value(1))
        await b.comes_to_hold(value(1))
        await a.store.delete(label("watched", "known"))
        await a.put(label("secret"))
        await a.store.delete((None, None, None, "<urn:g>"))
        await b.comes_to_hold()
        assert b"secret" not in await b.history()


@simulated
async def test_what_was_never_passed_on_is_not_deleted_there(world):
    async with clouds(world) as (a, b), bridged((a, b), query=HOT):
        await b.put(value(1, "cold"), value(2))
        await a.put(value(1, "cold"), label("secret", "cold"), value(35))
        await a.store.delete((None, None, None, "<urn:cold>"))
        blind = Source(a.session, "blind")
        await blind.submit(Publication.of([], [value(2)], a.session.limits))
        await blind.flush()
        await a.put(value(36))
        await b.comes_to_hold(value(1, "cold"), value(2), value(35), value(36))
        assert b"secret" not in await b.history()


@simulated
async def test_expiry_stays_in_its_cloud_and_a_delete_passes_through_it(world):
    async with clouds(world, 3) as (a, b, c), bridged((a, b), (b, a), (b, c)):
        await admin.settings(b.session, {"expiry": [{"age_s": 20, "graph_prefix": "urn:"}]})
        await a.put(value(1), value(2))
        await c.comes_to_hold(value(1), value(2))
        await trio.sleep(90)
        await b.comes_to_hold()
        assert await a.quads() == await c.quads() == [value(1), value(2)]
        await a.store.delete(value(1))
        await c.comes_to_hold(value(2))


@simulated
async def test_a_take_and_the_end_of_a_lease_are_followed(world):
    async with clouds(world) as (a, b), bridged((a, b)):
        spaces = Spaces(a.session)
        await spaces.write("<urn:g>", lambda: [value(1), value(2)])
        await spaces.write("<urn:g>", lambda: [value(3)], lease_s=20)
        await spaces.take(value(1), 1)
        await b.comes_to_hold(value(2), value(3))
        await b.comes_to_hold(value(2))


@simulated
async def test_a_ring_both_ways_logs_each_deletion_once(world):
    async with clouds(world, 3) as (a, b, c):
        pairs = (a, b), (b, c), (c, a), (b, a), (c, b), (a, c), (a, b)
        async with bridged(*pairs):
            for number, cloud in enumerate([a, b, c, c, a, b]):
                await cloud.replace(value(number % 2))
                for each in a, b, c:
                    await each.comes_to_hold(value(number % 2))
        assert [await each.publications() for each in (a, b, c)] == [6, 6, 6]


SEEDS = [1, 2, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(3, 40))]


@pytest.mark.parametrize("seed", SEEDS)
def test_racing_writers_and_restarts_leave_the_clouds_alike(seed):
    async def scenario(world):
        random = world.random

        async def write(name):
            source = Source(a.session, name)
            for round_ in range(25):
                # The last change to a quad decides, so each quad is fought over only briefly.
                quads = [value(round_, graph, s) for graph in "gh" for s in "stu"]
                random.shuffle(quads)
                await source.submit(Publication.of(quads[:2], quads[2:4], a.session.limits))
                await trio.sleep(random.choice([0, 0.002, 0.02]))
            await source.flush()

        async def restart_bridges():
            while True:
                with trio.move_on_after(random.uniform(0.05, 0.5)), suppress(UnavailableError):
                    async with bridged((a, b), (b, c)):
                        await trio.sleep_forever()

        async with clouds(world, 3, peers=3) as (a, b, c):
            async with bridged((a, b), (b, c)):
                pass
            world.network.slow_down(random.choice(world.machines[:3]).name, 0.02)
            async with background_tasks() as tasks:
                tasks.start_soon(restart_bridges)
                async with task_group() as writers:
                    for name in "wxyz":
                        writers.start_soon(write, name)
                    await trio.sleep(0.2)
                    world.machines[3].crash()
                    await world.machines[3].start()
            async with bridged((a, b), (b, c), (a, c)):
                held = await a.quads()
                assert len(held) > 25
                await b.comes_to_hold(*held)
                await c.comes_to_hold(*held)

    run_simulation(seed, scenario)
